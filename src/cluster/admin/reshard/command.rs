//! Runs `add-shard` or `remove-shard` as a loop: wait until the cluster is settled, and write the next step to etcd.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::time::{Instant, sleep};

use super::planner::PlannedMove;
use super::preflight::{Readiness, check_readiness, create_shard_record};
use crate::cluster::admin::client::{ClusterAdmin, ClusterStatus, POLL_INTERVAL};
use crate::cluster::admin::init::MAX_SHARDS;
use crate::cluster::link::LinkError;
use crate::cluster::metadata::{ClusterConfig, ClusterView, MetadataError, ShardRecord};
use crate::record::{ShardChange, SlotMap, SlotMove};

/// How long the tool waits for etcd or for a shard that is not serving.
const BLOCKED_TIMEOUT: Duration = Duration::from_mins(1);
/// A shorter wait, such as for a failover, is not reported.
const BLOCKED_MESSAGE_DELAY: Duration = Duration::from_secs(3);
const MAX_CONSECUTIVE_FAILURES: u32 = 5;
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(crate) enum ReshardRequest {
    /// Adds a new shard, or continues an unfinished `add-shard`, or undoes an unfinished `remove-shard`.
    AddShard,
    /// Also continues an unfinished `remove-shard`, or undoes an unfinished `add-shard`, of the same shard.
    RemoveShard(u16),
}

pub(crate) enum ReshardProgress {
    Bytes { moved: u64, total: u64 },
    Message(String),
}

struct ReshardRun<'a> {
    admin: &'a mut ClusterAdmin,
    request: ReshardRequest,
    on_progress: &'a mut dyn FnMut(ReshardProgress),
    /// Whether the slot map has recorded this run's change.
    has_begun: bool,
    /// `None` if the next step must plan. The first move may be running.
    moves: Option<VecDeque<PlannedMove>>,
    /// The version of the map for which `moves` is valid.
    expected_version: u64,
    is_first_move_started: bool,
    moved_bytes: u64,
    failure_count: u32,
}

impl ClusterAdmin {
    /// Returns the added or removed shard, once its slots have moved and their old copies are deleted.
    pub async fn change_shards(
        &mut self,
        request: ReshardRequest,
        mut on_progress: impl FnMut(ReshardProgress),
    ) -> anyhow::Result<(u16, ClusterStatus)> {
        check_request(&self.fetch_status().await?.view, request)?;
        let mut run = ReshardRun {
            admin: self,
            request,
            on_progress: &mut on_progress,
            has_begun: false,
            moves: None,
            expected_version: 0,
            is_first_move_started: false,
            moved_bytes: 0,
            failure_count: 0,
        };
        let mut status = run.wait_until_settled().await?;
        let change = check_request(&status.view, request)?;
        while !is_change_complete(&status.view, change) {
            match run.write_next_step(&status, change).await {
                Err(error) if error.is::<MetadataError>() || error.is::<LinkError>() => {
                    run.record_failure(format!("{error:#}")).await?;
                }
                result => result?,
            }
            status = run.wait_until_settled().await?;
        }
        Ok((change.get_shard(), status))
    }
}

/// Returns the change that `request` means, if the cluster allows it.
fn check_request(view: &ClusterView, request: ReshardRequest) -> anyhow::Result<ShardChange> {
    let config = view.require_config()?;
    ensure!(
        config.mode.is_cluster(),
        "Sentinel mode has exactly one shard; run `sepal cluster set-mode cluster` first"
    );
    view.check_all_nodes_upgraded()?;
    match (request, config.slot_map.shard_change) {
        (ReshardRequest::AddShard, Some(unfinished)) => Ok(ShardChange::Add(unfinished.get_shard())),
        (ReshardRequest::AddShard, None) => {
            let shard = view.shards.len() as u16;
            ensure!(
                shard < MAX_SHARDS,
                "a cluster can have had at most {MAX_SHARDS} shards, including removed ones"
            );
            Ok(ShardChange::Add(shard))
        }
        (ReshardRequest::RemoveShard(shard), Some(unfinished)) if unfinished.get_shard() != shard => {
            bail!("`sepal cluster {unfinished}` has not finished; run it again first")
        }
        (ReshardRequest::RemoveShard(shard), _) => {
            ensure!(usize::from(shard) < view.shards.len(), "there is no shard {shard}");
            ensure!(
                config.slot_map.ranges.iter().any(|range| range.shard != shard),
                "shard {shard} is the only shard, so it cannot be removed"
            );
            Ok(ShardChange::Remove(shard))
        }
    }
}

