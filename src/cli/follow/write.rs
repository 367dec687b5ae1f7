//! A write for the target, with what the sender must know to order it, repeat it and check its reply.

use sepal_filter::internal::Family;

use super::key::SourceKey;
use super::tracked_keys::FilterId;
use crate::cli::client::Request;

/// A field of `BF.INFO` and `CF.INFO`.
pub(super) const ITEM_COUNT_FIELD: &str = "Number of items inserted";

pub(super) struct Write {
    /// Selects the database, and in a cluster the node.
    pub key: SourceKey,
    /// Lacks the items of an [`Operation::AddItems`].
    pub request: Request,
    pub operation: Operation,
    /// Writes with the same number are one transaction on the source.
    pub transaction: Option<u64>,
}

pub(super) enum Operation {
    CreateBloomFilter,
    CreateCuckooFilter {
        filter_id: FilterId,
        min_bucket_count: u64,
    },
    AddItems {
        family: Family,
        filter_id: FilterId,
        items: Request,
        /// The hashes of the items of an `ADDNX`. Empty for any other add.
        conditional_hashes: Vec<u64>,
    },
    DeleteItem {
        filter_id: FilterId,
        item_hash: u64,
    },
    Compact,
    /// Reads a cuckoo filter's item count.
    CountItems {
        filter_id: FilterId,
    },
    /// A deletion, a change of expiry or a `RESTORE`, which gives the same result when it is repeated.
    Idempotent,
    SetMarker,
    IncrementMarker,
    /// A rename or a move.
    Relocate,
    /// Has each database with the number of its keys that came from the source.
    SwapDatabases {
        key_counts: [(u32, usize); 2],
    },
    /// Changes nothing.
    Query,
}

impl Write {
    pub fn new(key: SourceKey, request: Request, operation: Operation) -> Self {
        Self { key, request, operation, transaction: None }
    }

    /// Creates the write `command key`.
    pub fn for_key(command: &str, key: SourceKey, operation: Operation) -> Self {
        let request = Request::new(command).arg(&key.bytes);
        Self::new(key, request, operation)
    }

    pub fn for_item_count(key: SourceKey, filter_id: FilterId) -> Self {
        Self::for_key("CF.INFO", key, Operation::CountItems { filter_id })
    }

    pub fn build_request(&self) -> Request {
        match &self.operation {
            Operation::AddItems { items, .. } => self.request.clone().append(items),
            _ => self.request.clone(),
        }
    }

    pub fn is_marker_write(&self) -> bool {
        matches!(self.operation, Operation::SetMarker | Operation::IncrementMarker)
    }
}
