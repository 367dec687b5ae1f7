use std::assert_matches;
use std::sync::Arc;

use super::Subscription;
use super::image::PIECE_BYTES;
use crate::filter::{Operation, Options};
use crate::keyspace::journal::subscriber::{KeySelector, OverflowPolicy, SubscriberOverflow};
use crate::keyspace::store::Keyspace;
use crate::keyspace::stripe::{STRIPE_COUNT, get_stripe_index};
use crate::keyspace::transaction::replayer::Replayer;
use crate::keyspace::transaction::{Transaction, TransactionBuffers};
use crate::record::{Change, DatabaseSwap, KeyRef, StreamPart};

const KEYS: [KeyRef; 3] =
    [KeyRef { db: 0, bytes: b"a" }, KeyRef { db: 0, bytes: b"b" }, KeyRef { db: 0, bytes: b"c" }];
const FILTER_BYTES: usize = 16 * PIECE_BYTES;

fn read_cells(keyspace: &Keyspace, key: KeyRef) -> Option<Vec<u8>> {
    Transaction::new(keyspace, &mut TransactionBuffers::default()).read_entry(key, |entry| {
        entry.map(|entry| entry.get_any_filter().unwrap().layers()[0].as_bytes().to_vec())
    })
}

fn commit(keyspace: &Keyspace, write: impl FnOnce(&mut Transaction)) {
    let mut buffers = TransactionBuffers::default();
    let mut transaction = Transaction::new(keyspace, &mut buffers);
    transaction.begin_group_with_undeclared_keys();
    write(&mut transaction);
}

fn write_cells(transaction: &mut Transaction, key: KeyRef, bytes: &[u8]) {
    transaction.apply(&Change::WriteCells { key, layer_index: 0, offset: 0, bytes }).unwrap();
}

fn swap_databases(transaction: &mut Transaction, first_db: u8, second_db: u8) {
    transaction.apply(&Change::SwapDatabases(DatabaseSwap(first_db, second_db))).unwrap();
}

/// Three large filters with different cells.
fn create_source() -> Arc<Keyspace> {
    let source = Arc::new(Keyspace::new(u64::MAX));
    for (key, bit) in KEYS.into_iter().zip([1, 2, 4]) {
        commit(&source, |transaction| {
            let options = Options::new(FILTER_BYTES as u64, 0.01);
            transaction.create_filter(key, &options, None).unwrap().expect_done();
            write_cells(transaction, key, &[bit, 0, 0, 0].repeat(FILTER_BYTES / 4));
        });
    }
    source
}

/// A subscription, and the keyspace into which its stream is replayed.
struct Consumer {
    subscription: Subscription,
    copy: Keyspace,
    received_bytes: usize,
}

impl Consumer {
    fn new(source: &Arc<Keyspace>, selector: KeySelector, overflow_policy: OverflowPolicy) -> Self {
        let subscription = Subscription::open(source, selector, overflow_policy);
        Self { subscription, copy: Keyspace::new(u64::MAX), received_bytes: 0 }
    }

    /// Calls `on_image` after each piece of image.
    fn read_next(&mut self, mut on_image: impl FnMut()) -> Result<bool, SubscriberOverflow> {
        self.subscription.read_next(|part, changes| {
            self.received_bytes += changes.len();
            Replayer::new(&self.copy).replicate(part, changes).unwrap();
            if part == StreamPart::Image {
                on_image();
            }
            Ok(())
        })
    }

    fn read_until_complete(&mut self) {
        while !self.read_next(|| ()).unwrap() {}
    }
}

/// Streams all keys, and commits `write` after each piece of image. Returns the size of the stream.
fn stream_during_writes(mut write: impl FnMut(&mut Transaction)) -> usize {
    let source = create_source();
    let mut consumer = Consumer::new(&source, KeySelector::All, OverflowPolicy::ThrottleWriters);
    let mut piece_count = 0;
    let mut on_image = || {
        piece_count += 1;
        assert!(piece_count < 200, "the image is not complete after {piece_count} pieces");
        commit(&source, &mut write);
    };
    while !consumer.read_next(&mut on_image).unwrap() {}
    let end = consumer.subscription.finish(None);
    Replayer::new(&consumer.copy).replicate(StreamPart::Live, &end.live_changes).unwrap();
    assert!(KEYS.into_iter().all(|key| read_cells(&source, key) == read_cells(&consumer.copy, key)));
    consumer.received_bytes + end.live_changes.len()
}

#[test]
fn repeated_copies_and_unions_do_not_keep_the_image_from_completing() {
    let [a, b, c] = KEYS;
    stream_during_writes(|transaction| transaction.copy_filter(c, a).unwrap().expect_done());
    stream_during_writes(|transaction| {
        for to in [a, b] {
            transaction.combine_filters(Operation::Union, to, vec![a, b]).unwrap().expect_done();
        }
    });
}

#[test]
fn the_image_keeps_pace_with_writers_that_refill_the_buffer_after_every_piece() {
    let cells = vec![1; FILTER_BYTES];
    let received_bytes = stream_during_writes(|transaction| {
        while !transaction.keyspace().journal.is_congested() {
            write_cells(transaction, KEYS[0], &cells);
            transaction.commit_to_journal();
        }
    });
    assert!(received_bytes < 6 * KEYS.len() * FILTER_BYTES, "{received_bytes} bytes");
}

