//! Writes a backup: streams each primary's keys to a file, and then writes the manifest.
//!
//! Each primary reports the slots that it owns, and fails its stream if they change. The backup is complete only if
//! those slots add up to the whole keyspace, whatever moved between the shards meanwhile.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use sepal_filter::internal::now_ms;

use super::manifest::{Manifest, ShardFile, get_shard_path};
use super::topology::Topology;
use crate::cli::client::{Client, ClientError, Endpoint, Reply, Request};
use crate::cli::interrupt::check_interrupt;
use crate::cli::output::{create_progress_bar, print_message};
use crate::cli::transfer::{StreamReply, compute_image_limit};
use crate::storage::{BackupFileId, BackupFileWriter};

/// The limit for one shard's stream, and separately for the entire backup while slots move.
const MAX_ATTEMPTS: usize = 3;
const SLOT_MOVE_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_PARALLEL_STREAMS: usize = 8;

/// Returns the number of shards and the total size of their files. `directory` must be missing or empty.
pub fn create_backup(endpoint: &Endpoint, directory: &Path) -> anyhow::Result<(usize, u64)> {
    let mut topology = Topology::fetch(endpoint)?;
    create_empty_directory(directory)?;
    for _ in 0..MAX_ATTEMPTS {
        let result = write_files(&topology, directory);
        if let Ok(Some(manifest)) = &result {
            return Ok((manifest.shards.len(), manifest.sum_file_sizes()));
        }
        Manifest::remove_files(directory, topology.primaries.len());
        result?;
        print_message("Slots moved between the shards during the backup.");
        thread::sleep(SLOT_MOVE_RETRY_DELAY);
        topology = Topology::fetch(endpoint)?;
    }
    bail!("slots moved during each of {MAX_ATTEMPTS} attempts; run it again when the resharding has ended")
}

fn create_empty_directory(directory: &Path) -> anyhow::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).context("cannot create the directory")?;
    // The root directory of a volume contains `lost+found`.
    let mut entries = fs::read_dir(directory)?;
    let is_empty = entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found"));
    ensure!(is_empty, "the directory is not empty, and a backup never overwrites files");
    // This makes a new directory's name durable. The parent may be unreadable, but then it did not get a new entry.
    let _ = File::open(directory.join("..")).and_then(|parent| parent.sync_all());
    Ok(())
}

/// Returns `None`, and writes no manifest, if the files do not have each slot exactly once.
fn write_files(topology: &Topology, directory: &Path) -> anyhow::Result<Option<Manifest>> {
    let mut manifest =
        Manifest { backup_id: getrandom::u64()?.max(1), started_at: now_ms(), shards: Vec::new() };
    let progress = create_progress_bar("Backing up", Some(0))?;
    let next_index = AtomicUsize::new(0);
    let has_failed = AtomicBool::new(false);
    let results = Mutex::new(Vec::new());
    let download_shards = || {
        let indexes = std::iter::repeat_with(|| next_index.fetch_add(1, Relaxed));
        for index in
            indexes.take_while(|&index| index < topology.primaries.len() && !has_failed.load(Relaxed))
        {
            let primary = &topology.primaries[index];
            let path = get_shard_path(directory, index);
            let result = ShardDownload { path: &path, id: manifest.get_file_id(index), progress: &progress }
                .run(primary)
                .with_context(|| format!("the server at {}", primary.address));
            has_failed.fetch_or(result.is_err(), Relaxed);
            results.lock().push((index, result));
        }
    };
    thread::scope(|scope| {
        for _ in 0..topology.primaries.len().min(MAX_PARALLEL_STREAMS) {
            scope.spawn(download_shards);
        }
    });
    let mut results = results.into_inner();
    results.sort_by_key(|&(index, _)| index);
    manifest.shards = results.into_iter().map(|(_, result)| result).collect::<anyhow::Result<_>>()?;
    if !manifest.covers_each_slot_once() {
        return Ok(None);
    }
    manifest.write(directory).context("cannot write the manifest")?;
    Ok(Some(manifest))
}

struct ShardDownload<'a> {
    path: &'a Path,
    id: BackupFileId,
    progress: &'a ProgressBar,
}

impl ShardDownload<'_> {
    /// Starts again when the server cancels the stream.
    fn run(&self, primary: &Endpoint) -> anyhow::Result<ShardFile> {
        let mut client = Client::connect(primary.clone())?;
        let mut attempt_count = 1;
        loop {
            let error = match self.run_attempt(&mut client) {
                Ok(file) => return Ok(file),
                Err(error) => error,
            };
            let client_error = error.downcast_ref::<ClientError>();
            if client_error.is_some_and(ClientError::is_unsupported_command) {
                bail!("it has no BACKUP command, which Sepal 0.2.0 added; copy its snapshot file instead");
            }
            if client_error
                .and_then(ClientError::as_error_reply)
                .is_none_or(|reply| reply.code() != "TRYAGAIN")
            {
                return Err(error);
            }
            if attempt_count == MAX_ATTEMPTS {
                return Err(error.context(format!("it cancelled each of {MAX_ATTEMPTS} attempts")));
            }
            attempt_count += 1;
        }
    }

    fn run_attempt(&self, client: &mut Client) -> anyhow::Result<ShardFile> {
        let [memory_bytes, slot_ranges] = client.call(&Request::new("BACKUP").arg("BEGIN"))?.into_pair()?;
        let memory_bytes = u64::try_from(memory_bytes.into_integer()?)?;
        let slots =
            slot_ranges.into_array()?.into_iter().map(parse_slot_range).collect::<anyhow::Result<_>>()?;
        self.progress.inc_length(memory_bytes);
        let mut writer = BackupFileWriter::create(self.path, self.id)?;
        let mut image_bytes = 0;
        let mut live_bytes = 0;
        loop {
            check_interrupt()?;
            let reply = StreamReply::parse(client.call(&Request::new("BACKUP").arg("NEXT"))?)?;
            for (part, changes) in &reply.parts {
                writer.append_part(*part, changes)?;
                live_bytes += changes.len() as u64;
            }
            let new_image_bytes = reply.count_image_bytes();
            live_bytes -= new_image_bytes;
            image_bytes += new_image_bytes;
            self.progress.inc(new_image_bytes);
            if reply.is_last {
                self.progress.inc(memory_bytes.saturating_sub(image_bytes));
                return Ok(ShardFile { bytes: writer.finish(&[])?, slots });
            }
            ensure!(
                // A key that is created during the backup can be in both parts of the stream.
                image_bytes <= compute_image_limit(memory_bytes + live_bytes),
                "RENAME, COPY or a set operation replaces a filter faster than the backup can read it"
            );
        }
    }
}

fn parse_slot_range(range: Reply) -> anyhow::Result<(u16, u16)> {
    let [first, last] = range.into_pair()?;
    Ok((first.into_integer()?.try_into()?, last.into_integer()?.try_into()?))
}
