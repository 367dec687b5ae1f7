//! Tells plain and Sentinel clients that the primary has changed. Such clients follow no redirects.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::cluster::{Cluster, SentinelEvent, SentinelTopology};
use crate::state::{ClientInfo, ServerState};

/// A change of the role wakes the monitor immediately. Any other change is noticed within this time.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn monitor_role(server: &ServerState, cluster: &Cluster) -> ! {
    let has_sentinel_port = server.config.read().sentinel.port.is_enabled();
    let mut previous_epoch = None;
    let mut announced_topology = None;
    loop {
        let (primary_epoch, is_sentinel_mode, topology) = {
            let role = cluster.lock_role();
            (
                role.get_primary_epoch(),
                role.is_sentinel_mode,
                has_sentinel_port.then(|| role.describe_sentinel_topology()),
            )
        };
        // A cluster that was converted from Sentinel mode can still have Sentinel clients.
        let has_plain_clients = is_sentinel_mode || announced_topology.is_some();
        match topology {
            Some(Ok(topology)) => announce_changes(server, &mut announced_topology, topology),
            // Most clients subscribe to one Sentinel, and choose another only when the connection closes.
            Some(Err(_)) => close_clients(server, ClientInfo::is_sentinel_client),
            None => {}
        }
        if has_plain_clients && previous_epoch.is_some() && previous_epoch != primary_epoch {
            close_clients(server, |client| !client.is_sentinel_client());
        }
        previous_epoch = primary_epoch;
        let _ = timeout(CHECK_INTERVAL, cluster.wait_for_role_change()).await;
    }
}

/// Makes each selected connection send its remaining replies and close.
fn close_clients(server: &ServerState, is_selected: impl Fn(&ClientInfo) -> bool) {
    for client in server.clients.lock().values().filter(|client| is_selected(client)) {
        client.request_close();
    }
}

/// A `topology` without a primary is skipped, so that the next event names both the old and the new primary.
fn announce_changes(
    server: &ServerState,
    announced_topology: &mut Option<SentinelTopology>,
    topology: SentinelTopology,
) {
    if topology.primary.is_none() {
        return;
    }
    for event in announced_topology.iter().flat_map(|previous| topology.list_events_since(previous)) {
        publish_event(server, &Arc::new(event));
    }
    *announced_topology = Some(topology);
}

fn publish_event(server: &ServerState, event: &Arc<SentinelEvent>) {
    for client in server.clients.lock().values() {
        if client
            .sentinel_event_sender
            .get()
            .is_some_and(|sender| sender.try_send(Arc::clone(event)).is_err())
        {
            client.request_close();
        }
    }
}
