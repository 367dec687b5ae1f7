//! Each set-up mistake names its remedy, and the source recovers by itself once that is applied.

use rustix::process::Signal;

use crate::support::postgres::Postgres;
use crate::support::server::Server;
use crate::support::sources::{
    MISSING_ID, USERS_SCHEMA, format_source, format_users_source, guard_item, wait_for_answer,
    wait_for_source_error, wait_for_state,
};

const KEYED_TABLE: &str = "CREATE TABLE @ (id bigint PRIMARY KEY)";

/// The name of a table, its definition, and a part of the error for its column `id`. `@` stands for the name.
const UNSUPPORTED_TABLES: [(&str, &str, &str); 12] = [
    ("missing", "", "does not exist; set 'table'"),
    ("no_column", "CREATE TABLE @ (\"ID\" int PRIMARY KEY)", "has no column \"id\"; set 'column'"),
    ("no_identity", "CREATE TABLE @ (id int)", "REPLICA IDENTITY FULL"),
    ("deferrable_key", "CREATE TABLE @ (id int PRIMARY KEY DEFERRABLE)", "no usable replica identity"),
    (
        "no_case",
        "CREATE EXTENSION citext; CREATE TABLE @ (id citext PRIMARY KEY)",
        "citext, whose equal values",
    ),
    ("decimals", "CREATE TABLE @ (id numeric PRIMARY KEY)", "numeric, whose equal values"),
    (
        "collated",
        // Declaring such a collation needs ICU, which some builds of PostgreSQL lack.
        "CREATE COLLATION no_case (locale = 'C');
        UPDATE pg_collation SET collisdeterministic = false WHERE collname = 'no_case';
        CREATE TABLE @ (id text COLLATE no_case PRIMARY KEY)",
        "nondeterministic collation",
    ),
    ("a_view", "CREATE VIEW @ AS SELECT 1 AS id", "is not a heap table"),
    ("unlogged", "CREATE UNLOGGED TABLE @ (id int PRIMARY KEY)", "SET LOGGED"),
    ("keyless", "CREATE TABLE @ (id int) PARTITION BY HASH (id)", "UPDATEs of a new partition fail"),
    (
        "no_updates",
        "CREATE TABLE @ (id int PRIMARY KEY); CREATE PUBLICATION sepal_@ FOR TABLE @ WITH (publish = 'insert')",
        "does not publish both inserts and updates",
    ),
    (
        "via_root",
        "CREATE TABLE @ (id int PRIMARY KEY);
        CREATE PUBLICATION sepal_@ FOR TABLE @ WITH (publish_via_partition_root)",
        "has publish_via_partition_root",
    ),
];

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_whose_rows_could_be_missed_is_rejected_and_stays_writable() {
    let postgres = Postgres::start("");
    let mut session = postgres.connect();
    let major_version = session.get_major_version();
    let mut cases = UNSUPPORTED_TABLES.to_vec();
    if major_version >= 15 {
        let definition =
            "CREATE TABLE @ (id int PRIMARY KEY); CREATE PUBLICATION sepal_@ FOR TABLE @ WHERE (id > 5)";
        cases.push(("row_filter", definition, "has a row filter or a column list"));
    }
    // Later versions do not allow a partition to differ from its parent in this respect.
    if major_version < 16 {
        let definition = "CREATE TABLE @ (base int PRIMARY KEY, id int) PARTITION BY RANGE (base);
            CREATE TABLE @_leaf (base int PRIMARY KEY, id int GENERATED ALWAYS AS (base + 1) STORED);
            ALTER TABLE @ ATTACH PARTITION @_leaf DEFAULT";
        cases.push(("mixed", definition, "is generated in public.mixed_leaf"));
    }
    if major_version >= 18 {
        let definition =
            "CREATE TABLE @ (base int PRIMARY KEY, id int GENERATED ALWAYS AS (base + 1) VIRTUAL)";
        cases.push(("generated", definition, "is generated"));
    }
    let mut settings = String::new();
    for (name, definition, _) in &cases {
        session.execute(&definition.replace('@', name));
        settings += &format_source(name, &postgres.get_url("postgres"), name, "id");
    }
    let server = Server::start_with_config(&settings);
    let mut client = server.connect();
    for (name, _, expected) in cases {
        wait_for_source_error(&mut client, name, expected);
        assert_eq!(guard_item(&mut client, name, "1"), -1);
    }
    session.execute("UPDATE no_identity SET id = 1; UPDATE deferrable_key SET id = 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_missing_privilege_is_reported_with_the_statement_that_grants_it() {
    // A role, its attribute, the statements for its table, and the start of the remedy.
    let cases = [
        ("no_select", "REPLICATION", "CREATE PUBLICATION sepal_@ FOR TABLE @", "GRANT SELECT"),
        ("no_publication", "REPLICATION", "GRANT SELECT (id) ON @ TO @", "CREATE PUBLICATION"),
        (
            "row_security",
            "REPLICATION",
            "GRANT SELECT ON @ TO @; CREATE PUBLICATION sepal_@ FOR TABLE @; ALTER TABLE @ ENABLE ROW LEVEL SECURITY",
            "ALTER ROLE",
        ),
        (
            "no_replication",
            "",
            "GRANT SELECT ON @ TO @; CREATE PUBLICATION sepal_@ FOR TABLE @",
            "ALTER ROLE ...",
        ),
    ];
    let postgres = Postgres::start("");
    let mut session = postgres.connect();
    let mut settings = String::new();
    for (name, attribute, statements, _) in cases {
        let sql =
            format!("CREATE ROLE @ LOGIN {attribute}; {KEYED_TABLE}; INSERT INTO @ VALUES (1); {statements}");
        session.execute(&sql.replace('@', name));
        settings += &format_source(name, &postgres.get_url(name), name, "id");
    }
    let server = Server::start_with_config(&settings);
    let mut client = server.connect();
    for (name, _, _, remedy) in cases {
        let error = wait_for_source_error(&mut client, name, remedy);
        wait_for_state(&mut client, name, "failed");
        session.execute(&error[error.find(remedy).unwrap()..].replace("...", name));
    }
    for (name, ..) in cases {
        wait_for_answer(&mut client, name, "1", 1);
        wait_for_answer(&mut client, name, MISSING_ID, 0);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_wrong_server_setting_is_reported() {
    let mut postgres = Postgres::start(USERS_SCHEMA);
    for (setting, expected) in [
        ("wal_level = replica", "ALTER SYSTEM SET wal_level = logical"),
        ("max_replication_slots = 1", "raise max_replication_slots"),
        ("synchronous_standby_names = 'ANY 1 (a, *)'", "commits could wait for Sepal"),
        ("hot_standby = on", "the server is a standby"),
    ] {
        postgres.stop_server(Signal::INT);
        postgres.write_data_file("postgresql.auto.conf", setting);
        if setting.starts_with("hot_standby") {
            postgres.write_data_file("standby.signal", "");
        }
        postgres.start_server();
        let mut session = postgres.connect();
        if setting.starts_with("max_replication_slots") {
            session.execute("SELECT pg_create_physical_replication_slot('other', false, true)");
        }
        let server = Server::start_with_config(&format_users_source(&postgres));
        wait_for_source_error(&mut server.connect(), "users", expected);
    }
}
