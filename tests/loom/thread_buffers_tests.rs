//! Merges return every append exactly once, after those that it follows, and in the merge that its stamp promises.

use std::sync::Arc;

use loom::thread::{self, JoinHandle};

use crate::primitives::{Mutex, set_thread_index};
use crate::thread_buffers::{Merger, ThreadBuffers};

const START_POSITION: u64 = 100;

/// The bytes of an append, which occur in no other, and its stamp.
type Append = (&'static [u8], u64);

struct Stream {
    buffers: Arc<ThreadBuffers>,
    /// Stands for a stripe. It has the appends that were made under its lock, in their order.
    stripe: Arc<Mutex<Vec<Append>>>,
    merger: Merger,
    merged_bytes: Vec<u8>,
    merge_ends: Vec<u64>,
}

impl Stream {
    fn new() -> Self {
        let buffers = ThreadBuffers::default();
        buffers.seek(START_POSITION);
        Self {
            buffers: Arc::new(buffers),
            stripe: Arc::new(Mutex::new(Vec::new())),
            merger: Merger::default(),
            merged_bytes: Vec::new(),
            merge_ends: vec![START_POSITION],
        }
    }

    /// The thread appends `free_record` with no lock, and then `locked_record` under the stripe's lock.
    fn spawn_writer(
        &self,
        thread_index: usize,
        free_record: Option<&'static [u8]>,
        locked_record: &'static [u8],
    ) -> JoinHandle<Option<Append>> {
        let (buffers, stripe) = (Arc::clone(&self.buffers), Arc::clone(&self.stripe));
        thread::spawn(move || {
            set_thread_index(thread_index);
            let free_append = free_record.map(|record| (record, buffers.try_append(record, 0).unwrap()));
            let mut stripe = stripe.lock();
            let preceding_stamp = stripe.last().map_or(0, |&(_, stamp)| stamp);
            stripe.push((locked_record, buffers.try_append(locked_record, preceding_stamp).unwrap()));
            free_append
        })
    }

    /// Merges the buffers, and then appends `record` at an exact position.
    fn merge_and_append(&mut self, record: &[u8]) {
        let (merge, end_position) = self.buffers.merge_and_reserve(&mut self.merger, record.len());
        for bytes in [merge, record] {
            self.merged_bytes.extend_from_slice(bytes);
            self.merge_ends.push(START_POSITION + self.merged_bytes.len() as u64);
        }
        assert_eq!(self.merge_ends.last(), Some(&end_position));
    }

    /// Returns the position after the only occurrence of the append, and asserts that its stamp is in the same merge.
    fn locate_append(&self, (record, stamp): Append) -> u64 {
        let is_part_of_record = |byte: &&u8| record.contains(byte);
        assert_eq!(self.merged_bytes.iter().filter(is_part_of_record).count(), record.len());
        let offset = self.merged_bytes.windows(record.len()).position(|bytes| bytes == record).unwrap();
        let end_position = START_POSITION + (offset + record.len()) as u64;
        let find_merge_end = |position| self.merge_ends.iter().find(|&&merge_end| merge_end >= position);
        assert_eq!(find_merge_end(stamp), find_merge_end(end_position));
        end_position
    }

    fn join_and_check(mut self, writers: impl IntoIterator<Item = JoinHandle<Option<Append>>>) {
        let free_appends: Vec<_> = writers.into_iter().filter_map(|writer| writer.join().unwrap()).collect();
        self.merge_and_append(b"");
        assert_eq!(self.buffers.try_get_end_position(), self.merge_ends.last().copied());
        for append in free_appends {
            self.locate_append(append);
        }
        assert!(self.stripe.lock().iter().map(|&append| self.locate_append(append)).is_sorted());
    }
}

#[test]
fn a_merge_beside_two_writers_keeps_the_order_of_their_stripe() {
    loom::model(|| {
        let mut stream = Stream::new();
        let writers = [stream.spawn_writer(0, Some(b"aaaaa"), b"bb"), stream.spawn_writer(1, None, b"c")];
        stream.merge_and_append(b"ddd");
        stream.join_and_check(writers);
    });
}

#[test]
fn consecutive_merges_beside_a_writer_get_each_append_once() {
    loom::model(|| {
        let mut stream = Stream::new();
        let writer = stream.spawn_writer(0, Some(b"a"), b"bb");
        stream.merge_and_append(b"");
        stream.merge_and_append(b"ccc");
        stream.join_and_check([writer]);
    });
}

#[test]
fn the_end_position_includes_the_appends_to_a_stripe_that_the_caller_has_locked() {
    loom::model(|| {
        let mut stream = Stream::new();
        let writer = stream.spawn_writer(0, None, b"aa");
        let (buffers, stripe) = (Arc::clone(&stream.buffers), Arc::clone(&stream.stripe));
        let observer = thread::spawn(move || {
            let last_stamp = stripe.lock().last().map_or(0, |&(_, stamp)| stamp);
            assert!(buffers.try_get_end_position().is_none_or(|end_position| end_position >= last_stamp));
            None
        });
        stream.merge_and_append(b"");
        stream.join_and_check([writer, observer]);
    });
}

#[test]
fn a_full_buffer_and_a_thread_without_an_index_append_nothing() {
    loom::model(|| {
        let buffers = ThreadBuffers::default();
        assert_eq!(buffers.try_append(b"a", 0), None);
        set_thread_index(0);
        assert_eq!(buffers.try_append(&vec![0; 1 << 20], 0), None);
        assert_eq!(buffers.try_get_end_position(), Some(0));
    });
}
