//! Reads the server's settings and the table's definition, and rejects any with which a row could be missed.

use serde::Deserialize;

use super::error::{MAX_RELATIONS, SourceError};
use super::key_type::KeyType;
use super::postgres::{Connection, PostgresError, escape_identifier, escape_literal};
use crate::config::SourceSettings;

const MIN_MAJOR_VERSION: u32 = 14;
/// The first version that can publish generated columns.
const GENERATED_COLUMNS_MAJOR_VERSION: u32 = 18;
/// The server encodings whose conversion from and to UTF-8 preserves every character. Others may preserve only ASCII:
/// in `EUC_JP`, for example, U+00A6 is read back as U+FFE4.
const LOSSLESS_ENCODINGS: [&str; 3] = ["UTF8", "LATIN1", "SQL_ASCII"];

/// An SQL condition for whether PostgreSQL could choose Sepal's connection as a synchronous standby.
pub(super) const IS_SYNCHRONOUS_STANDBY: &str =
    r#"current_setting('synchronous_standby_names') ~* '(^|[\s,("])(\*|sepal)($|[\s,)"])'"#;

#[derive(Deserialize)]
struct ServerRecord {
    major_version: u32,
    is_standby: bool,
    wal_level: String,
    encoding: String,
    is_synchronous_standby: bool,
}

#[derive(Deserialize)]
struct ColumnRecord {
    /// The OID of the base type, for a domain.
    type_oid: u32,
    type_name: String,
    has_deterministic_collation: bool,
    is_readable: bool,
    has_row_security: bool,
}

/// The table itself, or one of its partitions or inheritance children at any depth.
#[derive(Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "the fields are independent columns of a query")]
pub(super) struct Relation {
    pub oid: u32,
    /// Quoted, and qualified with its schema.
    pub name: String,
    pub unquoted_name: String,
    pub is_partition: bool,
    pub is_partitioned: bool,
    is_heap: bool,
    is_logged: bool,
    pub has_primary_key: bool,
    has_replica_identity: bool,
    pub has_generated_column: bool,
    /// `pg_attribute.attgenerated` of a generated key: `s` for stored, or `v` for virtual. It can differ from the parent's.
    key_generation: Option<String>,
}

pub(super) struct Table {
    /// The table itself is first.
    pub relations: Vec<Relation>,
    /// The key's column, without quotes.
    pub column: String,
    pub key_type: KeyType,
    /// Whether non-ASCII text is read back from the database unchanged.
    pub has_lossless_encoding: bool,
    /// Whether the key is generated in any relation.
    pub is_key_generated: bool,
    pub can_publish_generated_columns: bool,
}

impl Table {
    pub fn root(&self) -> &Relation {
        &self.relations[0]
    }

    /// An SQL array of the relations' OIDs.
    pub fn format_oid_array(&self) -> String {
        let oids: Vec<_> = self.relations.iter().map(|relation| relation.oid.to_string()).collect();
        format!("'{{{}}}'::oid[]", oids.join(","))
    }
}

/// Returns the OID of the configured table, which it finds with the role's `search_path`. It then restricts the
/// `search_path`, so that no other user's function can replace a built-in one in a later statement.
pub(super) async fn resolve_table(
    connection: &mut Connection,
    settings: &SourceSettings,
) -> Result<Option<u32>, SourceError> {
    let name = escape_literal(&quote_table_name(settings));
    let row = connection
        .query_row(&format!("SELECT pg_catalog.to_regclass({name})::pg_catalog.oid; {RESTRICT_SEARCH_PATH}"))
        .await?;
    Ok(row.get_bytes(0)?.map(|_| row.parse_value(0)).transpose()?)
}

pub(super) const RESTRICT_SEARCH_PATH: &str = "SET search_path = pg_catalog";

/// Describes the table `oid` as the connection's snapshot shows it, and takes no lock on it.
pub(super) async fn inspect_table(
    connection: &mut Connection,
    settings: &SourceSettings,
    oid: Option<u32>,
) -> Result<Table, SourceError> {
    let server = check_server(connection).await?;
    let can_publish_generated_columns = server.major_version >= GENERATED_COLUMNS_MAJOR_VERSION;
    let oid = oid.ok_or_else(|| SourceError::MissingTable { table: quote_table_name(settings) })?;
    let relations = read_relations(connection, oid, &settings.column).await?;
    let root = relations.first().filter(|root| root.oid == oid).ok_or(SourceError::CatalogChanged)?;
    if relations.len() > MAX_RELATIONS + 1 {
        return Err(SourceError::TooManyRelations { table: root.name.clone() });
    }
    relations.iter().try_for_each(check_relation)?;
    let column = read_column(connection, oid, &settings.column).await?;
    let key_type = check_column(column, settings, root.name.clone())?;
    for relation in &relations {
        check_key_generation(relation, &settings.column, can_publish_generated_columns)?;
    }
    let is_key_generated = relations.iter().any(|relation| relation.key_generation.is_some());
    Ok(Table {
        relations,
        column: settings.column.clone(),
        key_type,
        has_lossless_encoding: LOSSLESS_ENCODINGS.contains(&&*server.encoding),
        is_key_generated,
        can_publish_generated_columns,
    })
}

fn quote_table_name(settings: &SourceSettings) -> String {
    settings.split_table_name().map(escape_identifier).collect::<Vec<_>>().join(".")
}

