//! Holds every command to a decision about the lowest role that may run it. A new command must be listed here.

use std::collections::BTreeMap;

use super::COMMAND_TABLE;
use crate::config::Role;

const READ_COMMANDS: &str = "
    bf.exists bf.mexists bf.guard bf.count bf.compare bf.card bf.info bf.debug bf.stats bf.scandump bf.sync bf.mirror
    cf.exists cf.mexists cf.count cf.info cf.debug cf.scandump
    get mget exists touch object|encoding type dump randomkey keys scan ttl pttl expiretime pexpiretime
    multi exec discard watch unwatch eval evalsha eval_ro evalsha_ro script|load script|exists
    hello auth ping echo select reset quit wait client|id client|setname client|getname client|setinfo client|no-evict
    client|no-touch client|tracking client|caching client|trackinginfo client|getredir client|info
    dbsize info time role lastsave memory|usage module|list acl|whoami
    command command|count command|info command|docs command|getkeys cluster readonly readwrite asking";

/// None of these can remove an item, or change the expiry, the seal or the options of an existing filter.
const ADD_COMMANDS: &str =
    "bf.reserve bf.add bf.madd bf.insert cf.reserve cf.add cf.addnx cf.insert cf.insertnx";

/// A marker key can say that a filter is ready, so setting one is like sealing.
const WRITE_COMMANDS: &str = "
    bf.seal bf.unseal bf.rebuild bf.del bf.mdel bf.unionstore bf.interstore bf.diffstore bf.reset bf.loadsync
    bf.grow bf.loadchunk cf.del cf.compact cf.loadchunk set setnx setex psetex incr incrby decr decrby
    del unlink rename renamenx copy restore restore-asking move expire pexpire expireat pexpireat persist";

const ADMIN_COMMANDS: &str = "
    swapdb flushdb flushall save bgsave backup shutdown monitor script|kill script|flush client|list client|kill
    config|get config|set config|rewrite config|resetstat acl|users acl|list slowlog|get slowlog|len slowlog|reset";

#[test]
fn every_command_requires_the_role_under_which_it_is_listed() {
    let mut expected_roles: BTreeMap<_, _> = [
        (Role::Read, READ_COMMANDS),
        (Role::Add, ADD_COMMANDS),
        (Role::Write, WRITE_COMMANDS),
        (Role::Admin, ADMIN_COMMANDS),
    ]
    .into_iter()
    .flat_map(|(role, names)| names.split_whitespace().map(move |name| (name, role)))
    .collect();
    let commands = COMMAND_TABLE.registry.specs().iter();
    for command in commands.filter(|command| command.subcommand_count == 0 || command.accepts_arg_count(1)) {
        assert_eq!(Some(command.required_role()), expected_roles.remove(command.name), "{}", command.name);
    }
    assert!(expected_roles.is_empty(), "these commands do not exist: {expected_roles:?}");
}
