//! The commands for marker keys, which are Redis's strings.

use super::shorthand::{NO_FLAGS, ONE_KEY, WRITE};
use crate::command::definition::{CommandDefinition, define};
use crate::command::handlers::markers;
use crate::command::hints::{KeyAccess, Tip};
use crate::command::spec::KeySpec;

#[rustfmt::skip]
pub(super) fn define_marker_commands() -> Vec<CommandDefinition> {
    vec![
        define("get", 2, NO_FLAGS, ONE_KEY, markers::handle_get).doc("key", "Returns a marker key's value"),
        define("mget", -2, NO_FLAGS, KeySpec::All, markers::handle_mget).doc("key...", "Returns the value of each marker key")
            .tips(&[Tip::MultiShard]),
        define("set", -3, WRITE, ONE_KEY, markers::handle_set)
            .doc("key value [NX|XX] [GET] [EX seconds] [PX milliseconds] [EXAT unix_seconds] [PXAT unix_milliseconds] [KEEPTTL]", "Sets a marker key, replacing any value")
            .key_access(&[KeyAccess::ReadUpdate]),
        define("setnx", 3, WRITE, ONE_KEY, markers::handle_setnx).doc("key value", "Sets a marker key unless the key exists")
            .key_access(&[KeyAccess::Insert]),
        define("setex", 4, WRITE, ONE_KEY, markers::handle_setex).doc("key seconds value", "Sets a marker key with a time to live")
            .key_access(&[KeyAccess::Overwrite]),
        define("psetex", 4, WRITE, ONE_KEY, markers::handle_psetex).doc("key milliseconds value", "Sets a marker key with a time to live in milliseconds")
            .key_access(&[KeyAccess::Overwrite]),
        define("incr", 2, WRITE, ONE_KEY, markers::handle_incr).doc("key", "Adds 1 to a marker key's integer value")
            .key_access(&[KeyAccess::ReadUpdate]),
        define("incrby", 3, WRITE, ONE_KEY, markers::handle_incr).doc("key increment", "Adds a number to a marker key's integer value")
            .key_access(&[KeyAccess::ReadUpdate]),
        define("decr", 2, WRITE, ONE_KEY, markers::handle_decr).doc("key", "Subtracts 1 from a marker key's integer value")
            .key_access(&[KeyAccess::ReadUpdate]),
        define("decrby", 3, WRITE, ONE_KEY, markers::handle_decr).doc("key decrement", "Subtracts a number from a marker key's integer value")
            .key_access(&[KeyAccess::ReadUpdate]),
    ]
}
