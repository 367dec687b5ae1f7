//! The root of the state that all connections of a server share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, SetOnce, watch};

use super::audit_log::AuditLog;
use super::clients::ClientInfo;
use super::info_stats::{INFO_COUNTERS, InfoStats};
use super::monitors::MonitorRegistry;
use super::open_dumps::OpenDumps;
use super::slowlog::Slowlog;
use super::stats::{CommandTotals, WorkerStats};
use super::tracking_monitor::TrackingMonitor;
use crate::auth::UserRegistry;
use crate::cluster::Cluster;
use crate::commit::CommitError;
use crate::config::{Config, ConfigTracker, Limits, User};
use crate::keyspace::Keyspace;
use crate::resp::ReplyBuffer;
use crate::script::ScriptRuntime;
use crate::source::SourceRegistry;
use crate::storage::{RecoveryProgress, Storage};

/// Every commit is matched against each open `BF.SYNC` stream, so their number is limited.
pub(crate) const MAX_KEY_SYNCS: usize = 16;
/// The limit on open `BACKUP` streams, whose buffers do not count toward `maxmemory`.
pub(crate) const MAX_BACKUPS: usize = 2;

/// The resources that the start-up code has derived from the settings and the host.
#[derive(Clone, Copy)]
pub(crate) struct ServerResources {
    pub memory_limit_bytes: u64,
    pub thread_count: usize,
    pub max_clients_for_file_limit: u64,
}

pub(crate) struct ServerState {
    pub config: RwLock<Config>,
    pub(super) config_tracker: Mutex<ConfigTracker>,
    /// A copy from `config` that can be read without its lock.
    pub limits: AtomicCell<Limits>,
    pub users: ArcSwap<UserRegistry>,
    /// Incremented after each change of the settings or the users. Each batch of requests reads it.
    pub(super) settings_generation: CachePadded<AtomicU64>,
    pub has_last_reload_failed: AtomicBool,
    pub audit_log: AuditLog,
    pub monitors: Arc<MonitorRegistry>,
    /// The maximum number of clients that the limit on open files allows.
    max_clients_for_file_limit: u64,
    pub keyspace: Arc<Keyspace>,
    pub cluster: Option<Arc<Cluster>>,
    /// Empty while the data is being loaded.
    pub storage: SetOnce<Arc<Storage>>,
    pub recovery_progress: RecoveryProgress,
    /// One per I/O thread, so that counting is not contended.
    pub stats: Vec<Arc<CachePadded<WorkerStats>>>,
    /// Indexed by command id.
    command_names: Vec<&'static str>,
    pub info_stats: Mutex<InfoStats>,
    pub sources: SourceRegistry,
    pub tracking_monitor: Arc<TrackingMonitor>,
    pub started_at: Instant,
    /// The open connections, by client id.
    pub clients: Mutex<BTreeMap<u64, Arc<ClientInfo>>>,
    pub scripts: ScriptRuntime,
    pub slowlog: Slowlog,
    pub open_dumps: Mutex<OpenDumps>,
    pub key_sync_permits: Arc<Semaphore>,
    pub backup_permits: Arc<Semaphore>,
    /// The setting `min-replicas-to-write`, which every write reads. It is shared with `cluster`.
    pub min_replicas_to_write: Arc<AtomicUsize>,
    /// A shutdown that starts once the node has handed over its role.
    pub planned_shutdown: SetOnce<ShutdownRequest>,
    /// `Some` once the server is stopping.
    pub shutdown: watch::Sender<Option<ShutdownRequest>>,
}

#[derive(Clone, Copy)]
pub(crate) struct ShutdownRequest {
    /// `Some(true)` requires a final snapshot, `Some(false)` forbids it, and `None` follows the settings.
    pub save: Option<bool>,
}

impl ServerState {
    /// `command_names` is indexed by command id.
    pub fn new(
        config: Config,
        config_tracker: ConfigTracker,
        users: UserRegistry,
        resources: ServerResources,
        command_names: Vec<&'static str>,
    ) -> Self {
        let keyspace = Arc::new(Keyspace::new(resources.memory_limit_bytes));
        keyspace.set_classic_table_limit(config.cf_max_expansions);
        let cluster =
            config.cluster.advertise.clone().map(|address| Cluster::new(address, Arc::clone(&keyspace)));
        let min_replicas_to_write = Arc::new(AtomicUsize::new(config.cluster.min_replicas_to_write));
        let cluster = cluster.map(|mut cluster| {
            cluster.min_replicas_to_write = Arc::clone(&min_replicas_to_write);
            Arc::new(cluster)
        });
        Self {
            config_tracker: Mutex::new(config_tracker),
            limits: AtomicCell::new(config.limits),
            users: ArcSwap::from_pointee(users),
            settings_generation: CachePadded::default(),
            has_last_reload_failed: AtomicBool::new(false),
            audit_log: AuditLog::default(),
            monitors: Arc::default(),
            max_clients_for_file_limit: resources.max_clients_for_file_limit,
            info_stats: Mutex::default(),
            sources: SourceRegistry::default(),
            tracking_monitor: Arc::new(TrackingMonitor::new(Arc::clone(&keyspace.tracking), cluster.clone())),
            scripts: ScriptRuntime::new(&keyspace, resources.thread_count),
            keyspace,
            cluster,
            clients: Mutex::default(),
            slowlog: Slowlog::new(&config),
            open_dumps: Mutex::default(),
            key_sync_permits: Arc::new(Semaphore::new(MAX_KEY_SYNCS)),
            backup_permits: Arc::new(Semaphore::new(MAX_BACKUPS)),
            min_replicas_to_write,
            config: RwLock::new(config),
            storage: SetOnce::new(),
            recovery_progress: RecoveryProgress::default(),
            stats: (0..resources.thread_count)
                .map(|index| Arc::new(CachePadded::new(WorkerStats::new(index, command_names.len()))))
                .collect(),
            command_names,
            started_at: Instant::now(),
            planned_shutdown: SetOnce::new(),
            shutdown: watch::Sender::new(None),
        }
    }

