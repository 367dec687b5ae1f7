//! The bodies of the targets in `fuzz/`. Each passes arbitrary bytes to a decoder, and then uses the accepted values.
//!
//! A valid header can describe terabytes of cells, so inputs with large filters are skipped.

use std::path::Path;
use std::sync::Arc;

use sepal_filter::internal::{
    DumpHeader, Family, FeedMessage, FieldReader, FileReader, FileWriter, FilterHeader, GrowthReason, Layer,
    LayerHeader, MirrorChange, SharedFilter, now_ms,
};

use crate::filter::{Error, Filter, Operation};
use crate::keyspace::{Keyspace, Replayer, Transaction, TransactionBuffers};
use crate::rdb::{self, FilterType, HEADER_CURSOR, RdbError};
use crate::record::{Change, ChangeReader, KeyRef, StreamPart, TABLE_COUNT};
use crate::resp::Scanner;
use crate::source::fuzzing::exercise_replication_message;
use crate::storage::{BackupFileReader, BackupFrame, Directory, RecoveryProgress, verify_directory};

const MAX_FILTER_BYTES: u64 = 64 << 10;
const LINE_BYTES: u64 = 64;
/// The size of a data file's header and of a frame header. Both end with a checksum.
const HEADER_BYTES: usize = 32;
const CHECKSUM_OFFSET: usize = 28;
const DIRECTORY_ID_OFFSET: usize = 12;
const BACKUP_FILE_NAME: &str = "shard-0000";

/// `data` is a byte that selects a chunk size, followed by RESP input. The requests and the error must not depend on
/// how the input is split into chunks. `data` is also decoded as a message of a PostgreSQL replication stream.
pub fn fuzz_scanner(data: &[u8]) {
    exercise_replication_message(data);
    let Some((&chunk_size_byte, input)) = data.split_first() else { return };
    let scan_in_chunks = |chunk_size: usize| {
        let mut scanner = Scanner::default();
        let mut requests = Vec::<Vec<Vec<u8>>>::new();
        for chunk in input.chunks(chunk_size) {
            scanner.buffer_mut().extend_from_slice(chunk);
            let error = scanner.scan().err();
            requests.extend(
                scanner.requests().iter().map(|args| args.iter_from(0).map(<[u8]>::to_vec).collect()),
            );
            scanner.consume();
            if error.is_some() {
                return (requests, error);
            }
        }
        (requests, None)
    };
    assert_eq!(scan_in_chunks(usize::from(chunk_size_byte) + 1), scan_in_chunks(usize::MAX));
}

/// `data` is the payload of a log frame. It is also decoded as the messages that a mirror receives.
pub fn fuzz_changes(data: &[u8]) {
    let _ = exercise_mirror_feed(data);
    let keyspace = Keyspace::new(u64::MAX);
    let mut replayer = Replayer::new(&keyspace);
    let mut replay_change = |change: &Change| {
        let mut bytes = Vec::new();
        change.encode(&mut bytes);
        let _ = replayer.recover(StreamPart::Log, &bytes, |_, _| ());
    };
    for change in ChangeReader::new(data).flatten() {
        match &change {
            Change::Create { header, .. } | Change::Combine { header, .. } if !is_small(header) => {}
            Change::AddLayer { layer_header, .. } if !is_small_layer(layer_header) => {}
            _ => replay_change(&change),
        }
    }
    for db in 0..TABLE_COUNT {
        Transaction::new(&keyspace, &mut TransactionBuffers::default())
            .scan_all(db, |entry| entry.get_any_filter().into_iter().for_each(exercise_reads));
    }
    // A flush keeps the keys of the slots that the shard does not own.
    replay_change(&Change::SetSlotOwnership(None));
    replay_change(&Change::Flush { db: None });
    assert_eq!(keyspace.memory.used_bytes(), 0);
}

/// Stops at the first error, as a mirror does.
fn exercise_mirror_feed(mut input: &[u8]) -> Result<(), Error> {
    let mut copy = None;
    while let Some((message, message_bytes)) = FeedMessage::decode(input)? {
        input = &input[message_bytes..];
        match (message, &mut copy) {
            (FeedMessage::Filter { header, .. }, _) if is_small(&header) => {
                copy = Some(SharedFilter::allocate(&header)?);
            }
            (FeedMessage::Cells { layer_index, offset, bytes }, Some(filter)) => {
                filter.write_cells(layer_index.into(), offset, bytes)?;
            }
            (FeedMessage::Changes { changes, .. }, Some(filter)) => apply_mirror_changes(filter, changes)?,
            _ => {}
        }
        if let Some(view) = copy.as_ref().map(SharedFilter::create_view) {
            for item in generate_items() {
                let _ = view.contains_hash(view.hasher().hash(&item), 0);
            }
        }
    }
    Ok(())
}

