//! Settings and lookups for keys that follow a PostgreSQL table.

use super::client::Client;
use super::postgres::Postgres;
use super::resp::Reply;
use super::server::Server;
use super::wait::{wait_for, wait_until};

/// A table with the ids 1 to 100.
pub const USERS_SCHEMA: &str =
    "CREATE TABLE users (id bigint PRIMARY KEY); INSERT INTO users SELECT generate_series(1, 100)";
/// No test inserts this id.
pub const MISSING_ID: &str = "-1";

/// Tests expect a 0 only from filters that are far below their capacity, where false positives are much rarer than 1e-5.
pub fn format_source(key: &str, url: &str, table: &str, column: &str) -> String {
    format!("[sources.{key:?}]\nurl = {url:?}\ntable = {table:?}\ncolumn = {column:?}\nerror-rate = 1e-5\n")
}

pub fn format_users_source(postgres: &Postgres) -> String {
    format_source("users", &postgres.get_url("postgres"), "users", "id")
}

/// Returns a server whose key `users` is ready.
pub fn start_users_source(postgres: &Postgres) -> (Server, Client) {
    let server = Server::start_with_config(&format_users_source(postgres));
    let mut client = server.connect();
    wait_for_answer(&mut client, "users", MISSING_ID, 0);
    (server, client)
}

pub fn parse_answers(reply: &Reply) -> Vec<i64> {
    reply.to_array().iter().map(Reply::as_signed_integer).collect()
}

pub fn guard_item(client: &mut Client, key: &str, item: &str) -> i64 {
    parse_answers(&client.call_bytes(&[b"BF.GUARD", key.as_bytes(), item.as_bytes()]))[0]
}

/// Waits for the first answer other than -1, which must be `expected`. Any barrier can be late on a loaded machine.
#[track_caller]
pub fn wait_for_answer(client: &mut Client, key: &str, item: &str, expected: i64) {
    let description = format!("the answer {expected} for {item:?} in {key}");
    let answer =
        wait_for(&description, || Some(guard_item(client, key, item)).filter(|&answer| answer != -1));
    assert_eq!(answer, expected, "{item:?} in {key}");
}

pub fn get_stats_field(client: &mut Client, key: &str, field: &str) -> Reply {
    client.call(&format!("BF.STATS {key}")).get_field(field)
}

#[track_caller]
pub fn wait_for_state(client: &mut Client, key: &str, expected: &str) {
    wait_until(expected, || get_stats_field(client, key, "source-state").to_text() == expected);
}

/// Waits until the source's error contains `expected`, and returns it.
#[track_caller]
pub fn wait_for_source_error(client: &mut Client, key: &str, expected: &str) -> String {
    wait_for(&format!("{expected:?} in the error of {key}"), || {
        Some(get_stats_field(client, key, "source-error").to_text()).filter(|error| error.contains(expected))
    })
}
