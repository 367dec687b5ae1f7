//! Parses a command of Redis's replication stream into its effect on filters and strings.
//!
//! The stream holds only commands that succeeded, so their conditions, such as `NX`, were met. It has absolute expiry
//! times, and the effects of a script instead of the script.

use sepal_filter::internal::Family::{self, Bloom, Cuckoo};

use super::creation::CreationOptions;
use super::number::parse_number;
use crate::resp::Args;

pub(super) enum Event<'a> {
    BeginTransaction,
    EndTransaction,
    SelectDatabase(u32),
    Filter {
        key: &'a [u8],
        family: Family,
        change: FilterChange<'a>,
    },
    /// `value` is `None` for a command that edits the string, such as `APPEND`.
    SetString {
        key: &'a [u8],
        value: Option<&'a [u8]>,
        expiry: ExpiryChange,
    },
    /// The arguments are pairs of a key and a value.
    SetStrings {
        pairs: Args<'a>,
        pair_count: usize,
        expiry: ExpiryChange,
    },
    Increment {
        key: &'a [u8],
        command: Args<'a>,
    },
    /// The key now holds a collection, or nothing.
    Overwrite {
        key: &'a [u8],
    },
    /// The key now holds a value of any type.
    Replace {
        db: Option<u32>,
        key: &'a [u8],
    },
    Restore {
        key: &'a [u8],
        expiry_ms: Option<u64>,
        payload: &'a [u8],
    },
    Delete {
        keys: Args<'a>,
    },
    SetExpiry {
        key: &'a [u8],
        expiry_ms: Option<u64>,
    },
    Rename {
        key: &'a [u8],
        new_key: &'a [u8],
        can_overwrite: bool,
    },
    Move {
        key: &'a [u8],
        new_db: u32,
    },
    SwapDatabases(u32, u32),
    Flush {
        is_for_all_databases: bool,
    },
    Irrelevant,
}

pub(super) enum FilterChange<'a> {
    Reserve(CreationOptions),
    /// Creates a missing filter with `options`.
    Add {
        items: Args<'a>,
        options: CreationOptions,
        skips_present_items: bool,
    },
    DeleteItem(&'a [u8]),
    Compact,
    LoadChunk,
}

#[derive(Clone, Copy)]
pub(super) enum ExpiryChange {
    Keep,
    Set(Option<u64>),
}

impl<'a> Event<'a> {
    /// Returns `None` if the arguments are invalid.
    pub fn parse(args: Args<'a>, defaults: &CreationOptions) -> Option<Self> {
        let name = args.at(0).to_ascii_uppercase();
        let filter_command = match name.split_at_checked(3) {
            Some((b"BF.", command)) => Some((Bloom, command)),
            Some((b"CF.", command)) => Some((Cuckoo, command)),
            _ => None,
        };
        let Some((family, command)) = filter_command else { return Self::parse_generic(&name, args) };
        let key = args.get(1)?;
        Some(Self::Filter { key, family, change: FilterChange::parse(family, command, args, *defaults)? })
    }

