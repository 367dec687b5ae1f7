//! The interface between the dispatcher and the handlers.

use std::sync::Arc;
use std::time::Duration;

use super::client_state::ClientState;
use super::deferred::{DeferrableResult, Suspension};
use super::error::{AccessError, CommandError, CommandResult};
use super::registry::CommandRegistry;
use crate::cluster::RoleGuard;
use crate::config::User;
use crate::keyspace::{Entry, Transaction};
use crate::record::KeyRef;
use crate::resp::{Args, ReplyBuffer};
use crate::script::ScriptWorker;
use crate::source::Source;
use crate::state::{ClientActivity, ServerState, WorkerStats};
use crate::storage::Storage;

/// The function that runs a command. It writes a reply, or returns an error and writes nothing.
#[derive(Clone, Copy)]
pub(super) enum Handler {
    Immediate(fn(&mut Context, Args) -> CommandResult),
    /// The handler may return a [prerequisite](Attempt::Deferred), and is called again when that is satisfied.
    Deferrable(fn(&mut Context, Args) -> DeferrableResult),
}

pub(super) struct CommandTable {
    pub registry: CommandRegistry,
    /// Indexed by command id.
    pub handlers: Vec<Handler>,
}

/// Everything that a handler can access. One context serves consecutive requests of one connection.
pub(super) struct Context<'a> {
    pub commands: &'static CommandTable,
    pub server: &'a ServerState,
    /// In a cluster, the node's role, which cannot change while the context exists. `None` on a standalone server.
    pub role: Option<&'a RoleGuard<'a>>,
    pub stats: &'a WorkerStats,
    pub client: &'a mut ClientState,
    pub transaction: Transaction<'a>,
    pub replies: &'a mut ReplyBuffer,
    /// The number of coalesced requests that the current handler serves.
    pub request_count: usize,
    /// The number of those requests for which the handler wrote an error reply itself, instead of returning an error.
    pub rejected_request_count: usize,
    /// Whether the current request has run a write command, so that its reply must wait for the commit.
    pub has_written: bool,
    /// Whether the current request comes from a script.
    pub is_in_script: bool,
    /// Whether the server had a monitor when this context was created.
    pub is_monitored: bool,
    /// Set by `SAVE`, `WAIT` and `CONFIG`, whose reply the connection writes when this has ended, and by `BF.MIRROR`.
    pub pending_reply: Option<Box<Suspension>>,
}

impl<'a> Context<'a> {
    /// Fails while the data is being loaded.
    #[inline]
    pub fn require_storage(&self) -> CommandResult<&'a Storage> {
        match self.server.storage.get() {
            Some(storage) => Ok(storage),
            None => Err(CommandError::Loading.into()),
        }
    }

    /// The script engine and limits of this connection's event loop.
    #[inline]
    pub fn get_script_worker(&self) -> &'a ScriptWorker {
        self.server.scripts.get_worker(self.stats.worker_index)
    }

    /// Fails until the client has authenticated.
    #[inline]
    pub fn require_user(&self) -> CommandResult<&Arc<User>> {
        self.client.user.as_ref().ok_or_else(|| AccessError::NotAuthenticated.into())
    }

    /// Updates what `CLIENT LIST` shows of this connection.
    #[inline]
    pub fn record_activity(&self, now: Duration, last_command: Option<&'static str>) {
        let ClientState { info, db, monitor, .. } = &*self.client;
        let protocol = self.replies.protocol;
        info.record_activity(
            now,
            ClientActivity { last_command, db: *db, protocol, is_monitor: monitor.is_some() },
        );
    }

    /// [`record_activity`](Self::record_activity) after a batch whose last request was `last_request`, if it had any.
    #[inline]
    pub fn record_batch_activity(&self, now: Duration, last_request: Option<Args>) {
        let Some(args) = last_request else { return self.client.info.set_last_active_time(now) };
        let registry = &self.commands.registry;
        let command = registry.find_command(args.at(0)).and_then(|command| match args.get(1) {
            Some(name) if command.subcommand_count > 0 => registry.find_subcommand(command, name),
            _ => Some(command),
        });
        self.record_activity(now, command.map(|command| command.name));
    }

    /// Whether the server presents itself as a node of Redis Cluster.
    pub fn is_cluster_mode(&self) -> bool {
        self.role.is_some_and(|role| !role.is_sentinel_mode)
    }

    pub fn allows_other_databases(&self) -> bool {
        self.role.is_none_or(RoleGuard::allows_other_databases)
    }

    pub fn server_mode(&self) -> &'static str {
        match (&self.client.sentinel, self.is_cluster_mode()) {
            (Some(_), _) => "sentinel",
            (None, true) => "cluster",
            (None, false) => "standalone",
        }
    }

    /// Calls `read` with the entry of `key`, which may be that of a source, and counts a keyspace hit or miss.
    pub fn read_key<R>(&mut self, key: &[u8], read: impl FnOnce(Option<&Entry>, &mut ReplyBuffer) -> R) -> R {
        let (key, source) = (self.key_ref(key), self.find_source(key));
        let count_and_read = |entry: Option<&Entry>| {
            self.stats.record_key_reads(entry.is_some(), 1);
            read(entry, self.replies)
        };
        match source {
            Some(source) => {
                count_and_read(source.get_filter().as_ref().map(|filter| filter.read_entry()).as_deref())
            }
            None => self.transaction.read_entry(key, count_and_read),
        }
    }

    /// Sources are keys of database 0.
    #[inline]
    pub fn find_source(&self, key: &[u8]) -> Option<Arc<Source>> {
        self.server.sources.find_source(key).filter(|_| self.client.db == 0)
    }

    /// Qualifies `key` with the client's selected database.
    #[inline]
    pub fn key_ref<'k>(&self, key: &'k [u8]) -> KeyRef<'k> {
        KeyRef { db: self.client.db, bytes: key }
    }
}
