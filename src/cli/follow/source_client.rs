//! An ordinary client connection to the source node, which reads the settings, offsets and values that the
//! replication stream lacks.

use std::thread;
use std::time::{Duration, Instant};

use super::creation::CreationOptions;
use super::error::FollowError;
use super::key::SourceKey;
use super::number::parse_number;
use super::status::NodeStatus;
use crate::cli::client::{Client, ClientError, ErrorReply, Reply, Request, ServerInfo};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The index of the first slot range in a line of `CLUSTER NODES`.
const FIRST_SLOT_FIELD: usize = 8;

pub(super) struct SourceClient<'a> {
    status: &'a NodeStatus,
    client: Option<Client>,
    /// The slot ranges that the node had at the start. `None` for a standalone server.
    initial_slots: Option<Vec<String>>,
    initial_eviction_count: u64,
    can_evict: bool,
}

impl<'a> SourceClient<'a> {
    pub fn connect(status: &'a NodeStatus) -> Result<Self, FollowError> {
        let mut source =
            Self { status, client: None, initial_slots: None, initial_eviction_count: 0, can_evict: true };
        source.initial_eviction_count = source.fetch_eviction_count()?;
        // A missing permission must end the run now, and not after the applications have moved.
        let ([], _) = source.read_at_offset(&SourceKey::new(0, b""), &[])?;
        if source.call(|client| ServerInfo::fetch(client, "cluster"))?.is_cluster_node() {
            source.initial_slots = Some(source.fetch_slots()?);
        }
        Ok(source)
    }

    /// Runs `operation`, which must only read, and repeats it while the node is unreachable.
    pub fn call<T>(
        &mut self,
        mut operation: impl FnMut(&mut Client) -> Result<T, ClientError>,
    ) -> Result<T, FollowError> {
        let start_time = Instant::now();
        loop {
            let endpoint = self.status.endpoint.lock().clone();
            let client = self.client.take().filter(|client| client.endpoint().address == endpoint.address);
            let timeout = endpoint.timeout;
            let result = client.map_or_else(|| Client::connect(endpoint), Ok).and_then(|mut client| {
                let value = operation(&mut client)?;
                self.client = Some(client);
                Ok(value)
            });
            match result {
                // A long script makes the source reply `BUSY`.
                Err(error)
                    if error.as_error_reply().is_none_or(|reply| reply.code() == "BUSY")
                        && start_time.elapsed() < timeout => {}
                result => return result.map_err(FollowError::Source),
            }
            self.status.check_stop()?;
            thread::sleep(RETRY_INTERVAL);
        }
    }

    pub fn fetch_offset(&mut self) -> Result<u64, FollowError> {
        self.call(|client| ServerInfo::fetch(client, "replication")?.parse_field("master_repl_offset"))
    }

    /// Runs `requests` about `key` atomically, and returns their replies with the stream's offset at that moment.
    pub fn read_at_offset<const COUNT: usize>(
        &mut self,
        key: &SourceKey,
        requests: &[Request; COUNT],
    ) -> Result<([Result<Reply, ErrorReply>; COUNT], u64), FollowError> {
        self.call(|client| {
            let opening = [Request::new("SELECT").integer_arg(key.db), Request::new("MULTI")];
            let closing = [Request::new("INFO").arg("replication"), Request::new("EXEC")];
            let replies =
                client.call_pipelined(opening.into_iter().chain(requests.clone()).chain(closing))?;
            let transaction = replies.into_iter().collect::<Result<Vec<_>, _>>()?.pop();
            let mut replies = transaction.ok_or(ClientError::ConnectionClosed)?.into_results()?;
            let info = ServerInfo { text: replies.pop().ok_or(ClientError::InvalidProtocol)??.into_text()? };
            let replies = replies.try_into().map_err(|_| ClientError::InvalidProtocol)?;
            Ok((replies, info.parse_field("master_repl_offset")?))
        })
    }

