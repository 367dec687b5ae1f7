//! The commands of transactions and scripts.

use super::shorthand::{ADMIN, LOADING, META, NO_KEYS, NO_SCRIPT, READ_ONLY_SCRIPT, UNQUEUED};
use crate::command::definition::{CommandDefinition, define, define_container, define_deferrable};
use crate::command::handlers::{multi, scripting};
use crate::command::hints::{KeyAccess, Tip};
use crate::command::spec::KeySpec;

#[rustfmt::skip]
pub(super) fn define_transaction_commands() -> Vec<CommandDefinition> {
    vec![
        define("multi", 1, LOADING | UNQUEUED, NO_KEYS, multi::handle_multi).doc("", "Begins a transaction"),
        define_deferrable("exec", -1, LOADING | UNQUEUED, NO_KEYS, multi::handle_exec).doc("", "Runs the transaction"),
        define("discard", 1, LOADING | UNQUEUED, NO_KEYS, multi::handle_discard).doc("", "Drops the transaction"),
        define("watch", -2, UNQUEUED, KeySpec::All, multi::handle_watch).doc("key...", "Cancels the next transaction if a key changes")
            .key_access(&[KeyAccess::Metadata]),
        define("unwatch", 1, META, NO_KEYS, multi::handle_unwatch).doc("", "Unwatches all keys"),
    ]
}

#[rustfmt::skip]
pub(super) fn define_scripting_commands() -> Vec<CommandDefinition> {
    vec![
        define_deferrable("eval", -3, NO_SCRIPT, KeySpec::Script, scripting::handle_eval)
            .doc("script numkeys [key...] [arg...]", "Runs a script"),
        define_deferrable("evalsha", -3, NO_SCRIPT, KeySpec::Script, scripting::handle_evalsha)
            .doc("sha1 numkeys [key...] [arg...]", "Runs a cached script"),
        define_deferrable("eval_ro", -3, NO_SCRIPT | READ_ONLY_SCRIPT, KeySpec::Script, |cx, args| scripting::run_read_only(cx, args, scripting::handle_eval))
            .doc("script numkeys [key...] [arg...]", "Runs a script that may not write"),
        define_deferrable("evalsha_ro", -3, NO_SCRIPT | READ_ONLY_SCRIPT, KeySpec::Script, |cx, args| scripting::run_read_only(cx, args, scripting::handle_evalsha))
            .doc("sha1 numkeys [key...] [arg...]", "Runs a cached script that may not write"),
        define_container("script", "Manages the script cache", vec![
            define("script|load", 3, META, NO_KEYS, scripting::handle_script_load).doc("script", "Caches a script")
                .tips(&[Tip::AllNodes, Tip::AllSucceeded]),
            define("script|exists", -3, META, NO_KEYS, scripting::handle_script_exists)
                .doc("sha1...", "Checks which scripts are cached").tips(&[Tip::AllShards, Tip::LogicalAnd]),
            define("script|kill", 2, META | ADMIN, NO_KEYS, scripting::handle_script_kill)
                .doc("", "Ends the oldest running script unless it has written").tips(&[Tip::AllShards, Tip::OneSucceeded]),
            define("script|flush", -2, META | ADMIN, NO_KEYS, scripting::handle_script_flush)
                .doc("[ASYNC|SYNC]", "Empties the script cache").tips(&[Tip::AllNodes, Tip::AllSucceeded]),
        ]),
    ]
}
