//! The times at which the expiry sweep visits the parts of a table. An *id* is the number of a slot or of a block.
//!
//! An id has at most one deadline. A deadline may be too early, in which case the sweep only sets the next one.

use std::collections::BTreeSet;

use ahash::AHashMap;

/// An empty index has no allocation, and costs one branch.
#[derive(Default)]
pub(super) struct DeadlineIndex(Option<Box<Deadlines>>);

#[derive(Default)]
struct Deadlines {
    /// Unix times in milliseconds, with their ids.
    by_time: BTreeSet<(u64, u32)>,
    by_id: AHashMap<u32, u64>,
}

impl DeadlineIndex {
    #[inline]
    pub fn set(&mut self, id: u32, deadline: Option<u64>) {
        if deadline.is_some() || self.0.is_some() {
            self.0.get_or_insert_default().set(id, deadline);
            self.0.take_if(|deadlines| deadlines.by_time.is_empty());
        }
    }

    /// Sets the deadline of `id`, unless it has an earlier one.
    pub fn advance_to(&mut self, id: u32, deadline: u64) {
        let old_deadline = self.0.as_ref().and_then(|deadlines| deadlines.by_id.get(&id));
        if old_deadline.is_none_or(|&old_deadline| deadline < old_deadline) {
            self.set(id, Some(deadline));
        }
    }

    pub fn earliest_deadline(&self) -> Option<u64> {
        self.0.as_ref()?.by_time.first().map(|&(deadline, _)| deadline)
    }

    /// The ids whose deadline is at or before `now`, earliest first.
    pub fn iter_due_ids(&self, now: u64) -> impl Iterator<Item = u32> {
        let deadlines = self.0.iter().flat_map(|deadlines| &deadlines.by_time);
        deadlines.map_while(move |&(deadline, id)| (deadline <= now).then_some(id))
    }
}

impl Deadlines {
    fn set(&mut self, id: u32, deadline: Option<u64>) {
        let old_deadline = match deadline {
            Some(deadline) => self.by_id.insert(id, deadline),
            None => self.by_id.remove(&id),
        };
        if old_deadline != deadline {
            if let Some(old_deadline) = old_deadline {
                self.by_time.remove(&(old_deadline, id));
            }
            self.by_time.extend(deadline.map(|deadline| (deadline, id)));
        }
    }
}
