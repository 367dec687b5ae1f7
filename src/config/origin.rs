//! Where the settings come from: the file, then the environment, then the flags.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::error::ConfigError;
use super::settings::Config;
use super::table::Setting;

/// A file counts as completely written once two reads that are this far apart return the same text.
const STABILITY_INTERVAL: Duration = Duration::from_millis(50);
const MAX_STABILITY_CHECKS: usize = 20;

/// The inputs of a server's settings. Only the file can change while the server runs.
#[derive(Clone)]
pub(crate) struct ConfigOrigin {
    file: Option<SettingsFile>,
    /// In ascending order of precedence.
    overrides: Vec<Override>,
}

#[derive(Clone)]
struct SettingsFile {
    path: PathBuf,
    /// The contents of a pipe or a device, which can be read only once.
    fixed_text: Option<String>,
}

/// A setting that a flag or an environment variable defines.
#[derive(Clone)]
pub(crate) struct Override {
    pub name: String,
    pub value: String,
    /// `None` for a flag.
    pub variable: Option<String>,
}

#[derive(Clone)]
pub(super) struct LoadedConfig {
    /// The settings of the file alone.
    pub file: Config,
    /// The settings after the overrides.
    pub effective: Config,
}

impl ConfigOrigin {
    /// `overrides` must be in ascending order of precedence.
    pub fn new(path: Option<PathBuf>, overrides: Vec<Override>) -> Result<Self, ConfigError> {
        let file = path.map(|path| {
            let fixed_text = (!path.is_file()).then(|| read_text(&path)).transpose()?;
            Ok::<_, ConfigError>(SettingsFile { path, fixed_text })
        });
        Ok(Self { file: file.transpose()?, overrides })
    }

    /// Returns the path of the settings file, if there is one that can be read again.
    pub(super) fn get_path(&self) -> Option<&Path> {
        self.file.as_ref().filter(|file| file.fixed_text.is_none()).map(|file| &*file.path)
    }

    pub(super) fn is_overridden(&self, setting: &Setting) -> bool {
        self.overrides.iter().any(|entry| entry.name.eq_ignore_ascii_case(setting.name))
    }

    /// Returns the text of the settings file, which is empty if the server has none.
    pub(super) fn read_file(&self) -> Result<String, ConfigError> {
        match &self.file {
            Some(SettingsFile { path, fixed_text }) => fixed_text.clone().map_or_else(|| read_text(path), Ok),
            None => Ok(String::new()),
        }
    }

    /// Blocks until the file has stopped changing, because the beginning of a TOML file is often valid by itself.
    pub fn wait_until_file_is_stable(&self) -> Result<(), ConfigError> {
        let Some(path) = self.get_path() else { return Ok(()) };
        let mut previous_text = read_text(path)?;
        for _ in 0..MAX_STABILITY_CHECKS {
            std::thread::sleep(STABILITY_INTERVAL);
            let text = read_text(path)?;
            if text == previous_text {
                return Ok(());
            }
            previous_text = text;
        }
        Err(ConfigError::UnstableFile { path: path.into() })
    }

    /// Applies `file_text`, and then the overrides.
    pub(super) fn parse(&self, file_text: &str) -> Result<LoadedConfig, ConfigError> {
        let mut file = Config::default();
        if let Some(SettingsFile { path, .. }) = &self.file {
            file.set_from_toml(file_text).map_err(|error| error.with_origin(path.display()))?;
        }
        let mut effective = file.clone();
        for Override { name, value, variable } in &self.overrides {
            effective.set(name, value).map_err(|error| match variable {
                Some(variable) => error.with_origin(variable),
                None => error,
            })?;
        }
        Ok(LoadedConfig { file, effective })
    }
}

fn read_text(path: &Path) -> Result<String, ConfigError> {
    fs::read_to_string(path).map_err(|cause| ConfigError::ReadFile { path: path.into(), cause })
}
