//! Stops, crashes and snapshots under a random workload, each followed by a recovery that is checked against the model.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::model::{
    Digest, FilterSizes, LARGE_CAPACITY, add_random_items, create_filter_with_items, make_key,
};
use super::rng::create_rng;
use super::server::{TestServer, assert_recovers};
use super::simulated_disk::{Crash, SimulatedDisk};
use crate::keyspace::{LockMode, Transaction, TransactionBuffers};
use crate::record::LossCause;
use crate::storage::durability::Durability::{EverySecond, SnapshotsOnly, Synced, Written};
use crate::storage::threads::StorageThreads;

/// Returns a new directory that contains only a copy of the snapshot.
fn back_up_snapshot(server: &TestServer, rng: &mut Rng) -> SimulatedDisk {
    let disk = SimulatedDisk::new(rng);
    disk.replace_file("snapshot", server.disk.read_files().remove("snapshot").unwrap());
    disk
}

fn get_snapshot_state(server: &TestServer) -> Digest {
    let end_position = server.storage.snapshots.status().position;
    server.model.lock().get_states_since(|position| position == end_position).swap_remove(0)
}

#[test]
fn a_clean_stop_keeps_everything_whatever_the_durability_before_and_after() {
    let mut rng = create_rng(10);
    let mut server = TestServer::create(Synced, FilterSizes::Mixed, &mut rng);
    let seed = server.storage.keyspace.default_seed();
    for _ in 0..40 {
        server.model.lock().sizes = FilterSizes::Mixed;
        server.commit_and_write(rng.usize(..10));
        if rng.bool() {
            server.take_snapshot_during_writes(10).unwrap();
        }
        server.commit_changes(rng.usize(..3));
        server.storage.close(None).unwrap();
        let durability = [SnapshotsOnly, Written, EverySecond, Synced][rng.usize(..4)];
        server = assert_recovers(
            &server.disk.after_crash(Crash::PowerCut, &mut rng),
            durability,
            &[server.compute_digest()],
            &mut rng,
        );
        assert_eq!((server.loss_cause(), server.storage.keyspace.default_seed()), (None, seed));
    }
}

#[test]
fn repeated_crashes_lose_no_acknowledged_write() {
    let mut rng = create_rng(11);
    let mut server = TestServer::create(Synced, FilterSizes::Small, &mut rng);
    for _ in 0..300 {
        server.disk.halt_at(rng.usize(..100));
        server.run_workload();
        let disk = server.disk.after_crash([Crash::Kill, Crash::PowerCut][rng.usize(..2)], &mut rng);
        server = assert_recovers(&disk, Synced, &server.get_states_since_acknowledged(), &mut rng);
        assert_eq!(server.loss_cause(), None);
    }
}

#[test]
fn a_snapshot_taken_during_writes_restores_the_state_at_its_end_without_the_log() {
    let mut rng = create_rng(12);
    for (sizes, round_count) in [(FilterSizes::Small, 200), (FilterSizes::Mixed, 30)] {
        let server = TestServer::create(Synced, sizes, &mut rng);
        server.commit_changes(30);
        for _ in 0..round_count {
            server.take_snapshot_during_writes(80).unwrap();
            let restored = assert_recovers(
                &back_up_snapshot(&server, &mut rng),
                Synced,
                &[get_snapshot_state(&server)],
                &mut rng,
            );
            assert_eq!(restored.loss_cause(), Some(LossCause::RestoredBackup));
            let disk = restored.disk.after_crash(Crash::PowerCut, &mut rng);
            assert_eq!(
                assert_recovers(&disk, Synced, &[restored.compute_digest()], &mut rng).loss_cause(),
                restored.loss_cause()
            );
        }
        server.sync_log().unwrap();
        assert_recovers(
            &server.disk.after_crash(Crash::PowerCut, &mut rng),
            Synced,
            &[server.compute_digest()],
            &mut rng,
        );
        assert_eq!(server.disk.read_files().len(), 3, "obsolete segments were not removed");
    }
}

#[test]
fn a_large_filter_that_is_renamed_repeatedly_is_copied_completely() {
    let mut rng = create_rng(13);
    let server = TestServer::create(Synced, FilterSizes::Small, &mut rng);
    let (mut from, mut to) = (make_key("a"), make_key("b"));
    server
        .model
        .lock()
        .commit_with(|transaction, rng| create_filter_with_items(transaction, from, LARGE_CAPACITY, rng));
    let rename = move |server: &TestServer| {
        server.model.lock().commit_with(|transaction, rng| {
            transaction.rename(from, to).unwrap();
            add_random_items(transaction, to, 10, rng);
        });
        (from, to) = (to, from);
    };
    server.take_snapshot_with_hook(300, rename).unwrap();
    assert_recovers(&back_up_snapshot(&server, &mut rng), Synced, &[get_snapshot_state(&server)], &mut rng);
}