    fn parse_generic(name: &[u8], args: Args<'a>) -> Option<Self> {
        let parse_db = |index| parse_number(args.get(index)?);
        Some(match name {
            b"MULTI" => Self::BeginTransaction,
            b"EXEC" => Self::EndTransaction,
            b"SELECT" => Self::SelectDatabase(parse_db(1)?),
            b"DEL" | b"UNLINK" => Self::Delete { keys: args.slice_from(1) },
            b"GETDEL" | b"DELEX" => Self::Overwrite { key: args.get(1)? },
            b"PEXPIREAT" => {
                Self::SetExpiry { key: args.get(1)?, expiry_ms: Some(parse_number(args.get(2)?)?) }
            }
            b"PERSIST" => Self::SetExpiry { key: args.get(1)?, expiry_ms: None },
            b"RENAME" | b"RENAMENX" => {
                Self::Rename { key: args.get(1)?, new_key: args.get(2)?, can_overwrite: name == b"RENAME" }
            }
            b"MOVE" => Self::Move { key: args.get(1)?, new_db: parse_db(2)? },
            b"SWAPDB" => Self::SwapDatabases(parse_db(1)?, parse_db(2)?),
            b"FLUSHDB" | b"FLUSHALL" => Self::Flush { is_for_all_databases: name == b"FLUSHALL" },
            b"COPY" => {
                let db = match find_option(args, 3, &["DB"]) {
                    Some(index) => Some(parse_db(index + 1)?),
                    None => None,
                };
                Self::Replace { db, key: args.get(2)? }
            }
            b"RESTORE" | b"RESTORE-ASKING" => {
                let expiry_ms = Some(parse_number(args.get(2)?)?).filter(|&expiry_ms| expiry_ms != 0);
                Self::Restore { key: args.get(1)?, expiry_ms, payload: args.get(3)? }
            }
            b"BITOP" => Self::Replace { db: None, key: args.get(2)? },
            b"SORT" | b"GEORADIUS" | b"GEORADIUSBYMEMBER" => {
                match find_option(args, 2, &["STORE", "STOREDIST"]) {
                    Some(index) => Self::Replace { db: None, key: args.get(index + 1)? },
                    None => Self::Irrelevant,
                }
            }
            _ if name.ends_with(b"STORE") && !name.contains(&b'.') => Self::Overwrite { key: args.get(1)? },
            _ => return Self::parse_string_command(name, args),
        })
    }

    fn parse_string_command(name: &[u8], args: Args<'a>) -> Option<Self> {
        Some(match name {
            b"SET" | b"SETNX" | b"GETSET" => Self::SetString {
                key: args.get(1)?,
                value: Some(args.get(2)?),
                expiry: parse_expiry(args, 3)?,
            },
            b"MSET" | b"MSETNX" => Self::SetStrings {
                pairs: args.slice_from(1),
                pair_count: (args.len() - 1) / 2,
                expiry: ExpiryChange::Set(None),
            },
            b"MSETEX" => {
                let pair_count = parse_number(args.get(1)?).filter(|&count| count <= (args.len() - 2) / 2)?;
                Self::SetStrings {
                    pairs: args.slice_from(2),
                    pair_count,
                    expiry: parse_expiry(args, 2 + 2 * pair_count)?,
                }
            }
            b"INCR" | b"INCRBY" | b"DECR" | b"DECRBY" => Self::Increment { key: args.get(1)?, command: args },
            b"APPEND" | b"SETRANGE" | b"SETBIT" | b"BITFIELD" => {
                Self::SetString { key: args.get(1)?, value: None, expiry: ExpiryChange::Keep }
            }
            _ => Self::Irrelevant,
        })
    }
}

impl<'a> FilterChange<'a> {
    fn parse(family: Family, command: &[u8], args: Args<'a>, mut options: CreationOptions) -> Option<Self> {
        let first_item_index = match command {
            b"ADD" | b"MADD" | b"ADDNX" => 2,
            b"INSERT" | b"INSERTNX" => options.apply_insert_arguments(family, args)?,
            b"RESERVE" => {
                options.apply_reserve_arguments(family, args)?;
                return Some(Self::Reserve(options));
            }
            b"DEL" if family == Cuckoo => return Some(Self::DeleteItem(args.get(2)?)),
            b"COMPACT" if family == Cuckoo => return Some(Self::Compact),
            b"LOADCHUNK" => return Some(Self::LoadChunk),
            _ => return None,
        };
        Some(Self::Add {
            items: args.slice_from(first_item_index),
            options,
            skips_present_items: command.ends_with(b"NX"),
        })
    }
}

/// Returns the index of the first argument from `start_index` on that is one of `names`.
fn find_option(args: Args, start_index: usize, names: &[&str]) -> Option<usize> {
    (start_index..args.len())
        .find(|&index| names.iter().any(|name| args.at(index).eq_ignore_ascii_case(name.as_bytes())))
}

fn parse_expiry(args: Args, start_index: usize) -> Option<ExpiryChange> {
    Some(match find_option(args, start_index, &["PXAT"]) {
        Some(index) => ExpiryChange::Set(Some(parse_number(args.get(index + 1)?)?)),
        None if find_option(args, start_index, &["KEEPTTL"]).is_some() => ExpiryChange::Keep,
        None => ExpiryChange::Set(None),
    })
}
