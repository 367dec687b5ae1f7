//! The command table of the Sentinel port.

use std::sync::LazyLock;

use super::discovery;
use super::pubsub::{self, NameKind};
use crate::command::context::{CommandTable, Context};
use crate::command::definition::{CommandDefinition, build_command_table, define, define_container};
use crate::command::error::CommandResult;
use crate::command::spec::{CommandFlags, KeySpec};
use crate::command::table::list_handshake_commands;
use crate::resp::Args;

pub(super) static SENTINEL_COMMAND_TABLE: LazyLock<CommandTable> = LazyLock::new(|| {
    build_command_table([
        ("connection", list_handshake_commands()),
        ("sentinel", define_discovery_commands()),
        ("pubsub", define_pubsub_commands()),
    ])
});

fn define_keyless(
    name: &'static str,
    arity: i8,
    handler: fn(&mut Context, Args) -> CommandResult,
) -> CommandDefinition {
    define(name, arity, CommandFlags::empty(), KeySpec::None, handler)
}

#[rustfmt::skip]
fn define_discovery_commands() -> Vec<CommandDefinition> {
    vec![
        define_keyless("role", 1, discovery::handle_role).doc("", "Returns the service name"),
        define_keyless("info", -1, discovery::handle_info).doc("[section...]", "Describes the Sentinel"),
        define_container("sentinel", "Describes the replica set", vec![
            define_keyless("sentinel|masters", 2, discovery::handle_sentinel_masters).doc("", "Lists the primary"),
            define_keyless("sentinel|master", 3, discovery::handle_sentinel_master).doc("name", "Describes the primary"),
            define_keyless("sentinel|get-master-addr-by-name", 3, discovery::handle_sentinel_get_master_addr)
                .doc("name", "Returns the primary's host and port"),
            define_keyless("sentinel|replicas", 3, discovery::handle_sentinel_replicas).doc("name", "Lists the replicas"),
            define_keyless("sentinel|slaves", 3, discovery::handle_sentinel_replicas).doc("name", "Lists the replicas"),
            define_keyless("sentinel|sentinels", 3, discovery::handle_sentinel_sentinels).doc("name", "Lists the other Sentinels"),
            define_keyless("sentinel|myid", 2, discovery::handle_sentinel_myid).doc("", "Returns the Sentinel's id"),
            define_keyless("sentinel|ckquorum", 3, discovery::handle_sentinel_ckquorum).doc("name", "Checks that a failover is possible"),
        ]),
    ]
}

#[rustfmt::skip]
fn define_pubsub_commands() -> Vec<CommandDefinition> {
    vec![
        define_keyless("ping", -1, pubsub::handle_ping).doc("[message]", "Tests the connection"),
        define_keyless("subscribe", -2, |cx, args| pubsub::handle_subscribe(cx, args, NameKind::Channel))
            .doc("channel...", "Subscribes to events"),
        define_keyless("psubscribe", -2, |cx, args| pubsub::handle_subscribe(cx, args, NameKind::Pattern))
            .doc("pattern...", "Subscribes to the events that match"),
        define_keyless("unsubscribe", -1, |cx, args| pubsub::handle_unsubscribe(cx, args, NameKind::Channel))
            .doc("[channel...]", "Undoes SUBSCRIBE"),
        define_keyless("punsubscribe", -1, |cx, args| pubsub::handle_unsubscribe(cx, args, NameKind::Pattern))
            .doc("[pattern...]", "Undoes PSUBSCRIBE"),
    ]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_manual_lists_every_sentinel_command_and_no_other() {
        let mut blocks = include_str!("../../../docs/commands.md").split("\n\n");
        let table = blocks.find(|block| block.starts_with("| Sentinel command |")).unwrap();
        let first_cells = table.lines().skip(2).map(|row| row.split(" | ").next().unwrap());
        let to_name = |usage: &str| {
            let keywords = usage.split(' ').take_while(|word| *word == word.to_uppercase());
            keywords.collect::<Vec<_>>().join("|").to_lowercase()
        };
        let documented_names: BTreeSet<_> =
            first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(to_name).collect();
        let specs = SENTINEL_COMMAND_TABLE.registry.specs().iter();
        let defined_specs = specs.filter(|spec| spec.group != "connection" && spec.subcommand_count == 0);
        assert_eq!(documented_names, defined_specs.map(|spec| spec.name.to_owned()).collect());
    }
}
