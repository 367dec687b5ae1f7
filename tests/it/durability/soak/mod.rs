//! A mixed workload with expiry, rebuilds, snapshots, reconnects, mirrors and a PostgreSQL source. Memory, file
//! descriptor and disk usage must stay bounded, and no acknowledged item may be lost. `SOAK_SECONDS` sets the duration.

mod workload;

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use self::workload::{STEP_INTERVAL, STEPS, Step, Workload};
use crate::support::environment::{create_seeded_rng, read_env_number};
use crate::support::files::{create_temp_dir, create_temp_file, measure_disk_usage};
use crate::support::postgres::Postgres;
use crate::support::server::Server;
use crate::support::sources::{USERS_SCHEMA, format_users_source, get_stats_field};
use crate::support::threads::StopOnDrop;

const SAMPLE_COUNT: usize = 60;
const MAX_STEPS_PER_CONNECTION: usize = 200;
/// Each sampled resource, and how far its final peak may exceed the earlier peaks without indicating a leak.
/// The tolerance covers rare samples taken during a snapshot, or while a counting filter has a counting
/// replacement.
const RESOURCES: [(&str, u64); 4] =
    [("resident bytes", 24 << 20), ("used bytes", 6 << 20), ("descriptors", 8), ("bytes on disk", 32 << 20)];

/// One value for each of [`RESOURCES`].
type Sample = [u64; RESOURCES.len()];

fn sample_resources(server: &Server, dir: &Path) -> Sample {
    let [resident_bytes, used_bytes] = ["used_memory_rss", "used_memory"]
        .map(|field| server.connect().get_info_field(field).parse().unwrap());
    let descriptor_count =
        fs::read_dir(format!("/proc/{}/fd", server.pid().as_raw_nonzero())).unwrap().count();
    let disk_bytes = measure_disk_usage(dir);
    [resident_bytes, used_bytes, descriptor_count as u64, disk_bytes]
}

/// Repeats `step` until `is_stopped` is set, and returns the number of repetitions.
fn run_worker(
    server: &Server,
    workload: &Workload,
    step: Step,
    mut rng: Rng,
    is_stopped: &AtomicBool,
) -> usize {
    let mut step_count = 0;
    while !is_stopped.load(Relaxed) {
        let mut client = server.connect();
        for _ in (0..rng.usize(1..MAX_STEPS_PER_CONNECTION)).take_while(|_| !is_stopped.load(Relaxed)) {
            step(&mut client, workload, &mut rng);
            step_count += 1;
            thread::sleep(STEP_INTERVAL);
        }
    }
    step_count
}

fn run_workload(server: &Server, dir: &Path, workload: &Workload, duration: Duration) -> Vec<Sample> {
    let mut rng = create_seeded_rng();
    let is_stopped = &AtomicBool::new(false);
    let mut samples = Vec::new();
    thread::scope(|scope| {
        let stop_guard = StopOnDrop(is_stopped);
        let workers = STEPS.map(|(_, step)| {
            let rng = rng.fork();
            scope.spawn(move || run_worker(server, workload, step, rng, is_stopped))
        });
        while samples.len() < SAMPLE_COUNT && !workers.iter().any(thread::ScopedJoinHandle::is_finished) {
            thread::sleep(duration / SAMPLE_COUNT as u32);
            samples.push(sample_resources(server, dir));
        }
        drop(stop_guard);
        for ((name, _), worker) in STEPS.into_iter().zip(workers) {
            let step_count = worker.join().expect(name);
            println!("{name}: {step_count} times");
            assert!(step_count > 0, "the step \"{name}\" never ran");
        }
    });
    samples
}

fn assert_resources_bounded(samples: &[Sample]) {
    for (index, (name, tolerance)) in RESOURCES.into_iter().enumerate() {
        let peaks: Vec<_> = samples
            .chunks(SAMPLE_COUNT / 3)
            .map(|third| third.iter().map(|sample| sample[index]).max().unwrap())
            .collect();
        println!("{name}, peak in each third: {peaks:?}");
        assert!(peaks[2] <= peaks[0].max(peaks[1]) + tolerance, "{name} keep rising");
    }
}

#[test]
#[ignore = "takes a minute, needs PostgreSQL, and reads /proc"]
fn a_mixed_workload_keeps_resources_bounded_and_loses_no_items() {
    let duration = Duration::from_secs(read_env_number("SOAK_SECONDS", 60));
    let postgres = Postgres::start(USERS_SCHEMA);
    let settings = create_temp_file(format_users_source(&postgres));
    let dir = create_temp_dir();
    let flags = ["--snapshot-interval", "3", "--config", settings.path().to_str().unwrap()];
    let server = Server::start(dir.path(), &flags);
    let workload = Workload::new(&server, &postgres);
    let samples = run_workload(&server, dir.path(), &workload, duration);

    let mut client = server.connect();
    for field in ["total_commands_processed", "total_connections_received", "rdb_saves"] {
        println!("{field}: {}", client.get_info_field(field));
    }
    println!("loads of the source: {}", get_stats_field(&mut client, "users", "source-loads").as_integer());
    assert_resources_bounded(&samples);

    let rows = workload.list_retained_rows();
    // The mirrors must not reconnect to a port that is no longer the server's.
    drop(workload);
    server.kill();
    Server::start(dir.path(), &[]).connect().assert_contains_all("rows", &rows);
}
