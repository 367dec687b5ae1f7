//! Delivers writes to the target, which may be a cluster, across its restarts, failovers and slot moves.
//!
//! The writes to one slot keep their order. A write whose outcome is unknown is repeated only if that cannot make a
//! filter forget an item.

use std::thread;
use std::time::{Duration, Instant};

use ahash::AHashSet;
use redis_protocol::redis_keyslot;

use super::error::FollowError;
use super::key::SourceKey;
use super::pipeline::{RoutedWrite, WriteResult, send_writes};
use super::write::{Operation, Write};
use crate::cli::client::{Client, ClientError, Endpoint, Reply, Request, ServerInfo, ShardMap};
use crate::cli::output::print_message;
use crate::record::DATABASE_COUNT;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A node that replies with one of these codes, or its successor, will accept the write later.
const TEMPORARY_ERROR_CODES: [&str; 6] =
    ["CLUSTERDOWN", "LOADING", "TRYAGAIN", "READONLY", "MASTERDOWN", "NOREPLICAS"];

pub(super) struct TargetClient {
    seed: Endpoint,
    /// The other nodes of a cluster or a Sentinel-mode set, any of which can name the primary after a failover.
    other_nodes: Vec<Endpoint>,
    /// `None` unless the target is in cluster mode.
    shard_map: Option<ShardMap>,
    /// `None` after a failure, when `shard_map` may also be out of date.
    client: Option<Client>,
}

/// The result of one attempt to send a write.
enum Attempt {
    Completed(WriteResult),
    /// The node did not run the write.
    Redirected,
    Unconfirmed,
}

impl TargetClient {
    pub fn connect(seed: &Endpoint) -> Result<Self, FollowError> {
        let mut target = Self { seed: seed.clone(), other_nodes: Vec::new(), shard_map: None, client: None };
        target.client = Some(target.open_client(seed).map_err(FollowError::Target)?);
        Ok(target)
    }

    pub fn is_cluster(&self) -> bool {
        self.shard_map.is_some()
    }

    pub fn get_database_count(&self) -> u32 {
        if self.is_cluster() { 1 } else { DATABASE_COUNT.into() }
    }

    /// Returns each write with its result, except for the deletes of items whose outcome is unknown.
    pub fn execute(&mut self, writes: Vec<Write>) -> Result<Vec<(Write, WriteResult)>, FollowError> {
        let mut remaining: Vec<_> = writes.into_iter().map(|write| self.route(write)).collect();
        remaining.sort_by_key(|routed| routed.slot);
        let mut completed = Vec::with_capacity(remaining.len());
        let mut failure_time = None;
        while !remaining.is_empty() {
            let (attempts, error) = self.attempt_writes(&remaining);
            let mut unconfirmed_slots = AHashSet::new();
            for (routed, attempt) in std::mem::take(&mut remaining).into_iter().zip(attempts) {
                match attempt {
                    Attempt::Completed(result) if !unconfirmed_slots.contains(&routed.slot) => {
                        completed.push((routed.write, result));
                    }
                    Attempt::Redirected => remaining.push(routed),
                    // A later write to the slot is also repeated, because it may have overtaken this one.
                    _ => {
                        unconfirmed_slots.insert(routed.slot);
                        remaining.extend(prepare_repetition(routed)?);
                    }
                }
            }
            if let Some(error) = error {
                self.wait_before_retry(error, &mut failure_time)?;
            }
        }
        Ok(completed)
    }

    /// Sends one read-only `request` about `key`.
    pub fn query(&mut self, key: &SourceKey, request: Request) -> Result<Reply, FollowError> {
        let result = self.execute(vec![Write::new(key.clone(), request, Operation::Query)])?.pop();
        let (_, result) = result.ok_or(FollowError::Target(ClientError::ConnectionClosed))?;
        result.map_err(|reply| FollowError::Target(reply.into()))
    }

    fn route(&self, write: Write) -> RoutedWrite {
        RoutedWrite { slot: if self.is_cluster() { redis_keyslot(&write.key.bytes) } else { 0 }, write }
    }

