//! Writers commit in every way and look their rows up at once, while the table changes and both servers are killed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use rustix::process::Signal;
use tempfile::NamedTempFile;

use crate::support::client::Client;
use crate::support::files::create_temp_file;
use crate::support::postgres::{Postgres, SqlSession};
use crate::support::server::Server;
use crate::support::sources::{format_source, parse_answers, wait_for_answer};
use crate::support::threads::StopOnDrop;
use crate::support::wait::wait_until;

/// Each column is the source of the key with its name.
const COLUMNS: [&str; 3] = ["id", "uid", "name"];
const SCHEMA: &str = "
    CREATE TABLE items (id bigint PRIMARY KEY, uid uuid, name text) PARTITION BY RANGE (id);
    CREATE TABLE items_main PARTITION OF items FOR VALUES FROM (0) TO (1000000000);
    CREATE FUNCTION generate_rows(first bigint, last bigint) RETURNS TABLE (id bigint, uid uuid, name text)
    AS $$ SELECT n, lpad(to_hex(n), 32, '0')::uuid, 'näme-' || n FROM generate_series(first, last) n $$ LANGUAGE sql";
/// The rows that each writer must see in the filters between two disruptions.
const ROWS_PER_PHASE: u64 = 20;
/// Leaves processor time for the servers.
const WRITE_INTERVAL: Duration = Duration::from_millis(5);
const MISSING_ROW: u64 = u64::MAX / 4;

/// Each function returns statements that commit the row with the given number.
const WRITE_METHODS: [fn(u64) -> String; 5] = [
    format_insert,
    |number| format!("COPY items FROM PROGRAM 'echo {}' (FORMAT csv)", format_keys(number).join(",")),
    |number| {
        let [id, uid, name] = format_keys(number);
        let old_number = number + 1;
        let update =
            format!("UPDATE items SET id = {id}, uid = '{uid}', name = '{name}' WHERE id = {old_number}");
        format!("BEGIN; {}; {update}; COMMIT", format_insert(old_number))
    },
    |number| format!("SET synchronous_commit = off; {}", format_insert(number)),
    |number| {
        format!("BEGIN; {}; PREPARE TRANSACTION 'writer'; COMMIT PREPARED 'writer'", format_insert(number))
    },
];

fn format_insert(number: u64) -> String {
    format!("INSERT INTO items SELECT * FROM generate_rows({number}, {number})")
}

/// The row's value in each of [`COLUMNS`].
fn format_keys(number: u64) -> [String; 3] {
    [number.to_string(), format!("{number:032X}"), format!("näme-{number}")]
}

/// Returns `None` if the connection is closed.
fn guard_row(client: &mut Client, number: u64) -> Option<Vec<i64>> {
    let lookups = COLUMNS.iter().zip(format_keys(number));
    lookups
        .map(|(key, item)| Some(parse_answers(&client.try_call(&format!("BF.GUARD {key} {item}"))?)[0]))
        .collect()
}

#[derive(Default)]
struct Workload {
    database_url: String,
    sepal_port: AtomicU16,
    /// Held for writing while Sepal is killed, so that no writer connects to a port that is no longer Sepal's.
    restart_lock: std::sync::RwLock<()>,
    next_number: AtomicU64,
    /// Per write method, the rows for which all three sources answered 1.
    found_counts: [AtomicU64; WRITE_METHODS.len()],
    is_stopped: AtomicBool,
}

impl Workload {
    fn run_writer(&self, method_index: usize) {
        while !self.is_stopped.load(Relaxed) {
            let mut session = SqlSession::open(&self.database_url);
            // A prepared transaction survives a crash, and would block the creation of slots.
            if method_index == WRITE_METHODS.len() - 1 {
                let _ = session.try_execute("COMMIT PREPARED 'writer'");
            }
            let restart_guard = self.restart_lock.read().unwrap();
            let mut client = Client::connect(self.sepal_port.load(Relaxed));
            drop(restart_guard);
            while self.write_row(method_index, &mut session, &mut client).is_some() {
                if self.is_stopped.load(Relaxed) {
                    return;
                }
                thread::sleep(WRITE_INTERVAL);
            }
        }
    }

