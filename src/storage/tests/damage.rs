//! A start rejects damaged files without changing them, and a repair reports every filter that it cannot keep intact.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::model::{
    Digest, FilterSizes, LARGE_CAPACITY, ValueDigest, create_filter_with_items, format_key, make_key,
};
use super::rng::create_rng;
use super::server::{TestServer, assert_recovers};
use super::simulated_disk::{Crash, DIRECTORY_PATH, Fault, SimulatedDisk};
use crate::record::LossCause;
use crate::storage::durability::Durability::Synced;
use crate::storage::error::StorageError;
use crate::storage::format::header::{FILE_HEADER_BYTES, FILLER, FORMAT_VERSION};
use crate::storage::fs::disk::Disk;
use crate::storage::recovery::progress::RecoveryProgress;
use crate::storage::repair::{VerifyReport, repair_directory, verify_directory};

const FIRST_SEGMENT: &str = "log-0000000002";
const LAST_SEGMENT: &str = "log-0000000003";
/// The ways in which the last run can end. `None` is a clean stop.
const STOP_MODES: [Option<Crash>; 3] = [None, Some(Crash::Kill), Some(Crash::PowerCut)];

/// An undamaged directory: a snapshot taken during writes, a manifest, and two segments without their filler.
struct SampleDirectory {
    disk: SimulatedDisk,
    files: BTreeMap<String, Vec<u8>>,
    state: Digest,
    /// The sizes that the last segment has had, each with the state of the keyspace at that size.
    last_segment_states: Vec<(usize, Digest)>,
}

impl SampleDirectory {
    fn new(stop_mode: Option<Crash>, sizes: FilterSizes, rng: &mut Rng) -> Self {
        let server = TestServer::create(Synced, sizes, rng);
        let commit_and_sync = |commit_count| {
            server.commit_changes(commit_count);
            server.sync_log().unwrap();
        };
        commit_and_sync(20);
        server.take_snapshot_during_writes(if sizes == FilterSizes::Small { 12 } else { 60 }).unwrap();
        for _ in 0..3 {
            commit_and_sync(1);
        }
        let fail_after_rotation = |server: &TestServer| {
            if server.storage.log.current_segment() == 3 {
                server.disk.inject_fault(Fault::Io, 0..1);
            }
        };
        server.take_snapshot_with_hook(usize::MAX, fail_after_rotation).unwrap_err();
        let last_segment_states = [0, 1, 1, 1].map(|commit_count| {
            commit_and_sync(commit_count);
            (strip_filler(&server.disk.read_files()[LAST_SEGMENT]).len(), server.compute_digest())
        });
        if stop_mode.is_none() {
            server.storage.close(None).unwrap();
        }
        Self {
            last_segment_states: last_segment_states.into(),
            ..Self::from_server(&server, stop_mode.unwrap_or(Crash::PowerCut), rng)
        }
    }

    fn from_server(server: &TestServer, crash: Crash, rng: &mut Rng) -> Self {
        server.disk.sync().unwrap();
        let disk = server.disk.after_crash(crash, rng);
        for (name, bytes) in disk.read_files().iter().filter(|(name, _)| name.starts_with("log-")) {
            disk.replace_file(name, strip_filler(bytes).into());
        }
        Self {
            files: disk.read_files(),
            disk,
            state: server.compute_digest(),
            last_segment_states: Vec::new(),
        }
    }

    fn with_edited_file(&self, file: &str, rng: &mut Rng, edit: impl FnOnce(&mut Vec<u8>)) -> SimulatedDisk {
        let disk = self.disk.after_crash(Crash::Kill, rng);
        let mut bytes = self.files[file].clone();
        edit(&mut bytes);
        disk.replace_file(file, bytes);
        disk
    }

    fn with_flipped_bit(&self, file: &str, offset: usize, rng: &mut Rng) -> SimulatedDisk {
        println!("flipping byte {offset} of {file}");
        let bit = 1 << rng.u8(..8);
        self.with_edited_file(file, rng, |bytes| bytes[offset] ^= bit)
    }

