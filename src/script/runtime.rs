//! A server's script cache, and the engine of each event loop.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::cache::ScriptCache;
use super::engine::ScriptEngine;
use super::error::ScriptError;
use super::quota::{MemoryQuota, QuotaShare};
use super::state::LuaState;
use super::status::{RunStatus, kill_oldest_script};
use crate::keyspace::Keyspace;

pub(crate) struct ScriptRuntime {
    pub cache: ScriptCache,
    workers: Box<[CachePadded<ScriptWorker>]>,
}

/// The state of one event loop. It belongs to no thread, because the `standby` thread may run the loop.
pub(crate) struct ScriptWorker {
    /// `None` until the loop's first script. Only one thread runs the loop at a time, so the lock is never contended.
    engine: Mutex<Option<ScriptEngine>>,
    pub status: Arc<RunStatus>,
    /// Covers the changes of the running script.
    pub change_share: QuotaShare,
    value_quota: Arc<MemoryQuota>,
    result_quota: Arc<MemoryQuota>,
}

impl ScriptRuntime {
    pub fn new(keyspace: &Arc<Keyspace>, worker_count: usize) -> Self {
        let [value_quota, change_quota, result_quota] =
            [(); 3].map(|()| Arc::new(MemoryQuota::new(Arc::clone(keyspace))));
        let create_worker = |_| ScriptWorker {
            engine: Mutex::default(),
            status: Arc::default(),
            change_share: QuotaShare::new(&change_quota),
            value_quota: Arc::clone(&value_quota),
            result_quota: Arc::clone(&result_quota),
        };
        Self {
            cache: ScriptCache::default(),
            workers: (0..worker_count).map(create_worker).map(CachePadded::new).collect(),
        }
    }

    #[inline]
    pub fn get_worker(&self, worker_index: usize) -> &ScriptWorker {
        &self.workers[worker_index]
    }

    /// Implements `SCRIPT KILL`.
    pub fn kill_script(&self) -> Result<(), ScriptError> {
        kill_oldest_script(&self.workers.iter().map(|worker| &*worker.status))
    }
}

impl ScriptWorker {
    /// Calls `serve_request` with the loop's engine, and then releases the memory that its script has reserved.
    #[inline]
    pub fn with_engine<E: From<ScriptError>>(
        &self,
        serve_request: impl FnOnce(&mut ScriptEngine) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut guard = self.engine.lock();
        let engine = match &mut *guard {
            Some(engine) => engine,
            missing_engine => missing_engine.insert(self.create_engine()?),
        };
        let result = serve_request(engine);
        self.change_share.release();
        if !engine.finish_request() {
            *guard = None;
        }
        result
    }

    #[cold]
    fn create_engine(&self) -> Result<ScriptEngine, ScriptError> {
        let state = LuaState::new(QuotaShare::new(&self.value_quota), Arc::clone(&self.status))?;
        Ok(ScriptEngine::new(state, QuotaShare::new(&self.result_quota)))
    }
}
