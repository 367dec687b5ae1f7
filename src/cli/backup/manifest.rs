//! The manifest of a backup, which lists its files. It is written last, so a backup that has one is complete.

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::record::SLOT_COUNT;
use crate::storage::{BackupFileId, BackupFileReader, BackupFileWriter, BackupFrame};

const MANIFEST_FILE: &str = "manifest";
const TEMPORARY_MANIFEST_FILE: &str = "manifest.tmp";
/// Distinguishes the manifest's header from that of every shard's file.
const MANIFEST_FILE_INDEX: u64 = u64::MAX;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Stored in the header of each file.
    #[serde(skip)]
    pub backup_id: u64,
    /// Unix time in milliseconds. The backup has every write that was acknowledged before it.
    pub started_at: u64,
    pub shards: Vec<ShardFile>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ShardFile {
    pub bytes: u64,
    /// The slots that the shard owned throughout its stream. A server that has no slots lists all of them.
    pub slots: Vec<(u16, u16)>,
}

pub(super) fn get_shard_path(directory: &Path, shard_index: usize) -> PathBuf {
    directory.join(format!("shard-{shard_index:04}"))
}

impl Manifest {
    pub fn get_file_id(&self, shard_index: usize) -> BackupFileId {
        BackupFileId { backup_id: self.backup_id, file_index: shard_index as u64 }
    }

    pub fn sum_file_sizes(&self) -> u64 {
        self.shards.iter().fold(0, |total_bytes, shard| total_bytes.saturating_add(shard.bytes))
    }

    /// Whether every slot is in exactly one file, so that no key is missing or present twice.
    pub fn covers_each_slot_once(&self) -> bool {
        let mut ranges: Vec<_> = self.shards.iter().flat_map(|shard| &shard.slots).collect();
        ranges.sort_unstable();
        ranges.into_iter().flat_map(|&(first, last)| RangeInclusive::new(first, last)).eq(0..SLOT_COUNT)
    }

    /// The files of the shards must have been synced.
    pub fn write(&self, directory: &Path) -> anyhow::Result<()> {
        let sync_directory = || File::open(directory)?.sync_all();
        let temporary_path = directory.join(TEMPORARY_MANIFEST_FILE);
        let id = BackupFileId { backup_id: self.backup_id, file_index: MANIFEST_FILE_INDEX };
        BackupFileWriter::create(&temporary_path, id)?.finish(&serde_json::to_vec(self)?)?;
        sync_directory()?;
        fs::rename(temporary_path, directory.join(MANIFEST_FILE))?;
        Ok(sync_directory()?)
    }

    pub fn read(directory: &Path) -> anyhow::Result<Self> {
        let path = directory.join(MANIFEST_FILE);
        fs::read_dir(directory).context("cannot open the directory")?;
        ensure!(path.exists(), "it has no manifest, so it is not a backup, or sepal backup did not finish");
        let mut reader = BackupFileReader::open(&path)?;
        let BackupFileId { backup_id, file_index } = reader.id;
        let (MANIFEST_FILE_INDEX, BackupFrame::End(json)) = (file_index, reader.read_frame()?) else {
            bail!("{} is not the manifest of a backup", path.display());
        };
        let manifest =
            Self { backup_id, ..serde_json::from_slice(json).context("cannot decode the manifest")? };
        ensure!(
            manifest.covers_each_slot_once(),
            "the manifest's shards do not cover each slot exactly once"
        );
        Ok(manifest)
    }

    /// Removes the files of an unfinished backup with at most `shard_count` shards.
    pub fn remove_files(directory: &Path, shard_count: usize) {
        let manifest_paths = [MANIFEST_FILE, TEMPORARY_MANIFEST_FILE].map(|name| directory.join(name));
        for path in
            manifest_paths.into_iter().chain((0..shard_count).map(|index| get_shard_path(directory, index)))
        {
            // Not every file exists, and a leftover is harmless without a manifest.
            let _ = fs::remove_file(path);
        }
    }
}
