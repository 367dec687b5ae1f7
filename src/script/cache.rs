//! The compiled scripts, which all event loops share. A loop reads this cache only the first time that it runs a script.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ahash::AHashMap;
use parking_lot::Mutex;

use super::compiler::compile_source;
use super::error::ScriptError;
use super::key_usage::{CallClassifier, ScriptProfile, analyze_script};
use super::limits::MAX_SOURCE_BYTES;

const MAX_CACHED_BYTES: usize = 16 << 20;
/// The bytes that a cached script is charged in addition to its source or bytecode.
const SCRIPT_OVERHEAD_BYTES: usize = 1 << 10;

/// SHA-1 in lower-case hexadecimal.
pub(crate) type Digest = [u8; 40];

pub(crate) fn parse_digest(text: &[u8]) -> Option<Digest> {
    Digest::try_from(text).ok().map(|digest| digest.map(|digit| digit.to_ascii_lowercase()))
}

pub(super) fn compute_digest(bytes: &[u8]) -> Digest {
    let hash = sha1_smol::Sha1::from(bytes).digest().bytes();
    let get_nibble =
        |index: usize| if index.is_multiple_of(2) { hash[index / 2] >> 4 } else { hash[index / 2] & 0xf };
    std::array::from_fn(|index| b"0123456789abcdef"[usize::from(get_nibble(index))])
}

pub(super) struct CompiledScript {
    pub digest: Digest,
    pub bytecode: Box<[u8]>,
    pub profile: ScriptProfile,
    pub charged_bytes: usize,
    /// Whether the script was cached by `SCRIPT LOAD`, which exempts it from eviction.
    is_pinned: AtomicBool,
    is_removed: AtomicBool,
}

impl CompiledScript {
    /// Whether the script has been evicted or flushed. An engine that has loaded it checks this before each run.
    #[inline]
    pub fn is_removed(&self) -> bool {
        self.is_removed.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct ScriptCache(Mutex<CacheContents>);

#[derive(Default)]
struct CacheContents {
    scripts: AHashMap<Digest, Arc<CompiledScript>>,
    /// Eviction candidates, oldest first. A client that used `EVAL` sends its script again after `NOSCRIPT`.
    eviction_queue: VecDeque<Arc<CompiledScript>>,
    cached_bytes: usize,
}

impl ScriptCache {
    pub fn contains(&self, digest: &Digest) -> bool {
        self.find_script(digest).is_some()
    }

    /// Caches `source` until the next flush.
    pub fn pin_script(&self, source: &[u8], classify_call: CallClassifier) -> Result<Digest, ScriptError> {
        Ok(self.add_script(source, true, classify_call)?.digest)
    }

    pub fn flush(&self) {
        let mut contents = self.0.lock();
        for script in std::mem::take(&mut *contents).scripts.values() {
            script.is_removed.store(true, Relaxed);
        }
    }

    pub(super) fn find_script(&self, digest: &Digest) -> Option<Arc<CompiledScript>> {
        self.0.lock().scripts.get(digest).cloned()
    }

    /// Compiles and caches `source`, unless it is already cached. With `is_pinned`, it is never evicted.
    pub(super) fn add_script(
        &self,
        source: &[u8],
        is_pinned: bool,
        classify_call: CallClassifier,
    ) -> Result<Arc<CompiledScript>, ScriptError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(ScriptError::SourceTooLong);
        }
        let digest = compute_digest(source);
        if let Some(script) = self.0.lock().find_and_pin(&digest, is_pinned) {
            return Ok(script);
        }
        // The lock is not held meanwhile, so two threads may compile the same script.
        let bytecode = compile_source(source)?;
        let script = Arc::new(CompiledScript {
            digest,
            profile: analyze_script(source, classify_call),
            charged_bytes: SCRIPT_OVERHEAD_BYTES + source.len().max(bytecode.len()),
            bytecode: bytecode.into(),
            is_pinned: is_pinned.into(),
            is_removed: false.into(),
        });
        let mut contents = self.0.lock();
        contents.find_and_pin(&digest, is_pinned).map_or_else(|| contents.insert(script), Ok)
    }
}

impl CacheContents {
    fn find_and_pin(&mut self, digest: &Digest, is_pinned: bool) -> Option<Arc<CompiledScript>> {
        let script = self.scripts.get(digest)?;
        script.is_pinned.fetch_or(is_pinned, Relaxed);
        Some(Arc::clone(script))
    }

    fn insert(&mut self, script: Arc<CompiledScript>) -> Result<Arc<CompiledScript>, ScriptError> {
        while self.cached_bytes + script.charged_bytes > MAX_CACHED_BYTES {
            let oldest = self.eviction_queue.pop_front().ok_or(ScriptError::CacheFull)?;
            if !oldest.is_pinned.load(Relaxed) {
                oldest.is_removed.store(true, Relaxed);
                self.scripts.remove(&oldest.digest);
                self.cached_bytes -= oldest.charged_bytes;
            }
        }
        self.cached_bytes += script.charged_bytes;
        self.eviction_queue.push_back(Arc::clone(&script));
        self.scripts.insert(script.digest, Arc::clone(&script));
        Ok(script)
    }
}
