//! The hints that `COMMAND` gives to clients and proxies. The server itself does not act on them.

/// How a cluster client should route a command and merge its replies, or how far the reply can be reproduced.
#[derive(Clone, Copy)]
pub(super) enum Tip {
    AllNodes,
    AllShards,
    MultiShard,
    SpecialRequest,
    AllSucceeded,
    OneSucceeded,
    LogicalAnd,
    Minimum,
    Sum,
    SpecialResponse,
    NondeterministicOutput,
    NondeterministicOrder,
    DontCache,
}

impl Tip {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AllNodes => "request_policy:all_nodes",
            Self::AllShards => "request_policy:all_shards",
            Self::MultiShard => "request_policy:multi_shard",
            Self::SpecialRequest => "request_policy:special",
            Self::AllSucceeded => "response_policy:all_succeeded",
            Self::LogicalAnd => "response_policy:agg_logical_and",
            Self::OneSucceeded => "response_policy:one_succeeded",
            Self::Minimum => "response_policy:agg_min",
            Self::Sum => "response_policy:agg_sum",
            Self::SpecialResponse => "response_policy:special",
            Self::NondeterministicOutput => "nondeterministic_output",
            Self::NondeterministicOrder => "nondeterministic_output_order",
            Self::DontCache => "dont_cache",
        }
    }
}

/// What a command does with one of its keys.
#[derive(Clone, Copy)]
pub(super) enum KeyAccess {
    /// Reads facts about the key, but not its value.
    Metadata,
    Read,
    Update,
    ReadUpdate,
    /// Reads the value and deletes the key.
    Take,
    Overwrite,
    /// Creates the key if it is missing.
    Insert,
    Remove,
}

impl KeyAccess {
    /// The flags of a key specification in Redis's terms.
    pub fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Metadata => &["RO"],
            Self::Read => &["RO", "access"],
            Self::Update => &["RW", "update"],
            Self::ReadUpdate => &["RW", "access", "update"],
            Self::Take => &["RW", "access", "delete"],
            Self::Overwrite => &["OW", "update"],
            Self::Insert => &["OW", "insert"],
            Self::Remove => &["RM", "delete"],
        }
    }
}