#[test]
fn a_snapshot_does_not_end_on_a_half_copied_filter_whose_replacement_is_uncommitted() {
    let mut rng = create_rng(14);
    let server = TestServer::create(Synced, FilterSizes::Small, &mut rng);
    let (from, to) = (make_key("a"), make_key("b"));
    server.model.lock().commit_with(|transaction, rng| create_filter_with_items(transaction, from, 100, rng));
    server
        .model
        .lock()
        .commit_with(|transaction, rng| create_filter_with_items(transaction, to, LARGE_CAPACITY, rng));
    let (start_sender, start_receiver) = mpsc::channel();
    let (locked_sender, locked_receiver) = mpsc::channel();
    let (done_sender, done_receiver) = mpsc::channel();
    let keyspace = Arc::clone(&server.storage.keyspace);
    let disk = server.disk.clone();
    let client = std::thread::spawn(move || {
        start_receiver.recv().unwrap();
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(&keyspace, &mut buffers);
        transaction.lock_keys([from.bytes, to.bytes].into_iter(), LockMode::Write);
        transaction.delete(to);
        transaction.rename(from, to).unwrap();
        locked_sender.send(()).unwrap();
        // A correct snapshot blocks until this transaction commits, so the timeout is the expected outcome.
        let _ = done_receiver.recv_timeout(Duration::from_millis(200));
    });
    let mut start_sender = Some(start_sender);
    let after_first_slice = move |_: &TestServer| {
        if let Some(start_sender) =
            start_sender.take_if(|_| disk.read_files()["snapshot.tmp"].len() > 100_000)
        {
            start_sender.send(()).unwrap();
            locked_receiver.recv().unwrap();
        }
    };
    server.take_snapshot_with_hook(usize::MAX, after_first_slice).unwrap();
    let _ = done_sender.send(());
    client.join().unwrap();
    server.model.lock().record_state();
    assert_recovers(&back_up_snapshot(&server, &mut rng), Synced, &[get_snapshot_state(&server)], &mut rng);
}

#[test]
fn without_a_log_an_unsaved_stop_returns_to_the_last_snapshot_and_reports_a_possible_loss() {
    let mut rng = create_rng(15);
    for round in 0..30 {
        let server = TestServer::create(SnapshotsOnly, FilterSizes::Small, &mut rng);
        server.run_workload();
        assert!(server.is_committed(server.end_position()));
        if round % 3 == 0 {
            server.storage.close(Some(false)).unwrap();
        }
        let disk = server.disk.after_crash([Crash::Kill, Crash::PowerCut][round % 2], &mut rng);
        let first_restart = assert_recovers(&disk, SnapshotsOnly, &[get_snapshot_state(&server)], &mut rng);
        assert_eq!(first_restart.loss_cause(), Some(LossCause::NoLog));
        first_restart.storage.close(None).unwrap();
        let second_restart = assert_recovers(
            &disk.after_crash(Crash::PowerCut, &mut rng),
            Synced,
            &[first_restart.compute_digest()],
            &mut rng,
        );
        assert_eq!(second_restart.loss_cause(), Some(LossCause::NoLog));
    }
}

#[test]
fn the_background_threads_store_what_they_acknowledge_while_snapshots_run() {
    let mut rng = create_rng(16);
    let server = TestServer::create(Synced, FilterSizes::Mixed, &mut rng);
    let threads = StorageThreads::start(Arc::clone(&server.storage)).unwrap();
    let deadline = Instant::now() + Duration::from_mins(1);
    for _ in 0..100 {
        let _result_receiver = server.storage.snapshots.request_snapshot();
        server.commit_changes(5);
        server.storage.log.write_or_request_flush();
        while !server.is_committed(server.end_position()) {
            assert!(Instant::now() < deadline, "a write is never acknowledged");
            std::thread::yield_now();
        }
        assert_recovers(
            &server.disk.after_crash(Crash::PowerCut, &mut rng),
            Synced,
            &[server.compute_digest()],
            &mut rng,
        );
    }
    server.commit_changes(5);
    threads.stop(None).unwrap();
    assert_recovers(
        &server.disk.after_crash(Crash::PowerCut, &mut rng),
        Synced,
        &[server.compute_digest()],
        &mut rng,
    );
}