    /// Returns `None` if the source does not report its filter settings, as is the case before Redis 8.
    pub fn fetch_defaults(&mut self) -> Result<Option<CreationOptions>, FollowError> {
        let fields = self.fetch_settings(&["bf-*", "cf-*"])?;
        let mut defaults = CreationOptions::default();
        for [name, value] in fields.as_chunks().0 {
            let error = FollowError::Source(ClientError::UnexpectedReplyType { expected: "a number" });
            defaults.apply_setting(name, value).ok_or(error)?;
        }
        Ok((!fields.is_empty()).then_some(defaults))
    }

    pub fn refresh_eviction_policy(&mut self) -> Result<(), FollowError> {
        let info = self.call(|client| ServerInfo::fetch(client, "memory"))?;
        self.can_evict = info.get_field("maxmemory") != Some("0")
            && info.get_field("maxmemory_policy") != Some("noeviction");
        Ok(())
    }

    /// Whether the source has evicted a key since the start. The stream has an eviction as an ordinary deletion.
    pub fn has_evicted_keys(&mut self) -> Result<bool, FollowError> {
        Ok(self.can_evict && self.fetch_eviction_count()? != self.initial_eviction_count)
    }

    fn fetch_eviction_count(&mut self) -> Result<u64, FollowError> {
        self.call(|client| ServerInfo::fetch(client, "stats")?.parse_field("evicted_keys"))
    }

    pub fn fetch_backlog_bytes(&mut self) -> Result<Option<u64>, FollowError> {
        Ok(self.fetch_settings(&["repl-backlog-size"])?.get(1).and_then(|value| parse_number(value)))
    }

    /// Returns alternating names and values, or nothing if the source does not allow `CONFIG`.
    fn fetch_settings(&mut self, patterns: &[&str]) -> Result<Vec<Vec<u8>>, FollowError> {
        self.call(|client| match client.call(&Request::new("CONFIG").arg("GET").args(patterns)) {
            Err(ClientError::ErrorReply(reply)) if reply.code() != "BUSY" => Ok(Vec::new()),
            reply => reply?.into_array()?.into_iter().map(Reply::into_bytes).collect(),
        })
    }

    /// A key that moves between two nodes is a deletion in one stream and a creation in another. The streams have no
    /// common order, so the deletion could remove the filter from the target for good.
    pub fn check_slots_unchanged(&mut self) -> Result<(), FollowError> {
        if self.initial_slots.is_some() && Some(self.fetch_slots()?) != self.initial_slots {
            return Err(FollowError::SourceResharding);
        }
        Ok(())
    }

    fn fetch_slots(&mut self) -> Result<Vec<String>, FollowError> {
        let nodes = self.call(|client| client.call(&Request::new("CLUSTER").arg("NODES"))?.into_text())?;
        let slots = parse_shard_slots(&nodes)
            .ok_or(FollowError::Source(ClientError::UnexpectedReplyType { expected: "a list of nodes" }))?;
        // A slot in brackets is being imported or exported.
        if slots.iter().any(|range| range.starts_with('[')) {
            Err(FollowError::SourceResharding)
        } else {
            Ok(slots)
        }
    }
}

/// Returns the slot ranges of the node that sent `nodes`, or those of its primary if it has become a replica.
fn parse_shard_slots(nodes: &str) -> Option<Vec<String>> {
    let lines: Vec<Vec<_>> = nodes.lines().map(|line| line.split(' ').collect()).collect();
    let own_line = lines.iter().find(|fields| fields.get(2).is_some_and(|flags| flags.contains("myself")))?;
    let primary_id = own_line.get(3)?;
    let primary_line = lines.iter().find(|fields| fields[0] == *primary_id).unwrap_or(own_line);
    Some(primary_line.get(FIRST_SLOT_FIELD..)?.iter().map(ToString::to_string).collect())
}
