//! Derives a server's state from its settings and its host.

use super::acceptor::compute_max_clients_for_file_limit;
use crate::auth::UserRegistry;
use crate::command::list_command_names;
use crate::config::{Config, ConfigTracker};
use crate::state::{ServerResources, ServerState};

pub(super) fn create_server_state(
    config: Config,
    config_tracker: ConfigTracker,
) -> anyhow::Result<ServerState> {
    let thread_count = config.thread_count();
    let resources = ServerResources {
        memory_limit_bytes: config.compute_memory_limit()?,
        thread_count,
        max_clients_for_file_limit: compute_max_clients_for_file_limit(thread_count),
    };
    let users = UserRegistry::new(config.load_users()?)?;
    Ok(ServerState::new(config, config_tracker, users, resources, list_command_names()))
}
