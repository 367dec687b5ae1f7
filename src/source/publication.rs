//! The publication `sepal_TABLE`, which must publish every insert and update of the table.
//!
//! Creating or extending it takes a `SHARE UPDATE EXCLUSIVE` lock, which conflicts with no writer. The caller has checked
//! that each relation has a replica identity, without which a published table rejects updates.

use serde::Deserialize;

use super::catalog::Table;
use super::error::SourceError;
use super::postgres::{Connection, INSUFFICIENT_PRIVILEGE, PostgresError, escape_identifier, escape_literal};
use crate::config::MAX_IDENTIFIER_BYTES;

#[derive(Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "the fields are independent columns of a query")]
struct PublicationRecord {
    publishes_new_rows: bool,
    publishes_generated_columns: bool,
    is_for_all_tables: bool,
    is_via_root: bool,
    has_row_filter_or_column_list: bool,
    member_oids: Vec<u32>,
}

/// Without quotes. Tables whose names give the same result share the publication.
pub(super) fn get_publication_name(table: &Table) -> String {
    let mut name = format!("sepal_{}", table.root().unquoted_name);
    name.truncate(name.floor_char_boundary(MAX_IDENTIFIER_BYTES));
    name
}

/// Creates the publication, or adds the relations that it lacks.
pub(super) async fn publish_table(connection: &mut Connection, table: &Table) -> Result<(), SourceError> {
    let Some(statement) = plan_publication(connection, table).await? else { return Ok(()) };
    let root = table.root();
    if root.is_partitioned && !root.has_primary_key {
        return Err(SourceError::PartitionsWithoutKey { table: root.name.clone(), statement });
    }
    match connection.run_query(&format!("SET LOCAL lock_timeout = '3s'; {statement}")).await {
        Ok(_) => {
            tracing::info!("ran {statement}");
            Ok(())
        }
        Err(PostgresError::Server { code, message }) if code == INSUFFICIENT_PRIVILEGE => {
            Err(SourceError::CannotPublish { message, statement })
        }
        Err(error) => Err(error.into()),
    }
}

/// Returns the statement that makes the publication cover the table, or `None` if it already does.
pub(super) async fn plan_publication(
    connection: &mut Connection,
    table: &Table,
) -> Result<Option<String>, SourceError> {
    let publication = escape_identifier(&get_publication_name(table));
    let Some(record) = read_publication(connection, table).await? else {
        let generated_option =
            if table.can_publish_generated_columns { ", publish_generated_columns = stored" } else { "" };
        return Ok(Some(format!(
            "CREATE PUBLICATION {publication} FOR TABLE {} WITH (publish = 'insert, update, delete'{generated_option})",
            list_unpublished_relations(table, &[])
        )));
    };
    let relations = list_unpublished_relations(table, &record.member_oids);
    if let Some(defect) = find_defect(&record, table, !relations.is_empty()) {
        return Err(SourceError::IncompletePublication { publication, defect });
    }
    Ok((!relations.is_empty()).then(|| format!("ALTER PUBLICATION {publication} ADD TABLE {relations}")))
}

/// A partition is published through its parent, whereas an inheritance child must be a member itself.
fn list_unpublished_relations(table: &Table, member_oids: &[u32]) -> String {
    let relations = table.relations.iter().filter(|relation| {
        (relation.oid == table.root().oid || !relation.is_partition) && !member_oids.contains(&relation.oid)
    });
    relations.map(|relation| format!("ONLY {}", relation.name)).collect::<Vec<_>>().join(", ")
}

fn find_defect(record: &PublicationRecord, table: &Table, adds_relations: bool) -> Option<&'static str> {
    // From version 18, a published table rejects updates if its replica identity has an unpublished generated column.
    let could_break_updates = adds_relations
        && table.can_publish_generated_columns
        && table.relations.iter().any(|relation| relation.has_generated_column);
    let needs_generated_columns = table.is_key_generated || could_break_updates;
    let checks = [
        (!record.publishes_new_rows, "does not publish both inserts and updates"),
        (record.is_for_all_tables, "does not list its tables"),
        (record.is_via_root, "has publish_via_partition_root"),
        (record.has_row_filter_or_column_list, "has a row filter or a column list"),
        (needs_generated_columns && !record.publishes_generated_columns, "lacks publish_generated_columns"),
    ];
    checks.into_iter().find_map(|(is_present, defect)| is_present.then_some(defect))
}

/// The columns that older versions of the catalog lack are read through JSON.
async fn read_publication(
    connection: &mut Connection,
    table: &Table,
) -> Result<Option<PublicationRecord>, PostgresError> {
    let sql = format!(
        "SELECT pubinsert AND pubupdate AS publishes_new_rows,
            to_jsonb(p) ->> 'pubgencols' IS NOT DISTINCT FROM 's' AS publishes_generated_columns,
            puballtables AS is_for_all_tables, pubviaroot AS is_via_root, members.*
        FROM pg_publication p, LATERAL (
            SELECT count(coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs')) > 0
                    AS has_row_filter_or_column_list,
                coalesce(array_agg(prrelid::int8), '{{}}') AS member_oids
            FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = ANY ({})
        ) AS members
        WHERE pubname = {}",
        table.format_oid_array(),
        escape_literal(&get_publication_name(table))
    );
    Ok(connection.query_records(&sql).await?.pop())
}
