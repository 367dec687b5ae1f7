//! `cluster.json` in a node's data directory: what the node last read from etcd, for when etcd no longer has it.
//!
//! The file may lag behind etcd or be missing, which only makes a recovery wait for more nodes.
//! The exception is [`PrimaryEpoch::successors`], which must be durable before etcd lists one more node as in sync.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mode::ClusterMode;
use super::records::Layout;
use crate::cluster::timing::read_clock;
use crate::config::Address;

const FILE_NAME: &str = "cluster.json";
const TEMP_FILE_NAME: &str = "cluster.json.tmp";
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedState {
    #[serde(rename = "cluster")]
    pub cluster_id: u64,
    pub layout: Layout,
    pub shard: u16,
    pub members: BTreeSet<Address>,
    /// The timeline in which the shard's record was read.
    #[serde(rename = "timeline")]
    pub timeline_id: u64,
    /// The revision of that record.
    pub revision: i64,
    #[serde(rename = "last_primary_term")]
    pub last_primary_epoch: Option<PrimaryEpoch>,
}

/// An epoch in which this node was the primary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PrimaryEpoch {
    #[serde(rename = "term")]
    pub epoch: u64,
    /// Every node that etcd may list as in sync, and that could therefore become the next primary.
    pub successors: BTreeSet<Address>,
}

/// Writes the file on a separate thread, so that a slow disk does not delay a failover.
pub(crate) struct StateFile {
    directory: PathBuf,
    state: Option<SavedState>,
    /// Whether `state` has changed since the last write began, or that write failed.
    is_dirty: bool,
    writer_thread: Option<JoinHandle<io::Result<()>>>,
    retry_at: Duration,
}

impl StateFile {
    pub fn load(directory: PathBuf) -> Self {
        let path = directory.join(FILE_NAME);
        let state = match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Ok(state) => Some(state),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                tracing::warn!("ignoring {}, which cannot be read: {error}", path.display());
                None
            }
        };
        Self { directory, state, is_dirty: false, writer_thread: None, retry_at: Duration::ZERO }
    }

    /// Returns the latest state, saved or not, if it belongs to `cluster_id`.
    pub fn get_state(&self, cluster_id: u64) -> Option<&SavedState> {
        self.state.as_ref().filter(|state| state.cluster_id == cluster_id)
    }

    /// Returns the mode of the cluster in which the node last ran.
    pub fn get_mode(&self) -> Option<&ClusterMode> {
        self.state.as_ref().map(|state| &state.layout.mode)
    }

    pub fn set_state(&mut self, state: SavedState) {
        if self.state.as_ref() != Some(&state) {
            self.state = Some(state);
            self.is_dirty = true;
        }
    }

    /// Starts a write if one is due. Returns whether the disk is known to hold no older state than the latest.
    pub fn poll_flush(&mut self) -> bool {
        if let Some(writer) = self.writer_thread.take_if(|writer| writer.is_finished())
            && let Err(error) = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        {
            self.schedule_retry(&error);
        }
        if self.is_dirty && self.writer_thread.is_none() && read_clock() >= self.retry_at {
            let directory = self.directory.clone();
            let state = self.state.clone();
            let write_file = move || replace_or_remove_file(&directory, &serde_json::to_vec(&state)?);
            match thread::Builder::new().name("cluster-state".into()).spawn(write_file) {
                Ok(writer) => {
                    self.writer_thread = Some(writer);
                    self.is_dirty = false;
                }
                Err(error) => self.schedule_retry(&error),
            }
        }
        !self.is_dirty && self.writer_thread.is_none()
    }

    fn schedule_retry(&mut self, error: &io::Error) {
        tracing::error!("cannot update {}: {error}", self.directory.join(FILE_NAME).display());
        self.is_dirty = true;
        self.retry_at = read_clock() + RETRY_INTERVAL;
    }
}

/// Removes the file if it cannot be replaced, because a missing file is safe and an outdated one is not. Removal
/// also works on a full disk.
fn replace_or_remove_file(directory: &Path, contents: &[u8]) -> io::Result<()> {
    let path = directory.join(FILE_NAME);
    let temp_path = directory.join(TEMP_FILE_NAME);
    let replace_result = File::create(&temp_path).and_then(|mut file| {
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&temp_path, &path)
    });
    if let Err(error) = replace_result {
        tracing::warn!("cannot write {}, so it is removed: {error}", path.display());
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    File::open(directory)?.sync_all()
}
