//! Short names for the flags and key positions in the rows of the table.

use crate::command::spec::{CommandFlags, KeySpec};

pub(super) const NO_KEYS: KeySpec = KeySpec::None;
pub(super) const ONE_KEY: KeySpec = KeySpec::Range(1, 1);
pub(super) const TWO_KEYS: KeySpec = KeySpec::Range(1, 2);

pub(super) const NO_FLAGS: CommandFlags = CommandFlags::empty();
pub(super) const WRITE: CommandFlags = CommandFlags::WRITE;
pub(super) const LOADING: CommandFlags = CommandFlags::LOADING;
pub(super) const UNQUEUED: CommandFlags = CommandFlags::UNQUEUED;
pub(super) const NO_MULTI: CommandFlags = CommandFlags::NO_MULTI;
pub(super) const NO_SCRIPT: CommandFlags = CommandFlags::NO_SCRIPT;
pub(super) const NO_AUTH: CommandFlags = CommandFlags::NO_AUTH;
pub(super) const COALESCIBLE: CommandFlags = CommandFlags::COALESCIBLE;
pub(super) const ADMIN: CommandFlags = CommandFlags::ADMIN;
pub(super) const READ_ONLY_SCRIPT: CommandFlags = CommandFlags::READ_ONLY_SCRIPT;
/// The flags of commands that concern the connection or the server, and not the data.
pub(super) const META: CommandFlags = LOADING.union(NO_SCRIPT);
/// The flags of writes that only create a filter or add items.
pub(super) const ADD: CommandFlags = WRITE.union(CommandFlags::ADDITIVE);
