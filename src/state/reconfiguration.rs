//! Applies new settings to a running server, for a reload and for `CONFIG SET`.
//!
//! A change is all or nothing: every step that can fail precedes the first that takes effect. The lock of the
//! configuration tracker serializes changes. Its holder never waits for a keyspace lock, because `CONFIG SET` inside
//! `MULTI` holds some. Open connections notice a change through the settings generation.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::clients::ClientInfo;
use super::server_state::ServerState;
use crate::auth::{UserRegistry, UserRegistryError};
use crate::config::{Config, ConfigError, ConfigTracker, ReloadPlan, SETTINGS, Setting};
use crate::logging::reconfigure_logging;
use crate::net::{TlsConfig, TlsServer};
use crate::storage::StorageError;

type SettingValues = [(&'static Setting, String)];

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReconfigurationError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{0}")]
    Users(#[from] UserRegistryError),
    #[error("{0:#}")]
    Tls(anyhow::Error),
    #[error("the new settings have no password, and only a restart can turn authentication off")]
    AuthenticationRemoved,
    #[error("'appendfsync' and 'snapshot-interval' cannot change while the data is being loaded")]
    Loading,
    #[error("cannot change 'appendfsync': {0}")]
    Durability(StorageError),
}

impl ServerState {
    /// Reads the settings file, the password files and the files of `tls` again, and logs what has changed. This blocks.
    pub fn reload_settings(&self, tls: Option<&TlsServer>) -> Result<(), ReconfigurationError> {
        self.try_reload_settings(tls).inspect_err(|_| self.has_last_reload_failed.store(true, Relaxed))
    }

    fn try_reload_settings(&self, tls: Option<&TlsServer>) -> Result<(), ReconfigurationError> {
        let origin = self.config_tracker.lock().origin.clone();
        origin.wait_until_file_is_stable()?;
        let mut tracker = self.config_tracker.lock();
        let old_config = self.config.read().clone();
        let ReloadPlan { config, tracker: new_tracker, ignored_settings } =
            tracker.plan_reload(&old_config)?;
        let old_users = self.users.load_full();
        let users = Arc::new(UserRegistry::new(config.load_users()?)?);
        // A truncated file must not open the server to everyone.
        if users.anonymous_user().is_some() && old_users.anonymous_user().is_none() {
            return Err(ReconfigurationError::AuthenticationRemoved);
        }
        let tls_config = tls.map(|_| TlsConfig::load(&config.tls)).transpose();
        let tls_config = tls_config.map_err(ReconfigurationError::Tls)?;
        self.apply_config(&old_config, &config)?;

        self.users.store(Arc::clone(&users));
        self.settings_generation.fetch_add(1, Release);
        for client in self.clients.lock().values() {
            client.wake_connection();
        }
        if let Some((tls, tls_config)) = tls.zip(tls_config) {
            tls.set_config(tls_config);
            tracing::info!("reloaded the TLS files");
        }
        *tracker = new_tracker;
        self.has_last_reload_failed.store(false, Relaxed);

        let mut changes = describe_changes(&old_config, &config);
        changes.extend(describe_source_changes(&old_config, &config));
        changes.extend(users.describe_changes_from(&old_users));
        for change in &changes {
            tracing::info!("{change}");
        }
        for (name, reason) in ignored_settings {
            tracing::warn!("'{name}' {reason}");
        }
        tracing::info!(changes = changes.len(), "reloaded the settings");
        reconfigure_logging(&config);
        Ok(())
    }

    /// Applies the `values` of a `CONFIG SET` from `client`. This blocks until any other change has ended, and a change
    /// of `appendfsync` blocks for several syncs.
    pub fn set_settings(
        &self,
        client: &ClientInfo,
        values: &SettingValues,
    ) -> Result<(), ReconfigurationError> {
        self.set_settings_locked(&mut self.config_tracker.lock(), client, values)
    }

    /// Like [`set_settings`](Self::set_settings), but returns `None` and changes nothing if that would block.
    pub fn try_set_settings(
        &self,
        client: &ClientInfo,
        values: &SettingValues,
    ) -> Option<Result<(), ReconfigurationError>> {
        if values.iter().any(|(setting, _)| setting.name == "appendfsync") {
            return None;
        }
        let mut tracker = self.config_tracker.try_lock()?;
        Some(self.set_settings_locked(&mut tracker, client, values))
    }

    fn set_settings_locked(
        &self,
        tracker: &mut ConfigTracker,
        client: &ClientInfo,
        values: &SettingValues,
    ) -> Result<(), ReconfigurationError> {
        let old_config = self.config.read().clone();
        let mut config = old_config.clone();
        for (setting, value) in values {
            config.set(setting.name, value)?;
        }
        self.apply_config(&old_config, &config)?;
        self.settings_generation.fetch_add(1, Release);
        for (setting, value) in values {
            tracker.record_runtime_value(setting, value.clone());
        }
        for change in describe_changes(&old_config, &config) {
            self.audit_log.log_setting_change(&client.address, &client.user_name(), change);
        }
        reconfigure_logging(&config);
        Ok(())
    }

    /// Runs the `CONFIG REWRITE` of `client`. This blocks.
    pub fn rewrite_settings_file(&self, client: &ClientInfo) -> Result<(), ReconfigurationError> {
        let overridden_names = self.config_tracker.lock().rewrite_file()?;
        self.audit_log.log_setting_change(&client.address, &client.user_name(), "rewrote the settings file");
        for name in overridden_names {
            tracing::warn!("a flag or an environment variable will override '{name}' at the next start");
        }
        Ok(())
    }

    /// Replaces `old_config`, which is in force, with `config`. After an error nothing has changed.
    fn apply_config(&self, old_config: &Config, config: &Config) -> Result<(), ReconfigurationError> {
        let memory_limit = config.compute_memory_limit()?;
        let has_new_durability = config.durability() != old_config.durability();
        if has_new_durability || config.snapshot_interval != old_config.snapshot_interval {
            let storage = self.storage.get().ok_or(ReconfigurationError::Loading)?;
            if has_new_durability {
                storage.set_durability(config.durability()).map_err(ReconfigurationError::Durability)?;
            }
            storage.snapshots.interval_seconds.store(config.snapshot_interval, Relaxed);
        }
        self.keyspace.memory.set_limit(memory_limit);
        self.keyspace.set_classic_table_limit(config.cf_max_expansions);
        self.slowlog.apply_config(config);
        self.limits.store(config.limits);
        self.min_replicas_to_write.store(config.cluster.min_replicas_to_write, Relaxed);
        if let Some(cluster) = &self.cluster {
            cluster.tls_files.store(Arc::new(config.tls.files.clone()));
        }
        *self.config.write() = config.clone();
        Ok(())
    }
}

/// Returns one line per setting that differs. The getter of a secret returns no part of it.
fn describe_changes(old_config: &Config, config: &Config) -> Vec<String> {
    let changed_settings = SETTINGS.iter().filter(|setting| setting.differs(old_config, config));
    changed_settings
        .map(|Setting { name, get, .. }| {
            format!("changed '{name}' from '{}' to '{}'", get(old_config), get(config))
        })
        .collect()
}

/// Returns one line per source that differs. No line contains a URL.
fn describe_source_changes(old_config: &Config, config: &Config) -> Vec<String> {
    let has_key = |config: &Config, key: &str| config.sources.iter().any(|source| source.key == key);
    let mut lines = Vec::new();
    for source in old_config.sources.iter().filter(|source| !has_key(config, &source.key)) {
        lines.push(format!("removed the source '{}'", source.key));
    }
    for source in config.sources.iter().filter(|source| !old_config.sources.contains(source)) {
        let verb = if has_key(old_config, &source.key) { "changed" } else { "added" };
        lines.push(format!("{verb} the source '{}'", source.key));
    }
    lines
}
