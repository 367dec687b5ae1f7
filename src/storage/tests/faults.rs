//! On a full, failing or slow disk, no write is acknowledged unless it is stored, and writes resume after the fault.

use std::assert_matches;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::model::{Digest, FilterSizes};
use super::rng::create_rng;
use super::server::{TestServer, assert_recovers};
use super::simulated_disk::{Crash, DIRECTORY_PATH, Fault, SimulatedDisk};
use crate::storage::durability::Durability::{self, EverySecond, Synced, Written};
use crate::storage::threads::StorageThreads;

/// The numbers of consecutive disk calls that fail.
const FAULT_LENGTHS: [usize; 3] = [1, 4, 1000];

fn assert_mentions_fault_and_path(message: &str, fault: Fault) {
    assert!(
        message.contains(&fault.to_io_error().to_string()) && message.contains(DIRECTORY_PATH),
        "{message}"
    );
}

/// Simulates each kind of crash, and asserts that recovery finds every write that the durability mode guarantees.
fn assert_acknowledged_writes_survive(server: &TestServer, rng: &mut Rng) {
    let durability = server.storage.log.durability();
    let acknowledged_states = server.get_states_since_acknowledged();
    let restarted =
        assert_recovers(&server.disk.after_crash(Crash::Kill, rng), durability, &acknowledged_states, rng);
    assert_eq!(restarted.loss_cause(), None);
    // The restart has read data from the page cache that a failed sync may not have stored.
    assert_recovers(
        &restarted.disk.after_crash(Crash::PowerCut, rng),
        durability,
        &[restarted.compute_digest()],
        rng,
    );
    let guaranteed_states =
        if durability == Synced { acknowledged_states } else { server.get_states_since_durable() };
    assert_recovers(&server.disk.after_crash(Crash::PowerCut, rng), durability, &guaranteed_states, rng);
}

/// Clears the disk's fault, and performs the steps with which the background threads would resume writes.
fn resume_writes(server: &TestServer) {
    server.disk.clear_fault();
    if server.storage.log.requires_snapshot() {
        assert!(server.sync_log().is_err(), "a sync succeeded on a segment whose earlier sync failed");
        server.take_snapshot_during_writes(5).unwrap();
    }
    server.commit_and_write(1);
    server.sync_log().unwrap();
    assert!(server.storage.log.fault().is_none());
    assert!(server.is_committed(server.end_position()));
}

fn inject_fault_at_every_call(durability: Durability, fault: Fault, seed: u64) {
    let mut rng = create_rng(seed);
    let mut failure_count = 0;
    for fault_length in FAULT_LENGTHS {
        let workload_rng = rng.fork();
        for call_index in 0.. {
            println!("{fault_length} calls fail from call {call_index}");
            let server = TestServer::create(durability, FilterSizes::Small, &mut workload_rng.clone());
            server.disk.inject_fault(fault, call_index..call_index + fault_length);
            server.run_workload();
            if !server.disk.has_failed() {
                break;
            }
            if let Some(log_fault) = server.storage.log.fault() {
                assert_mentions_fault_and_path(&log_fault.to_string(), fault);
                assert_matches!(server.storage.log.poll_commit(server.end_position()), Poll::Ready(Err(_)));
            }
            if let Some(error) = server.storage.snapshots.status().error {
                assert_mentions_fault_and_path(&error.to_string(), fault);
            }
            assert_acknowledged_writes_survive(&server, &mut rng);
            resume_writes(&server);
            assert_acknowledged_writes_survive(&server, &mut rng);
            failure_count += 1;
        }
    }
    println!("{durability:?}, {fault:?}: {failure_count} failures");
}

#[test]
fn a_disk_that_fills_at_any_call_loses_nothing_acknowledged() {
    inject_fault_at_every_call(Synced, Fault::Full, 30);
    inject_fault_at_every_call(EverySecond, Fault::Full, 31);
}

#[test]
fn a_disk_that_fails_at_any_call_loses_nothing_acknowledged() {
    inject_fault_at_every_call(Synced, Fault::Io, 32);
    inject_fault_at_every_call(EverySecond, Fault::Io, 33);
}