fn apply_mirror_changes(filter: &mut SharedFilter, changes: &[u8]) -> Result<(), Error> {
    filter.begin_transaction(changes);
    let mut fields = FieldReader::new(changes);
    while !fields.is_empty() {
        match MirrorChange::decode(&mut fields)? {
            MirrorChange::Edit(edits) => filter.apply_edits(edits)?,
            MirrorChange::AddLayer(header) if is_small_layer(&header) => filter.add_layer(&header)?,
            MirrorChange::DropLayer(layer_index) => filter.drop_layer(layer_index.into())?,
            MirrorChange::WriteCells { layer_index, offset, bytes } => {
                filter.write_cells(layer_index.into(), offset, bytes)?;
            }
            _ => {}
        }
    }
    filter.end_transaction();
    Ok(())
}

/// `data` is the three files of a data directory and a file of a backup, each prefixed with a 32-bit length.
pub fn fuzz_directory(data: &[u8]) {
    let directory = tempfile::tempdir().unwrap();
    let mut fields = FieldReader::new(data);
    for name in ["manifest", "snapshot", "log-0000000002", BACKUP_FILE_NAME] {
        if let Ok(contents @ [_, ..]) = fields.read_length_prefixed() {
            std::fs::write(directory.path().join(name), recompute_header_checksums(contents.to_vec()))
                .unwrap();
        }
    }
    let _ =
        verify_directory(Arc::new(Directory::open(directory.path()).unwrap()), &RecoveryProgress::default());
    exercise_backup_file(&directory.path().join(BACKUP_FILE_NAME));
}

fn exercise_backup_file(path: &Path) {
    let Ok(mut reader) = BackupFileReader::open(path) else { return };
    while let Ok(BackupFrame::Changes(_, changes)) = reader.read_frame() {
        ChangeReader::new(changes).for_each(drop);
    }
}

/// Makes the checksums of the file header and the frame headers valid. A checksum of 0 is kept, so that the fuzzer can
/// also produce invalid headers.
fn recompute_header_checksums(mut contents: Vec<u8>) -> Vec<u8> {
    let mut offset = 0;
    let mut checksum_seed = 0;
    while let Some(header) = contents.get_mut(offset..).and_then(<[u8]>::first_chunk_mut::<HEADER_BYTES>) {
        let mut hasher = crc32fast::Hasher::new_with_initial(checksum_seed);
        hasher.update(&header[..CHECKSUM_OFFSET]);
        if header[CHECKSUM_OFFSET..] != [0; 4] {
            header[CHECKSUM_OFFSET..].copy_from_slice(&hasher.finalize().to_le_bytes());
        }
        if offset == 0 {
            checksum_seed = FieldReader::new(&header[DIRECTORY_ID_OFFSET..]).read_u32().unwrap();
        } else {
            let payload_bytes = FieldReader::new(&header[..]).read_u64().unwrap() >> 8;
            offset += payload_bytes as usize;
        }
        offset += HEADER_BYTES;
    }
    contents
}

/// `data` is a filter header, a length-prefixed pattern with which to fill the cells, and edits.
pub fn fuzz_header(data: &[u8]) {
    let mut fields = FieldReader::new(data);
    let Some(header) = FilterHeader::decode(&mut fields).ok().filter(is_small) else { return };
    let cell_pattern = fields.read_length_prefixed().unwrap_or_default();
    let layers = header.collect_shapes().into_iter().map(|shape| {
        let cells: Vec<_> = cell_pattern.iter().copied().cycle().take(shape.byte_count() as usize).collect();
        let mut layer = Layer::allocate(shape).unwrap();
        // A quotient layer takes the pattern as one slice, which it may reject.
        let _ = layer.write_bytes(0, &cells).or_else(|_| layer.write_bytes(0, cell_pattern));
        layer
    });
    let mut filter = Filter::from_layers(&header, layers.collect());
    let _ = filter.apply_edits(fields.remaining());
    exercise_reads_and_writes(filter);
}

/// `data` is a byte that selects the family, followed by the chunks of a dump: each has a cursor, a 32-bit length and
/// its bytes.
pub fn fuzz_dump(data: &[u8]) {
    let mut fields = FieldReader::new(data);
    let family = if fields.read_u8().is_ok_and(|byte| byte != 0) { Family::Cuckoo } else { Family::Bloom };
    let mut exported_file = Vec::new();
    let mut writer = FileWriter::new(&mut exported_file, family, false).unwrap();
    while let (Ok(cursor), Ok(chunk)) = (fields.read_u64(), fields.read_length_prefixed()) {
        writer.write_chunk(cursor, chunk).unwrap();
    }
    writer.finish().unwrap();
    fuzz_export(&exported_file);
}

