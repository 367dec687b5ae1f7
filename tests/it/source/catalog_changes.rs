//! Rows that enter the table with no insert in the stream.

use crate::support::postgres::Postgres;
use crate::support::server::Server;
use crate::support::sources::{
    MISSING_ID, format_source, get_stats_field, start_users_source, wait_for_answer,
};

const PLAIN_TABLE: &str = "CREATE TABLE @ (id bigint PRIMARY KEY, other bigint); INSERT INTO @ VALUES (1, 7)";
const PARTITIONED_TABLE: &str = "CREATE TABLE @ (id bigint PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE @_low PARTITION OF @ FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (id);
    CREATE TABLE @_leaf PARTITION OF @_low FOR VALUES FROM (0) TO (5)";

/// A table's name, its definition, and a transaction after which it has the id 7. `@` stands for the name. Most cases
/// leave the catalog with its original values.
const CASES: [(&str, &str, &str); 11] = [
    ("retyped", PLAIN_TABLE, "ALTER TABLE @ ALTER id TYPE bigint USING other"),
    ("renamed", PLAIN_TABLE, "ALTER TABLE @ RENAME id TO old_id; ALTER TABLE @ RENAME other TO id"),
    (
        "renamed_back",
        PLAIN_TABLE,
        "ALTER TABLE @ RENAME id TO old_id; ALTER TABLE @ RENAME other TO id; INSERT INTO @ VALUES (7, 2);
        ALTER TABLE @ RENAME id TO other; ALTER TABLE @ RENAME old_id TO id",
    ),
    (
        "unlogged",
        PARTITIONED_TABLE,
        "CREATE UNLOGGED TABLE @_new PARTITION OF @_low DEFAULT; INSERT INTO @ VALUES (7); ALTER TABLE @_new SET LOGGED",
    ),
    (
        "reattached",
        "CREATE TABLE @ (id bigint PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE @_all PARTITION OF @ DEFAULT",
        "ALTER TABLE @ DETACH PARTITION @_all; INSERT INTO @_all VALUES (7); ALTER TABLE @ ATTACH PARTITION @_all DEFAULT",
    ),
    (
        "inherited",
        PLAIN_TABLE,
        "CREATE TABLE @_child (PRIMARY KEY (id)) INHERITS (@); INSERT INTO @_child VALUES (7)",
    ),
    (
        "republished",
        PLAIN_TABLE,
        "ALTER PUBLICATION sepal_@ DROP TABLE @; INSERT INTO @ VALUES (7); ALTER PUBLICATION sepal_@ ADD TABLE @",
    ),
    (
        "paused",
        PLAIN_TABLE,
        "ALTER PUBLICATION sepal_@ SET (publish = 'update'); INSERT INTO @ VALUES (7);
        ALTER PUBLICATION sepal_@ SET (publish = 'insert, update, delete')",
    ),
    ("unpublished", PLAIN_TABLE, "DROP PUBLICATION sepal_@; INSERT INTO @ VALUES (7)"),
    ("recreated", PLAIN_TABLE, "DROP TABLE @; CREATE TABLE @ (id int PRIMARY KEY); INSERT INTO @ VALUES (7)"),
    (
        "swapped",
        PLAIN_TABLE,
        "CREATE TABLE @_new (id bigint PRIMARY KEY); INSERT INTO @_new VALUES (7);
        ALTER TABLE @ RENAME TO @_old; ALTER TABLE @_new RENAME TO @",
    ),
];

#[test]
#[ignore = "needs PostgreSQL"]
fn a_catalog_change_causes_a_new_load_even_if_it_is_reverted() {
    let postgres = Postgres::start("");
    let mut session = postgres.connect();
    let mut settings = String::new();
    for (name, definition, _) in CASES {
        session.execute(&definition.replace('@', name));
        settings += &format_source(name, &postgres.get_url("postgres"), name, "id");
    }
    let server = Server::start_with_config(&settings);
    let mut client = server.connect();
    for (name, _, statements) in CASES {
        wait_for_answer(&mut client, name, "7", 0);
        session.execute(&format!("BEGIN; {}; COMMIT", statements.replace('@', name)));
        wait_for_answer(&mut client, name, "7", 1);
        wait_for_answer(&mut client, name, MISSING_ID, 0);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_harmless_change_causes_no_load() {
    let postgres = Postgres::start(
        "CREATE TABLE users (dropped int, id bigint PRIMARY KEY); CREATE TABLE other (id bigint PRIMARY KEY)",
    );
    let (_server, mut client) = start_users_source(&postgres);
    postgres.connect().execute(
        "ALTER TABLE users DROP dropped, ADD name text DEFAULT 'x'; CREATE INDEX ON users (name);
        GRANT SELECT ON users TO PUBLIC; VACUUM (FREEZE, ANALYZE) users; ALTER PUBLICATION sepal_users ADD TABLE other;
        INSERT INTO other VALUES (8); INSERT INTO users VALUES (7); SELECT pg_switch_wal()",
    );
    wait_for_answer(&mut client, "users", "7", 1);
    wait_for_answer(&mut client, "users", "8", 0);
    assert_eq!(get_stats_field(&mut client, "users", "source-loads").as_integer(), 1);
}
