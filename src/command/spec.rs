//! The metadata of a command, which preconditions, `MULTI` blocks and `COMMAND` use.

use std::ops::Range;

use super::hints::{KeyAccess, Tip};
use crate::config::Role;
use crate::resp::{Args, parse_integer};

pub(super) struct CommandSpec {
    /// The index of the command in its registry. Assigned at registration, like `group` and `subcommand_count`.
    pub id: usize,
    /// The group that `COMMAND DOCS` reports.
    pub group: &'static str,
    /// The subcommands have the ids that follow `id`.
    pub subcommand_count: usize,
    /// In lower case. The name of a subcommand is `command|subcommand`.
    pub name: &'static str,
    /// The number of arguments, including the command name. A negative value is a minimum.
    pub arity: i8,
    pub flags: CommandFlags,
    pub keys: KeySpec,
    /// The arguments: `[...]` is optional, `A|B` a choice, upper case a keyword, and `x...` repeats.
    pub syntax: &'static str,
    pub summary: &'static str,
    pub tips: &'static [Tip],
    /// One element per key, of which the last applies to all remaining keys. Empty if it follows from the flags.
    pub key_access: &'static [KeyAccess],
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(super) struct CommandFlags: u16 {
        /// The command may change filters, so it requires a healthy log and its reply waits for the commit.
        const WRITE = 1;
        /// The command is allowed while the data is being loaded.
        const LOADING = 1 << 1;
        /// The command runs immediately inside `MULTI`, and is rejected in scripts.
        const UNQUEUED = 1 << 2;
        /// The command is rejected inside `MULTI` and in scripts.
        const NO_MULTI = 1 << 3;
        /// The command is rejected in scripts.
        const NO_SCRIPT = 1 << 4;
        /// The command is allowed before authentication.
        const NO_AUTH = 1 << 5;
        /// Consecutive requests with the same key and one item each are coalesced: the handler is called once,
        /// with their arguments concatenated, and writes one reply per request.
        const COALESCIBLE = 1 << 6;
        /// The command changes the server, or reveals the activity of other users.
        const ADMIN = 1 << 7;
        /// The command runs a script that may not write, so a replica may serve its keys.
        const READ_ONLY_SCRIPT = 1 << 8;
        /// The write only creates a filter or adds items, so the `add` role may run it.
        const ADDITIVE = 1 << 9;
    }
}

/// Which arguments of a command are keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KeySpec {
    None,
    /// The arguments from the first index to the second, inclusive.
    Range(usize, usize),
    All,
    /// The command declares no keys, but may access any.
    Any,
    /// The `numkeys` argument gives the number of declared keys, and the command may access any other key.
    Script,
}

impl KeySpec {
    /// Returns the indexes of the declared keys in `args`.
    #[inline]
    pub fn get_key_indexes(self, args: Args) -> Range<usize> {
        match self {
            Self::None | Self::Any => 0..0,
            Self::Range(first, last) => first..last + 1,
            Self::All => 1..args.len(),
            Self::Script => {
                3..3 + args.get(2).and_then(parse_integer).map_or(0, |count| count.max(0) as usize)
            }
        }
    }
}

impl CommandSpec {
    /// The lowest role that may run the command. Key patterns cannot restrict a write that declares no keys.
    pub fn required_role(&self) -> Role {
        if self.has_flag(CommandFlags::ADMIN) || (self.is_write() && self.may_access_undeclared_keys()) {
            Role::Admin
        } else if self.has_flag(CommandFlags::ADDITIVE) {
            Role::Add
        } else if self.is_write() {
            Role::Write
        } else {
            Role::Read
        }
    }

    #[inline]
    pub fn has_flag(&self, flag: CommandFlags) -> bool {
        self.flags.contains(flag)
    }

    #[inline]
    pub fn is_write(&self) -> bool {
        self.has_flag(CommandFlags::WRITE)
    }

    #[inline]
    pub fn is_allowed_in_script(&self) -> bool {
        !self.flags.intersects(CommandFlags::NO_SCRIPT | CommandFlags::NO_MULTI | CommandFlags::UNQUEUED)
    }

    #[inline]
    pub fn is_read_write_script(&self) -> bool {
        self.keys == KeySpec::Script && !self.has_flag(CommandFlags::READ_ONLY_SCRIPT)
    }

    pub fn is_subcommand(&self) -> bool {
        self.name.contains('|')
    }

    /// Whether the command may run or compile a script, which can take seconds.
    pub fn uses_script_engine(&self) -> bool {
        self.keys == KeySpec::Script || self.name.starts_with("script|")
    }

    pub fn accepts_arg_count(&self, arg_count: usize) -> bool {
        let arity = usize::from(self.arity.unsigned_abs());
        arg_count == arity || (self.arity < 0 && arg_count > arity)
    }

    #[inline]
    pub fn declared_keys<'a>(&self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let key_indexes = self.keys.get_key_indexes(args);
        args.iter_from(key_indexes.start).take(key_indexes.len())
    }

    /// Whether the command may access keys that are not among its arguments.
    pub fn may_access_undeclared_keys(&self) -> bool {
        matches!(self.keys, KeySpec::Any | KeySpec::Script)
    }
}