/// `data` is an exported filter file.
pub fn fuzz_export(data: &[u8]) {
    if read_export_header(data).as_ref().is_none_or(is_small)
        && let Ok(filter) = Filter::read_from(data)
    {
        exercise_reads_and_writes(filter);
    }
}

fn read_export_header(exported_file: &[u8]) -> Option<FilterHeader> {
    let mut reader = FileReader::new(exported_file).ok()?;
    let first_chunk = reader.read_chunk().ok()??;
    Some(DumpHeader::decode(&first_chunk.data, reader.family()).ok()?.header)
}

/// `data` is an RDB file. A filter that the reader accepts must be a complete dump.
pub fn fuzz_rdb(data: &[u8]) {
    let _ = exercise_rdb_filters(data);
}

fn exercise_rdb_filters(file: &[u8]) -> Result<(), RdbError> {
    let mut reader = rdb::FileReader::new(file)?;
    while let Some(record) = reader.read_key()? {
        let Some(filter_type @ FilterType::RedisBloom { family, .. }) = record.filter_type else { continue };
        let mut chunks = Vec::new();
        let header = reader.read_filter(filter_type, |cells| {
            chunks.push(cells.to_vec());
            Ok::<_, RdbError>(())
        })?;
        let Ok(header) = header else { continue };
        if !is_small(&DumpHeader::decode(&header, family).unwrap().header) {
            continue;
        }
        let mut exported_file = Vec::new();
        let mut writer = FileWriter::new(&mut exported_file, family, false).unwrap();
        let mut cursor = HEADER_CURSOR;
        writer.write_chunk(cursor, &header).unwrap();
        for cells in chunks {
            cursor += cells.len() as u64;
            writer.write_chunk(cursor, &cells).unwrap();
        }
        writer.finish().unwrap();
        exercise_reads_and_writes(Filter::read_from(&exported_file[..]).unwrap());
    }
    reader.finish().map(drop)
}

/// `data` is the payload of a `RESTORE`. No memory may stay reserved after an error or after the key's deletion.
pub fn fuzz_restore(data: &[u8]) {
    const KEY: KeyRef = KeyRef { db: 0, bytes: b"key" };
    let _ = rdb::inspect_payload(data);
    let keyspace = Keyspace::new(4 * MAX_FILTER_BYTES);
    let mut buffers = TransactionBuffers::default();
    let mut transaction = Transaction::new(&keyspace, &mut buffers);
    // A command in a group is never deferred.
    transaction.begin_group_with_undeclared_keys();
    if transaction.restore_value(KEY, data, None).is_ok() {
        if let Some(Ok(filter)) = transaction.get_for_update(KEY).map(|entry| entry.get_any_filter()) {
            exercise_reads(filter);
            assert!(transaction.dump_filter(KEY, 0).is_ok());
        }
        assert!(transaction.delete(KEY));
    }
    assert_eq!(keyspace.memory.used_bytes(), 0);
}

fn is_small(header: &FilterHeader) -> bool {
    header.byte_count() <= MAX_FILTER_BYTES
}

fn is_small_layer(header: &LayerHeader) -> bool {
    header.shape.line_count <= MAX_FILTER_BYTES / LINE_BYTES
}

/// Eight distinct items, three times each.
fn generate_items() -> impl Iterator<Item = [u8; 1]> {
    (0..24).map(|index| [index / 3])
}

fn exercise_reads(filter: &Filter) {
    let _ = (filter.contains_many(generate_items()), filter.count("a"), filter.compare(filter));
    let _ = (filter.len(), filter.capacity(), filter.fill(), filter.estimated_error_rate());
    for operation in [Operation::Union, Operation::Intersection, Operation::Difference] {
        let _ = Filter::combine(operation, &[filter, filter]);
    }
    filter.write_to(std::io::sink()).unwrap();
}

/// The header of an accepted filter must stay valid after any write, or a snapshot that contains it would not load.
fn exercise_reads_and_writes(mut filter: Filter) {
    exercise_reads(&filter);
    let next_layer = filter.plan_next_layer(GrowthReason::Capacity, now_ms());
    if !next_layer.is_ok_and(|layer| layer.shape.byte_count() > MAX_FILTER_BYTES) {
        let _ = filter.insert_many(generate_items());
    }
    assert_eq!(filter.to_header().validate(), Ok(()));
    let _ = filter.remove_many(generate_items().chain(generate_items()));
    assert_eq!(filter.to_header().validate(), Ok(()));
}
