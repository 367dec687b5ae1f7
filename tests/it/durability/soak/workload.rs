//! The steps of the soak test. Each runs repeatedly on a thread of its own, and panics on a wrong answer.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use sepal_mirror::Mirror;

use crate::support::client::Client;
use crate::support::filters::query_items;
use crate::support::items::generate_items;
use crate::support::mirrors::client::wait_for_answers;
use crate::support::mirrors::connect_ready_mirror;
use crate::support::postgres::{Postgres, SqlSession};
use crate::support::resp::Reply;
use crate::support::server::Server;
use crate::support::wait::wait_for;

pub const STEP_INTERVAL: Duration = Duration::from_millis(2);
/// The number of most recent rows that a rebuild of the filter `rows` keeps.
const ROW_COUNT: usize = 200_000;
const BATCH_SIZE: usize = 100;
/// At an error rate of 1%, this many items are all false positives with a probability of 1e-20.
const ABSENT_ITEM_COUNT: usize = 10;
const MAX_STALENESS: Duration = Duration::from_secs(1);
/// The number of most recent ids that the PostgreSQL table keeps. The deletes make its source rebuild the filter.
const TABLE_ROW_COUNT: usize = 5000;
const INSERT_BATCH_SIZE: usize = 10;

pub type Step = fn(&mut Client, &Workload, &mut Rng);

pub const STEPS: [(&str, Step); 10] = [
    ("add rows", add_rows),
    ("look up rows", look_up_rows),
    ("look up rows in the leased mirror", look_up_in_leased_mirror),
    ("look up rows in the mirror with max_staleness", look_up_in_unleased_mirror),
    ("open and close a mirror", open_and_close_mirror),
    ("insert into the source's table", insert_into_table),
    ("rebuild rows", rebuild_rows),
    ("create expiring filters", create_expiring_filters),
    ("create expiring filters", create_expiring_filters),
    ("run a transaction and a script", run_transaction_and_script),
];

pub struct Workload {
    port: u16,
    /// Rows below `sent_count` have been sent to the filter, and rows below `acknowledged_count` are in it.
    sent_count: AtomicUsize,
    acknowledged_count: AtomicUsize,
    leased_mirror: Mirror,
    unleased_mirror: Mirror,
    sql_session: Mutex<SqlSession>,
    next_table_id: AtomicUsize,
}

impl Workload {
    /// Creates the filter `rows` and its mirrors. The key `users` of `server` must follow that table of `postgres`.
    pub fn new(server: &Server, postgres: &Postgres) -> Self {
        server.connect().assert_ok("BF.RESERVE rows 0.01 1000");
        server.connect().assert_ok("BF.SEAL rows");
        Self {
            port: server.port,
            sent_count: AtomicUsize::new(0),
            acknowledged_count: AtomicUsize::new(0),
            leased_mirror: connect_ready_mirror(server.port, "rows", None),
            unleased_mirror: connect_ready_mirror(server.port, "rows", Some(MAX_STALENESS)),
            sql_session: Mutex::new(postgres.connect()),
            next_table_id: AtomicUsize::new(TABLE_ROW_COUNT),
        }
    }

    /// Returns the acknowledged rows that no rebuild has dropped. No add may be in flight.
    pub fn list_retained_rows(&self) -> Vec<String> {
        let row_count = self.acknowledged_count.load(SeqCst);
        generate_items("row-", row_count.saturating_sub(ROW_COUNT)..row_count)
    }

    /// Asserts that `guard_items` answers 1 for the latest and for random rows below `row_count`, and that it can
    /// answer 0.
    fn check_rows(&self, row_count: usize, rng: &mut Rng, guard_items: impl FnOnce(&[String]) -> Vec<i64>) {
        let latest_rows = row_count.saturating_sub(BATCH_SIZE / 2)..row_count;
        let random_rows =
            latest_rows.clone().map(|_| rng.usize(row_count.saturating_sub(ROW_COUNT)..row_count));
        let rows: Vec<_> = latest_rows.chain(random_rows).collect();
        let mut items: Vec<_> = rows.iter().map(|row| format!("row-{row}")).collect();
        items.extend(generate_items("absent-", 0..ABSENT_ITEM_COUNT));
        let answers = guard_items(&items);
        let first_retained_row = self.sent_count.load(SeqCst).saturating_sub(ROW_COUNT);
        for (&row, &answer) in rows.iter().zip(&answers) {
            assert!(
                answer == 1 || row < first_retained_row,
                "row {row} of {row_count} got the answer {answer}"
            );
        }
        assert!(answers[rows.len()..].contains(&0), "no absent item got the answer 0");
    }

    /// Fails unless `mirror` has definite answers within the timeout.
    fn check_mirror(&self, mirror: &Mirror, row_count: usize, rng: &mut Rng) {
        self.check_rows(row_count, rng, |items| {
            wait_for_answers(mirror, items).into_iter().map(|answer| answer as i64).collect()
        });
    }
}

#[track_caller]
fn call_with_items(client: &mut Client, command: &str, items: &[String]) -> Reply {
    let reply = client.call(&format!("{command} {}", items.join(" ")));
    assert!(!reply.has_error(), "{command}: {reply:?}");
    reply
}

