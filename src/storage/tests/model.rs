//! Makes random changes to a keyspace, and records a digest of it after each commit.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use fastrand::Rng;
use sepal_filter::internal::Family;

use crate::filter::{Filter, Kind, Operation, Options};
use crate::keyspace::{
    AddOptions, Attempt, Entry, ItemBatch, Keyspace, LockMode, Transaction, TransactionBuffers,
};
use crate::record::{Change, DatabaseSwap, FilterState, KeyRef};

const DATABASES: [u8; 2] = [0, 9];
const KEYS: [&[u8]; 6] = [b"", b"a", b"b", b"m", b"z\xff\r\n", b"a key that is too long to be kept inline"];
/// The capacity of a filter that a snapshot copies in three slices.
pub const LARGE_CAPACITY: u64 = 450_000;
const FAR_FUTURE_MS: u64 = 1 << 50;

/// Indexed by formatted key.
pub type Digest = BTreeMap<String, ValueDigest>;

/// A checksum of a key's expiry, and of its string or its filter's header and cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueDigest {
    Filter(u32),
    Marker(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FilterSizes {
    Small,
    Mixed,
}

pub struct Model {
    keyspace: Arc<Keyspace>,
    pub rng: Rng,
    pub sizes: FilterSizes,
    /// The journal position and the digest after each commit.
    states: Vec<(u64, Digest)>,
    /// The position at which the last completed sync or snapshot ended.
    pub durable_position: u64,
}

pub fn format_key(key: KeyRef) -> String {
    format!("{}/{}", key.db, key.bytes.escape_ascii())
}

pub fn compute_digest(keyspace: &Keyspace) -> Digest {
    let mut digest = Digest::new();
    let mut buffers = TransactionBuffers::default();
    let mut transaction = Transaction::new(keyspace, &mut buffers);
    for key in DATABASES.into_iter().flat_map(|db| KEYS.map(|bytes| KeyRef { db, bytes })) {
        transaction.read_entry(key, |entry| {
            let Some(entry) = entry else { return };
            let mut fields = entry.expires_at().map_or(0, NonZeroU64::get).to_le_bytes().to_vec();
            fields.extend(entry.state.unloaded_bytes().to_le_bytes());
            fields.extend(entry.as_marker().unwrap_or_default());
            let filter = entry.get_any_filter().ok();
            filter.inspect(|filter| filter.encode_header(&mut fields));
            let mut hasher = crc32fast::Hasher::new();
            hasher.update(&fields);
            for layer in filter.into_iter().flat_map(Filter::layers) {
                layer.iter_slices(1 << 20).for_each(|slice| hasher.update(&slice.bytes));
            }
            let variant = if filter.is_some() { ValueDigest::Filter } else { ValueDigest::Marker };
            digest.insert(format_key(key), variant(hasher.finalize()));
        });
    }
    assert_eq!(transaction.count_keys().iter().map(|counts| counts.total).sum::<usize>(), digest.len());
    digest
}

pub fn make_key(text: &'static str) -> KeyRef<'static> {
    KeyRef { db: 0, bytes: text.as_bytes() }
}

/// Creates a filter and adds 60 random items.
pub fn create_filter_with_items(transaction: &mut Transaction, key: KeyRef, capacity: u64, rng: &mut Rng) {
    transaction.create_filter(key, &Options::new(capacity, 0.01), None).unwrap().expect_done();
    add_random_items(transaction, key, 60, rng);
}

fn generate_items(item_count: usize, rng: &mut Rng) -> Vec<[u8; 2]> {
    // Some items recur often, so that removals find them and cuckoo filters count repeats.
    (0..item_count)
        .map(|_| if rng.u8(..4) == 0 { rng.u16(..40) } else { rng.u16(..) }.to_le_bytes())
        .collect()
}

pub fn add_random_items(transaction: &mut Transaction, key: KeyRef, item_count: usize, rng: &mut Rng) {
    let items = generate_items(item_count, rng);
    let items = items.iter().map(|item| &item[..]);
    let mut batch = ItemBatch::default();
    batch.hash_items(items.clone());
    // A filter that does not scale rejects items once it is full.
    transaction
        .add_items(
            key,
            items,
            &mut batch,
            AddOptions {
                family: None,
                if_absent: rng.bool(),
                continue_on_error: rng.bool(),
                checks_table_limit_per_item: false,
            },
        )
        .unwrap()
        .expect_done();
}

impl Model {
    pub fn new(keyspace: Arc<Keyspace>, rng: Rng) -> Self {
        let durable_position = keyspace.journal.end_position();
        Self {
            states: vec![(durable_position, compute_digest(&keyspace))],
            keyspace,
            rng,
            sizes: FilterSizes::Small,
            durable_position,
        }
    }

    /// The last state whose position satisfies `is_stored`, and all later states.
    pub fn get_states_since(&self, is_stored: impl Fn(u64) -> bool) -> Vec<Digest> {
        let first_index = self.states.iter().rposition(|&(position, _)| is_stored(position)).unwrap();
        self.states[first_index..].iter().map(|(_, digest)| digest.clone()).collect()
    }

    /// Runs `operation` in one transaction, and records the resulting state.
    pub fn commit_with(&mut self, operation: impl FnOnce(&mut Transaction, &mut Rng)) {
        operation(&mut Transaction::new(&self.keyspace, &mut TransactionBuffers::default()), &mut self.rng);
        self.record_state();
    }

    pub fn record_state(&mut self) {
        self.states.push((self.keyspace.journal.end_position(), compute_digest(&self.keyspace)));
    }

    /// Commits a random command, or a group of them.
    pub fn commit_random_commands(&mut self) {
        let sizes = self.sizes;
        self.commit_with(|transaction, rng| {
            let command_count = if rng.u8(..4) == 0 { rng.usize(2..5) } else { 1 };
            if command_count > 1 {
                transaction.begin_group_with_undeclared_keys();
            }
            for _ in 0..command_count {
                run_random_command(transaction, sizes, rng);
            }
        });
    }
}

/// Always makes at least one change.
fn run_random_command(transaction: &mut Transaction, sizes: FilterSizes, rng: &mut Rng) {
    let mut choose_key =
        || KeyRef { db: DATABASES[rng.usize(..DATABASES.len())], bytes: KEYS[rng.usize(..KEYS.len())] };
    let (key, to) = (choose_key(), choose_key());
    let choice = rng.u8(..100);
    if choice == 0 {
        return transaction.apply(&Change::Flush { db: rng.bool().then_some(key.db) }).unwrap();
    }
    if rng.u8(..25) == 0 {
        return transaction.apply(&Change::SwapDatabases(DatabaseSwap(DATABASES[0], DATABASES[1]))).unwrap();
    }
    transaction.lock_keys([key.bytes, to.bytes].into_iter(), LockMode::Write);
    // The clock jumps forward and backward by a few window lengths.
    transaction.set_now(rng.u64(1000..5000));
    let deadline = NonZeroU64::new(FAR_FUTURE_MS + rng.u64(..1000));
    let expiry = if rng.bool() { deadline } else { None };
    if rng.u8(..12) == 0 {
        return transaction.set_marker(key, &vec![rng.u8(..); rng.usize(..40)], expiry).unwrap();
    }
    // A marker key takes part only in the deletions, renames and copies below.
    let is_usable = |entry: &Entry| entry.as_marker().is_none() || (choice < 42 && key != to);
    if !transaction.get_for_update(key).is_some_and(is_usable) || choice < 8 {
        transaction.create_filter(key, &generate_options(sizes, rng), expiry).unwrap().expect_done();
        return add_random_items(transaction, key, rng.usize(..30), rng);
    }
    match choice {
        ..16 => assert!(transaction.delete(key)),
        16..42 if key != to => {
            transaction.delete(to);
            if choice < 30 {
                transaction.rename(key, to).unwrap();
            } else {
                transaction.copy_key(key, to).unwrap().expect_done();
            }
        }
        42..54 => {
            let operation =
                [Operation::Union, Operation::Intersection, Operation::Difference][rng.usize(..3)];
            let second_source = if transaction.get_for_update(to).is_some() && rng.bool() { to } else { key };
            // Many pairs cannot be combined.
            let _ = transaction
                .combine_filters(operation, to, vec![key, second_source])
                .map(Attempt::expect_done);
        }
        54..58 => transaction.apply(&Change::SetState { key, state: FilterState::SEALED }).unwrap(),
        58..62 => {
            let current_family =
                transaction.get_for_update(key).map(|entry| entry.get_any_filter().unwrap().kind().family());
            let mut candidates = std::iter::repeat_with(|| generate_options(sizes, rng).expansion(2));
            let options = candidates.find(|options| Some(options.kind.family()) == current_family).unwrap();
            transaction.begin_rebuild(key, &options, 7, None).unwrap().expect_done();
            add_random_items(transaction, key, 20, rng);
            transaction.commit_rebuild(key, 7).unwrap();
        }
        62..72 => {
            let items = generate_items(60, rng);
            let family = transaction.get_for_update(key).unwrap().get_any_filter().unwrap().kind().family();
            // Many kinds do not support removal.
            let _ = transaction.remove_items(
                key,
                family,
                items.iter().map(|item| &item[..]),
                &mut ItemBatch::default(),
            );
            if family == Family::Cuckoo {
                transaction.compact_filter(key).unwrap();
            }
        }
        _ => add_random_items(transaction, key, rng.usize(1..60), rng),
    }
    if transaction.get_for_update(key).is_some() && (choice >= 42 || key == to) {
        transaction.apply(&Change::SetExpiry { key, expires_at: expiry }).unwrap();
    }
}

fn generate_options(sizes: FilterSizes, rng: &mut Rng) -> Options {
    let is_large = sizes == FilterSizes::Mixed && rng.u8(..4) == 0;
    let kinds = [
        Kind::Plain,
        Kind::Classic,
        Kind::Counting,
        Kind::Deletable,
        Kind::Window { seconds: 1 },
        Kind::Cuckoo,
        Kind::ClassicCuckoo,
    ];
    let kind = kinds[rng.usize(..kinds.len())];
    let capacity = if is_large { LARGE_CAPACITY } else { [8, 30, 60][rng.usize(..3)] };
    let options = match kind {
        Kind::Plain if rng.bool() => Options::new(capacity.div_ceil(if is_large { 8 } else { 1 }), 1e-18),
        Kind::Counting if is_large => Options::new(capacity / 4, 0.01),
        _ => Options::new(capacity, 0.01),
    };
    // Repeated items make a classic cuckoo filter grow, and any larger expansion would do so exponentially.
    let expansions = if kind == Kind::ClassicCuckoo { [0, 1, 1, 1] } else { [0, 2, 2, 3] };
    // Unlike `Options::expansion`, the field lets a plain filter grow into a quotient layer.
    Options { expansion: expansions[rng.usize(..4)], ..options.kind(kind).seed(rng.u64(..2)) }
}
