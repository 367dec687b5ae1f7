//! The text forms of keys, and names that need quotes.

use crate::support::postgres::{Postgres, SqlSession};
use crate::support::server::Server;
use crate::support::sources::{
    format_source, format_users_source, guard_item, wait_for_answer, wait_for_source_error,
};

const TABLE: &str = r#""My schema"."it's ""a"".b\; --""#;
const COLUMNS: &str = r#"id serial PRIMARY KEY, "Small 'one'" smallint, account account_id, uid uuid,
    code char(8), name varchar(20), document text"#;

#[test]
#[ignore = "needs PostgreSQL"]
fn every_spelling_of_a_loaded_or_streamed_key_is_found() {
    let postgres = Postgres::start(&format!(
        r#"CREATE SCHEMA "My schema"; CREATE DOMAIN positive AS bigint; CREATE DOMAIN account_id AS positive;
        CREATE TABLE {TABLE} ({COLUMNS}); ALTER TABLE {TABLE} ALTER document SET STORAGE EXTERNAL;
        ALTER ROLE postgres SET client_encoding = 'LATIN1'"#
    ));
    let mut session = postgres.connect();
    let mut insert_row = |digit: u8| {
        session.execute(&format!(
            r"SET client_encoding = 'UTF8'; INSERT INTO {TABLE} DEFAULT VALUES;
            INSERT INTO {TABLE} VALUES (DEFAULT, {digit}, -{digit}, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a1{digit}',
                'c{digit}', E'é\t\\\n{digit}', repeat('{digit}', 50000));
            UPDATE {TABLE} SET id = id + 100"
        ));
    };
    let format_items = |digit: u8| {
        [
            ("Small 'one'", format!(" +00{digit} ")),
            ("account", format!("-0{digit}")),
            ("uid", format!("{{A0EEBC999C0B4EF8BB6D6BB9BD380A1{digit}}}")),
            ("code", format!("c{digit} ")),
            ("name", format!("é\t\\\n{digit}")),
            ("document", digit.to_string().repeat(50_000)),
        ]
    };
    insert_row(1);
    let (url, table) = (postgres.get_url("postgres"), r#"My schema.it's "a".b\; --"#);
    let server = Server::start_with_config(
        &format_items(0).map(|(column, _)| format_source(column, &url, table, column)).concat(),
    );
    let mut client = server.connect();
    let mut assert_answers = |digit, expected| {
        for (key, item) in format_items(digit) {
            wait_for_answer(&mut client, key, &item, expected);
        }
    };
    assert_answers(1, 1);
    assert_answers(2, 0);
    insert_row(2);
    assert_answers(2, 1);

    // PostgreSQL could still match these to a row.
    for (key, item) in [("account", "-1.0"), ("account", "-0x1"), ("uid", "0123456789abcdef")] {
        assert_eq!(guard_item(&mut client, key, item), -1, "{item}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stored_generated_key_is_followed_from_version_18_and_rejected_before() {
    let postgres = Postgres::start(
        "CREATE TABLE users (base int, id int GENERATED ALWAYS AS (base + 1) STORED PRIMARY KEY)",
    );
    let mut session = postgres.connect();
    let server = Server::start_with_config(&format_users_source(&postgres));
    let mut client = server.connect();
    if session.get_major_version() >= 18 {
        wait_for_answer(&mut client, "users", "3", 0);
        session.execute("INSERT INTO users VALUES (1); UPDATE users SET base = 2");
        wait_for_answer(&mut client, "users", "3", 1);
    } else {
        wait_for_source_error(&mut client, "users", "is generated");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_non_ascii_item_gets_minus_1_if_the_encoding_could_alter_it() {
    let postgres = Postgres::start("CREATE DATABASE japanese ENCODING 'EUC_JP' TEMPLATE template0");
    let url = postgres.get_url("postgres") + "&dbname=japanese";
    SqlSession::open(&url).execute(
        "SET client_encoding = 'UTF8'; CREATE TABLE users (id text PRIMARY KEY);
        INSERT INTO users VALUES ('a'), ('\u{a6}')",
    );
    let server = Server::start_with_config(&format_source("users", &url, "users", "id"));
    let mut client = server.connect();
    wait_for_answer(&mut client, "users", "a", 1);
    wait_for_answer(&mut client, "users", "b", 0);
    assert_eq!(guard_item(&mut client, "users", "\u{a6}"), -1);
}