    /// Returns an attempt for each of `writes`, and an error if any attempt was not completed.
    fn attempt_writes(&mut self, writes: &[RoutedWrite]) -> (Vec<Attempt>, Option<ClientError>) {
        let mut attempts = Vec::with_capacity(writes.len());
        let mut first_error = None;
        while attempts.len() < writes.len() {
            let unsent = &writes[attempts.len()..];
            let (client, node_writes) = match self.connect_to_owner(unsent) {
                Ok(connection) => connection,
                Err(error) => {
                    attempts.resize_with(writes.len(), || Attempt::Redirected);
                    return (attempts, Some(error));
                }
            };
            match send_writes(client, node_writes) {
                Ok(results) => {
                    attempts
                        .extend(results.into_iter().map(|result| classify_result(result, &mut first_error)));
                }
                Err(error) => {
                    attempts.extend(node_writes.iter().map(|_| Attempt::Unconfirmed));
                    attempts.resize_with(writes.len(), || Attempt::Redirected);
                    return (attempts, Some(error));
                }
            }
        }
        (attempts, first_error)
    }

    /// Returns a client of the node that owns the first of `writes`, and the leading writes that this node owns.
    fn connect_to_owner<'a>(
        &mut self,
        writes: &'a [RoutedWrite],
    ) -> Result<(&mut Client, &'a [RoutedWrite]), ClientError> {
        let client = match self.client.take() {
            Some(client) => client,
            None => self.reconnect()?,
        };
        let client = self.client.insert(client);
        let Some(map) = &self.shard_map else { return Ok((client, writes)) };
        let shard_index = map.get_shard_index(writes[0].slot);
        client.switch_endpoint(map.shards[shard_index].primary.clone())?;
        let write_count =
            writes.iter().take_while(|routed| map.get_shard_index(routed.slot) == shard_index).count();
        Ok((client, &writes[..write_count]))
    }

    fn reconnect(&mut self) -> Result<Client, ClientError> {
        let mut result = self.open_client(&self.seed.clone());
        for node in self.other_nodes.clone() {
            result = result.or_else(|_| self.open_client(&node));
        }
        result
    }

    fn open_client(&mut self, endpoint: &Endpoint) -> Result<Client, ClientError> {
        let mut client = Client::connect_to_primary(endpoint.clone())?;
        let info = ServerInfo::fetch(&mut client, "default")?;
        let mut nodes = info.list_replicas(client.endpoint());
        if info.is_cluster_node() {
            let map = self.shard_map.insert(ShardMap::fetch(&mut client)?);
            nodes.extend(map.shards.iter().map(|shard| shard.primary.clone()));
        }
        for node in nodes {
            if self.other_nodes.iter().all(|known| known.address != node.address) {
                self.other_nodes.push(node);
            }
        }
        Ok(client)
    }

    fn wait_before_retry(
        &mut self,
        error: ClientError,
        failure_time: &mut Option<Instant>,
    ) -> Result<(), FollowError> {
        self.client = None;
        match failure_time {
            Some(time) if time.elapsed() > self.seed.timeout => return Err(FollowError::Target(error)),
            Some(_) => thread::sleep(RETRY_INTERVAL),
            None => {
                print_message(format_args!("The target did not confirm a write: {error}. Retrying."));
                *failure_time = Some(Instant::now());
            }
        }
        Ok(())
    }
}

fn classify_result(result: WriteResult, first_error: &mut Option<ClientError>) -> Attempt {
    let (attempt, reply) = match result {
        Err(reply) if reply.parse_redirect().is_some() => (Attempt::Redirected, reply),
        Err(reply) if TEMPORARY_ERROR_CODES.contains(&reply.code()) => (Attempt::Unconfirmed, reply),
        result => return Attempt::Completed(result),
    };
    first_error.get_or_insert(reply.into());
    attempt
}

/// A repeated add to a cuckoo filter and a skipped delete can only cause a false positive, whereas a repeated delete
/// could remove another item.
fn prepare_repetition(routed: RoutedWrite) -> Result<Option<RoutedWrite>, FollowError> {
    match routed.write.operation {
        Operation::Relocate | Operation::SwapDatabases { .. } | Operation::IncrementMarker => {
            Err(FollowError::UnknownOutcome { key: routed.write.key })
        }
        Operation::DeleteItem { .. } => Ok(None),
        _ => Ok(Some(routed)),
    }
}
