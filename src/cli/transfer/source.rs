//! Identifies the source server's implementation, which determines the guarantees of its dumps.

use crate::cli::client::{Client, ClientError, Reply, Request, ServerInfo};

/// The fields of a server's `INFO` that affect a transfer.
#[derive(Clone, Copy)]
pub struct SourceInfo {
    pub(super) may_be_sepal: bool,
    /// Sepal 0.1.0 has one possible-loss flag for all its filters.
    has_global_loss_flag: bool,
    /// Dragonfly uses RedisBloom's type names for filters that have another hash and dump format.
    pub(super) is_dragonfly: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct FilterStatus {
    /// Whether the server fails a dump whose filter is replaced. Redis and Sepal 0.1.0 do not.
    pub has_guarded_dumps: bool,
    pub has_possible_loss: bool,
    pub is_sealed: bool,
    pub item_count: Option<i64>,
}

impl SourceInfo {
    pub(super) fn from_info(info: &ServerInfo) -> Self {
        Self {
            may_be_sepal: info.is_sepal(),
            has_global_loss_flag: info.get_field("possible_loss") == Some("1"),
            is_dragonfly: info.get_field("dragonfly_version").is_some(),
        }
    }

    /// If the user may not run `INFO`, the server-wide possible-loss flag is unknown and is assumed to be set.
    pub fn fetch(client: &mut Client) -> Result<Self, ClientError> {
        match client.call(&Request::new("INFO")) {
            Ok(reply) => Ok(Self::from_info(&ServerInfo { text: reply.into_text()? })),
            Err(error) if error.as_error_reply().is_some() => {
                Ok(Self { may_be_sepal: true, has_global_loss_flag: true, is_dragonfly: false })
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn fetch_filter_status(
        self,
        client: &mut Client,
        key: &[u8],
    ) -> Result<FilterStatus, ClientError> {
        if !self.may_be_sepal {
            return Ok(FilterStatus::default());
        }
        match client.call(&build_stats_request(key)) {
            Err(error) if error.is_unsupported_command() => Ok(FilterStatus::default()),
            reply => self.parse_filter_status(&reply?),
        }
    }

    /// Fetches the statuses in one pipeline. A key whose request gets an error reply has `None`.
    pub(super) fn fetch_filter_statuses(
        self,
        client: &mut Client,
        keys: &[&[u8]],
    ) -> Result<Vec<Option<FilterStatus>>, ClientError> {
        if !self.may_be_sepal {
            return Ok(vec![Some(FilterStatus::default()); keys.len()]);
        }
        let replies = client.call_routed(keys.iter().map(|key| build_stats_request(key)))?;
        replies
            .into_iter()
            .map(|reply| reply.ok().map(|stats| self.parse_filter_status(&stats)).transpose())
            .collect()
    }

    fn parse_filter_status(self, stats: &Reply) -> Result<FilterStatus, ClientError> {
        let is_sealed = stats.get_integer_field("sealed")? != 0;
        // The `possible-loss` field and guarded dumps were introduced in the same release.
        let mark = stats.get_integer_field("possible-loss").ok();
        Ok(FilterStatus {
            has_guarded_dumps: mark.is_some(),
            has_possible_loss: mark.map_or(self.has_global_loss_flag && !is_sealed, |mark| mark != 0),
            is_sealed,
            item_count: stats.get_integer_field("items").ok(),
        })
    }
}

fn build_stats_request(key: &[u8]) -> Request {
    Request::new("BF.STATS").arg(key)
}
