//! A change of `appendfsync` keeps the promise of the mode in force, whichever disk call fails.

use fastrand::Rng;

use super::model::FilterSizes;
use super::rng::create_rng;
use super::server::{TestServer, assert_recovers};
use super::simulated_disk::{Crash, Fault};
use crate::storage::durability::Durability::{self, EverySecond, Synced, Written};
use crate::storage::format::header::FILLER;

/// Asserts that a crash loses no acknowledged write if `promised` says so, and otherwise none without a record.
fn assert_promise_is_kept(server: &TestServer, promised: Durability, rng: &mut Rng) {
    let acknowledged_states = server.get_states_since_acknowledged();
    assert_recovers(&server.disk.after_crash(Crash::Kill, rng), promised, &acknowledged_states, rng);
    for _ in 0..4 {
        let disk = server.disk.after_crash(Crash::PowerCut, rng);
        let restarted = assert_recovers(&disk, promised, &server.get_states_since_durable(), rng);
        let is_complete = acknowledged_states.contains(&restarted.compute_digest());
        assert!(is_complete || (promised != Synced && restarted.loss_cause().is_some()));
    }
}

#[test]
fn a_change_of_mode_that_fails_at_any_call_keeps_the_promise_in_force() {
    let mut rng = create_rng(60);
    for (old_mode, new_mode) in [(Synced, EverySecond), (Written, Synced), (Written, EverySecond)] {
        for fault_length in [1, 1000] {
            for call_index in 0.. {
                println!("{old_mode:?} to {new_mode:?}: {fault_length} calls fail from call {call_index}");
                let server = TestServer::create(old_mode, FilterSizes::Small, &mut rng);
                server.commit_and_write(4);
                server.disk.inject_fault(Fault::Io, call_index..call_index + fault_length);
                let result = server.storage.set_durability(new_mode);
                let has_failed = server.disk.clear_fault();
                assert!(has_failed || result.is_ok());
                let promised = if result.is_ok() { new_mode } else { old_mode };
                assert!(server.storage.log.durability() >= promised);
                server.commit_and_write(3);
                assert_promise_is_kept(&server, promised, &mut rng);
                if !has_failed {
                    assert!(call_index > 2);
                    assert_eq!(server.is_committed(server.end_position()), new_mode != Synced);
                    break;
                }
            }
        }
    }
}

#[test]
fn after_a_change_to_always_a_power_cut_is_no_possible_loss() {
    let mut rng = create_rng(61);
    let server = TestServer::create(Written, FilterSizes::Small, &mut rng);
    server.commit_and_write(5);
    server.storage.set_durability(Synced).unwrap();
    let disk = server.disk.after_crash(Crash::PowerCut, &mut rng);
    assert_eq!(assert_recovers(&disk, Synced, &[server.compute_digest()], &mut rng).loss_cause(), None);
}

#[test]
fn a_change_from_always_removes_the_filler() {
    let mut rng = create_rng(62);
    let server = TestServer::create(Synced, FilterSizes::Small, &mut rng);
    let has_filler = || server.disk.read_files().values().any(|bytes| bytes.ends_with(&[FILLER; 16]));
    while !has_filler() {
        server.commit_and_write(1);
    }
    server.storage.set_durability(EverySecond).unwrap();
    assert!(!has_filler());
}

#[test]
fn a_change_to_no_commits_the_writes_that_wait_for_a_sync() {
    let server = TestServer::create(Synced, FilterSizes::Small, &mut create_rng(63));
    server.commit_and_write(5);
    assert!(!server.is_committed(server.end_position()));
    let progress = server.storage.log.subscribe_to_progress();
    server.storage.set_durability(Written).unwrap();
    assert!(server.is_committed(server.end_position()) && progress.has_changed().unwrap());
}

#[test]
fn after_a_failed_change_from_always_a_power_cut_is_no_possible_loss() {
    let mut rng = create_rng(64);
    for call_index in 0.. {
        let server = TestServer::create(Synced, FilterSizes::Small, &mut rng);
        server.commit_changes(4);
        server.sync_log().unwrap();
        server.disk.inject_fault(Fault::Io, call_index..call_index + 1);
        let result = server.storage.set_durability(Written);
        if !server.disk.clear_fault() {
            assert!(call_index > 2);
            break;
        }
        let disk = server.disk.after_crash(Crash::PowerCut, &mut rng);
        let restarted = assert_recovers(&disk, Synced, &[server.compute_digest()], &mut rng);
        assert_eq!(restarted.loss_cause().is_none(), result.is_err(), "call {call_index}");
    }
}
