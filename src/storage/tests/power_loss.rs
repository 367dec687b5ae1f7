//! Crashes at every disk call of a workload, and at every disk call of the recovery from each of those crashes.

use fastrand::Rng;

use super::model::Digest;
use super::rng::create_rng;
use super::server::{TestServer, assert_recovers};
use super::simulated_disk::{Crash, SimulatedDisk};
use crate::record::LossCause;
use crate::storage::durability::Durability::{self, EverySecond, SnapshotsOnly, Synced, Written};

/// A disk that halted during a workload, and the acceptable results of recovering from it.
struct CrashScenario {
    disk: SimulatedDisk,
    allowed_states: Vec<Digest>,
    /// The loss causes that the next start may record.
    allowed_losses: Vec<Option<LossCause>>,
    /// The state at the crash, if recovering any other state must record a possible loss.
    final_state: Option<Digest>,
}

/// Returns `None` if the workload ends before the disk call with `halt_index`.
fn run_until_halt(
    halt_index: usize,
    durability: Durability,
    crash: Crash,
    mut rng: Rng,
) -> Option<CrashScenario> {
    let disk = SimulatedDisk::new(&mut rng);
    disk.halt_at(halt_index);
    let loss = match (durability, crash) {
        (SnapshotsOnly, _) => Some(LossCause::NoLog),
        (Synced, _) | (_, Crash::Kill) => None,
        _ => Some(LossCause::MachineCrash),
    };
    let Ok(server) = TestServer::open(&disk, durability, &mut rng) else {
        return Some(CrashScenario {
            disk,
            allowed_states: vec![Digest::new()],
            allowed_losses: vec![None, loss],
            final_state: None,
        });
    };
    server.run_workload();
    let did_workload_finish = !disk.has_failed();
    let did_close = server.storage.close(None).is_ok();
    let (allowed_states, allowed_losses) = if did_close {
        (vec![server.compute_digest()], vec![None])
    } else {
        let allowed_states = if loss.is_none() {
            server.get_states_since_acknowledged()
        } else {
            server.get_states_since_durable()
        };
        // The stop may have been recorded just before the disk halted.
        (allowed_states, if did_workload_finish { vec![loss, None] } else { vec![loss] })
    };
    disk.clear_fault().then_some(CrashScenario {
        disk,
        allowed_states,
        allowed_losses,
        final_state: loss.map(|_| server.compute_digest()),
    })
}

fn crash_at_every_call(durability: Durability, crash: Crash, seed: u64) {
    let mut rng = create_rng(seed);
    let workload_rng = rng.fork();
    let mut crash_count = 0;
    let mut recovery_crash_count = 0;
    while let Some(scenario) = run_until_halt(crash_count, durability, crash, workload_rng.clone()) {
        println!("halting at call {crash_count}");
        // A power loss at the same call can leave many different states on the disk.
        for _ in 0..if crash == Crash::Kill { 1 } else { 6 } {
            let disk = scenario.disk.after_crash(crash, &mut rng);
            let server = assert_recovers(&disk, durability, &scenario.allowed_states, &mut rng);
            assert!(
                scenario.allowed_losses.contains(&server.loss_cause()),
                "{:?} is recorded",
                server.loss_cause()
            );
            assert!(
                server.loss_cause().is_some()
                    || scenario
                        .final_state
                        .as_ref()
                        .is_none_or(|final_state| *final_state == server.compute_digest())
            );
            assert_durable_and_writable(&server, durability, &mut rng);
        }
        recovery_crash_count += crash_during_recovery(&scenario, durability, crash, &mut rng);
        crash_count += 1;
    }
    assert!(crash_count > 50);
    println!("{durability:?}, {crash:?}: {crash_count} crashes, and {recovery_crash_count} in recoveries");
}

/// Asserts that the recovered state and its loss cause are durable, and that the directory accepts further writes.
fn assert_durable_and_writable(server: &TestServer, durability: Durability, rng: &mut Rng) {
    let restarted = assert_recovers(
        &server.disk.after_crash(Crash::PowerCut, rng),
        durability,
        &[server.compute_digest()],
        rng,
    );
    assert!(restarted.loss_cause().is_some() || server.loss_cause().is_none());
    server.commit_and_write(2);
    server.storage.close(Some(rng.bool() || durability == SnapshotsOnly)).unwrap();
    let reopened = assert_recovers(
        &server.disk.after_crash(Crash::PowerCut, rng),
        durability,
        &[server.compute_digest()],
        rng,
    );
    assert_eq!(reopened.loss_cause(), server.loss_cause());
}

/// Halts the recovery at each of its disk calls, and recovers again. Returns the number of those calls.
fn crash_during_recovery(
    scenario: &CrashScenario,
    durability: Durability,
    crash: Crash,
    rng: &mut Rng,
) -> usize {
    let crashed_disk = scenario.disk.after_crash(crash, rng);
    let uninterrupted = assert_recovers(
        &crashed_disk.after_crash(Crash::Kill, rng),
        durability,
        &scenario.allowed_states,
        rng,
    );
    let mut crash_count = 0;
    loop {
        let disk = crashed_disk.after_crash(Crash::Kill, rng);
        disk.halt_at(crash_count);
        let _ = TestServer::open(&disk, durability, rng);
        if !disk.clear_fault() {
            return crash_count;
        }
        // After a kill, only a synced log can also take a power loss without loss.
        let second_crash = if rng.bool() && (crash == Crash::PowerCut || durability == Synced) {
            Crash::PowerCut
        } else {
            Crash::Kill
        };
        let server =
            assert_recovers(&disk.after_crash(second_crash, rng), durability, &scenario.allowed_states, rng);
        if uninterrupted.loss_cause().is_some()
            || durability == Synced
            || (second_crash == Crash::Kill && durability != SnapshotsOnly)
        {
            assert_eq!(
                server.loss_cause(),
                uninterrupted.loss_cause(),
                "recovery halted at call {crash_count}"
            );
        }
        crash_count += 1;
    }
}

#[test]
fn a_synced_log_loses_nothing_acknowledged_in_a_power_cut() {
    crash_at_every_call(Synced, Crash::PowerCut, 20);
}

#[test]
fn a_log_synced_every_second_keeps_what_was_synced_and_records_the_crash() {
    crash_at_every_call(EverySecond, Crash::PowerCut, 21);
}

#[test]
fn without_a_log_a_power_cut_keeps_the_last_snapshot() {
    crash_at_every_call(SnapshotsOnly, Crash::PowerCut, 22);
}

#[test]
fn a_killed_process_loses_nothing_and_records_nothing() {
    for durability in [Written, EverySecond, Synced] {
        crash_at_every_call(durability, Crash::Kill, 23 + durability as u64);
    }
}