    /// Returns `None` if a statement or a connection has failed.
    fn write_row(&self, method_index: usize, session: &mut SqlSession, client: &mut Client) -> Option<()> {
        let number = self.next_number.fetch_add(2, Relaxed);
        session.try_execute(&WRITE_METHODS[method_index](number)).ok()?;
        let answers = guard_row(client, number)?;
        if answers.contains(&0) {
            // A 0 is correct only if a truncation or a crash has removed the row since its commit.
            let row_count =
                session.try_execute(&format!("SELECT count(*) FROM items WHERE id = {number}")).ok()?;
            assert_eq!(
                row_count, "0",
                "write method {method_index} committed row {number}, but got {answers:?}"
            );
        }
        self.found_counts[method_index].fetch_add((answers == [1; 3]).into(), Relaxed);
        Some(())
    }

    fn start_sepal(&self, settings: &NamedTempFile) -> Server {
        let server = Server::start_empty(&["--config", settings.path().to_str().unwrap()]);
        self.sepal_port.store(server.port, Relaxed);
        server
    }

    /// Asserts that no source answers 0 for `existing_row`, and waits until they are ready and every writer has made
    /// progress.
    fn verify_phase(&self, server: &Server, writers: &[ScopedJoinHandle<()>], existing_row: u64) {
        let mut client = server.connect();
        for (number, expected) in [(existing_row, 1), (MISSING_ROW, 0)] {
            for (key, item) in COLUMNS.iter().zip(format_keys(number)) {
                wait_for_answer(&mut client, key, &item, expected);
            }
        }
        for found_count in &self.found_counts {
            let expected_count = found_count.load(Relaxed) + ROWS_PER_PHASE;
            wait_until("a writer's rows", || {
                assert!(!writers.iter().any(ScopedJoinHandle::is_finished), "a writer has failed");
                found_count.load(Relaxed) >= expected_count
            });
        }
    }
}

/// Statements that run while the writers do, each with a row that exists afterwards.
const DISRUPTIONS: [(&str, u64); 4] = [
    (
        "CREATE TABLE attached (LIKE items INCLUDING ALL);
        INSERT INTO attached SELECT * FROM generate_rows(2000000000, 2000000100);
        ALTER TABLE items ATTACH PARTITION attached FOR VALUES FROM (2000000000) TO (3000000000)",
        2_000_000_100,
    ),
    // This exceeds `logical_decoding_work_mem`, so PostgreSQL spills it to disk.
    ("INSERT INTO items SELECT * FROM generate_rows(500000000, 500010000)", 500_010_000),
    ("BEGIN; TRUNCATE items; INSERT INTO items SELECT * FROM generate_rows(1, 1); COMMIT", 1),
    (
        "CREATE TABLE replacement (LIKE items INCLUDING ALL);
        INSERT INTO replacement SELECT * FROM generate_rows(3, 3);
        BEGIN; ALTER TABLE items RENAME TO retired; ALTER TABLE replacement RENAME TO items; COMMIT",
        3,
    ),
];

#[test]
#[ignore = "needs PostgreSQL"]
fn no_lookup_answers_0_for_a_committed_row() {
    let mut postgres = Postgres::start(&format!(
        "{SCHEMA}; {}; ALTER ROLE postgres SET logical_decoding_work_mem = '64kB'",
        format_insert(0)
    ));
    let database_url = postgres.get_url("postgres");
    let settings = create_temp_file(
        COLUMNS.map(|column| format_source(column, &database_url, "items", column)).concat(),
    );
    let workload = &Workload { database_url, next_number: AtomicU64::new(10), ..Workload::default() };
    let mut server = workload.start_sepal(&settings);
    thread::scope(|scope| {
        let _stop_guard = StopOnDrop(&workload.is_stopped);
        let writers: Vec<_> =
            (0..WRITE_METHODS.len()).map(|index| scope.spawn(move || workload.run_writer(index))).collect();
        workload.verify_phase(&server, &writers, 0);
        for (statements, existing_row) in DISRUPTIONS {
            postgres.connect().execute(statements);
            workload.verify_phase(&server, &writers, existing_row);
        }

        postgres.stop_server(Signal::KILL);
        postgres.start_server();
        postgres.connect().execute(&format_insert(5));
        workload.verify_phase(&server, &writers, 5);

        let restart_guard = workload.restart_lock.write().unwrap();
        server.send_signal(Signal::KILL);
        postgres.connect().execute(&format_insert(7));
        server = workload.start_sepal(&settings);
        drop(restart_guard);
        workload.verify_phase(&server, &writers, 7);
    });
    println!("rows found per write method: {:?}", workload.found_counts);
}
