//! What a node tells Sentinel clients about its replica set, and the events that announce a change.
//!
//! A node answers only while it has evidence that its view is current: a working connection to etcd, or a lease,
//! which proves that no other node has become primary. Any other node could name a deposed primary indefinitely.

use std::collections::BTreeMap;

use super::metadata::ServiceName;
use super::routing::RoleGuard;
use crate::config::Address;

/// The only shard of a cluster, as a Sentinel describes it.
#[derive(Clone)]
pub(crate) struct SentinelTopology {
    pub name: ServiceName,
    pub epoch: u64,
    /// `None` during an election or a recovery.
    pub primary: Option<Address>,
    /// The other members, each with whether it is in sync.
    pub replicas: BTreeMap<Address, bool>,
    /// The address of each other running node that has a Sentinel port, and the address of that port.
    pub other_sentinels: BTreeMap<Address, Address>,
    pub is_etcd_usable: bool,
}

/// Why a node cannot act as a Sentinel. Each message is the error reply, after which clients try another Sentinel.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum SentinelUnavailable {
    #[error("MASTERDOWN This Sentinel has neither etcd's records nor a lease; ask another Sentinel")]
    ViewUnconfirmed,
    #[error("ERR The cluster is not set up; run sepal cluster init --mode sentinel")]
    NotInitialized,
    #[error("ERR The cluster is not in Sentinel mode; use a Redis Cluster client")]
    ClusterMode,
}

/// A message for the subscribers of `channel`.
#[derive(Debug, PartialEq)]
pub(crate) struct SentinelEvent {
    pub channel: &'static str,
    pub message: String,
}

impl RoleGuard<'_> {
    pub fn describe_sentinel_topology(&self) -> Result<SentinelTopology, SentinelUnavailable> {
        let view = &self.view;
        let is_etcd_usable = self.cluster.is_etcd_usable();
        if !is_etcd_usable && !self.has_lease() {
            return Err(SentinelUnavailable::ViewUnconfirmed);
        }
        let config = view.config.as_ref().ok_or(SentinelUnavailable::NotInitialized)?;
        let (name, shard) = config
            .get_service_name()
            .zip(config.find_only_shard())
            .ok_or(SentinelUnavailable::ClusterMode)?;
        let record = &view.shards[usize::from(shard)];
        let primary = self.find_primary_address(shard);
        let replicas = record.members.iter().filter(|&member| Some(member) != primary);
        let other_sentinels = view.registrations.iter().filter_map(|(address, registration)| {
            let port = registration.sentinel_port.filter(|_| *address != self.cluster.address)?;
            Some((address.clone(), Address { host: address.host.clone(), port }))
        });
        Ok(SentinelTopology {
            name: name.clone(),
            epoch: record.epoch,
            primary: primary.cloned(),
            replicas: replicas.map(|member| (member.clone(), record.in_sync.contains(member))).collect(),
            other_sentinels: other_sentinels.collect(),
            is_etcd_usable,
        })
    }
}

impl SentinelTopology {
    /// Returns the events that announce the change from `previous`. Both topologies must have a primary.
    pub fn list_events_since(&self, previous: &Self) -> Vec<SentinelEvent> {
        let Some((primary, previous_primary)) = self.primary.as_ref().zip(previous.primary.as_ref()) else {
            return Vec::new();
        };
        let name = &self.name;
        let format_address = |Address { host, port }: &Address| format!("{host} {port}");
        let describe_instance = |role: &str, address: &Address| {
            format!("{role} {address} {} @ {name} {}", format_address(address), format_address(primary))
        };
        let mut events = Vec::new();
        let mut add_event = |channel, message| events.push(SentinelEvent { channel, message });

        if primary != previous_primary {
            let previous_address = format_address(previous_primary);
            // node-redis subscribes to `switch-master` without the plus sign, and so depends on `+sdown`.
            add_event("+sdown", format!("master {name} {previous_address}"));
            add_event("+switch-master", format!("{name} {previous_address} {}", format_address(primary)));
        }
        for (address, &is_in_sync) in &self.replicas {
            let channel = match (previous.replicas.get(address), is_in_sync) {
                (None, _) => "+slave",
                (Some(true), false) => "+sdown",
                (Some(false), true) => "-sdown",
                (Some(_), _) => continue,
            };
            add_event(channel, describe_instance("slave", address));
        }
        for (node, address) in &self.other_sentinels {
            if previous.other_sentinels.get(node) != Some(address) {
                add_event("+sentinel", describe_instance("sentinel", address));
            }
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_address(port: u16) -> Address {
        Address { host: "host".into(), port }
    }

    fn create_topology(primary_port: u16, replicas: &[(u16, bool)]) -> SentinelTopology {
        SentinelTopology {
            name: ServiceName::default(),
            epoch: 1,
            primary: Some(create_address(primary_port)),
            replicas: replicas.iter().map(|&(port, is_in_sync)| (create_address(port), is_in_sync)).collect(),
            other_sentinels: BTreeMap::new(),
            is_etcd_usable: true,
        }
    }

    fn format_events(previous: &SentinelTopology, current: &SentinelTopology) -> Vec<String> {
        let events = current.list_events_since(previous);
        events.iter().map(|event| format!("{} {}", event.channel, event.message)).collect()
    }

    #[test]
    fn a_failover_is_announced_with_both_addresses() {
        let previous = create_topology(1, &[(2, true), (3, true)]);
        assert_eq!(
            format_events(&previous, &create_topology(2, &[(1, false), (3, true)])),
            [
                "+sdown master mymaster host 1",
                "+switch-master mymaster host 1 host 2",
                "+slave slave host:1 host 1 @ mymaster host 2"
            ]
        );
    }

    #[test]
    fn changes_of_replicas_and_sentinels_are_announced_once() {
        let previous = create_topology(1, &[(2, true), (3, false)]);
        let mut current = create_topology(1, &[(2, false), (3, true)]);
        current.other_sentinels.insert(create_address(3), create_address(30));
        assert_eq!(
            format_events(&previous, &current),
            [
                "+sdown slave host:2 host 2 @ mymaster host 1",
                "-sdown slave host:3 host 3 @ mymaster host 1",
                "+sentinel sentinel host:30 host 30 @ mymaster host 1"
            ]
        );
        assert_eq!(current.list_events_since(&current), []);
    }
}