    /// A caller that reads the settings or the users afterwards sees at least this generation of them.
    #[inline]
    pub fn get_settings_generation(&self) -> u64 {
        self.settings_generation.load(Acquire)
    }

    /// Returns the user, or else counts and logs the failed login of the client at `client_address`.
    pub fn authenticate(&self, client_address: &str, user_name: &[u8], password: &[u8]) -> Option<Arc<User>> {
        let users = self.users.load();
        let user = users.authenticate(user_name, password);
        if user.is_none() {
            self.stats[0].failed_logins.fetch_add(1, Relaxed);
            self.audit_log.log_failed_login(client_address, users.find(user_name).map(|user| &*user.name));
        }
        user
    }

    pub fn max_clients(&self) -> u64 {
        self.config.read().maxclients.min(self.max_clients_for_file_limit)
    }

    /// Like [`request_shutdown`](Self::request_shutdown), but a primary first hands over its role.
    pub fn request_planned_shutdown(&self, save: Option<bool>) {
        if self.cluster.is_some() {
            let _ = self.planned_shutdown.set(ShutdownRequest { save });
        } else {
            self.request_shutdown(save);
        }
    }

    /// Starts the shutdown. Only the `save` of the first call takes effect.
    pub fn request_shutdown(&self, save: Option<bool>) {
        self.shutdown.send_modify(|shutdown| *shutdown = shutdown.or(Some(ShutdownRequest { save })));
        for client in self.clients.lock().values() {
            client.request_close();
        }
        // Wakes the expiry thread, which must return before the shutdown can finish.
        self.keyspace.expiry.request_sweep_now();
    }

    /// Returns the error reply for a failed commit. A node in Sentinel mode never replies `CLUSTERDOWN`.
    #[cold]
    pub fn describe_commit_error(&self, error: &CommitError) -> String {
        let message = error.to_string();
        match message.strip_prefix("CLUSTERDOWN ") {
            Some(reason)
                if self.cluster.as_ref().is_some_and(|cluster| cluster.lock_role().is_sentinel_mode) =>
            {
                format!("MASTERDOWN {reason}")
            }
            _ => message,
        }
    }

    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.borrow().is_some()
    }

    /// Completes once the server is stopping.
    pub async fn wait_for_shutdown(&self) {
        // The sender lives in `self`, so the channel cannot close.
        let _ = self.shutdown.subscribe().wait_for(Option::is_some).await;
    }

    /// Returns the sum of `counter` over all I/O threads.
    pub fn sum_counter(&self, counter: impl Fn(&WorkerStats) -> &AtomicU64) -> u64 {
        self.stats.iter().map(|stats| counter(stats).load(Relaxed)).sum()
    }

    /// Returns the totals of each command that clients have sent at least once.
    pub fn collect_command_totals(&self) -> Vec<CommandTotals> {
        let mut all_totals = Vec::new();
        for (id, &name) in self.command_names.iter().enumerate() {
            all_totals.push(CommandTotals {
                name,
                call_count: self.sum_counter(|stats| &stats.commands[id].call_count),
                duration: Duration::from_nanos(self.sum_counter(|stats| &stats.commands[id].duration_nanos)),
                rejected_count: self.sum_counter(|stats| &stats.commands[id].rejected_count),
                failed_count: self.sum_counter(|stats| &stats.commands[id].failed_count),
            });
        }
        all_totals.retain(|totals| totals.call_count + totals.rejected_count > 0);
        all_totals
    }

    /// Moves the counts of the errors that were written to `replies` into the server's statistics.
    #[inline]
    pub fn record_error_replies(&self, replies: &mut ReplyBuffer) {
        if let Some(error_counts) = replies.error_counts.take() {
            self.info_stats.lock().errors.merge(&error_counts);
        }
    }

    /// Returns the name of each counter of `INFO`, and its increase since the latest reset.
    pub fn collect_info_counters(&self) -> Vec<(&'static str, u64)> {
        let info_stats = self.info_stats.lock();
        let counters = INFO_COUNTERS.iter().zip(info_stats.counter_baseline);
        counters.map(|(&(name, counter), baseline)| (name, self.sum_counter(counter) - baseline)).collect()
    }

    /// [`collect_command_totals`](Self::collect_command_totals) since the latest reset.
    pub fn collect_info_command_totals(&self) -> Vec<CommandTotals> {
        let info_stats = self.info_stats.lock();
        let mut all_totals = self.collect_command_totals();
        info_stats.subtract_command_baseline(&mut all_totals);
        all_totals
    }

    pub fn reset_info_stats(&self) {
        *self.info_stats.lock() = InfoStats {
            counter_baseline: std::array::from_fn(|index| self.sum_counter(INFO_COUNTERS[index].1)),
            command_baseline: self.collect_command_totals(),
            ..InfoStats::default()
        };
    }
}
