//! The result of the analysis, and its interface to the command table.

/// The locks that a script needs. A later variant covers the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KeyUsage {
    ReadsDeclared,
    WritesDeclared,
    Any,
}

/// A call of `redis.call` or `redis.pcall` in a script's source.
pub(crate) struct CommandCall<'a> {
    pub command_name: &'a [u8],
    /// For each argument, starting with the command's name, whether it is an element of `KEYS`. The last one may
    /// expand to more arguments of the same kind.
    pub is_declared_key: &'a [bool],
}

/// Returns the locks that one call needs.
pub(crate) type CallClassifier<'a> = &'a dyn Fn(CommandCall) -> KeyUsage;
