//! Finds the [`CommandSpec`] of a request, through a case-insensitive hash index of the command names.

use std::fmt::Write;

use super::arguments::matches_keyword;
use super::error::{CommandError, CommandResult};
use super::spec::CommandSpec;
use crate::record::truncate_for_display;
use crate::resp::Args;

/// The index uses open addressing with linear probing, so this must exceed the number of commands.
const BUCKET_COUNT: usize = 256;
/// The bit in which ASCII upper and lower case differ, in every byte.
const CASE_BITS: u64 = 0x2020_2020_2020_2020;
/// The error for an unknown command quotes arguments until it has quoted this many bytes.
const ARGS_PREVIEW_BYTES: usize = 128;

pub(super) struct CommandRegistry {
    /// Indexed by id. Each command is followed by its subcommands.
    specs: Vec<CommandSpec>,
    /// Contains the top-level commands.
    name_index: [Option<IndexEntry>; BUCKET_COUNT],
}

#[derive(Clone, Copy)]
struct IndexEntry {
    /// The lower-case name, as [`pack_name`] returns it.
    packed_name: u128,
    /// The bits of `packed_name` in which the upper-case name differs.
    case_mask: u128,
    name_length: usize,
    id: usize,
}

impl CommandRegistry {
    /// The `id` of each spec must be its index in `specs`.
    pub fn new(specs: Vec<CommandSpec>) -> Self {
        let mut name_index = [None; BUCKET_COUNT];
        assert!(specs.len() < BUCKET_COUNT);
        for spec in specs.iter().filter(|spec| !spec.is_subcommand()) {
            assert!(spec.name.len() <= size_of::<u128>());
            let packed_name = pack_name(spec.name.as_bytes());
            let case_mask = packed_name ^ pack_name(spec.name.to_uppercase().as_bytes());
            let mut bucket = compute_first_bucket(packed_name);
            while name_index[bucket].is_some() {
                bucket = (bucket + 1) % BUCKET_COUNT;
            }
            name_index[bucket] =
                Some(IndexEntry { packed_name, case_mask, name_length: spec.name.len(), id: spec.id });
        }
        Self { specs, name_index }
    }

    /// All commands and subcommands, in the order of their ids.
    pub fn specs(&self) -> &[CommandSpec] {
        &self.specs
    }

    pub fn iter_top_level(&self) -> impl Iterator<Item = &CommandSpec> {
        self.specs.iter().filter(|spec| !spec.is_subcommand())
    }

    pub fn get_subcommands(&self, command: &CommandSpec) -> &[CommandSpec] {
        &self.specs[command.id + 1..][..command.subcommand_count]
    }

    /// Finds a top-level command, ignoring the case of `name`.
    #[inline]
    pub fn find_command(&self, name: &[u8]) -> Option<&CommandSpec> {
        let packed_name = pack_name(name);
        let mut candidates = (compute_first_bucket(packed_name)..)
            .map_while(|bucket| self.name_index[bucket % BUCKET_COUNT].as_ref());
        let entry = candidates.find(|entry| {
            packed_name | entry.case_mask == entry.packed_name && entry.name_length == name.len()
        })?;
        Some(&self.specs[entry.id])
    }

    pub fn find_subcommand(&self, command: &CommandSpec, name: &[u8]) -> Option<&CommandSpec> {
        let prefix_length = command.name.len() + 1;
        self.get_subcommands(command)
            .iter()
            .find(|subcommand| matches_keyword(name, &subcommand.name[prefix_length..]))
    }

    /// Returns the command or subcommand that `args` invokes, if `args` satisfies its arity.
    #[expect(clippy::inline_always, reason = "returning its result through memory shows in profiles")]
    #[inline(always)]
    pub fn resolve(&self, args: Args) -> CommandResult<&CommandSpec> {
        let mut command = self.find_command(args.at(0)).ok_or_else(|| create_unknown_command_error(args))?;
        if command.subcommand_count > 0
            && let Some(name) = args.get(1)
        {
            command = self.find_subcommand(command, name).ok_or_else(|| CommandError::UnknownSubcommand {
                command: command.name,
                subcommand: truncate_for_display(name).into(),
            })?;
        }
        if command.accepts_arg_count(args.len()) {
            Ok(command)
        } else {
            Err(CommandError::WrongArity(command.name).into())
        }
    }
}

/// Packs the first and the last bytes of `name` into an integer, so that comparing names needs no loop. The two halves
/// may overlap. Together with the length, the result identifies a name of up to 16 bytes.
#[inline]
fn pack_name(name: &[u8]) -> u128 {
    let (prefix, suffix) = if let Some((&prefix, &suffix)) = name.first_chunk::<8>().zip(name.last_chunk()) {
        (u64::from_le_bytes(prefix), u64::from_le_bytes(suffix))
    } else if let Some((&prefix, &suffix)) = name.first_chunk::<4>().zip(name.last_chunk()) {
        (u32::from_le_bytes(prefix).into(), u32::from_le_bytes(suffix).into())
    } else {
        (name.iter().fold(0, |packed, &byte| packed << 8 | u64::from(byte)), 0)
    };
    u128::from(suffix) << 64 | u128::from(prefix)
}

/// Returns the bucket at which probing starts. The hash ignores case.
#[inline]
fn compute_first_bucket(packed_name: u128) -> usize {
    let prefix = packed_name as u64 | CASE_BITS;
    let suffix = (packed_name >> 64) as u64 | CASE_BITS;
    (prefix.wrapping_add(suffix.rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize
}

#[cold]
fn create_unknown_command_error(args: Args) -> CommandError {
    let mut args_preview = String::new();
    if args.len() > 1 {
        args_preview.push_str(", with args beginning with: ");
    }
    let max_length = args_preview.len() + ARGS_PREVIEW_BYTES;
    for arg in args.iter_from(1) {
        if args_preview.len() >= max_length {
            break;
        }
        let _ = write!(args_preview, "'{}' ", truncate_for_display(arg));
    }
    CommandError::UnknownCommand { name: truncate_for_display(args.at(0)).into(), args_preview }
}