fn generate_random_items(rng: &mut Rng) -> Vec<String> {
    generate_items(&format!("{}-", rng.u64(..)), 0..rng.usize(1..2 * BATCH_SIZE))
}

fn add_rows(client: &mut Client, workload: &Workload, _: &mut Rng) {
    let first_row = workload.sent_count.fetch_add(BATCH_SIZE, SeqCst);
    call_with_items(client, "BF.MADD rows", &generate_items("row-", first_row..first_row + BATCH_SIZE));
    workload.acknowledged_count.store(first_row + BATCH_SIZE, SeqCst);
}

fn look_up_rows(client: &mut Client, workload: &Workload, rng: &mut Rng) {
    let row_count = workload.acknowledged_count.load(SeqCst);
    workload.check_rows(row_count, rng, |items| query_items(client, "BF.GUARD rows", items));
}

fn look_up_in_leased_mirror(_: &mut Client, workload: &Workload, rng: &mut Rng) {
    workload.check_mirror(&workload.leased_mirror, workload.acknowledged_count.load(SeqCst), rng);
}

fn look_up_in_unleased_mirror(_: &mut Client, workload: &Workload, rng: &mut Rng) {
    let row_count = workload.acknowledged_count.load(SeqCst);
    thread::sleep(MAX_STALENESS);
    workload.check_mirror(&workload.unleased_mirror, row_count, rng);
}

fn open_and_close_mirror(_: &mut Client, workload: &Workload, rng: &mut Rng) {
    let row_count = workload.acknowledged_count.load(SeqCst);
    thread::sleep(MAX_STALENESS);
    let mirror = connect_ready_mirror(workload.port, "rows", rng.bool().then_some(MAX_STALENESS));
    workload.check_mirror(&mirror, row_count, rng);
}

/// Commits rows, and asserts that the source's first definite answers include them.
fn insert_into_table(client: &mut Client, workload: &Workload, _: &mut Rng) {
    let start_id = workload.next_table_id.fetch_add(INSERT_BATCH_SIZE, SeqCst);
    let end_id = start_id + INSERT_BATCH_SIZE;
    workload.sql_session.lock().unwrap().execute(&format!(
        "INSERT INTO users SELECT generate_series({start_id}, {end_id} - 1);
        DELETE FROM users WHERE id >= {start_id} - {TABLE_ROW_COUNT} AND id < {end_id} - {TABLE_ROW_COUNT}"
    ));
    let ids = [generate_items("", start_id..end_id), generate_items("-", 1..1 + ABSENT_ITEM_COUNT)].concat();
    let answers = wait_for("the source to answer", || {
        Some(query_items(client, "BF.GUARD users", &ids)).filter(|answers| !answers.contains(&-1))
    });
    let (inserted_answers, absent_answers) = answers.split_at(INSERT_BATCH_SIZE);
    assert_eq!(inserted_answers, [1; INSERT_BATCH_SIZE], "the ids from {start_id}");
    assert!(absent_answers.contains(&0), "no absent id got the answer 0");
}

fn rebuild_rows(client: &mut Client, workload: &Workload, rng: &mut Rng) {
    let kind = rng.choice(["PLAIN", "COUNTING", "DELETABLE"]).unwrap();
    let token =
        call_with_items(client, &format!("BF.REBUILD rows BEGIN CAPACITY {} {kind}", 4 * ROW_COUNT), &[])
            .to_text();
    let row_count = workload.sent_count.load(SeqCst);
    for batch in generate_items("row-", row_count.saturating_sub(ROW_COUNT)..row_count).chunks(1000) {
        call_with_items(client, &format!("BF.REBUILD rows ADD {token}"), batch);
        thread::sleep(STEP_INTERVAL);
    }
    client
        .assert_ok(&format!("BF.REBUILD rows {} {token}", if rng.u8(..8) == 0 { "ABORT" } else { "COMMIT" }));
}

/// Creates keys and generations that expire, and adds and deletes an item.
fn create_expiring_filters(client: &mut Client, _: &Workload, rng: &mut Rng) {
    let batch = generate_random_items(rng);
    call_with_items(client, &format!("BF.INSERT user:{} EX 2 ITEMS", rng.u64(..)), &batch);
    call_with_items(client, "BF.INSERT recent CAPACITY 10000 WINDOW 2 ITEMS", &batch);
    call_with_items(client, "CF.INSERT cuckoo CAPACITY 10000 ITEMS", &batch[..1]);
    assert_eq!(call_with_items(client, "CF.DEL cuckoo", &batch[..1]).as_integer(), 1);
}

fn run_transaction_and_script(client: &mut Client, _: &Workload, rng: &mut Rng) {
    let key = format!("group:{}", rng.u8(..));
    let batch = generate_random_items(rng);
    client.assert_ok(&format!("WATCH {key}"));
    client.assert_ok("MULTI");
    for command in [
        format!("DEL {key}"),
        format!("BF.MADD {key} {}", batch.join(" ")),
        format!("COPY {key} copy REPLACE"),
    ] {
        call_with_items(client, &command, &[]);
    }
    call_with_items(client, "EXEC", &[]);
    let script = format!("EVAL return(redis.call('BF.EXISTS',KEYS[1],ARGV[1])+0*{}) 1 {key}", rng.u8(..));
    assert_eq!(call_with_items(client, &script, &batch[..1]).as_integer(), 1);
}
