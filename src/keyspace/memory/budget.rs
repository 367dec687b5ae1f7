//! Enforces `maxmemory`, and allocates and frees large layers without blocking clients.
//!
//! Memory for filters and buffers is reserved before it is allocated. [Overhead](super::overhead) beyond its allowance
//! counts too, so the limit bounds the resident size of the process and not only the sum of the reservations.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};

use sepal_filter::internal::{GrowthReason, LARGE_LAYER_BYTES, Layer, Shape, now_ms};

use super::overhead::{Overhead, ProcessProbe};
use crate::filter::Filter;
use crate::keyspace::error::KeyspaceError;

/// Connections may reserve this much in total even if the budget is exhausted, so that lookups are still served.
const GUARANTEED_BUFFER_BYTES: u64 = 16 << 20;
/// A connection that holds an allowance may keep this much in its buffers without reserving it.
pub(crate) const BUFFER_ALLOWANCE_BYTES: usize = 64 << 10;
/// The allowances add up to this, or to a twentieth of the limit if that is more.
const MIN_ALLOWANCE_POOL_BYTES: u64 = 8 << 20;
const MIN_RECLAIM_INTERVAL_MS: u64 = 100;

pub(crate) struct MemoryBudget {
    used_bytes: AtomicU64,
    /// The part of `used_bytes` that is reserved for connections' buffers.
    buffer_bytes: AtomicU64,
    buffer_allowance_count: AtomicU64,
    limit_bytes: AtomicU64,
    overhead: Overhead,
    last_reclaim_ms: AtomicU64,
    /// Sends large values to a thread that drops them. That thread starts at the first large deletion.
    drop_sender: OnceLock<mpsc::Sender<Box<dyn Send>>>,
}

pub(in crate::keyspace) fn sum_layer_bytes(shapes: &[Shape]) -> u64 {
    shapes.iter().map(Shape::byte_count).sum()
}

/// An upper estimate of the size of the filter's next layer.
#[inline]
pub(in crate::keyspace) fn estimate_max_growth_bytes(filter: &Filter) -> u64 {
    let expanded_bytes = filter.memory().saturating_mul(2 * (u64::from(filter.options().expansion) + 1));
    expanded_bytes.max(filter.options().estimate_regular_layer_bytes())
}