async fn check_server(connection: &mut Connection) -> Result<ServerRecord, SourceError> {
    let sql = format!(
        "SELECT current_setting('server_version_num')::int / 10000 AS major_version,
            pg_is_in_recovery() AS is_standby,
            current_setting('wal_level') AS wal_level,
            current_setting('server_encoding') AS encoding,
            {IS_SYNCHRONOUS_STANDBY} AS is_synchronous_standby"
    );
    match connection.query_records(&sql).await?.pop().ok_or(PostgresError::Protocol("empty result"))? {
        ServerRecord { major_version: major_version @ ..MIN_MAJOR_VERSION, .. } => {
            Err(SourceError::UnsupportedVersion { major_version })
        }
        ServerRecord { is_standby: true, .. } => Err(SourceError::Standby),
        ServerRecord { wal_level, .. } if wal_level != "logical" => Err(SourceError::WalLevel { wal_level }),
        ServerRecord { is_synchronous_standby: true, .. } => Err(SourceError::SynchronousStandby),
        server => Ok(server),
    }
}

async fn read_relations(
    connection: &mut Connection,
    oid: u32,
    column: &str,
) -> Result<Vec<Relation>, SourceError> {
    let column = escape_literal(column);
    let sql = format!(
        "WITH RECURSIVE tree (oid) AS (
            SELECT {oid}::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
        )
        SELECT c.oid::int8, format('%I.%I', nspname, relname) AS name, relname AS unquoted_name,
            relispartition AS is_partition,
            relkind = 'p' AS is_partitioned,
            relkind = 'r' AND relam IN (SELECT oid FROM pg_am WHERE amname = 'heap') AS is_heap,
            relpersistence = 'p' AS is_logged,
            has_primary_key,
            CASE relreplident
                WHEN 'd' THEN has_primary_key WHEN 'i' THEN has_identity_index WHEN 'f' THEN NOT has_virtual_column
                ELSE false
            END AS has_replica_identity,
            has_generated_column, key_generation
        FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace,
        LATERAL (
            SELECT count(*) FILTER (WHERE indisprimary) > 0 AS has_primary_key,
                count(*) FILTER (WHERE indisreplident) > 0 AS has_identity_index
            FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
        ) AS indexes,
        LATERAL (
            SELECT count(*) > 0 AS has_generated_column,
                count(*) FILTER (WHERE attgenerated = 'v') > 0 AS has_virtual_column,
                min(attgenerated::text) FILTER (WHERE attname = {column}) AS key_generation
            FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
        ) AS columns
        ORDER BY c.oid <> {oid}::oid, c.oid LIMIT {MAX_RELATIONS} + 2"
    );
    Ok(connection.query_records(&sql).await?)
}

fn check_relation(relation: &Relation) -> Result<(), SourceError> {
    let table = relation.name.clone();
    match relation {
        // A partitioned table has no rows of its own.
        Relation { is_partitioned: true, .. } => Ok(()),
        Relation { is_heap: false, .. } => Err(SourceError::UnsupportedRelation { table }),
        Relation { is_logged: false, .. } => Err(SourceError::UnloggedTable { table }),
        Relation { has_replica_identity: false, .. } => Err(SourceError::MissingReplicaIdentity { table }),
        _ => Ok(()),
    }
}

fn check_key_generation(
    relation: &Relation,
    column: &str,
    can_publish_generated_columns: bool,
) -> Result<(), SourceError> {
    match relation.key_generation.as_deref() {
        None => Ok(()),
        Some("s") if can_publish_generated_columns => Ok(()),
        Some(_) => Err(SourceError::GeneratedColumn {
            table: relation.name.clone(),
            column: escape_identifier(column),
        }),
    }
}

async fn read_column(
    connection: &mut Connection,
    oid: u32,
    column: &str,
) -> Result<Option<ColumnRecord>, SourceError> {
    let sql = format!(
        "SELECT (
                WITH RECURSIVE types (oid, base) AS (
                    SELECT 0::oid, atttypid
                    UNION SELECT t.oid, typbasetype FROM pg_type t JOIN types ON t.oid = types.base
                )
                SELECT oid::int8 FROM types WHERE base = 0
            ) AS type_oid,
            format_type(atttypid, NULL) AS type_name,
            attcollation NOT IN (SELECT oid FROM pg_collation WHERE NOT collisdeterministic)
                AS has_deterministic_collation,
            has_column_privilege(attrelid, attnum, 'SELECT') IS TRUE AS is_readable,
            row_security_active(attrelid) AS has_row_security
        FROM pg_attribute WHERE attrelid = {oid}::oid AND attname = {} AND attnum > 0",
        escape_literal(column)
    );
    Ok(connection.query_records(&sql).await?.pop())
}

fn check_column(
    record: Option<ColumnRecord>,
    settings: &SourceSettings,
    table: String,
) -> Result<KeyType, SourceError> {
    let (column, role) = (escape_identifier(&settings.column), escape_identifier(&settings.url.user));
    let Some(record) = record else { return Err(SourceError::MissingColumn { table, column }) };
    match KeyType::from_type_oid(record.type_oid) {
        None => Err(SourceError::UnsupportedType { column, type_name: record.type_name }),
        _ if !record.has_deterministic_collation => Err(SourceError::NondeterministicCollation { column }),
        _ if !record.is_readable => Err(SourceError::MissingSelectPrivilege { table, column, role }),
        _ if record.has_row_security => Err(SourceError::RowSecurity { table, role }),
        Some(key_type) => Ok(key_type),
    }
}
