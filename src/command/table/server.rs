//! The commands that concern the server and the cluster.

use super::shorthand::{ADMIN, LOADING, META, NO_FLAGS, NO_KEYS, NO_MULTI, NO_SCRIPT, WRITE};
use crate::command::definition::{CommandDefinition, define, define_container};
use crate::command::handlers::{
    admin, auth, backup, catalog, client, config, info, keys, role, slowlog, topology,
};
use crate::command::hints::{KeyAccess, Tip};
use crate::command::spec::KeySpec;

#[rustfmt::skip]
pub(super) fn define_server_commands() -> Vec<CommandDefinition> {
    vec![
        define("dbsize", 1, NO_FLAGS, KeySpec::Any, keys::handle_dbsize).doc("", "Counts the database's keys")
            .tips(&[Tip::AllShards, Tip::Sum]),
        define("swapdb", 3, WRITE, KeySpec::Any, keys::handle_swapdb).doc("index1 index2", "Exchanges the keys of two databases"),
        define("flushdb", -1, WRITE, KeySpec::Any, |cx, args| keys::handle_flush(cx, args, Some(cx.client.db)))
            .doc("[ASYNC|SYNC]", "Deletes the database's keys").tips(&[Tip::AllShards, Tip::AllSucceeded]),
        define("flushall", -1, WRITE, KeySpec::Any, |cx, args| keys::handle_flush(cx, args, None))
            .doc("[ASYNC|SYNC]", "Deletes all keys").tips(&[Tip::AllShards, Tip::AllSucceeded]),
        define("info", -1, LOADING, KeySpec::Any, info::handle_info).doc("[section...]", "Describes the server")
            .tips(&[Tip::NondeterministicOutput, Tip::AllShards, Tip::SpecialResponse]),
        define("time", 1, LOADING, NO_KEYS, admin::handle_time).doc("", "Returns the server's time")
            .tips(&[Tip::NondeterministicOutput]),
        define("role", 1, META, NO_KEYS, role::handle_role).doc("", "Returns the server's role in replication"),
        define("save", 1, NO_MULTI | ADMIN, NO_KEYS, admin::handle_save).doc("", "Takes a snapshot and waits for it"),
        define("bgsave", -1, NO_SCRIPT | ADMIN, NO_KEYS, admin::handle_bgsave).doc("[SCHEDULE]", "Starts a snapshot"),
        define("backup", 2, NO_MULTI | ADMIN, NO_KEYS, backup::handle_backup).doc("BEGIN|NEXT", "Streams all keys while they are being written"),
        define("lastsave", 1, NO_FLAGS, NO_KEYS, admin::handle_lastsave).doc("", "Returns the Unix time of the latest snapshot")
            .tips(&[Tip::NondeterministicOutput]),
        define("shutdown", -1, LOADING | NO_MULTI | ADMIN, NO_KEYS, admin::handle_shutdown)
            .doc("[NOSAVE|SAVE]", "Syncs and stops the server"),
        define("monitor", 1, LOADING | NO_MULTI | ADMIN, NO_KEYS, client::handle_monitor)
            .doc("", "Streams the commands that the server runs"),
        define_container("config", "Reads and changes settings", vec![
            define("config|get", -3, META | ADMIN, NO_KEYS, config::handle_config_get).doc("pattern...", "Returns the settings that match"),
            define("config|resetstat", 2, META | ADMIN, NO_KEYS, config::handle_config_resetstat)
                .doc("", "Resets the counters of INFO").tips(&[Tip::AllNodes, Tip::AllSucceeded]),
            define("config|rewrite", 2, META | ADMIN, NO_KEYS, config::handle_config_rewrite)
                .doc("", "Writes the values from CONFIG SET to the settings file").tips(&[Tip::AllNodes, Tip::AllSucceeded]),
            define("config|set", -4, META | ADMIN, NO_KEYS, config::handle_config_set).doc("name value", "Changes a setting until the next start")
                .tips(&[Tip::AllNodes, Tip::AllSucceeded]),
        ]),
        define_container("memory", "Reports on memory", vec![
            define("memory|usage", -3, NO_FLAGS, KeySpec::Range(2, 2), keys::handle_memory_usage)
                .doc("key", "Returns a key's size in bytes").key_access(&[KeyAccess::Metadata]),
        ]),
        define_container("module", "Reports on modules", vec![
            define("module|list", 2, META, NO_KEYS, admin::handle_module_list).doc("", "Lists the Redis modules that Sepal emulates")
                .tips(&[Tip::NondeterministicOrder]),
        ]),
        define_container("acl", "Reports on access", vec![
            define("acl|whoami", 2, META, NO_KEYS, auth::handle_acl_whoami).doc("", "Returns the connection's user"),
            define("acl|users", 2, META | ADMIN, NO_KEYS, auth::handle_acl_users).doc("", "Lists the names of the users"),
            define("acl|list", 2, META | ADMIN, NO_KEYS, auth::handle_acl_list).doc("", "Describes each user's keys and role"),
        ]),
        define_container("slowlog", "Reports on slow commands", vec![
            define("slowlog|get", -2, META | ADMIN, NO_KEYS, slowlog::handle_slowlog_get)
                .doc("[count]", "Returns the latest slow commands")
                .tips(&[Tip::AllNodes, Tip::NondeterministicOutput]),
            define("slowlog|len", 2, META | ADMIN, NO_KEYS, slowlog::handle_slowlog_len).doc("", "Counts the slow log's entries")
                .tips(&[Tip::AllNodes, Tip::Sum, Tip::NondeterministicOutput]),
            define("slowlog|reset", 2, META | ADMIN, NO_KEYS, slowlog::handle_slowlog_reset)
                .doc("", "Empties the slow log").tips(&[Tip::AllNodes, Tip::AllSucceeded]),
        ]),
        define("command", -1, LOADING, NO_KEYS, catalog::handle_command_info).doc("", "Describes all commands")
            .tips(&[Tip::NondeterministicOrder]).with_subcommands(vec![
            define("command|count", 2, LOADING, NO_KEYS, catalog::handle_command_count).doc("", "Counts the commands"),
            define("command|info", -2, LOADING, NO_KEYS, catalog::handle_command_info).doc("[name...]", "Returns commands' arity, flags and keys")
                .tips(&[Tip::NondeterministicOrder]),
            define("command|docs", -2, LOADING, NO_KEYS, catalog::handle_command_docs).doc("[name...]", "Returns commands' summaries and arguments")
                .tips(&[Tip::NondeterministicOrder]),
            define("command|getkeys", -3, LOADING, NO_KEYS, catalog::handle_command_getkeys)
                .doc("command [arg...]", "Finds the keys in a request"),
        ]),
    ]
}

#[rustfmt::skip]
pub(super) fn define_cluster_commands() -> Vec<CommandDefinition> {
    vec![
        define("cluster", -2, LOADING, NO_KEYS, topology::handle_cluster).doc("SLOTS|SHARDS|NODES|INFO|MYID|KEYSLOT [key]", "Describes the cluster"),
        define("readonly", 1, META, NO_KEYS, |cx, _| topology::handle_readonly(cx, true))
            .doc("", "Lets a replica answer this connection's lookups"),
        define("readwrite", 1, META, NO_KEYS, |cx, _| topology::handle_readonly(cx, false)).doc("", "Undoes READONLY"),
        define("asking", 1, LOADING, NO_KEYS, topology::handle_asking).doc("", "Has no effect, since slots do not move"),
    ]
}
