//! The shards of a Redis Cluster or a Sepal cluster, and the shard that owns each slot.

use std::ops::RangeInclusive;

use sepal_net::Endpoint;

use super::error::ClientError;
use super::reply::Reply;
use super::request::Request;
use super::session::Client;
use crate::cluster::SLOT_COUNT;

pub struct Shard {
    pub primary: Endpoint,
    pub replicas: Vec<Endpoint>,
}

pub struct ShardMap {
    /// In the order of their first slots.
    pub shards: Vec<Shard>,
    /// For each slot, the index of its shard in `shards`.
    shard_indexes: Vec<usize>,
}

impl ShardMap {
    /// Fails unless every slot has a primary.
    pub fn fetch(client: &mut Client) -> Result<Self, ClientError> {
        let mut ranges = Vec::new();
        for reply in client.call(&Request::new("CLUSTER").arg("SLOTS"))?.into_array()? {
            ranges.push(parse_slot_range(reply, client.endpoint())?);
        }
        if ranges.iter().map(|(slots, _)| slots.len()).sum::<usize>() != usize::from(SLOT_COUNT) {
            return Err(ClientError::UnassignedSlots);
        }
        ranges.sort_by_key(|(slots, _)| *slots.start());
        let mut map = Self { shards: Vec::new(), shard_indexes: Vec::new() };
        for (slots, shard) in ranges {
            let known_index =
                map.shards.iter().position(|known| known.primary.address == shard.primary.address);
            let shard_index = known_index.unwrap_or(map.shards.len());
            map.shard_indexes.extend(slots.map(|_| shard_index));
            map.shards.extend(known_index.is_none().then_some(shard));
        }
        Ok(map)
    }

    /// Returns the index in `shards` of the owner of `slot`, which must be below [`SLOT_COUNT`].
    pub fn get_shard_index(&self, slot: u16) -> usize {
        self.shard_indexes[usize::from(slot)]
    }
}

fn parse_slot_range(reply: Reply, seed: &Endpoint) -> Result<(RangeInclusive<u16>, Shard), ClientError> {
    let mut fields = reply.into_array()?.into_iter();
    let slots = take_u16(&mut fields)?..=take_u16(&mut fields)?;
    let primary = parse_node(take_field(&mut fields)?, seed)?;
    let replicas = fields.map(|node| parse_node(node, seed)).collect::<Result<_, _>>()?;
    Ok((slots, Shard { primary, replicas }))
}

const MALFORMED_MAP: ClientError = ClientError::UnexpectedReplyType { expected: "a slot map" };

fn parse_node(node: Reply, seed: &Endpoint) -> Result<Endpoint, ClientError> {
    let mut fields = node.into_array()?.into_iter();
    let host = take_field(&mut fields)?.into_text()?;
    Ok(seed.with_address(&host, take_u16(&mut fields)?))
}

fn take_field(fields: &mut impl Iterator<Item = Reply>) -> Result<Reply, ClientError> {
    fields.next().ok_or(MALFORMED_MAP)
}

fn take_u16(fields: &mut impl Iterator<Item = Reply>) -> Result<u16, ClientError> {
    take_field(fields)?.into_integer()?.try_into().map_err(|_| MALFORMED_MAP)
}