    /// Returns the file name and the offset that the start's error reports.
    fn assert_rejected_and_repaired(&self, disk: &SimulatedDisk, rng: &mut Rng) -> (String, usize) {
        let files_before = disk.read_files();
        let error = TestServer::open(disk, Synced, rng).err().expect("a damaged directory was opened");
        let StorageError::Damaged { damage, .. } = &error else { panic!("{error}") };
        let message = error.to_string();
        let location = format!("{} is damaged at offset {}", damage.path.display(), damage.offset);
        assert!(
            message.contains(&location) && message.contains(&format!("verify {DIRECTORY_PATH} --repair")),
            "{message}"
        );
        assert_eq!(
            verify_directory(disk.to_shared_disk(), &RecoveryProgress::default())
                .unwrap()
                .damage
                .first()
                .map(ToString::to_string),
            Some(damage.to_string())
        );
        assert!(disk.read_files() == files_before, "loading the directory changed a file");

        let report = repair_directory(disk.to_shared_disk(), &RecoveryProgress::default()).unwrap();
        let repaired = disk.after_crash(Crash::PowerCut, rng);
        let server = TestServer::open(&repaired, Synced, rng).unwrap();
        let state = server.compute_digest();
        let marker_count = state.values().filter(|value| matches!(value, ValueDigest::Marker(_))).count();
        assert_eq!(
            (server.loss_cause(), state.len() - marker_count),
            (Some(LossCause::Repair), report.filter_count)
        );
        assert!(
            marker_count == 0 || state == self.state,
            "a marker key has survived the loss of another write"
        );
        let files_after = repaired.read_files();
        let suffix = report.backup_suffix.as_ref().unwrap();
        assert!(files_before.iter().all(|(file, bytes)| files_after[&format!("{file}{suffix}")] == *bytes));
        self.assert_losses_reported(&state, &report);
        (damage.path.strip_prefix(DIRECTORY_PATH).unwrap().display().to_string(), damage.offset as usize)
    }

    fn assert_losses_reported(&self, actual_state: &Digest, report: &VerifyReport) {
        for key in actual_state.keys().chain(self.state.keys()) {
            let reported_keys =
                if actual_state.contains_key(key) { &report.incomplete_keys } else { &report.lost_keys };
            assert!(
                actual_state.get(key) == self.state.get(key)
                    || reported_keys
                        .iter()
                        .chain(&report.untrusted_markers)
                        .any(|reported| format_key(reported.as_key_ref()) == *key)
                    || (report.may_have_lost_unknown_keys && !actual_state.contains_key(key)),
                "{key} differs but is not reported after {:?}",
                report.damage
            );
        }
    }

    /// The last segment must lose the frame with the byte at `offset`, all later ones, and no others.
    fn assert_tail_truncated(&self, disk: &SimulatedDisk, offset: usize, rng: &mut Rng) {
        let (size, state) = self.last_segment_states.iter().rfind(|&&(size, _)| size <= offset).unwrap();
        let report = verify_directory(disk.to_shared_disk(), &RecoveryProgress::default()).unwrap();
        let has_torn_tail = disk.read_files()[LAST_SEGMENT][*size..].iter().any(|&byte| byte != FILLER);
        assert!(report.damage.is_empty(), "{:?}", report.damage);
        assert_eq!(report.has_torn_tail, has_torn_tail);
        assert_recovers(disk, Synced, std::slice::from_ref(state), rng);
        assert_eq!(disk.read_files()[LAST_SEGMENT].len(), *size);
    }
}

/// Returns `segment` without its trailing filler.
fn strip_filler(segment: &[u8]) -> &[u8] {
    let mut end_offset = FILE_HEADER_BYTES as usize;
    while let Some(&[1, ref len @ ..]) = segment[end_offset..].first_chunk::<4>() {
        end_offset += 32 + len.iter().rfold(0, |len, &byte| len << 8 | usize::from(byte));
    }
    &segment[..end_offset]
}