#[test]
fn a_full_disk_rejects_writes_and_needs_no_snapshot_to_resume() {
    let mut rng = create_rng(34);
    for _ in 0..200 {
        let server = TestServer::create(EverySecond, FilterSizes::Small, &mut rng);
        server.commit_and_write(3);
        server.disk.inject_fault(Fault::Full, 0..1);
        server.commit_and_write(3);
        // The write fails again, before and after the sync that succeeds.
        server.disk.inject_fault(Fault::Full, 0..1);
        assert_mentions_fault_and_path(&server.sync_log().unwrap_err().to_string(), Fault::Full);
        server.disk.inject_fault(Fault::Full, 0..1);
        server.commit_and_write(1);
        assert_matches!(server.storage.log.poll_commit(server.end_position()), Poll::Ready(Err(_)));
        assert_acknowledged_writes_survive(&server, &mut rng);
        server.commit_and_write(0);
        assert!(server.storage.log.fault().is_none() && server.is_committed(server.end_position()));
        assert_acknowledged_writes_survive(&server, &mut rng);
    }
}

#[test]
fn writes_resume_with_appendfsync_no_after_a_snapshot_has_stored_the_changes_that_failed_on_a_full_disk() {
    let server = TestServer::create(Written, FilterSizes::Small, &mut create_rng(37));
    server.disk.inject_fault(Fault::Full, 0..1);
    server.commit_and_write(3);
    server.take_snapshot_during_writes(0).unwrap();
    assert!(server.storage.log.fault().is_some() && server.is_committed(server.end_position()));
    let threads = StorageThreads::start(Arc::clone(&server.storage)).unwrap();
    let deadline = Instant::now() + Duration::from_mins(1);
    while server.storage.log.fault().is_some() {
        assert!(Instant::now() < deadline, "writes are still rejected");
        std::thread::sleep(Duration::from_millis(5));
    }
    threads.stop(None).unwrap();
}

#[test]
fn a_failure_at_any_call_of_a_start_or_a_stop_is_reported_and_harmless() {
    let mut rng = create_rng(35);
    let crashed = TestServer::create(Synced, FilterSizes::Small, &mut rng);
    crashed.run_workload();
    let initial_disks = [
        (SimulatedDisk::new(&mut rng), vec![Digest::new()]),
        (crashed.disk.after_crash(Crash::Kill, &mut rng), crashed.get_states_since_acknowledged()),
        (crashed.disk.after_crash(Crash::PowerCut, &mut rng), crashed.get_states_since_acknowledged()),
    ];
    let mut failure_count = 0;
    for ((initial_disk, allowed_states), fault) in
        initial_disks.iter().flat_map(|initial_disk| [(initial_disk, Fault::Full), (initial_disk, Fault::Io)])
    {
        for call_index in 0.. {
            let disk = initial_disk.after_crash(Crash::Kill, &mut rng);
            let mut allowed_states = allowed_states.clone();
            disk.inject_fault(fault, call_index..call_index + 1);
            let result = TestServer::open(&disk, Synced, &mut rng).and_then(|server| {
                server.commit_changes(3);
                let result = server.storage.close(None);
                allowed_states = if result.is_ok() {
                    vec![server.compute_digest()]
                } else {
                    server.get_states_since_acknowledged()
                };
                result
            });
            if !disk.clear_fault() {
                break;
            }
            if let Err(error) = result {
                assert_mentions_fault_and_path(&error.to_string(), fault);
            }
            assert_recovers(&disk.after_crash(Crash::PowerCut, &mut rng), Synced, &allowed_states, &mut rng);
            let server = assert_recovers(&disk, Synced, &allowed_states, &mut rng);
            assert_acknowledged_writes_survive(&server, &mut rng);
            failure_count += 1;
        }
    }
    println!("starts and stops: {failure_count} failures");
}

#[test]
fn acknowledgements_stop_while_a_sync_is_overdue() {
    let mut rng = create_rng(36);
    let server = TestServer::create(EverySecond, FilterSizes::Small, &mut rng);
    let deadline = Instant::now() + Duration::from_secs(10);
    server.commit_and_write(1);
    assert!(server.is_committed(server.end_position()));
    while server.is_committed(server.end_position()) {
        assert!(Instant::now() < deadline, "writes are still acknowledged");
        std::thread::sleep(Duration::from_millis(50));
        server.commit_and_write(1);
    }
    assert_matches!(server.storage.log.poll_commit(server.end_position()), Poll::Pending);
    server.sync_log().unwrap();
    assert!(server.is_committed(server.end_position()));
    server.commit_and_write(1);
    assert!(server.is_committed(server.end_position()));
}
