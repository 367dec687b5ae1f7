//! Copies string keys as marker keys.
//!
//! An application may treat a marker key as proof that a filter is ready. The keys are therefore written after all
//! filters, and each must have had the same value before the filters were compared with the source. Only a digest of
//! each value is kept in between.

use sepal_filter::internal::now_ms;
use xxhash_rust::xxh3::xxh3_128;

use super::comparison::{Difference, classify_missing_key};
use super::single_copy::TTL_OF_MISSING_KEY;
use super::target::Target;
use crate::cli::client::{Client, ClientError, ErrorReply, Request};
use crate::cli::interrupt::check_interrupt;
use crate::cli::transfer::error::TransferError;
use crate::cli::transfer::report::MigrationReport;
use crate::cli::transfer::scan::SourceDatabase;
use crate::cli::transfer::source::SourceInfo;
use crate::keyspace::MAX_MARKER_BYTES;

/// String keys that wait to be copied, all from one database of one source node.
pub(super) struct MarkerGroup {
    server_info: SourceInfo,
    db: u32,
    markers: Vec<MarkerRecord>,
}

/// The state of a string key during the first scan.
struct MarkerRecord {
    key: Box<[u8]>,
    value_digest: u128,
    has_expiry: bool,
}

struct StringValue {
    /// At most one byte more than [`MAX_MARKER_BYTES`].
    bytes: Vec<u8>,
    /// The time on this machine's clock at which the key expires.
    expiry_ms: Option<u64>,
}

impl MarkerGroup {
    /// Records those of `keys` that fit in a marker key, and reports the others.
    pub fn fetch(
        source: &mut SourceDatabase,
        keys: &[&[u8]],
        report: &mut MigrationReport,
    ) -> Result<Self, ClientError> {
        let db = source.db;
        let mut markers = Vec::new();
        for (&key, value) in keys.iter().zip(fetch_values(source, keys)?) {
            match value {
                Ok(None) => {}
                Ok(Some(value)) if value.bytes.len() > MAX_MARKER_BYTES => {
                    let reason = format_args!("its string is longer than {MAX_MARKER_BYTES} bytes");
                    report.record_other_key(db.into(), key, reason);
                }
                Ok(Some(StringValue { bytes, expiry_ms })) => markers.push(MarkerRecord {
                    key: key.into(),
                    value_digest: xxh3_128(&bytes),
                    has_expiry: expiry_ms.is_some(),
                }),
                Err(reply) => report.record_skipped_marker(db.into(), key, reply),
            }
        }
        Ok(Self { server_info: source.server_info, db, markers })
    }

    /// Reports every key as not copied.
    pub fn report_withheld(&self, report: &mut MigrationReport) {
        for marker in &self.markers {
            let reason = "string keys are copied only once every filter has an exact copy";
            report.record_skipped_marker(self.db.into(), &marker.key, reason);
        }
    }

    /// Copies the keys whose value has not changed, and reports the others.
    pub fn copy(
        &self,
        client: &mut Client,
        target: &mut Target,
        report: &mut MigrationReport,
    ) -> Result<(), TransferError> {
        check_interrupt()?;
        let unchanged_markers = self.fetch_unchanged_values(client, report)?;
        if unchanged_markers.is_empty() {
            return Ok(());
        }
        target.select_database(self.db)?;
        let replace = target.replace;
        let requests = unchanged_markers.iter().map(|(key, value)| build_set_request(key, value, replace));
        let replies = target.client.call_routed(requests)?;
        for ((key, _), reply) in unchanged_markers.iter().zip(replies) {
            report.record_marker_reply(self.db.into(), key, reply);
        }
        Ok(())
    }

    fn fetch_unchanged_values(
        &self,
        client: &mut Client,
        report: &mut MigrationReport,
    ) -> Result<Vec<(&[u8], StringValue)>, ClientError> {
        let keys: Vec<_> = self.markers.iter().map(|marker| &marker.key[..]).collect();
        let Some(first_key) = keys.first() else { return Ok(Vec::new()) };
        client.route_to_key(first_key)?;
        client.select_database(self.db)?;
        let values =
            fetch_values(&mut SourceDatabase { client, server_info: self.server_info, db: self.db }, &keys)?;
        let mut unchanged_markers = Vec::new();
        for (marker, value) in self.markers.iter().zip(values) {
            let difference = match value {
                Ok(Some(value)) if xxh3_128(&value.bytes) == marker.value_digest => {
                    unchanged_markers.push((&marker.key[..], value));
                    continue;
                }
                Ok(Some(_)) => Some(Difference::Modified),
                Ok(None) => classify_missing_key(marker.has_expiry),
                Err(reply) => Some(Difference::Unreadable(reply.into())),
            };
            if let Some(difference) = difference {
                report.record_changed_key(self.db.into(), &marker.key, difference);
            }
        }
        Ok(unchanged_markers)
    }
}

/// Returns the value of each key, or `None` for a key that does not exist.
fn fetch_values(
    source: &mut SourceDatabase,
    keys: &[&[u8]],
) -> Result<Vec<Result<Option<StringValue>, ErrorReply>>, ClientError> {
    // A string in Redis can have 512 MiB. Sepal has no `GETRANGE`, and its strings are short.
    let build_value_request = |key| {
        if source.server_info.may_be_sepal {
            Request::new("GET").arg(key)
        } else {
            Request::new("GETRANGE").arg(key).arg("0").integer_arg(MAX_MARKER_BYTES)
        }
    };
    let requests = keys.iter().flat_map(|key| [build_value_request(key), Request::new("PTTL").arg(key)]);
    let mut replies = source.client.call_routed(requests)?.into_iter();
    let read_time_ms = now_ms();
    let mut values = Vec::new();
    while let Some(reply_pair) = replies.next().zip(replies.next()) {
        values.push(match reply_pair {
            (Ok(value), Ok(ttl)) => Ok(match ttl.into_integer()? {
                TTL_OF_MISSING_KEY => None,
                ttl_ms => Some(StringValue {
                    bytes: value.into_bytes()?,
                    expiry_ms: u64::try_from(ttl_ms).ok().map(|ttl_ms| read_time_ms + ttl_ms),
                }),
            }),
            (Err(reply), _) | (_, Err(reply)) => Err(reply),
        });
    }
    Ok(values)
}

fn build_set_request(key: &[u8], value: &StringValue, replace: bool) -> Request {
    let request = Request::new("SET").arg(key).arg(&value.bytes).args((!replace).then_some("NX"));
    match value.expiry_ms {
        Some(expiry_ms) => request.arg("PX").integer_arg(expiry_ms.saturating_sub(now_ms()).max(1)),
        None => request,
    }
}
