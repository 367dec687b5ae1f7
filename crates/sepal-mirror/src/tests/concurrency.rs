//! Lookups while another thread applies changes.

use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use sepal_filter::Kind;

use super::create_seeded_rng;
use super::recorder::{ALL_KINDS, Item, Recorder, confirm_forever, generate_items};
use crate::filter_copy::{FilterCopy, StreamPosition};
use crate::lookup::{Answer, LookupState};

const CAPACITY: usize = 256;
const ROUND_COUNT: usize = 4000;

fn look_up_all(lookups: &LookupState, items: &[Item], is_batch: bool) -> Vec<Answer> {
    let mut answers = Vec::new();
    if is_batch {
        lookups.look_up_items(items.iter(), |answer| answers.push(answer));
    } else {
        answers.extend(items.iter().map(|item| lookups.look_up_item(item)));
    }
    answers
}

/// Runs `write` while one thread looks `present_items` up singly and another in batches.
fn assert_never_absent_during(lookups: &LookupState, present_items: &[Item], write: impl FnOnce()) {
    /// Also stops the readers if `write` panics.
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let (is_done, start) = (AtomicBool::new(false), Barrier::new(3));
    let read = |is_batch| {
        start.wait();
        while !is_done.load(Relaxed) {
            let answers = look_up_all(lookups, present_items, is_batch);
            assert!(!answers.contains(&Answer::Absent), "a present item was absent; is_batch: {is_batch}");
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| read(false));
        scope.spawn(|| read(true));
        let _stop = StopOnDrop(&is_done);
        start.wait();
        write();
    });
}

fn apply_transaction(copy: &mut FilterCopy, recorder: &Recorder, index: usize) {
    let transaction = &recorder.transactions[index];
    copy.apply_transaction(index as u64 + 1, &transaction.changes).unwrap();
    confirm_forever(copy, transaction.server_time_ms);
}

/// The first transaction must insert `present_items`.
fn replay_under_lookups(recorder: &Recorder, present_items: &[Item], other_items: &[Item]) {
    let lookups = LookupState::default();
    let mut copy = recorder.create_copy(&lookups);
    apply_transaction(&mut copy, recorder, 0);
    assert_never_absent_during(&lookups, present_items, || {
        (1..recorder.transactions.len()).for_each(|index| apply_transaction(&mut copy, recorder, index));
    });
    assert_eq!(copy.byte_count(), recorder.filter.to_header().byte_count());
    let items = [present_items, other_items].concat();
    let to_answer = |is_present| if is_present { Answer::MaybePresent } else { Answer::Absent };
    let expected: Vec<_> = recorder.contains_many(&items).into_iter().map(to_answer).collect();
    assert!(expected.contains(&Answer::Absent));
    for is_batch in [false, true] {
        assert!(
            look_up_all(&lookups, &items, is_batch) == expected,
            "the copy differs; is_batch: {is_batch}"
        );
    }
}

/// The filter is small and nearly full, so cuckoo insertions evict often. It also grows and shrinks.
#[test]
fn no_kind_misses_an_item_during_growth_evictions_removals_and_expiry() {
    let mut rng = create_seeded_rng();
    for kind in ALL_KINDS {
        println!("{kind:?}");
        let mut recorder = Recorder::new(kind, CAPACITY as u64, rng.u64(..));
        let present_items = generate_items(&mut rng, CAPACITY / 2);
        let mut other_items = generate_items(&mut rng, 2000);
        recorder.insert(&present_items);
        recorder.commit();
        for round in 0..ROUND_COUNT {
            let max_item_count = if !kind.removes() {
                10
            } else if round % 50 == 0 {
                2 * CAPACITY
            } else {
                CAPACITY / 2
            };
            let item_count = rng.usize(max_item_count * 3 / 4..=max_item_count);
            let items = generate_items(&mut rng, item_count);
            recorder.insert(&items);
            recorder.commit();
            if kind.removes() {
                recorder.remove(&items);
            } else if matches!(kind, Kind::Window { .. }) {
                recorder.now_ms += 60_000;
                recorder.insert(&present_items);
            }
            recorder.commit();
            other_items.extend(&items[..3]);
        }
        replay_under_lookups(&recorder, &present_items, &other_items);
    }
}

#[test]
fn an_item_that_a_transaction_removes_and_inserts_again_is_never_absent() {
    let mut rng = create_seeded_rng();
    for kind in ALL_KINDS.into_iter().filter(|kind| kind.removes()) {
        println!("{kind:?}");
        let mut recorder = Recorder::new(kind, CAPACITY as u64, rng.u64(..));
        let present_items = generate_items(&mut rng, 20);
        recorder.insert(&present_items);
        recorder.commit();
        for round in 0..ROUND_COUNT {
            // Filling the first layer in between makes some items return in a layer that the transaction adds.
            let filler = generate_items(&mut rng, if round % 500 == 0 { 2 * CAPACITY } else { 0 });
            recorder.remove(&present_items);
            recorder.insert(&filler);
            recorder.insert(&present_items);
            recorder.remove(&filler);
            recorder.commit();
        }
        replay_under_lookups(&recorder, &present_items, &generate_items(&mut rng, 1000));
    }
}

#[test]
fn replacing_the_copy_never_exposes_a_partial_image_or_another_hash_function() {
    let mut rng = create_seeded_rng();
    let present_items = generate_items(&mut rng, 300);
    let recorders = ALL_KINDS.map(|kind| {
        let mut recorder = Recorder::new(kind, 100, rng.u64(..));
        recorder.insert(&present_items);
        recorder
    });
    let lookups = LookupState::default();
    let mut copy = FilterCopy::new(&lookups, u64::MAX);
    assert_never_absent_during(&lookups, &present_items, || {
        for Recorder { filter, now_ms, .. } in recorders.iter().cycle().take(10 * recorders.len()) {
            copy.discard();
            copy.allocate_filter(&filter.to_header(), true, None).unwrap();
            for (layer_index, layer) in (0..).zip(filter.layers()) {
                // The odd length exercises unaligned writes.
                for slice in layer.iter_slices(61) {
                    copy.write_image_piece(layer_index, slice.offset, &slice.bytes).unwrap();
                }
            }
            copy.complete_sync(StreamPosition { stream_id: 1, sequence: 0 });
            assert_eq!(lookups.look_up_item(&present_items[0]), Answer::Unknown);
            confirm_forever(&mut copy, *now_ms);
            assert_eq!(look_up_all(&lookups, &present_items, true), [Answer::MaybePresent; 300]);
        }
    });
}

/// Without a concurrent write, no lookup may be `Unknown`, so every transaction must end with its tags unlocked.
#[test]
fn every_lookup_is_answered_between_transactions() {
    let mut rng = create_seeded_rng();
    for kind in [Kind::Counting, Kind::Cuckoo, Kind::ClassicCuckoo] {
        let mut recorder = Recorder::new(kind, CAPACITY as u64, rng.u64(..));
        let lookups = LookupState::default();
        let mut copy = recorder.create_copy(&lookups);
        let absent_items = generate_items(&mut rng, 2000);
        for index in 0..20 {
            let items = generate_items(&mut rng, CAPACITY);
            recorder.insert(&items);
            recorder.remove(&items[..CAPACITY / 2]);
            recorder.insert(&items[..index % 2]);
            recorder.commit();
            apply_transaction(&mut copy, &recorder, index);
            assert!(
                !look_up_all(&lookups, &absent_items, index % 4 < 2).contains(&Answer::Unknown),
                "{kind:?}"
            );
        }
    }
}
