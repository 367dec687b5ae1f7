//! The native half of the class `Filter`, which `lib/filter.js` wraps.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use napi::bindgen_prelude::{AsyncTask, Int8ArraySlice, ObjectFinalize, Uint8Array};
use napi::{Env, Result, Task, Unknown};
use napi_derive::napi;
use sepal_bindings::FilterArguments;
use sepal_filter::{Filter, Removal};

use crate::batch::{split_items, write_results};
use crate::error::{
    CodedResult, create_argument_error, create_file_error, create_filter_error, create_rejection,
};
use crate::item_function::create_item_function;

/// The lock is contended only while `writeAsync` reads the filter on the thread pool.
#[derive(Clone)]
struct SharedFilter(Arc<RwLock<Filter>>);

impl SharedFilter {
    fn lock_shared(&self) -> RwLockReadGuard<'_, Filter> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_exclusive(&self) -> RwLockWriteGuard<'_, Filter> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_file(&self, path: &str) -> CodedResult<()> {
        self.lock_shared().write_file(path).map_err(|error| create_file_error(&error.into(), "write", path))
    }
}

#[napi(object)]
pub struct FilterOptions {
    pub capacity: i64,
    pub error_rate: f64,
    pub kind: Option<String>,
    pub window: Option<i64>,
    pub expansion: Option<i64>,
    pub seed: Option<Uint8Array>,
}

#[napi(object)]
pub struct FilterInfo {
    pub kind: String,
    pub capacity: f64,
    pub error_rate: f64,
    pub item_count: f64,
    pub byte_count: f64,
}

#[napi(custom_finalize)]
pub struct NativeFilter {
    filter: SharedFilter,
    /// The size that V8 was told of. Without it, V8 would see no reason to collect a large, unreachable filter.
    external_bytes: i64,
}

#[napi]
impl NativeFilter {
    #[napi(factory)]
    pub fn create(env: Env, options: FilterOptions) -> Result<Self, &'static str> {
        let arguments = FilterArguments {
            capacity: options.capacity,
            error_rate: options.error_rate,
            kind: options.kind.as_deref(),
            window_seconds: options.window,
            expansion: options.expansion,
            seed: options.seed.as_deref(),
        };
        Ok(Self::wrap_filter(env, arguments.create_filter().map_err(create_argument_error)?))
    }

    #[napi(factory)]
    pub fn read(env: Env, path: String) -> Result<Self, &'static str> {
        Ok(Self::wrap_filter(env, read_file(&path)?))
    }

    #[napi]
    pub fn read_async(path: String) -> AsyncTask<ReadTask> {
        AsyncTask::new(ReadTask { path })
    }

    #[napi]
    pub fn write(&self, path: String) -> Result<(), &'static str> {
        self.filter.write_file(&path)
    }

    #[napi]
    pub fn write_async(&self, path: String) -> AsyncTask<WriteTask> {
        AsyncTask::new(WriteTask { filter: self.filter.clone(), path })
    }

    #[napi]
    pub fn bind_contains<'env>(&self, env: &'env Env) -> Result<Unknown<'env>> {
        let filter = self.filter.clone();
        create_item_function(env, move |item| Ok(filter.lock_shared().contains(item).into()))
    }

    #[napi]
    pub fn bind_add<'env>(&self, env: &'env Env) -> Result<Unknown<'env>> {
        let filter = self.filter.clone();
        create_item_function(env, move |item| {
            Ok(filter.lock_exclusive().insert(item).map_err(create_filter_error)?.into())
        })
    }

    #[napi]
    pub fn bind_remove<'env>(&self, env: &'env Env) -> Result<Unknown<'env>> {
        let filter = self.filter.clone();
        create_item_function(env, move |item| {
            Ok((filter.lock_exclusive().remove(item).map_err(create_filter_error)? == Removal::Removed)
                .into())
        })
    }

    #[napi]
    pub fn contains_many(&self, bytes: &[u8], end_offsets: &[u32], output: Int8ArraySlice) {
        let results = self.filter.lock_shared().contains_many(split_items(bytes, end_offsets));
        write_results(output, results.into_iter().map(i8::from));
    }

    #[napi]
    pub fn add_many(
        &self,
        bytes: &[u8],
        end_offsets: &[u32],
        output: Int8ArraySlice,
    ) -> Result<(), &'static str> {
        let results = self.filter.lock_exclusive().insert_many(split_items(bytes, end_offsets));
        write_results(output, results.map_err(create_filter_error)?.into_iter().map(i8::from));
        Ok(())
    }

    #[napi]
    pub fn enable_scaling(&self, error_rate: f64, expansion: Option<i64>) -> Result<(), &'static str> {
        sepal_bindings::enable_scaling(&mut self.filter.lock_exclusive(), error_rate, expansion)
            .map_err(create_filter_error)
    }

    #[napi]
    pub fn free_expired(&self) -> Result<(), &'static str> {
        self.filter.lock_exclusive().free_expired().map_err(create_filter_error)
    }

    #[napi]
    pub fn get_info(&self) -> FilterInfo {
        let filter = self.filter.lock_shared();
        FilterInfo {
            kind: filter.kind().name().into(),
            capacity: filter.capacity() as f64,
            error_rate: filter.error_rate(),
            item_count: filter.len() as f64,
            byte_count: filter.memory() as f64,
        }
    }

    fn wrap_filter(env: Env, filter: Filter) -> Self {
        let byte_count = filter.memory() as i64;
        let external_bytes = env.adjust_external_memory(byte_count).map_or(0, |_| byte_count);
        Self { filter: SharedFilter(Arc::new(filter.into())), external_bytes }
    }
}

impl ObjectFinalize for NativeFilter {
    fn finalize(self, env: Env) -> Result<()> {
        env.adjust_external_memory(-self.external_bytes).map(drop)
    }
}

fn read_file(path: &str) -> CodedResult<Filter> {
    Filter::read_file(path).map_err(|error| create_file_error(&error, "read", path))
}

pub struct ReadTask {
    path: String,
}

impl Task for ReadTask {
    type Output = CodedResult<Filter>;
    type JsValue = NativeFilter;

    fn compute(&mut self) -> Result<Self::Output> {
        Ok(read_file(&self.path))
    }

    fn resolve(&mut self, env: Env, output: Self::Output) -> Result<NativeFilter> {
        Ok(NativeFilter::wrap_filter(env, output.map_err(|error| create_rejection(env, error))?))
    }
}

pub struct WriteTask {
    filter: SharedFilter,
    path: String,
}

impl Task for WriteTask {
    type Output = CodedResult<()>;
    type JsValue = ();

    fn compute(&mut self) -> Result<Self::Output> {
        Ok(self.filter.write_file(&self.path))
    }

    fn resolve(&mut self, env: Env, output: Self::Output) -> Result<()> {
        output.map_err(|error| create_rejection(env, error))
    }
}
