//! Pins delay the writers of filters that a combine job reads slice by slice, without holding their stripes.
//!
//! A command that would write a pinned key is deferred before it starts. A command that has already started, or that
//! does not declare its keys, proceeds and invalidates the pin, which makes the job start again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ahash::AHashSet;
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct PinRegistry {
    /// Saves writers the lock while there is no pin. A writer that locks a stripe after the job has read from that
    /// stripe sees the new value.
    has_pins: AtomicBool,
    pins: Mutex<Vec<Arc<Pin>>>,
}

struct Pin {
    keys: AHashSet<Box<[u8]>>,
    is_invalidated: AtomicBool,
}

/// Keeps its keys pinned until it is dropped.
pub(super) struct PinGuard {
    registry: Arc<PinRegistry>,
    pin: Arc<Pin>,
}

impl PinRegistry {
    pub fn pin_keys<'k>(self: &Arc<Self>, keys: impl Iterator<Item = &'k [u8]>) -> PinGuard {
        let pin =
            Arc::new(Pin { keys: keys.map(Box::from).collect(), is_invalidated: AtomicBool::new(false) });
        let mut pins = self.pins.lock();
        pins.push(Arc::clone(&pin));
        self.has_pins.store(true, Relaxed);
        PinGuard { registry: Arc::clone(self), pin }
    }

    /// Calls `get_keys` only if there is a pin.
    #[inline]
    pub fn is_any_pinned<'k, K: Iterator<Item = &'k [u8]>>(&self, get_keys: impl FnOnce() -> K) -> bool {
        if !self.has_pins.load(Relaxed) {
            return false;
        }
        let pins = self.pins.lock();
        get_keys().any(|key| pins.iter().any(|pin| pin.keys.contains(key)))
    }

    #[inline]
    pub fn invalidate_key(&self, key: &[u8]) {
        if self.has_pins.load(Relaxed) {
            self.invalidate_where(|pin| pin.keys.contains(key));
        }
    }

    pub fn invalidate_all(&self) {
        self.invalidate_where(|_| true);
    }

    #[cold]
    fn invalidate_where(&self, is_affected: impl Fn(&Pin) -> bool) {
        for pin in self.pins.lock().iter().filter(|pin| is_affected(pin)) {
            pin.is_invalidated.store(true, Relaxed);
        }
    }
}

impl PinGuard {
    /// Whether a pinned key has changed since the previous call.
    pub fn take_invalidation(&self) -> bool {
        self.pin.is_invalidated.swap(false, Relaxed)
    }
}

impl Drop for PinGuard {
    fn drop(&mut self) {
        let mut pins = self.registry.pins.lock();
        pins.retain(|pin| !Arc::ptr_eq(pin, &self.pin));
        self.registry.has_pins.store(!pins.is_empty(), Relaxed);
    }
}
