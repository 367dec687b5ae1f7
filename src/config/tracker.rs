//! Computes the effect of a reload and of `CONFIG REWRITE` from what was loaded and set before.
//!
//! A value from `CONFIG SET` stays in force until a reload finds that the file has changed the same setting. A reload
//! that only renews a certificate therefore does not undo an operator's change.

use std::collections::BTreeMap;

use super::error::ConfigError;
use super::origin::{ConfigOrigin, LoadedConfig};
use super::rewrite::rewrite_file;
use super::settings::Config;
use super::table::{Mutability, SETTINGS, Setting};

#[derive(Clone)]
pub(crate) struct ConfigTracker {
    pub origin: ConfigOrigin,
    /// The settings at start-up, before any `auto` port was replaced by its number.
    pub startup_config: Config,
    /// The result of the latest load, including later rewrites.
    loaded: LoadedConfig,
    is_file_blank: bool,
    /// The values from `CONFIG SET` that a restart would lose, by the name of their setting.
    runtime_values: BTreeMap<&'static str, String>,
}

/// The result of reading the file again. Nothing has been applied yet.
pub(crate) struct ReloadPlan {
    pub config: Config,
    /// Replaces the current tracker once `config` is in force.
    pub tracker: ConfigTracker,
    /// The settings whose value in the file is not the one in force.
    pub ignored_settings: Vec<(&'static str, IgnoreReason)>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum IgnoreReason {
    #[error("has changed in the file, and needs a restart")]
    NeedsRestart,
    #[error("has changed in the file, but a flag or an environment variable overrides it")]
    Overridden,
    #[error("keeps its value from CONFIG SET, which the file does not have")]
    SetAtRuntime,
}

impl ConfigTracker {
    pub fn load(origin: ConfigOrigin) -> Result<Self, ConfigError> {
        let text = origin.read_file()?;
        let loaded = origin.parse(&text)?;
        Ok(Self {
            origin,
            startup_config: loaded.effective.clone(),
            loaded,
            is_file_blank: text.trim().is_empty(),
            runtime_values: BTreeMap::new(),
        })
    }

    /// Records that `CONFIG SET` has applied `value` to `setting`.
    pub fn record_runtime_value(&mut self, setting: &Setting, value: String) {
        self.runtime_values.insert(setting.name, value);
    }

    /// Reads the file, and returns `running_config` with the changes that need no restart.
    pub fn plan_reload(&self, running_config: &Config) -> Result<ReloadPlan, ConfigError> {
        let text = self.origin.read_file()?;
        let is_file_blank = text.trim().is_empty();
        if is_file_blank && !self.is_file_blank {
            return Err(ConfigError::BlankFile);
        }
        let loaded = self.origin.parse(&text)?;
        // A file with which the server could not start again is rejected now.
        loaded.effective.cluster.clone().resolve()?;

        let mut config = running_config.clone();
        let mut runtime_values = self.runtime_values.clone();
        let mut ignored_settings = Vec::new();
        config.named_users.clone_from(&loaded.effective.named_users);
        config.sources.clone_from(&loaded.effective.sources);
        for setting in SETTINGS.iter() {
            let mut ignore = |reason| ignored_settings.push((setting.name, reason));
            if self.origin.is_overridden(setting) {
                if setting.differs(&self.loaded.file, &loaded.file) {
                    ignore(IgnoreReason::Overridden);
                }
            } else if setting.mutability == Mutability::Restart {
                if setting.differs(&self.startup_config, &loaded.effective) {
                    ignore(IgnoreReason::NeedsRestart);
                }
            } else if setting.differs(&self.loaded.effective, &loaded.effective) {
                runtime_values.remove(setting.name);
                config.copy_setting(setting, &loaded.effective)?;
            } else if setting.differs(running_config, &loaded.effective) {
                ignore(IgnoreReason::SetAtRuntime);
            }
        }
        let tracker = Self { loaded, is_file_blank, runtime_values, ..self.clone() };
        Ok(ReloadPlan { config, tracker, ignored_settings })
    }

    /// Writes the values from `CONFIG SET` to the file, and no others. No secret can be among them. Returns the names
    /// of the written settings that a flag or a variable will override at the next start.
    pub fn rewrite_file(&mut self) -> Result<Vec<&'static str>, ConfigError> {
        rewrite_file(self.origin.get_path().ok_or(ConfigError::NoFile)?, &self.runtime_values)?;
        let mut overridden_names = Vec::new();
        for (name, value) in std::mem::take(&mut self.runtime_values) {
            self.is_file_blank = false;
            self.loaded.file.set(name, &value)?;
            if Setting::find(name).is_some_and(|setting| self.origin.is_overridden(setting)) {
                overridden_names.push(name);
            } else {
                self.loaded.effective.set(name, &value)?;
            }
        }
        Ok(overridden_names)
    }
}