fn is_change_complete(view: &ClusterView, change: ShardChange) -> bool {
    let Some(ClusterConfig { slot_map, .. }) = &view.config else { return false };
    match change {
        ShardChange::Add(shard) => {
            slot_map.shard_change.map(ShardChange::get_shard) != Some(shard)
                && !slot_map.get_slots(shard).is_empty()
        }
        ShardChange::Remove(shard) => slot_map.removed_shards.contains(&shard),
    }
}

impl ReshardRun<'_> {
    async fn wait_until_settled(&mut self) -> anyhow::Result<ClusterStatus> {
        let removed_shard =
            if let ReshardRequest::RemoveShard(shard) = self.request { Some(shard) } else { None };
        let mut last_unblocked_at = Instant::now();
        let mut has_reported_wait = false;
        loop {
            let poll_start = Instant::now();
            let reason = match self.admin.fetch_status().await {
                Ok(status) => match check_readiness(&status, removed_shard) {
                    Readiness::Settled => return Ok(status),
                    Readiness::Busy => {
                        self.report_bytes(&status);
                        None
                    }
                    Readiness::Blocked(reason) => Some(reason),
                },
                Err(error) => Some(format!("{error:#}")),
            };
            match reason {
                None => (last_unblocked_at, has_reported_wait) = (Instant::now(), false),
                Some(reason) if last_unblocked_at.elapsed() > BLOCKED_TIMEOUT => {
                    bail!(
                        "timed out after {BLOCKED_TIMEOUT:?}, because {reason}; run the command again to continue"
                    )
                }
                Some(reason) if last_unblocked_at.elapsed() > BLOCKED_MESSAGE_DELAY && !has_reported_wait => {
                    has_reported_wait = true;
                    (self.on_progress)(ReshardProgress::Message(format!("Waiting, because {reason}.")));
                }
                Some(_) => {}
            }
            // Each poll asks every node, so a large cluster is polled less often.
            sleep(poll_start.elapsed().clamp(POLL_INTERVAL, 10 * POLL_INTERVAL)).await;
        }
    }

    /// A write that fails or loses its compare-and-swap is harmless, because the next step starts from a new `status`.
    async fn write_next_step(&mut self, status: &ClusterStatus, change: ShardChange) -> anyhow::Result<()> {
        let config = status.view.require_config()?;
        let map = &config.slot_map;
        if map.shard_change != Some(change) {
            return self.begin_change(status, config, change).await;
        }
        self.has_begun = true;
        if std::mem::take(&mut self.is_first_move_started) {
            self.record_move_outcome(status, map).await?;
        }
        let moves = match &self.moves {
            Some(moves) if map.version == self.expected_version => moves,
            _ => self.moves.insert(self.admin.plan_change(status, config, change, None).await?.into()),
        };
        self.expected_version = map.version;
        let Some(PlannedMove { source, target, slots, .. }) = moves.front() else {
            return self.finish_change(&status.view, config, change).await;
        };
        let slot_move =
            SlotMove { version: map.version + 1, source: *source, target: *target, slots: slots.clone() };
        if self.admin.store.update_config(&config.with_slot_move(slot_move), &status.view).await? {
            self.is_first_move_started = true;
            self.expected_version += 1;
        }
        self.report_bytes(status);
        Ok(())
    }

    async fn begin_change(
        &mut self,
        status: &ClusterStatus,
        config: &ClusterConfig,
        change: ShardChange,
    ) -> anyhow::Result<()> {
        let shard = change.get_shard();
        ensure!(
            !self.has_begun && check_request(&status.view, self.request)? == change,
            "another command has changed the shards meanwhile"
        );
        let is_new_shard = usize::from(shard) == status.view.shards.len();
        let new_record = if is_new_shard { Some(create_shard_record(status, config)?) } else { None };
        self.moves = Some(self.admin.plan_change(status, config, change, new_record.as_ref()).await?.into());
        let next_map = SlotMap { shard_change: Some(change), ..config.slot_map.to_next_version() };
        self.expected_version = next_map.version;
        let records = Vec::from_iter(new_record.map(|record| (shard, record)));
        self.admin
            .store
            .update_config_and_shards(&config.with_slot_map(next_map), &records, &status.view)
            .await?;
        Ok(())
    }

    async fn finish_change(
        &mut self,
        view: &ClusterView,
        config: &ClusterConfig,
        change: ShardChange,
    ) -> anyhow::Result<()> {
        let mut next_map = SlotMap { shard_change: None, ..config.slot_map.to_next_version() };
        let mut records = Vec::new();
        match change {
            ShardChange::Add(shard) => ensure!(
                !next_map.get_slots(shard).is_empty(),
                "no slot can move to shard {shard}; undo the change with `sepal cluster remove-shard {shard}`"
            ),
            ShardChange::Remove(shard) => {
                next_map.removed_shards.insert(shard);
                records.push((shard, ShardRecord::default()));
            }
        }
        self.admin.store.update_config_and_shards(&config.with_slot_map(next_map), &records, view).await?;
        Ok(())
    }

    /// Removes the first move from the plan, or discards the plan if the source has cancelled that move.
    async fn record_move_outcome(&mut self, status: &ClusterStatus, map: &SlotMap) -> anyhow::Result<()> {
        let Some(PlannedMove { source, target, slots, byte_count }) =
            self.moves.as_mut().and_then(VecDeque::pop_front)
        else {
            return Ok(());
        };
        if slots.is_subset(&map.get_slots(target)) {
            self.moved_bytes += byte_count;
            self.failure_count = 0;
            return Ok(());
        }
        let reason = status.get_primary_report(source).and_then(|report| report.slots.last_error.as_deref());
        let reason = reason.unwrap_or("the source's primary has changed");
        self.record_failure(format!("the move from shard {source} to shard {target} was cancelled: {reason}"))
            .await
    }

    async fn record_failure(&mut self, description: String) -> anyhow::Result<()> {
        self.moves = None;
        self.failure_count += 1;
        ensure!(
            self.failure_count < MAX_CONSECUTIVE_FAILURES,
            "stopping after {MAX_CONSECUTIVE_FAILURES} failures in a row, and a new run continues from here; the last \
             failure: {description}"
        );
        (self.on_progress)(ReshardProgress::Message(format!("Retrying, because {description}.")));
        sleep(RETRY_DELAY).await;
        Ok(())
    }

    fn report_bytes(&mut self, status: &ClusterStatus) {
        let Some(moves) = &self.moves else { return };
        let running_bytes = moves.front().filter(|_| self.is_first_move_started).map_or(0, |planned| {
            let report = status.get_primary_report(planned.source);
            let is_running = status.view.get_slot_move().is_some();
            let has_ended = status.view.get_map_version() >= self.expected_version;
            match report {
                Some(report) if is_running || has_ended => report.slots.copied_bytes.min(planned.byte_count),
                _ => 0,
            }
        });
        let total = self.moved_bytes + moves.iter().map(|planned| planned.byte_count).sum::<u64>();
        (self.on_progress)(ReshardProgress::Bytes { moved: self.moved_bytes + running_bytes, total });
    }
}
