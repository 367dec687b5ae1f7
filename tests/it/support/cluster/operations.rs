//! Operations that several cluster test modules perform.

use super::test_cluster::TestCluster;
use crate::support::client::Client;
use crate::support::items::generate_items;
use crate::support::process::RunResult;
use crate::support::wait::wait_for;

/// Creates the sealed filter `key`, and returns its items.
pub fn create_sealed_filter(client: &mut Client, key: &str) -> Vec<String> {
    let members = generate_items("member-", 0..2000);
    client.assert_ok(&format!("BF.RESERVE {key} 1e-9 4000"));
    client.add_items(key, &members);
    client.assert_ok(&format!("BF.SEAL {key}"));
    members
}

/// Runs `sepal cluster forget`, retrying while the dead node's registration in etcd lasts, which is a few
/// seconds.
pub fn forget_node(cluster: &TestCluster, node: usize, flags: &str) -> RunResult {
    let arguments = format!("forget {}{flags}", cluster.nodes[node].get_address());
    wait_for("the node's registration to expire", || {
        Some(cluster.run_admin(&arguments)).filter(|result| !result.output.contains("is running"))
    })
}
