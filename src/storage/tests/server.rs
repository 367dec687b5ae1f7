//! A server without sockets or threads: storage on a simulated disk, and a model that writes to its keyspace.

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::model::{Digest, FilterSizes, Model, compute_digest};
use super::simulated_disk::SimulatedDisk;
use crate::keyspace::Keyspace;
use crate::record::LossCause;
use crate::storage::durability::Durability;
use crate::storage::engine::Storage;
use crate::storage::error::StorageError;
use crate::storage::recovery::progress::RecoveryProgress;
use crate::storage::snapshot::tracker::SnapshotResult;

#[derive(Clone)]
pub struct TestServer {
    pub disk: SimulatedDisk,
    pub storage: Arc<Storage>,
    pub model: Arc<Mutex<Model>>,
}

impl TestServer {
    pub fn open(disk: &SimulatedDisk, durability: Durability, rng: &mut Rng) -> Result<Self, StorageError> {
        let keyspace = Arc::new(Keyspace::new(u64::MAX));
        let storage = Storage::open(
            disk.to_shared_disk(),
            Arc::clone(&keyspace),
            durability,
            &RecoveryProgress::default(),
        )?;
        let model = Arc::new(Mutex::new(Model::new(keyspace, rng.fork())));
        Ok(Self { disk: disk.clone(), storage: Arc::new(storage), model })
    }

    /// Opens a server on an empty disk.
    pub fn create(durability: Durability, sizes: FilterSizes, rng: &mut Rng) -> Self {
        let server = Self::open(&SimulatedDisk::new(rng), durability, rng).unwrap();
        server.model.lock().sizes = sizes;
        server
    }

    pub fn compute_digest(&self) -> Digest {
        compute_digest(&self.storage.keyspace)
    }

    pub fn loss_cause(&self) -> Option<LossCause> {
        self.storage.keyspace.possible_loss.latest_event().map(|loss| loss.cause)
    }

    pub fn end_position(&self) -> u64 {
        self.storage.keyspace.journal.end_position()
    }

    /// Commits random changes to the journal only.
    pub fn commit_changes(&self, commit_count: usize) {
        for _ in 0..commit_count {
            self.model.lock().commit_random_commands();
        }
    }

    /// Commits random changes, and writes the log without syncing it.
    pub fn commit_and_write(&self, commit_count: usize) {
        self.commit_changes(commit_count);
        self.storage.log.write_changes();
    }

    pub fn sync_log(&self) -> Result<(), StorageError> {
        let end_position = self.end_position();
        self.storage.log.write_and_sync()?;
        if self.storage.log.durability().has_log() {
            self.model.lock().durable_position = end_position;
        }
        Ok(())
    }

    /// Takes a snapshot, and calls `before_write` before each of its first `hook_count` writes.
    pub fn take_snapshot_with_hook(
        &self,
        mut hook_count: usize,
        mut before_write: impl FnMut(&Self) + Send + 'static,
    ) -> SnapshotResult {
        let server = self.clone();
        self.disk.set_write_hook(Some(Box::new(move |name| {
            if name.starts_with("snapshot") && hook_count > 0 {
                hook_count -= 1;
                before_write(&server);
            }
        })));
        let result = self.storage.take_snapshot();
        self.disk.set_write_hook(None);
        let mut model = self.model.lock();
        model.durable_position = model.durable_position.max(self.storage.snapshots.status().position);
        result
    }

    /// Takes a snapshot while clients write and the log is written and synced.
    pub fn take_snapshot_during_writes(&self, hook_count: usize) -> SnapshotResult {
        let mut rng = self.model.lock().rng.fork();
        self.take_snapshot_with_hook(hook_count, move |server| match rng.u8(..4) {
            0 => server.commit_and_write(1),
            1 => {
                server.commit_changes(1);
                let _ = server.sync_log();
            }
            _ => server.commit_changes(rng.usize(..3)),
        })
    }

    /// Performs every kind of step that open storage has. Continues after errors, as the background threads do.
    pub fn run_workload(&self) {
        self.commit_and_write(6);
        let _ = self.sync_log();
        self.commit_and_write(3);
        self.commit_and_write(3);
        let _ = self.take_snapshot_during_writes(40);
        self.commit_and_write(3);
        let _ = self.sync_log();
        self.commit_changes(2);
        let _ = self.take_snapshot_during_writes(0);
        self.commit_and_write(2);
        self.commit_and_write(2);
    }

    pub fn is_committed(&self, position: u64) -> bool {
        matches!(self.storage.log.poll_commit(position), std::task::Poll::Ready(Ok(())))
    }

    /// The states from the last acknowledged commit on.
    pub fn get_states_since_acknowledged(&self) -> Vec<Digest> {
        self.model.lock().get_states_since(|position| self.is_committed(position))
    }

    /// The states from the last completed sync or snapshot on.
    pub fn get_states_since_durable(&self) -> Vec<Digest> {
        let model = self.model.lock();
        model.get_states_since(|position| position <= model.durable_position)
    }
}

/// Opens the disk, and asserts that it recovers to one of `allowed_states`.
#[track_caller]
pub fn assert_recovers(
    disk: &SimulatedDisk,
    durability: Durability,
    allowed_states: &[Digest],
    rng: &mut Rng,
) -> TestServer {
    let server = match TestServer::open(disk, durability, rng) {
        Ok(server) => server,
        Err(error) => panic!("recovery failed: {error}"),
    };
    let actual_state = server.compute_digest();
    assert!(
        allowed_states.contains(&actual_state),
        "recovered {actual_state:?}, but expected {:?} or a later state",
        allowed_states[0]
    );
    server
}