/// Every offset near the start or the end of a file, and a random eighth of the others.
fn sample_offsets(size: usize, rng: &mut Rng) -> Vec<usize> {
    (0..size).filter(|&offset| offset < 72 || offset + 48 >= size || rng.u8(..8) == 0).collect()
}

#[test]
fn a_flipped_bit_is_rejected_unless_a_power_cut_can_have_torn_it() {
    let mut rng = create_rng(40);
    let mut flip_count = 0;
    for stop_mode in STOP_MODES {
        let sample = SampleDirectory::new(stop_mode, FilterSizes::Small, &mut rng);
        let last_frame_offset = sample.last_segment_states[sample.last_segment_states.len() - 2].0;
        for (file, bytes) in &sample.files {
            for offset in sample_offsets(bytes.len(), &mut rng) {
                let disk = sample.with_flipped_bit(file, offset, &mut rng);
                if stop_mode == Some(Crash::PowerCut) && file == LAST_SEGMENT && offset >= last_frame_offset {
                    sample.assert_tail_truncated(&disk, offset, &mut rng);
                } else {
                    let (reported_file, reported_offset) =
                        sample.assert_rejected_and_repaired(&disk, &mut rng);
                    assert!(
                        reported_file == *file && reported_offset <= offset,
                        "{reported_file} is reported as damaged at {reported_offset}"
                    );
                }
                flip_count += 1;
            }
        }
    }
    println!("{flip_count} flips");
}

#[test]
fn damage_in_the_last_frame_is_rejected_after_a_power_cut_once_the_log_was_idle() {
    let mut rng = create_rng(46);
    let server = TestServer::create(Synced, FilterSizes::Small, &mut rng);
    server.commit_changes(20);
    server.sync_log().unwrap();
    let segment = "log-0000000001";
    let last_byte_offset = strip_filler(&server.disk.read_files()[segment]).len() - 1;
    server.storage.log.write_sync_marker();
    server.sync_log().unwrap();
    let sample = SampleDirectory::from_server(&server, Crash::PowerCut, &mut rng);
    sample.assert_rejected_and_repaired(
        &sample.with_flipped_bit(segment, last_byte_offset, &mut rng),
        &mut rng,
    );
}

#[test]
fn a_truncated_file_is_rejected_unless_it_is_the_tail_after_a_crash() {
    let mut rng = create_rng(41);
    let mut truncation_count = 0;
    for stop_mode in STOP_MODES {
        let sample = SampleDirectory::new(stop_mode, FilterSizes::Small, &mut rng);
        for (file, bytes) in &sample.files {
            for size in sample_offsets(bytes.len(), &mut rng) {
                println!("truncating {file} to {size} bytes after {stop_mode:?}");
                let disk = sample.with_edited_file(file, &mut rng, |bytes| bytes.truncate(size));
                if stop_mode.is_some() && file == LAST_SEGMENT && size >= FILE_HEADER_BYTES as usize {
                    sample.assert_tail_truncated(&disk, size, &mut rng);
                } else {
                    sample.assert_rejected_and_repaired(&disk, &mut rng);
                }
                truncation_count += 1;
            }
        }
    }
    println!("{truncation_count} truncations");
}

