//! Why a source cannot follow its table. A set-up mistake names its remedy, and no message contains the password.

use super::key_type::KeyType;
use super::postgres::PostgresError;
use crate::keyspace::KeyspaceError;

/// The limit on a table's partitions and inheritance children, all of which each barrier checks.
pub(super) const MAX_RELATIONS: usize = 4096;

/// Names in the fields are quoted for SQL.
#[derive(Debug, thiserror::Error)]
pub(super) enum SourceError {
    #[error(transparent)]
    Postgres(#[from] PostgresError),
    #[error("PostgreSQL {major_version} is not supported; upgrade it to 14 or later")]
    UnsupportedVersion { major_version: u32 },
    #[error("the server is a standby, which can lack committed rows; set the URL to the primary")]
    Standby,
    #[error("wal_level is '{wal_level}'; run ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL")]
    WalLevel { wal_level: String },
    #[error(
        "synchronous_standby_names matches Sepal's connection, so commits could wait for Sepal; list the standbys \
         by name, without '*' or 'sepal'"
    )]
    SynchronousStandby,
    #[error(
        "table {table} does not exist; set 'table' to its name or to schema.name, without quotes and in the \
         catalog's letter case"
    )]
    MissingTable { table: String },
    #[error(
        "table {table} has no column {column}; set 'column' to its name, without quotes and in the catalog's \
         letter case"
    )]
    MissingColumn { table: String, column: String },
    #[error("the role cannot read the key; run GRANT SELECT ({column}) ON {table} TO {role}")]
    MissingSelectPrivilege { table: String, column: String, role: String },
    #[error("row-level security can hide rows of {table}; run ALTER ROLE {role} BYPASSRLS")]
    RowSecurity { table: String, role: String },
    #[error(
        "column {column} has the type {type_name}, whose equal values may differ in text; use a column of type \
         smallint, integer, bigint, uuid, text, varchar or char"
    )]
    UnsupportedType { column: String, type_name: String },
    #[error(
        "column {column} has a nondeterministic collation, whose equal values may differ in text; use a column \
         with a deterministic collation"
    )]
    NondeterministicCollation { column: String },
    #[error(
        "column {column} is generated in {table}, and PostgreSQL publishes only STORED generated columns, from \
         version 18; use an ordinary column"
    )]
    GeneratedColumn { table: String, column: String },
    #[error(
        "{table} is not a heap table, so PostgreSQL does not publish its rows; follow a table that is not a view \
         and has no foreign partitions"
    )]
    UnsupportedRelation { table: String },
    #[error(
        "{table} is not logged, so PostgreSQL does not publish its rows; run ALTER TABLE {table} SET LOGGED"
    )]
    UnloggedTable { table: String },
    #[error(
        "{table} has no usable replica identity, so publishing it would make its UPDATEs fail; add a primary key \
         that is not deferrable, or run ALTER TABLE {table} REPLICA IDENTITY FULL if it has no virtual column"
    )]
    MissingReplicaIdentity { table: String },
    #[error("{table} has more than {MAX_RELATIONS} partitions; follow its partitions as separate sources")]
    TooManyRelations { table: String },
    #[error(
        "the partitioned table {table} has no primary key, so once it is published, UPDATEs of a new partition fail \
         until that has a replica identity; add a primary key, or accept that and run: {statement}"
    )]
    PartitionsWithoutKey { table: String, statement: String },
    #[error("the role cannot publish the table ({message}); as the table's owner, run: {statement}")]
    CannotPublish { message: String, statement: String },
    #[error(
        "publication {publication} {defect}, so it can omit rows; run DROP PUBLICATION {publication}, so that it \
         can be created again"
    )]
    IncompletePublication { publication: String, defect: &'static str },
    #[error("the table's definition, storage, partitions or publication changed, so it is loaded again")]
    CatalogChanged,
    #[error(
        "the replication stream has a row without column {column}, which was renamed, dropped or removed from the \
         publication, so the table is loaded again"
    )]
    UnpublishedColumn { column: String },
    #[error(
        "PostgreSQL sent a key that is not a valid {key_type:?} value; the column's type may have changed"
    )]
    InvalidKey { key_type: KeyType },
    #[error(
        "the replication slot was dropped, because it retained more than {limit_bytes} bytes of WAL; {remedy}, or \
         raise the source's 'max-retained-wal'"
    )]
    RetainedWal { limit_bytes: u64, remedy: String },
    #[error(
        "the replication connection has ended or leads to another server; if this repeats, set the URL to the \
         primary itself, without a connection pooler or a load balancer"
    )]
    ReplicationConnectionLost,
    #[error("the load was cancelled, because another session waits for an exclusive lock on the table")]
    LoadBlocksSession,
    #[error("cannot store the table's keys: {0}")]
    Filter(#[from] KeyspaceError),
    #[error("cannot generate a random number: {0}")]
    Random(#[from] getrandom::Error),
}
