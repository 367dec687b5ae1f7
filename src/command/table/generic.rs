//! The commands that work on keys of any type.

use super::shorthand::{NO_FLAGS, ONE_KEY, TWO_KEYS, WRITE};
use crate::command::definition::{CommandDefinition, define, define_container, define_deferrable};
use crate::command::handlers::expiry::{MILLIS_FROM_NOW, SECONDS_FROM_NOW, UNIX_MILLIS, UNIX_SECONDS};
use crate::command::handlers::{expiry, keys, listing, payloads};
use crate::command::hints::{KeyAccess, Tip};
use crate::command::spec::KeySpec;

const RESTORE_SYNTAX: &str = "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]";

#[rustfmt::skip]
pub(super) fn define_generic_commands() -> Vec<CommandDefinition> {
    vec![
        define("del", -2, WRITE, KeySpec::All, keys::handle_del).doc("key...", "Deletes keys")
            .tips(&[Tip::MultiShard, Tip::Sum])
            .key_access(&[KeyAccess::Remove]),
        define("unlink", -2, WRITE, KeySpec::All, keys::handle_del).doc("key...", "Deletes keys")
            .tips(&[Tip::MultiShard, Tip::Sum])
            .key_access(&[KeyAccess::Remove]),
        define("exists", -2, NO_FLAGS, KeySpec::All, keys::handle_exists).doc("key...", "Counts the keys that exist")
            .tips(&[Tip::MultiShard, Tip::Sum])
            .key_access(&[KeyAccess::Metadata]),
        define("touch", -2, NO_FLAGS, KeySpec::All, keys::handle_exists).doc("key...", "Counts the keys that exist")
            .tips(&[Tip::MultiShard, Tip::Sum])
            .key_access(&[KeyAccess::Metadata]),
        define_container("object", "Describes keys", vec![
            define("object|encoding", 3, NO_FLAGS, KeySpec::Range(2, 2), keys::handle_object_encoding)
                .doc("key", "Returns a key's encoding").tips(&[Tip::NondeterministicOutput]).key_access(&[KeyAccess::Metadata]),
        ]),
        define("type", 2, NO_FLAGS, ONE_KEY, keys::handle_type).doc("key", "Returns a key's type")
            .key_access(&[KeyAccess::Metadata]),
        define("rename", 3, WRITE, TWO_KEYS, keys::handle_rename).doc("key newkey", "Renames a key, replacing any other")
            .key_access(&[KeyAccess::Take, KeyAccess::Overwrite]),
        define("renamenx", 3, WRITE, TWO_KEYS, keys::handle_renamenx).doc("key newkey", "Renames a key unless the new key exists")
            .key_access(&[KeyAccess::Take, KeyAccess::Insert]),
        define_deferrable("copy", -3, WRITE, TWO_KEYS, keys::handle_copy).doc("key newkey [DB index] [REPLACE]", "Copies a key")
            .key_access(&[KeyAccess::Read, KeyAccess::Overwrite]),
        define_deferrable("dump", 2, NO_FLAGS, ONE_KEY, payloads::handle_dump).doc("key", "Returns a key's value as a payload")
            .tips(&[Tip::NondeterministicOutput]),
        define_deferrable("restore", -4, WRITE, ONE_KEY, payloads::handle_restore).doc(RESTORE_SYNTAX, "Creates a key from a payload")
            .key_access(&[KeyAccess::Overwrite]),
        define_deferrable("restore-asking", -4, WRITE, ONE_KEY, payloads::handle_restore)
            .doc(RESTORE_SYNTAX, "Creates a key from a payload that a cluster node migrates").key_access(&[KeyAccess::Overwrite]),
        define("move", 3, WRITE, ONE_KEY, keys::handle_move).doc("key index", "Moves a key to another database")
            .key_access(&[KeyAccess::ReadUpdate]),
        define("randomkey", 1, NO_FLAGS, KeySpec::Any, listing::handle_randomkey).doc("", "Returns a random key")
            .tips(&[Tip::AllShards, Tip::SpecialResponse, Tip::NondeterministicOutput]),
        define("keys", 2, NO_FLAGS, KeySpec::Any, listing::handle_keys).doc("pattern", "Lists all keys that match")
            .tips(&[Tip::AllShards, Tip::NondeterministicOrder]),
        define("scan", -2, NO_FLAGS, KeySpec::Any, listing::handle_scan).doc("cursor [MATCH pattern] [COUNT count] [TYPE type]", "Lists some keys")
            .tips(&[Tip::NondeterministicOutput, Tip::SpecialRequest, Tip::SpecialResponse]),
        define("expire", -3, WRITE, ONE_KEY, |cx, args| expiry::handle_expire(cx, args, SECONDS_FROM_NOW))
            .doc("key seconds [NX|XX|GT|LT]", "Sets a key's time to live"),
        define("pexpire", -3, WRITE, ONE_KEY, |cx, args| expiry::handle_expire(cx, args, MILLIS_FROM_NOW))
            .doc("key milliseconds [NX|XX|GT|LT]", "Sets a key's time to live"),
        define("expireat", -3, WRITE, ONE_KEY, |cx, args| expiry::handle_expire(cx, args, UNIX_SECONDS))
            .doc("key unix_seconds [NX|XX|GT|LT]", "Sets when a key expires"),
        define("pexpireat", -3, WRITE, ONE_KEY, |cx, args| expiry::handle_expire(cx, args, UNIX_MILLIS))
            .doc("key unix_milliseconds [NX|XX|GT|LT]", "Sets when a key expires"),
        define("ttl", 2, NO_FLAGS, ONE_KEY, |cx, args| expiry::handle_ttl(cx, args, SECONDS_FROM_NOW))
            .doc("key", "Returns a key's seconds to live").tips(&[Tip::NondeterministicOutput]),
        define("pttl", 2, NO_FLAGS, ONE_KEY, |cx, args| expiry::handle_ttl(cx, args, MILLIS_FROM_NOW))
            .doc("key", "Returns a key's milliseconds to live").tips(&[Tip::NondeterministicOutput]),
        define("expiretime", 2, NO_FLAGS, ONE_KEY, |cx, args| expiry::handle_ttl(cx, args, UNIX_SECONDS))
            .doc("key", "Returns the Unix second at which a key expires"),
        define("pexpiretime", 2, NO_FLAGS, ONE_KEY, |cx, args| expiry::handle_ttl(cx, args, UNIX_MILLIS))
            .doc("key", "Returns the Unix millisecond at which a key expires"),
        define("persist", 2, WRITE, ONE_KEY, expiry::handle_persist).doc("key", "Removes a key's expiry"),
    ]
}
