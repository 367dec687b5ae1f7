//! Stalls, rebuilds, reloads and memory, and the effect of each on the database.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::assertions::assert_contains;
use crate::support::files::create_temp_file;
use crate::support::postgres::Postgres;
use crate::support::server::Server;
use crate::support::sources::{
    MISSING_ID, USERS_SCHEMA, format_source, format_users_source, get_stats_field, guard_item,
    start_users_source, wait_for_answer, wait_for_source_error, wait_for_state,
};
use crate::support::wait::wait_until;

const COUNT_SLOTS: &str = "SELECT count(*) FROM pg_replication_slots";

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stalled_stream_gives_minus_1_and_delays_no_commit() {
    let postgres = Postgres::start(USERS_SCHEMA);
    let (server, mut client) = start_users_source(&postgres);
    let mut session = postgres.connect();
    let sender_pid = session.execute("SELECT active_pid FROM pg_replication_slots").parse().unwrap();
    let sender_pid = Pid::from_raw(sender_pid).unwrap();
    kill_process(sender_pid, Signal::STOP).unwrap();
    wait_until("the sender to stop", || {
        fs::read_to_string(format!("/proc/{}/stat", sender_pid.as_raw_nonzero())).unwrap().contains(") T ")
    });
    session.execute("INSERT INTO users VALUES (101)");
    assert_eq!(guard_item(&mut client, "users", "101"), -1);
    wait_for_state(&mut client, "users", "behind");
    client.assert_reply("BF.GUARD users 1 101 -1", "*3\r\n:1\r\n:-1\r\n:-1\r\n");
    kill_process(sender_pid, Signal::CONT).unwrap();
    wait_for_answer(&mut client, "users", "101", 1);
    wait_for_answer(&mut client, "users", MISSING_ID, 0);
    assert!(get_stats_field(&mut client, "users", "late-barriers").as_integer() > 0);

    // The slot advances past the writes to other tables too, and ends with the process.
    let lsn =
        session.execute("CREATE TABLE other AS SELECT generate_series(1, 1000); SELECT pg_current_wal_lsn()");
    session.wait_for_output(&format!("SELECT confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots"), "t");
    server.kill();
    session.wait_for_output(COUNT_SLOTS, "0");

    // So does a slot whose creation is waiting for a transaction.
    let mut writer = postgres.connect();
    writer.execute("BEGIN; INSERT INTO users VALUES (102)");
    let server = Server::start_with_config(&format_users_source(&postgres));
    session.wait_for_output(COUNT_SLOTS, "1");
    wait_for_state(&mut server.connect(), "users", "loading");
    server.kill();
    session.wait_for_output(COUNT_SLOTS, "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_load_releases_its_lock_when_another_session_waits_for_it() {
    let postgres = Postgres::start(&format!(
        "{USERS_SCHEMA}; CREATE PUBLICATION sepal_users FOR TABLE users; CREATE ROLE sepal LOGIN REPLICATION;
        GRANT SELECT ON users TO sepal;
        CREATE FUNCTION wait_for_lock(bigint) RETURNS bigint IMMUTABLE
            AS $$ SELECT pg_advisory_xact_lock_shared($1); SELECT $1 $$ LANGUAGE sql;
        CREATE INDEX ON users ((id + public.wait_for_lock(1)))"
    ));
    // Planning a scan evaluates the constant in the index's expression, so the load stalls while it holds its lock.
    let mut session = postgres.connect();
    session.execute("SELECT pg_advisory_lock(1)");
    let server =
        Server::start_with_config(&format_source("users", &postgres.get_url("sepal"), "users", "id"));
    session.wait_for_output("SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype = 'advisory'", "1");

    // A statement that waits only for the load's transaction does not cancel it.
    let mut indexer = postgres.connect();
    let error = indexer.try_execute(
        "CREATE TABLE other (id int); SET lock_timeout = 600; CREATE INDEX CONCURRENTLY ON other (id)",
    );
    assert_contains(&error.unwrap_err(), "lock timeout");
    assert_eq!(get_stats_field(&mut server.connect(), "users", "source-error").to_text(), "");

    postgres.connect().execute("BEGIN; LOCK TABLE users; COMMIT");
    server.wait_for_log("the load was cancelled");
    session.execute("SELECT pg_advisory_unlock(1)");
    wait_for_answer(&mut server.connect(), "users", MISSING_ID, 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn deletes_and_growth_cause_a_rebuild() {
    let postgres = Postgres::start(
        "CREATE TABLE shrinking (id int PRIMARY KEY); INSERT INTO shrinking SELECT generate_series(1, 2000);
        CREATE TABLE growing (id int PRIMARY KEY)",
    );
    let url = postgres.get_url("postgres");
    let server = Server::start_with_config(
        &["shrinking", "growing"].map(|name| format_source(name, &url, name, "id")).concat(),
    );
    let mut client = server.connect();
    wait_for_answer(&mut client, "shrinking", "1", 1);
    wait_for_answer(&mut client, "growing", "1", 0);
    let mut session = postgres.connect();
    session.execute(
        "DELETE FROM shrinking WHERE id < 2000; INSERT INTO growing SELECT generate_series(1, 12000)",
    );
    for (key, existing_id) in [("shrinking", "2000"), ("growing", "12000")] {
        wait_until("a rebuild", || {
            assert_ne!(guard_item(&mut client, key, existing_id), 0);
            get_stats_field(&mut client, key, "source-loads").as_integer() == 2
        });
        wait_for_answer(&mut client, key, existing_id, 1);
    }
    wait_for_answer(&mut client, "shrinking", "1", 0);
    assert_eq!(get_stats_field(&mut client, "growing", "layers").as_integer(), 1);
    session.wait_for_output(COUNT_SLOTS, "2");

    // A filter that cannot grow would miss rows, so it is discarded.
    client.assert_ok("CONFIG SET maxmemory 1");
    session.execute("INSERT INTO shrinking SELECT generate_series(10000, 22000)");
    wait_for_source_error(&mut client, "shrinking", "maxmemory");
    assert_eq!(guard_item(&mut client, "shrinking", "22000"), -1);
    client.assert_ok("CONFIG SET maxmemory 1gb");
    wait_for_answer(&mut client, "shrinking", "22000", 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_reload_starts_changes_and_stops_sources() {
    let postgres = Postgres::start(&format!("{USERS_SCHEMA}; CREATE TABLE orders (id int PRIMARY KEY)"));
    let url = postgres.get_url("postgres");
    let settings = create_temp_file("maxclients = 100\n");
    let server = Server::start_empty(&["--config", settings.path().to_str().unwrap()]);
    let mut client = server.connect();
    let reload_sources = |sources: &str| {
        fs::write(&settings, format!("maxclients = 100\n{sources}")).unwrap();
        server.send_signal(Signal::HUP);
    };
    let url_file = create_temp_file(format!("{url}\n"));
    let users =
        format!("[sources.users]\nurl-file = {:?}\ntable = 'users'\ncolumn = 'id'\n", url_file.path());
    reload_sources(&(users.clone() + &format_source("changed", &url, "users", "id")));
    wait_for_answer(&mut client, "users", "1", 1);
    wait_for_answer(&mut client, "changed", "1", 1);

    reload_sources(&(users + &format_source("changed", &url, "orders", "id")));
    wait_until("the other table", || guard_item(&mut client, "changed", "1") == 0);
    assert_eq!(get_stats_field(&mut client, "users", "source-loads").as_integer(), 1);

    reload_sources("");
    postgres.connect().wait_for_output(COUNT_SLOTS, "0");
    assert_eq!(guard_item(&mut client, "users", MISSING_ID), -1);
    client.assert_reply("BF.ADD users 1", ":1\r\n");
}
