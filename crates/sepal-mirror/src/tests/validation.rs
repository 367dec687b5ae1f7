//! The conditions under which lookups answer, and changes that a correct server never sends.

use std::assert_matches;
use std::num::NonZeroU64;

use sepal_filter::Kind;
use sepal_filter::internal::MirrorChange;

use super::create_seeded_rng;
use super::recorder::{ALL_KINDS, Recorder, WINDOW, confirm_forever, generate_items};
use crate::clock::{ServerClock, Time};
use crate::error::Error;
use crate::filter_copy::FilterCopy;
use crate::lookup::{Answer, LookupState};

fn apply_change(copy: &mut FilterCopy, change: &MirrorChange) -> Result<(), Error> {
    let mut changes = Vec::new();
    change.encode(&mut changes);
    copy.apply_transaction(copy.position().unwrap().sequence + 1, &changes)
}

#[test]
fn lookups_need_a_seal_an_unexpired_key_and_a_current_lease() {
    let recorder = Recorder::new(Kind::Plain, 100, 1);
    let lookups = LookupState::default();
    let mut copy = recorder.create_copy(&lookups);
    for (change, expected) in [
        (MirrorChange::SetSealed(false), Answer::Unknown),
        (MirrorChange::SetExpiry(NonZeroU64::new(recorder.now_ms + 3_600_000)), Answer::Unknown),
        (MirrorChange::SetSealed(true), Answer::Absent),
        (MirrorChange::SetExpiry(NonZeroU64::new(recorder.now_ms - 1)), Answer::Unknown),
        (MirrorChange::SetExpiry(None), Answer::Absent),
    ] {
        apply_change(&mut copy, &change).unwrap();
        assert_eq!(lookups.look_up_item(b"item"), expected, "after {change:?}");
    }
    copy.confirm(Time::now(), ServerClock::default());
    assert_eq!(lookups.look_up_item(b"item"), Answer::Unknown);
}

#[test]
fn a_window_expires_by_the_servers_clock() {
    let mut recorder = Recorder::new(WINDOW, 100, 1);
    recorder.insert(&[[1; 8]]);
    recorder.commit();
    let lookups = LookupState::default();
    let mut copy = recorder.create_copy(&lookups);
    copy.apply_transaction(1, &recorder.transactions[0].changes).unwrap();
    for (elapsed_minutes, expected) in [(60, Answer::MaybePresent), (76, Answer::Absent)] {
        confirm_forever(&mut copy, recorder.now_ms + elapsed_minutes * 60_000);
        assert_eq!(lookups.look_up_item(&[1; 8]), expected);
    }
}

#[test]
fn a_sequence_gap_and_an_oversized_layer_are_rejected() {
    let recorder = Recorder::new(Kind::Plain, 100, 1);
    let lookups = LookupState::default();
    let mut copy = recorder.create_copy(&lookups);
    assert_matches!(copy.apply_transaction(2, &[]), Err(Error::Protocol(_)));
    let mut header = recorder.filter.layers()[0].header();
    header.shape.line_count = 1 << 30;
    assert_matches!(apply_change(&mut copy, &MirrorChange::AddLayer(header)), Err(Error::TooLarge { .. }));
    header.shape.line_count = u64::MAX;
    assert_matches!(apply_change(&mut copy, &MirrorChange::AddLayer(header)), Err(Error::Protocol(_)));
}

#[test]
fn corrupted_changes_cause_no_panic() {
    let mut rng = create_seeded_rng();
    for kind in ALL_KINDS {
        let mut recorder = Recorder::new(kind, 8, 1);
        let items = generate_items(&mut rng, 40);
        recorder.insert(&items);
        if kind.removes() {
            recorder.remove(&items);
        }
        recorder.commit();
        let mut rejected_count = 0;
        for _ in 0..3000 {
            let mut changes = recorder.transactions[0].changes.clone();
            for _ in 0..rng.usize(1..4) {
                let index = rng.usize(..changes.len());
                let flipped = changes[index] ^ 1 << rng.u8(..8);
                changes[index] = rng.choice([0, 1, 7, 0xff, flipped]).unwrap();
            }
            let lookups = LookupState::default();
            let mut copy = recorder.create_copy(&lookups);
            rejected_count += usize::from(copy.apply_transaction(1, &changes).is_err());
            lookups.look_up_items(items.iter(), drop);
        }
        assert!(rejected_count > 0, "{kind:?}");
    }
}
