//! The rows of the command table, and their registration.

use super::context::{CommandTable, Context, Handler};
use super::deferred::DeferrableResult;
use super::error::CommandResult;
use super::hints::{KeyAccess, Tip};
use super::registry::CommandRegistry;
use super::spec::{CommandFlags, CommandSpec, KeySpec};
use crate::resp::Args;

/// One row of the command table.
pub(super) struct CommandDefinition {
    spec: CommandSpec,
    handler: Handler,
    subcommands: Vec<Self>,
}

impl CommandDefinition {
    fn new(name: &'static str, arity: i8, flags: CommandFlags, keys: KeySpec, handler: Handler) -> Self {
        let spec = CommandSpec {
            id: 0,
            group: "",
            subcommand_count: 0,
            name,
            arity,
            flags,
            keys,
            syntax: "",
            summary: "",
            tips: &[],
            key_access: &[],
        };
        Self { spec, handler, subcommands: Vec::new() }
    }

    pub fn doc(self, syntax: &'static str, summary: &'static str) -> Self {
        Self { spec: CommandSpec { syntax, summary, ..self.spec }, ..self }
    }

    pub fn tips(self, tips: &'static [Tip]) -> Self {
        Self { spec: CommandSpec { tips, ..self.spec }, ..self }
    }

    pub fn key_access(self, key_access: &'static [KeyAccess]) -> Self {
        Self { spec: CommandSpec { key_access, ..self.spec }, ..self }
    }

    pub fn with_subcommands(self, subcommands: Vec<Self>) -> Self {
        Self { subcommands, ..self }
    }

    /// Returns this command with only the subcommands in `names`, or `None` if the command itself is not in `names`.
    pub fn select(mut self, names: &[&str]) -> Option<Self> {
        self.subcommands.retain(|subcommand| names.contains(&subcommand.spec.name));
        names.contains(&self.spec.name).then_some(self)
    }

    fn register(self, group: &'static str, specs: &mut Vec<CommandSpec>, handlers: &mut Vec<Handler>) {
        specs.push(CommandSpec {
            id: specs.len(),
            group,
            subcommand_count: self.subcommands.len(),
            ..self.spec
        });
        handlers.push(self.handler);
        for subcommand in self.subcommands {
            subcommand.register(group, specs, handlers);
        }
    }
}

/// Defines a command with a [`Handler::Immediate`].
pub(super) fn define(
    name: &'static str,
    arity: i8,
    flags: CommandFlags,
    keys: KeySpec,
    handler: fn(&mut Context, Args) -> CommandResult,
) -> CommandDefinition {
    CommandDefinition::new(name, arity, flags, keys, Handler::Immediate(handler))
}

/// Defines a command with a [`Handler::Deferrable`].
pub(super) fn define_deferrable(
    name: &'static str,
    arity: i8,
    flags: CommandFlags,
    keys: KeySpec,
    handler: fn(&mut Context, Args) -> DeferrableResult,
) -> CommandDefinition {
    CommandDefinition::new(name, arity, flags, keys, Handler::Deferrable(handler))
}

/// Defines a command that requires a subcommand. Its arity ensures that its own handler never runs.
pub(super) fn define_container(
    name: &'static str,
    summary: &'static str,
    subcommands: Vec<CommandDefinition>,
) -> CommandDefinition {
    define(name, -2, CommandFlags::empty(), KeySpec::None, |_, _| Ok(()))
        .doc("", summary)
        .with_subcommands(subcommands)
}

/// Registers the commands of each named group, and assigns ids in that order.
pub(super) fn build_command_table(
    groups: impl IntoIterator<Item = (&'static str, Vec<CommandDefinition>)>,
) -> CommandTable {
    let mut specs = Vec::new();
    let mut handlers = Vec::new();
    for (group, definitions) in groups {
        for definition in definitions {
            definition.register(group, &mut specs, &mut handlers);
        }
    }
    CommandTable { registry: CommandRegistry::new(specs), handlers }
}
