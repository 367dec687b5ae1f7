//! A filter that encodes its changes as a server does.

use std::time::{Duration, UNIX_EPOCH};

use sepal_filter::internal::{
    EditWriter, FilterHeader, GrowthTarget, Hash, InsertOptions, Layer, LayerHeader, MirrorChange,
    insert_with_growth,
};
use sepal_filter::{Error, Filter, Kind, Options, Removal};

use crate::clock::{ServerClock, Time};
use crate::filter_copy::{FilterCopy, StreamPosition};
use crate::lookup::LookupState;

const START_MS: u64 = 1_800_000_000_000;
pub const WINDOW: Kind = Kind::Window { seconds: 3600 };
pub const ALL_KINDS: [Kind; 7] =
    [Kind::Plain, Kind::Classic, Kind::Counting, Kind::Deletable, WINDOW, Kind::Cuckoo, Kind::ClassicCuckoo];

pub type Item = [u8; 8];

pub struct Transaction {
    pub changes: Vec<u8>,
    pub server_time_ms: u64,
}

pub struct Recorder {
    pub filter: Filter,
    pub now_ms: u64,
    pub transactions: Vec<Transaction>,
    initial_header: FilterHeader,
    pending_changes: Vec<u8>,
}

impl Recorder {
    pub fn new(kind: Kind, capacity: u64, seed: u64) -> Self {
        let options = match kind {
            Kind::ClassicCuckoo => Options::new_cuckoo(capacity).kind(kind),
            Kind::Classic => Options::new(capacity, 0.001).kind(kind),
            _ => Options::new(capacity, 0.001).kind(kind).seed(seed),
        };
        let filter = Filter::new_at(&options, UNIX_EPOCH + Duration::from_millis(START_MS)).unwrap();
        let initial_header = filter.to_header();
        Self {
            filter,
            now_ms: START_MS,
            transactions: Vec::new(),
            initial_header,
            pending_changes: Vec::new(),
        }
    }

    /// A complete, sealed and confirmed copy of the filter before its first transaction.
    pub fn create_copy<'a>(&self, lookups: &'a LookupState) -> FilterCopy<'a> {
        let mut copy = FilterCopy::new(lookups, 1 << 20);
        copy.allocate_filter(&self.initial_header, true, None).unwrap();
        copy.complete_sync(StreamPosition { stream_id: 1, sequence: 0 });
        confirm_forever(&mut copy, START_MS);
        copy
    }

    pub fn insert(&mut self, items: &[Item]) {
        let hashes = self.hash_items(items);
        let options = InsertOptions { now_ms: self.now_ms, if_absent: false };
        insert_with_growth(self, &hashes, &mut vec![false; items.len()], options).unwrap();
    }

    pub fn remove(&mut self, items: &[Item]) {
        let hashes = self.hash_items(items);
        let mut removals = vec![Removal::Absent; items.len()];
        self.with_filter(|filter, edits| filter.remove_hashes(&hashes, &mut removals, edits))
            .unwrap()
            .unwrap();
        while let Some(index) = self.filter.find_empty_table() {
            self.drop_layer(index).unwrap();
        }
    }

    pub fn commit(&mut self) {
        let changes = std::mem::take(&mut self.pending_changes);
        self.transactions.push(Transaction { changes, server_time_ms: self.now_ms });
    }

    pub fn contains_many(&self, items: &[Item]) -> Vec<bool> {
        self.filter.contains_many_at(items, UNIX_EPOCH + Duration::from_millis(self.now_ms))
    }

    fn hash_items(&self, items: &[Item]) -> Vec<Hash> {
        items.iter().map(|item| self.filter.hasher().hash(item)).collect()
    }

    fn drop_layer(&mut self, index: usize) -> Result<(), Error> {
        MirrorChange::DropLayer(index as u16).encode(&mut self.pending_changes);
        self.filter.drop_layer(index).map(drop)
    }
}

impl GrowthTarget for Recorder {
    type Error = Error;

    fn with_filter<R>(
        &mut self,
        operation: impl FnOnce(&mut Filter, &mut EditWriter) -> R,
    ) -> Result<R, Error> {
        let mut edits = Vec::new();
        let result = operation(&mut self.filter, &mut EditWriter::new(&mut edits));
        MirrorChange::Edit(&edits).encode(&mut self.pending_changes);
        Ok(result)
    }

    fn drop_expired_layers(&mut self, now_ms: u64) -> Result<(), Error> {
        while let Some(index) = self.filter.find_expired_layer(now_ms) {
            self.drop_layer(index)?;
        }
        Ok(())
    }

    fn append_layer(&mut self, header: LayerHeader, _now_ms: u64) -> Result<(), Error> {
        MirrorChange::AddLayer(header).encode(&mut self.pending_changes);
        self.filter.push_layer(Layer::allocate(header.shape)?, &header);
        Ok(())
    }

    fn is_over_budget(_error: &Error) -> bool {
        false
    }
}

pub fn confirm_forever(copy: &mut FilterCopy, server_time_ms: u64) {
    // The deadline differs in each call, as it does for each lease.
    let deadline = Time::now().saturating_add(Duration::from_hours(24));
    copy.confirm(deadline, ServerClock::estimate(server_time_ms, Time::now()));
}

pub fn generate_items(rng: &mut fastrand::Rng, item_count: usize) -> Vec<Item> {
    (0..item_count).map(|_| rng.u64(..).to_le_bytes()).collect()
}
