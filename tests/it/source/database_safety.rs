//! A source must not fill the database's disk, keep its locks or acknowledge its commits.

use crate::support::assertions::assert_contains;
use crate::support::postgres::Postgres;
use crate::support::server::Server;
use crate::support::sources::{
    MISSING_ID, USERS_SCHEMA, format_users_source, get_stats_field, guard_item, start_users_source,
    wait_for_answer, wait_for_source_error,
};
use crate::support::wait::wait_until;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_slot_that_retains_too_much_log_is_dropped_and_the_oldest_transaction_is_named() {
    let postgres = Postgres::start(USERS_SCHEMA);
    let server = Server::start_with_config(&(format_users_source(&postgres) + "max-retained-wal = '4mb'"));
    let mut client = server.connect();
    wait_for_answer(&mut client, "users", MISSING_ID, 0);
    let (mut session, mut writer) = (postgres.connect(), postgres.connect());
    let slot_name = session.execute("SELECT slot_name FROM pg_replication_slots");
    let write_log = |mebibytes: u32| {
        format!("SELECT pg_logical_emit_message(true, 'test', repeat('x', {mebibytes} << 20))")
    };

    let writer_pid = writer.execute("BEGIN; INSERT INTO users VALUES (101); SELECT pg_backend_pid()");
    session.execute(&write_log(1));
    wait_until("the retained log to be reported", || {
        get_stats_field(&mut client, "users", "source-retained-wal-bytes").as_integer() >= 1 << 20
    });
    session.execute(&write_log(4));
    let error = wait_for_source_error(&mut client, "users", "max-retained-wal");
    assert_contains(&error, &format!("of process {writer_pid} in database postgres"));
    assert_eq!(guard_item(&mut client, "users", MISSING_ID), -1);

    // The creation of the next slot waits for the same transaction, and has the same limit.
    writer.execute("PREPARE TRANSACTION 'forgotten'");
    let is_replaced =
        format!("SELECT slot_name <> '{slot_name}' AND restart_lsn > '0/0' FROM pg_replication_slots");
    session.wait_for_output(&is_replaced, "t");
    session.execute(&write_log(5));
    wait_for_source_error(&mut client, "users", "prepared transaction 'forgotten' in database postgres");
    session.execute("COMMIT PREPARED 'forgotten'");
    wait_for_answer(&mut client, "users", "101", 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_source_that_becomes_a_synchronous_standby_acknowledges_no_commit() {
    let postgres = Postgres::start(USERS_SCHEMA);
    let (_server, mut client) = start_users_source(&postgres);
    let mut session = postgres.connect();
    session.execute("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()");
    // The checkpointer applies the setting to commits, and it has done so once it completes a checkpoint.
    session.wait_for_output("SHOW synchronous_standby_names", "*");
    session.execute("CHECKPOINT; CHECKPOINT");
    let mut writer = postgres.connect();
    std::thread::scope(|scope| {
        scope.spawn(|| writer.execute("INSERT INTO users VALUES (101)"));
        wait_for_source_error(&mut client, "users", "synchronous_standby_names");
        session.wait_for_output("SELECT count(*) FROM pg_replication_slots", "0");
        session.wait_for_output("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'", "1");
        session.execute("ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()");
    });
    wait_for_answer(&mut client, "users", "101", 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
#[cfg(feature = "cluster")]
fn the_scan_of_a_frozen_server_becomes_idle_so_that_its_timeout_applies() {
    let postgres = Postgres::start(
        "CREATE TABLE users (id text); ALTER TABLE users REPLICA IDENTITY FULL;
        INSERT INTO users SELECT lpad(generate_series(1, 100000)::text, 100, '0')",
    );
    let mut session = postgres.connect();
    let server = Server::start_with_config(&format_users_source(&postgres));
    let scan = "FROM pg_stat_activity WHERE query ~ '^FETCH [0-9]{3}'";
    wait_until("the server to be stopped during a scan", || {
        server.pause();
        let is_scanning = session.execute(&format!("SELECT count(*) {scan}")) == "1";
        if !is_scanning {
            // If the scan has ended between two polls, this starts another.
            session.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_replication WHERE state = 'streaming'",
            );
            server.send_signal(rustix::process::Signal::CONT);
        }
        is_scanning
    });
    let query = format!("SELECT state, wait_event, now() - state_change > '0.2 s' {scan}");
    session.wait_for_output(&query, "idle in transaction|ClientRead|t");
    server.send_signal(rustix::process::Signal::CONT);
    let mut client = server.connect();
    wait_for_answer(&mut client, "users", &format!("{:0100}", 100_000), 1);
    assert!(get_stats_field(&mut client, "users", "items").as_integer() > 99_900);
}