#[test]
fn a_subscription_to_one_key_gets_an_image_of_a_filter_that_comes_from_other_keys() {
    let [selected, b, c] = KEYS;
    let writes: [&dyn Fn(&mut Transaction); 7] = [
        &|transaction| {
            transaction.rename(b, KeyRef { db: 1, ..selected }).unwrap();
            swap_databases(transaction, 0, 1);
        },
        &|transaction| transaction.copy_filter(b, selected).unwrap().expect_done(),
        &|transaction| transaction.rename(b, selected).unwrap(),
        &|transaction| {
            _ = transaction.combine_filters(Operation::Union, selected, vec![selected, c]).unwrap();
        },
        &|transaction| transaction.rename(selected, b).unwrap(),
        &|transaction| transaction.copy_filter(selected, b).unwrap().expect_done(),
        &|transaction| transaction.apply(&Change::Flush { db: Some(0) }).unwrap(),
    ];
    for (write_index, write) in writes.into_iter().enumerate() {
        // The write comes before the image, in the middle of it, and after it.
        for piece_count in [0, 3, 100] {
            let source = create_source();
            let mut consumer =
                Consumer::new(&source, KeySelector::Key(selected.into()), OverflowPolicy::Cancel);
            for _ in 0..piece_count {
                consumer.read_next(|| ()).unwrap();
            }
            commit(&source, write);
            consumer.read_until_complete();
            let case = format!("write {write_index} after {piece_count} pieces");
            assert!(read_cells(&consumer.copy, selected) == read_cells(&source, selected), "{case}");
            assert!([b, c].into_iter().all(|key| read_cells(&consumer.copy, key).is_none()), "{case}");
        }
    }
}

#[test]
fn a_subscriber_that_overflows_is_cancelled_without_affecting_writers_or_other_subscribers() {
    let [busy_key, idle_key, _] = KEYS;
    let source = create_source();
    let mut slow = Consumer::new(&source, KeySelector::Key(busy_key.into()), OverflowPolicy::Cancel);
    let mut unaffected = Consumer::new(&source, KeySelector::Key(idle_key.into()), OverflowPolicy::Cancel);
    let mut fast = Consumer::new(&source, KeySelector::All, OverflowPolicy::ThrottleWriters);
    for value in 0..8 {
        commit(&source, |transaction| write_cells(transaction, busy_key, &vec![value; FILTER_BYTES]));
        assert!(!source.journal.is_congested());
        fast.read_next(|| ()).unwrap();
    }
    assert_matches!(slow.read_next(|| ()), Err(SubscriberOverflow));
    unaffected.read_until_complete();
    fast.read_until_complete();
    assert_eq!(read_cells(&unaffected.copy, idle_key), read_cells(&source, idle_key));
    assert!(KEYS.into_iter().all(|key| read_cells(&fast.copy, key) == read_cells(&source, key)));
}

#[test]
fn subscriptions_at_different_progress_track_renames_and_copies_independently() {
    let [a, b, c] = KEYS;
    let source = create_source();
    let mut consumers = Vec::new();
    for round in 0..6 {
        consumers.push(Consumer::new(&source, KeySelector::All, OverflowPolicy::ThrottleWriters));
        // The first consumer gets past the scan in the first round, and each later one is further behind.
        let read_count = if round == 0 { STRIPE_COUNT + 3 } else { STRIPE_COUNT / 3 };
        for consumer in &mut consumers {
            for _ in 0..read_count {
                consumer.read_next(|| ()).unwrap();
            }
        }
        commit(&source, |transaction| {
            transaction.rename(a, b).unwrap();
            transaction.copy_filter(c, a).unwrap().expect_done();
            write_cells(transaction, c, &[round; 64]);
        });
    }
    for consumer in &mut consumers {
        consumer.read_until_complete();
        assert!(KEYS.into_iter().all(|key| read_cells(&consumer.copy, key) == read_cells(&source, key)));
    }
}

#[test]
fn swaps_after_every_piece_neither_skip_nor_restart_any_part_of_the_image() {
    const DATABASES: std::ops::Range<u8> = 0..3;
    let source = create_source();
    // Each table of one stripe needs several pieces, so swaps find the scan in the middle of a table.
    let is_in_first_stripe = |bytes: &[u8; 4]| get_stripe_index(source.hash_key(bytes)) == 0;
    let marker_keys: Vec<_> =
        (0..u32::MAX).map(u32::to_le_bytes).filter(is_in_first_stripe).take(200).collect();
    let list_keys = || {
        let names = marker_keys.iter().map(|bytes| &bytes[..]).chain(KEYS.map(|key| key.bytes));
        names.flat_map(|bytes| DATABASES.map(move |db| KeyRef { db, bytes }))
    };
    for key in list_keys().filter(|key| key.bytes.len() > 1) {
        commit(&source, |transaction| transaction.set_marker(key, &[key.db; 4096], None).unwrap());
    }

    let mut rng = fastrand::Rng::with_seed(1);
    let mut consumer = Consumer::new(&source, KeySelector::All, OverflowPolicy::ThrottleWriters);
    while !consumer.read_next(|| ()).unwrap() {
        commit(&source, |transaction| swap_databases(transaction, rng.u8(DATABASES), rng.u8(DATABASES)));
    }
    let read_value = |keyspace, key| {
        Transaction::new(keyspace, &mut TransactionBuffers::default()).read_entry(key, |entry| {
            let entry = entry?;
            Some(
                entry
                    .as_marker()
                    .unwrap_or_else(|| entry.get_any_filter().unwrap().layers()[0].as_bytes())
                    .to_vec(),
            )
        })
    };
    for key in list_keys() {
        assert!(read_value(&source, key) == read_value(&consumer.copy, key), "{key:?}");
    }
    assert!(
        consumer.received_bytes as u64 <= source.memory.used_bytes(),
        "{} bytes",
        consumer.received_bytes
    );
}
