//! `sepal serve`: loads the settings and runs the server until `SIGINT` or `SIGTERM`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, ConfigOrigin, ConfigTracker, Override, SETTINGS};
use crate::logging::init_logging;
use crate::server;

const CONFIG_FLAG: &str = "config";
const DEFAULT_CONFIG_PATH: &str = "config/sepal.toml";

/// Implements clap's traits by hand, because there is one flag for each entry of [`SETTINGS`].
#[derive(Default)]
pub(super) struct ServeArgs {
    config_path: Option<String>,
    /// The name and value of each setting that was given as a flag.
    settings: Vec<(&'static str, String)>,
}

impl Args for ServeArgs {
    fn augment_args(command: Command) -> Command {
        let config_flag = Arg::new(CONFIG_FLAG)
            .long(CONFIG_FLAG)
            .value_name("FILE")
            .help(format!("Settings file [default: {DEFAULT_CONFIG_PATH}, if it exists]"));
        let defaults = Config::default();
        let setting_flags = SETTINGS.iter().map(|setting| {
            Arg::new(setting.name)
                .long(setting.name)
                .value_name("VALUE")
                .allow_negative_numbers(true)
                // Otherwise clap would quote a password that starts with `-` as an unknown flag.
                .allow_hyphen_values(setting.name == "requirepass")
                // The default is only in the help text, because a clap default would override the file's value.
                .help(format!("{} [default: {}]", setting.help, (setting.get)(&defaults)))
        });
        command.arg(config_flag).args(setting_flags).after_help(
            "Each setting is also read from SEPAL_<NAME>. Flags override the environment, which overrides the file.",
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ServeArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut args = Self::default();
        args.update_from_arg_matches(matches)?;
        Ok(args)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        if let Some(path) = matches.get_one::<String>(CONFIG_FLAG) {
            self.config_path = Some(path.clone());
        }
        for setting in SETTINGS.iter() {
            if let Some(value) = matches.get_one::<String>(setting.name) {
                self.settings.push((setting.name, value.clone()));
            }
        }
        Ok(())
    }
}

impl ServeArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let config_tracker =
            ConfigTracker::load(ConfigOrigin::new(self.find_config_path(), self.list_overrides())?)?;
        init_logging(&config_tracker.startup_config);
        install_abort_on_panic();
        raise_open_file_limit();
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut interrupt = signal(SignalKind::interrupt())?;
            let mut terminate = signal(SignalKind::terminate())?;
            let shutdown_signal = async move {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            };
            server::run(config_tracker, shutdown_signal).await
        })?;
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the settings from the environment, followed by those from the flags.
    fn list_overrides(&self) -> Vec<Override> {
        let variables = std::env::vars_os().filter_map(|(variable, value)| {
            let (variable, value) = (variable.to_string_lossy(), value.to_string_lossy());
            let name = variable.strip_prefix("SEPAL_")?;
            (name != "CONFIG" && !is_service_link(name, &value)).then(|| Override {
                name: name.to_lowercase().replace('_', "-"),
                value: value.into(),
                variable: Some(variable.to_string()),
            })
        });
        let flags = (self.settings.iter()).map(|(name, value)| Override {
            name: (*name).into(),
            value: value.clone(),
            variable: None,
        });
        variables.chain(flags).collect()
    }

    fn find_config_path(&self) -> Option<PathBuf> {
        let explicit_path = self.config_path.clone().or_else(|| std::env::var("SEPAL_CONFIG").ok());
        let find_default_path =
            || Path::new(DEFAULT_CONFIG_PATH).exists().then(|| DEFAULT_CONFIG_PATH.into());
        explicit_path.map(PathBuf::from).or_else(find_default_path)
    }
}

/// A panic while a lock is held could leave a change applied but not logged. Restarting from the log is safe.
fn install_abort_on_panic() {
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        previous_hook(panic);
        std::process::abort();
    }));
}

/// Each client needs a file descriptor, and the soft limit is often 1,024. A failure only lowers the number of
/// clients that can connect.
fn raise_open_file_limit() {
    /// macOS has no hard limit by default, but may reject a soft limit above this one.
    const MACOS_OPEN_MAX: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    if setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_err()
        && limit.current.is_some_and(|current| current < MACOS_OPEN_MAX)
    {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(MACOS_OPEN_MAX), ..limit });
    }
}

/// Whether `SEPAL_{name}` is one of the variables that Kubernetes sets in every pod for a service named `sepal`.
fn is_service_link(name: &str, value: &str) -> bool {
    name.contains("SERVICE_")
        || name.contains("_TCP")
        || (name.ends_with("PORT") && value.starts_with("tcp://"))
}