impl MemoryBudget {
    pub(in crate::keyspace) fn new(limit_bytes: u64) -> Self {
        Self {
            used_bytes: AtomicU64::new(0),
            buffer_bytes: AtomicU64::new(0),
            buffer_allowance_count: AtomicU64::new(0),
            limit_bytes: AtomicU64::new(limit_bytes),
            overhead: Overhead::default(),
            last_reclaim_ms: AtomicU64::new(0),
            drop_sender: OnceLock::new(),
        }
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }

    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes.load(Relaxed)
    }

    pub fn set_limit(&self, limit_bytes: u64) {
        self.limit_bytes.store(limit_bytes, Relaxed);
    }

    pub fn buffer_bytes(&self) -> u64 {
        self.buffer_bytes.load(Relaxed)
    }

    pub fn set_process_probe(&self, probe: ProcessProbe) {
        self.overhead.set_probe(probe);
    }

    /// Measures the overhead, and returns it.
    pub fn measure_overhead(&self) -> u64 {
        self.overhead.measure(&self.used_bytes);
        self.overhead.bytes()
    }

    /// Waits until all deleted values are dropped, returns the free pages to the operating system, and measures the
    /// overhead that is left.
    pub fn reclaim_overhead(&self) -> u64 {
        if let Some(drop_sender) = self.drop_sender.get() {
            let (sentinel, sentinel_receiver) = mpsc::channel::<()>();
            let _ = drop_sender.send(Box::new(sentinel));
            let _ = sentinel_receiver.recv();
        }
        self.overhead.reduce(&self.used_bytes);
        self.last_reclaim_ms.store(now_ms(), Relaxed);
        self.overhead.bytes()
    }

    /// The limit, less any overhead beyond its allowance.
    #[inline]
    fn effective_limit(&self) -> u64 {
        let limit_bytes = self.limit_bytes();
        limit_bytes.saturating_sub(self.overhead.excess_bytes(limit_bytes))
    }

    /// The number of bytes that can still be reserved.
    #[inline]
    pub fn free_bytes(&self) -> u64 {
        self.effective_limit().saturating_sub(self.used_bytes())
    }

    /// Whether the filter could add a layer, if it needed one now, or else enlarge its quotient layer by a tenth.
    pub fn can_grow(&self, filter: &Filter, clock: fn() -> u64) -> bool {
        /// With fewer layers than this, no kind of filter is near its layer limit.
        const SAFE_LAYER_COUNT: usize = 16;
        if filter.has_quotient_layer() {
            return filter.memory() / 10 <= self.free_bytes();
        }
        // Planning a layer is far slower than these two checks, which usually decide the result.
        (!self.is_low_for_growth(filter) && filter.layer_count() < SAFE_LAYER_COUNT)
            || filter
                .plan_next_layer(GrowthReason::Capacity, filter.read_clock(clock))
                .is_ok_and(|layer| layer.shape.byte_count() <= self.free_bytes())
    }

    /// Whether the filter's next layer might not fit in the budget, now or by the time that it is needed.
    #[inline]
    pub(in crate::keyspace) fn is_low_for_growth(&self, filter: &Filter) -> bool {
        self.free_bytes() < estimate_max_growth_bytes(filter).saturating_add(self.limit_bytes() / 100)
    }

    /// Whether overhead has brought the resident size to its bound, so even unreserved memory must not grow.
    pub fn is_at_resident_bound(&self) -> bool {
        let has_excess_overhead = || self.effective_limit() < self.limit_bytes();
        if has_excess_overhead() {
            self.measure_overhead_if_stale();
        }
        has_excess_overhead() && self.free_bytes() == 0
    }

    /// Returns whether an allowance was acquired, which must then be [released](Self::release_buffer_allowance).
    pub fn acquire_buffer_allowance(&self) -> bool {
        let max_allowance_count =
            MIN_ALLOWANCE_POOL_BYTES.max(self.limit_bytes() / 20) / BUFFER_ALLOWANCE_BYTES as u64;
        self.buffer_allowance_count
            .try_update(Relaxed, Relaxed, |count| (count < max_allowance_count).then_some(count + 1))
            .is_ok()
    }

    pub fn release_buffer_allowance(&self) {
        self.buffer_allowance_count.fetch_sub(1, Relaxed);
    }

    /// Whether a connection's buffer reservation may change from `old_bytes` to `new_bytes`.
    pub fn can_resize_buffers(&self, old_bytes: u64, new_bytes: u64) -> bool {
        let required_bytes = new_bytes.saturating_sub(old_bytes);
        required_bytes == 0
            || self.buffer_bytes() + required_bytes <= GUARANTEED_BUFFER_BYTES
            || self.ensure_free_bytes(required_bytes).is_ok()
    }

    /// Changes a connection's buffer reservation from `old_bytes` to `new_bytes`, even beyond the limit.
    pub fn resize_buffer_reservation(&self, old_bytes: u64, new_bytes: u64) {
        if old_bytes >= new_bytes + LARGE_LAYER_BYTES {
            self.overhead.add_freed(old_bytes - new_bytes);
        }
        for counter in [&self.used_bytes, &self.buffer_bytes] {
            counter.fetch_add(new_bytes.wrapping_sub(old_bytes), Relaxed);
        }
    }

    /// Reserves memory for the layers, allocates them and makes them resident, which can take seconds. Returns no
    /// layers after an error. The deferred command then gets the same error and reports it.
    pub fn prepare_layers(&self, shapes: &[Shape]) -> Vec<Layer> {
        let layers =
            self.reserve(sum_layer_bytes(shapes)).and_then(|()| self.allocate_reserved_layers(shapes));
        let mut layers = layers.unwrap_or_default();
        layers.iter_mut().for_each(Layer::prefault_pages);
        layers
    }

    /// Allocates layers whose memory is reserved, and releases the reservation if that fails.
    pub(in crate::keyspace) fn allocate_reserved_layers(
        &self,
        shapes: &[Shape],
    ) -> Result<Vec<Layer>, KeyspaceError> {
        let layers: Result<_, _> = shapes.iter().map(|&shape| Layer::allocate(shape)).collect();
        Ok(layers.inspect_err(|_| self.release(sum_layer_bytes(shapes)))?)
    }

    /// Fails if `required_bytes` exceed the budget even without overhead. Unlike [`reserve`](Self::reserve), this never
    /// spends time on measuring or reclaiming overhead.
    pub(in crate::keyspace) fn check_available(&self, required_bytes: u64) -> Result<(), KeyspaceError> {
        let free_bytes = self.limit_bytes().saturating_sub(self.used_bytes());
        if required_bytes <= free_bytes {
            Ok(())
        } else {
            Err(KeyspaceError::MemoryLimit { required_bytes, free_bytes, overhead_bytes: 0 })
        }
    }

    #[inline]
    pub(in crate::keyspace) fn reserve(&self, required_bytes: u64) -> Result<(), KeyspaceError> {
        if self.overhead.is_overdue(self.used_bytes()) {
            self.measure_overhead();
        }
        let add_within_limit = |used_bytes: u64| {
            Some(used_bytes + required_bytes).filter(|&total_bytes| total_bytes <= self.effective_limit())
        };
        while self.used_bytes.try_update(Relaxed, Relaxed, add_within_limit).is_err() {
            self.ensure_free_bytes(required_bytes)?;
        }
        Ok(())
    }

    /// Succeeds if `required_bytes` are free. If only overhead prevents that, it is first measured and then reclaimed.
    #[cold]
    fn ensure_free_bytes(&self, required_bytes: u64) -> Result<(), KeyspaceError> {
        self.check_available(required_bytes)?;
        let was_stale = required_bytes > self.free_bytes() && self.measure_overhead_if_stale();
        // Reclaiming is rate-limited, or each small filter that is created at the limit would stall its event loop.
        let is_reclaim_due =
            || self.last_reclaim_ms.load(Relaxed).abs_diff(now_ms()) >= MIN_RECLAIM_INTERVAL_MS;
        if required_bytes > self.free_bytes()
            && ((was_stale && required_bytes >= LARGE_LAYER_BYTES) || is_reclaim_due())
        {
            self.reclaim_overhead();
        }
        let free_bytes = self.free_bytes();
        if required_bytes <= free_bytes {
            Ok(())
        } else {
            Err(KeyspaceError::MemoryLimit {
                required_bytes,
                free_bytes,
                overhead_bytes: self.overhead.bytes(),
            })
        }
    }

    /// A stale estimate may be too high, so it is replaced before a request is rejected because of it. Returns whether
    /// the estimate was stale.
    fn measure_overhead_if_stale(&self) -> bool {
        let is_stale = self.overhead.is_stale(self.used_bytes());
        if is_stale {
            self.measure_overhead();
        }
        is_stale
    }

    /// Reserves `bytes` even beyond the limit.
    pub(in crate::keyspace) fn force_reserve(&self, bytes: u64) {
        self.used_bytes.fetch_add(bytes, Relaxed);
    }

    pub(in crate::keyspace) fn release(&self, bytes: u64) {
        self.used_bytes.fetch_sub(bytes, Relaxed);
    }

    /// Releases the reservation of `bytes` and drops `value`, on another thread if it is large.
    pub(in crate::keyspace) fn release_and_drop(&self, bytes: u64, value: impl Send + 'static) {
        self.overhead.add_freed(bytes);
        self.release(bytes);
        if bytes >= LARGE_LAYER_BYTES {
            self.last_reclaim_ms.store(0, Relaxed);
            let drop_sender = self.drop_sender.get_or_init(|| {
                let (sender, receiver) = mpsc::channel();
                // If the thread cannot be spawned, `send` fails and drops the value on the calling thread.
                let _ = std::thread::Builder::new()
                    .name("free".into())
                    .spawn(|| receiver.into_iter().for_each(drop));
                sender
            });
            let _ = drop_sender.send(Box::new(value));
        }
    }

    pub(in crate::keyspace) fn release_layers(&self, layers: Vec<Layer>) {
        self.release_and_drop(layers.iter().map(|layer| layer.shape().byte_count()).sum(), layers);
    }
}