#[test]
fn filler_neither_hides_damage_nor_makes_a_torn_tail_look_like_damage() {
    let mut rng = create_rng(48);
    for stop_mode in STOP_MODES {
        let sample = SampleDirectory::new(stop_mode, FilterSizes::Small, &mut rng);
        for file in [FIRST_SEGMENT, LAST_SEGMENT] {
            let original = &sample.files[file];
            for (size, filler_bytes) in [(original.len(), 1), (original.len(), 200_000)] {
                let disk = sample
                    .with_edited_file(file, &mut rng, |bytes| bytes.resize(size + filler_bytes, FILLER));
                assert_recovers(&disk, Synced, std::slice::from_ref(&sample.state), &mut rng);
                assert!(
                    disk.read_files()[file].starts_with(original)
                        && !disk.read_files()[file].ends_with(&[FILLER; 8])
                );
            }
            for offset in
                sample_offsets(original.len(), &mut rng).into_iter().skip(FILE_HEADER_BYTES as usize)
            {
                println!("{file} at {offset} after {stop_mode:?}");
                let truncated = sample.with_edited_file(file, &mut rng, |bytes| {
                    bytes.truncate(offset);
                    bytes.resize(original.len() + 100, FILLER);
                });
                if stop_mode.is_some() && file == LAST_SEGMENT {
                    sample.assert_tail_truncated(&truncated, offset, &mut rng);
                } else {
                    sample.assert_rejected_and_repaired(&truncated, &mut rng);
                }
                if stop_mode != Some(Crash::PowerCut) {
                    let flipped = sample.with_edited_file(file, &mut rng, |bytes| {
                        bytes[offset] ^= 1;
                        bytes.resize(original.len() + 100, FILLER);
                    });
                    sample.assert_rejected_and_repaired(&flipped, &mut rng);
                }
            }
        }
    }
}

#[test]
fn a_missing_or_zeroed_file_is_rejected_and_named_in_the_error() {
    let mut rng = create_rng(42);
    for stop_mode in STOP_MODES.repeat(5) {
        let sample = SampleDirectory::new(stop_mode, FilterSizes::Small, &mut rng);
        assert_eq!(sample.files.len(), 4);
        for file in sample.files.keys() {
            let disk = sample.disk.after_crash(Crash::Kill, &mut rng);
            disk.remove(file).unwrap();
            assert_eq!(sample.assert_rejected_and_repaired(&disk, &mut rng).0, *file);
            let disk = sample.with_edited_file(file, &mut rng, |bytes| bytes.fill(0));
            assert_eq!(sample.assert_rejected_and_repaired(&disk, &mut rng).0, *file);
        }
    }
}

#[test]
fn a_segment_of_another_directory_or_number_is_rejected() {
    let mut rng = create_rng(43);
    for stop_mode in STOP_MODES.repeat(5) {
        let [sample, other] = [(); 2].map(|()| SampleDirectory::new(stop_mode, FilterSizes::Small, &mut rng));
        for (file, sibling) in [(FIRST_SEGMENT, LAST_SEGMENT), (LAST_SEGMENT, FIRST_SEGMENT)] {
            let foreign = &other.files[file];
            for replacement in [foreign, &foreign[..FILE_HEADER_BYTES as usize], &sample.files[sibling]] {
                let disk = sample.with_edited_file(file, &mut rng, |bytes| *bytes = replacement.to_vec());
                assert_eq!(sample.assert_rejected_and_repaired(&disk, &mut rng), (file.into(), 0));
            }
        }
    }
}

