//! The operations for mirrors that need both the keyspace and its [registry](crate::keyspace::mirrors::registry).

use std::time::Duration;

use sepal_filter::internal::now_ms;

use crate::keyspace::mirrors::wait::MirrorWait;
use crate::keyspace::store::Keyspace;
use crate::keyspace::stripe::get_stripe_index;
use crate::keyspace::transaction::Transaction;
use crate::record::Change;

const MAINTENANCE_INTERVAL_MS: u64 = 500;

impl Keyspace {
    /// See [`MirrorRegistry::inherit_leases`](crate::keyspace::mirrors::registry::MirrorRegistry::inherit_leases).
    pub fn inherit_mirror_leases(&self) {
        self.mirrors.inherit_leases(self.journal.end_position());
        self.schedule_mirror_maintenance();
    }

    /// Wakes the expiry sweep, which also maintains the mirrors' state, unless there is no such state.
    pub fn schedule_mirror_maintenance(&self) {
        if self.mirrors.is_in_use() {
            self.expiry.schedule_sweep(now_ms() + MAINTENANCE_INTERVAL_MS);
        }
    }

    /// Records that leases of `lease_ms` will be granted, and returns a journal position that includes the record.
    /// The node must be allowed to write.
    pub fn record_mirror_lease(&self, lease_ms: u32) -> u64 {
        self.mirrors.record_lease(lease_ms, |lease_ms| self.commit_mirror_lease(lease_ms))
    }

    /// Records that no mirror holds a lease, if that is so and none has been granted for `min_idle_time`. The next
    /// process or primary then need not wait. The node must be allowed to write.
    pub fn clear_unused_mirror_lease(&self, min_idle_time: Duration) {
        self.mirrors.clear_record_if_unused(min_idle_time, |lease_ms| self.commit_mirror_lease(lease_ms));
    }

    /// Frees the histories that no mirror needs. It never waits for a stripe.
    pub fn collect_mirror_garbage(&self) {
        self.mirrors.collect_garbage(|feed| {
            let stripe = self.stripes[get_stripe_index(feed.key_hash)].try_write();
            stripe.map(|mut stripe| stripe.feeds.remove(feed)).is_some()
        });
    }

    pub(in crate::keyspace) fn commit_mirror_lease(&self, lease_ms: u32) -> u64 {
        self.apply_global_change(&Change::SetMirrorLease { lease_ms });
        self.journal.end_position()
    }
}

impl Transaction<'_> {
    /// Whether the replies to the committed writes may have to wait for mirrors.
    #[inline]
    pub fn has_mirror_waits(&self) -> bool {
        self.locks.feed_publisher.as_ref().is_some_and(|publisher| !publisher.waits.is_empty())
            || self.keyspace().mirrors.has_inherited_leases()
    }

    /// Appends to `waits` what the replies to the writes since the previous call must wait for.
    #[cold]
    pub fn take_mirror_waits(&mut self, waits: &mut Vec<MirrorWait>) {
        let mirrors = &self.keyspace().mirrors;
        let inherited_wait =
            mirrors.has_inherited_leases().then(|| mirrors.create_inherited_wait()).flatten();
        let key_waits = self.locks.feed_publisher.iter_mut().flat_map(|publisher| publisher.waits.drain(..));
        key_waits.chain(inherited_wait).for_each(|wait| wait.append_to(waits));
    }
}
