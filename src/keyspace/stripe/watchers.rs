//! The clients that watch keys of one stripe.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::record::{KeyRef, OwnedKey};

/// Maps each watched key to one flag per client, which is set when the key changes.
#[derive(Default)]
pub(crate) struct WatcherRegistry(BTreeMap<OwnedKey, Vec<Arc<AtomicBool>>>);

impl WatcherRegistry {
    pub fn register(&mut self, key: KeyRef, changed_flag: &Arc<AtomicBool>) {
        self.0.entry(key.into()).or_default().push(Arc::clone(changed_flag));
    }

    pub fn unregister(&mut self, key: &OwnedKey, changed_flag: &Arc<AtomicBool>) {
        let Some(flags) = self.0.get_mut(key) else { return };
        flags.retain(|flag| !Arc::ptr_eq(flag, changed_flag));
        if flags.is_empty() {
            self.0.remove(key);
        }
    }

    #[inline]
    pub fn notify(&self, key: KeyRef) {
        if self.0.is_empty() {
            return;
        }
        for flag in self.0.get(&key.into()).into_iter().flatten() {
            flag.store(true, Relaxed);
        }
    }

    pub fn notify_where(&self, is_changed: impl Fn(KeyRef) -> bool) {
        for key in self.0.keys().map(OwnedKey::as_key_ref).filter(|&key| is_changed(key)) {
            self.notify(key);
        }
    }
}