fn set_version(file: &mut [u8], version: u32) {
    file[8..12].copy_from_slice(&version.to_le_bytes());
    let checksum = crc32fast::hash(&file[..28]);
    file[28..32].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn format_version_zero_is_damage() {
    let mut rng = create_rng(49);
    let sample = SampleDirectory::new(None, FilterSizes::Small, &mut rng);
    for file in sample.files.keys() {
        let disk = sample.with_edited_file(file, &mut rng, |bytes| set_version(bytes, 0));
        assert_eq!(sample.assert_rejected_and_repaired(&disk, &mut rng), (file.clone(), 0));
    }
}

#[test]
fn a_newer_format_is_neither_opened_nor_repaired() {
    let mut rng = create_rng(44);
    let sample = SampleDirectory::new(None, FilterSizes::Small, &mut rng);
    for file in sample.files.keys() {
        let disk = sample.with_edited_file(file, &mut rng, |bytes| set_version(bytes, FORMAT_VERSION + 1));
        let files_before = disk.read_files();
        let progress = RecoveryProgress::default();
        let open_error = TestServer::open(&disk, Synced, &mut rng).err();
        for error in [
            open_error,
            verify_directory(disk.to_shared_disk(), &progress).err(),
            repair_directory(disk.to_shared_disk(), &progress).err(),
        ] {
            let message = error.unwrap().to_string();
            assert!(
                message.starts_with(&format!(
                    "{DIRECTORY_PATH}/{file} has format version {} at offset 8",
                    FORMAT_VERSION + 1
                )),
                "{message}"
            );
            assert!(message.ends_with("run a newer Sepal"), "{message}");
        }
        assert!(disk.read_files() == files_before, "the files have changed");
    }
}

#[test]
fn a_lost_slice_is_attributed_to_its_filter_when_the_slices_of_two_filters_interleave() {
    let mut rng = create_rng(45);
    let server = TestServer::create(Synced, FilterSizes::Small, &mut rng);
    server.model.lock().commit_with(|transaction, rng| {
        create_filter_with_items(transaction, make_key("m"), LARGE_CAPACITY, rng);
    });
    let mut copy = Some((make_key("m"), make_key("a")));
    let after_first_slice = move |server: &TestServer| {
        if let Some((from, to)) = copy.take_if(|_| server.disk.read_files()["snapshot.tmp"].len() > 100_000) {
            server
                .model
                .lock()
                .commit_with(|transaction, _| transaction.copy_filter(from, to).unwrap().expect_done());
        }
    };
    server.take_snapshot_with_hook(usize::MAX, after_first_slice).unwrap();
    let sample = SampleDirectory::from_server(&server, Crash::Kill, &mut rng);
    for offset in (1000..sample.files["snapshot"].len()).step_by(100_000) {
        sample.assert_rejected_and_repaired(&sample.with_flipped_bit("snapshot", offset, &mut rng), &mut rng);
    }
}

#[test]
fn damage_among_large_filters_is_reported() {
    let mut rng = create_rng(46);
    for _ in 0..6 {
        let sample = SampleDirectory::new(None, FilterSizes::Mixed, &mut rng);
        for _ in 0..8 {
            let offset = rng.usize(..sample.files["snapshot"].len());
            sample.assert_rejected_and_repaired(
                &sample.with_flipped_bit("snapshot", offset, &mut rng),
                &mut rng,
            );
        }
    }
}

#[test]
fn an_interrupted_repair_can_be_run_again() {
    let mut rng = create_rng(47);
    let sample = SampleDirectory::new(None, FilterSizes::Small, &mut rng);
    let damaged = sample.with_flipped_bit(FIRST_SEGMENT, 70, &mut rng);
    let repaired = damaged.after_crash(Crash::Kill, &mut rng);
    repair_directory(repaired.to_shared_disk(), &RecoveryProgress::default()).unwrap();
    let state = [TestServer::open(&repaired, Synced, &mut rng).unwrap().compute_digest()];
    for halt_index in 0.. {
        let halted = damaged.after_crash(Crash::Kill, &mut rng);
        halted.halt_at(halt_index);
        if repair_directory(halted.to_shared_disk(), &RecoveryProgress::default()).is_ok() {
            break;
        }
        for _ in 0..20 {
            println!("halting at call {halt_index}");
            let disk = halted.after_crash(Crash::PowerCut, &mut rng);
            repair_directory(disk.to_shared_disk(), &RecoveryProgress::default()).unwrap();
            assert_eq!(
                assert_recovers(&disk, Synced, &state, &mut rng).loss_cause(),
                Some(LossCause::Repair)
            );
            let files_after = disk.read_files();
            assert!(
                damaged.read_files().values().all(|old| files_after.values().any(|bytes| bytes == old)),
                "an original file was not kept"
            );
        }
    }
}
