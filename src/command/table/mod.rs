//! The command table: one row per command, in the groups that `COMMAND DOCS` reports.
//!
//! A row gives the command's name, arity, flags, keys and handler, then its syntax and summary, and then any hints for
//! clients that do not follow from those.

mod connection;
mod filters;
mod generic;
mod groups;
mod markers;
#[cfg(test)]
mod role_tests;
mod server;
mod shorthand;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use super::context::CommandTable;
use super::definition::{CommandDefinition, build_command_table};

pub(super) static COMMAND_TABLE: LazyLock<CommandTable> = LazyLock::new(|| {
    build_command_table([
        ("bf", filters::define_bloom_commands()),
        ("cf", filters::define_cuckoo_commands()),
        ("string", markers::define_marker_commands()),
        ("generic", generic::define_generic_commands()),
        ("transactions", groups::define_transaction_commands()),
        ("scripting", groups::define_scripting_commands()),
        ("connection", connection::define_connection_commands()),
        ("server", server::define_server_commands()),
        ("cluster", server::define_cluster_commands()),
    ])
});

/// Returns the commands that the Sentinel port shares with the data port.
pub(super) fn list_handshake_commands() -> Vec<CommandDefinition> {
    #[rustfmt::skip]
    let names = [
        "hello", "auth", "quit", "client", "client|id", "client|setname", "client|getname", "client|setinfo",
        "client|info", "command", "command|count", "command|info", "command|docs",
    ];
    let definitions =
        connection::define_connection_commands().into_iter().chain(server::define_server_commands());
    definitions.filter_map(|definition| definition.select(&names)).collect()
}

/// Returns the names of all commands and subcommands, indexed by id.
pub(crate) fn list_command_names() -> Vec<&'static str> {
    COMMAND_TABLE.registry.specs().iter().map(|command| command.name).collect()
}
