//! Pipelines requests to one primary of a restore's target, each in the database of its key.

use anyhow::Context;

use super::topology::Topology;
use crate::cli::client::{Client, Endpoint, ErrorReply, Reply, Request};

pub(super) struct NodePipeline {
    pub client: Client,
    selected_db: u8,
}

impl NodePipeline {
    /// Returns one pipeline per primary, in their order.
    pub fn connect_all(topology: &Topology) -> anyhow::Result<Vec<Self>> {
        let connect =
            |primary: &Endpoint| Ok(Self { client: Client::connect(primary.clone())?, selected_db: 0 });
        topology.primaries.iter().map(connect).collect()
    }

    /// Sends all `requests` in one round trip, and returns their replies in order.
    pub fn call_all(
        &mut self,
        requests: impl IntoIterator<Item = (u8, Request)>,
    ) -> anyhow::Result<Vec<Result<Reply, ErrorReply>>> {
        let mut pipelined_requests = Vec::new();
        let mut selects_database = Vec::new();
        for (db, request) in requests {
            if db != self.selected_db {
                self.selected_db = db;
                pipelined_requests.push(Request::new("SELECT").integer_arg(db));
                selects_database.push(true);
            }
            pipelined_requests.push(request);
            selects_database.push(false);
        }
        let all_replies =
            self.client.call_pipelined(pipelined_requests).with_context(|| self.describe_node())?;
        let mut replies = Vec::new();
        for (reply, is_select) in all_replies.into_iter().zip(selects_database) {
            if is_select {
                reply.with_context(|| self.describe_node())?;
            } else {
                replies.push(reply);
            }
        }
        Ok(replies)
    }

    /// Like [`call_all`](Self::call_all), but fails at the first error reply.
    pub fn execute_all(
        &mut self,
        requests: impl IntoIterator<Item = (u8, Request)>,
    ) -> anyhow::Result<Vec<Reply>> {
        self.call_all(requests)?.into_iter().collect::<Result<_, _>>().with_context(|| self.describe_node())
    }

    pub fn describe_node(&self) -> String {
        format!("the server at {}", self.client.endpoint().address)
    }
}
