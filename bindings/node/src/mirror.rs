//! The native half of the class `Mirror`, which `lib/mirror.js` wraps.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread;

use napi::bindgen_prelude::{Int8ArraySlice, Object};
use napi::{Env, Result, Unknown};
use napi_derive::napi;
use sepal_bindings::{ConnectError, MirrorArguments, MirrorRegistry, parse_seconds};
use sepal_mirror::Mirror;

use crate::batch::{split_items, write_results};
use crate::error::{create_argument_error, create_mirror_error, create_rejection};
use crate::item_function::create_item_function;

thread_local! {
    /// Each worker thread has its own `exit` event.
    static REGISTRY: RefCell<MirrorRegistry> = const { RefCell::new(MirrorRegistry::new()) };
}

#[napi(object)]
pub struct MirrorOptions {
    pub max_staleness: Option<f64>,
    pub max_bytes: Option<i64>,
    pub timeout: Option<f64>,
    pub tls_ca_cert_file: Option<String>,
    pub tls_cert_file: Option<String>,
    pub tls_key_file: Option<String>,
}

#[napi(object, use_nullable = true)]
pub struct MirrorStatus {
    pub state: String,
    pub last_error: Option<String>,
    pub byte_count: f64,
    pub sync_count: f64,
    pub resume_count: f64,
}

#[napi]
pub struct NativeMirror {
    mirror: Arc<Mirror>,
}

#[napi]
impl NativeMirror {
    #[napi(factory)]
    pub fn connect(url: String, key: &[u8], options: MirrorOptions) -> Result<Self, &'static str> {
        let arguments = MirrorArguments {
            max_staleness_seconds: options.max_staleness,
            max_bytes: options.max_bytes,
            timeout_seconds: options.timeout,
            tls_ca_cert_file: options.tls_ca_cert_file.map(Into::into),
            tls_cert_file: options.tls_cert_file.map(Into::into),
            tls_key_file: options.tls_key_file.map(Into::into),
        };
        let mirror = arguments.connect(&url, key).map_err(|error| match error {
            ConnectError::Mirror(sepal_mirror::Error::StartThread(_)) => create_mirror_error(error),
            _ => create_argument_error(error),
        })?;
        REGISTRY.with_borrow_mut(|registry| registry.register(&mirror));
        Ok(Self { mirror })
    }

    #[napi]
    pub fn close_all() {
        REGISTRY.take().close_all();
    }

    #[napi]
    pub fn bind_guard<'env>(&self, env: &'env Env) -> Result<Unknown<'env>> {
        let mirror = Arc::clone(&self.mirror);
        create_item_function(env, move |item| Ok(mirror.guard(item) as i32))
    }

    #[napi]
    pub fn guard_many(&self, bytes: &[u8], end_offsets: &[u32], output: Int8ArraySlice) {
        let answers = self.mirror.guard_many(split_items(bytes, end_offsets));
        write_results(output, answers.into_iter().map(|answer| answer as i8));
    }

    /// Waits on a thread of its own. A few long waits would occupy libuv's entire thread pool.
    #[napi]
    pub fn wait_until_ready<'env>(&self, env: &'env Env, timeout_seconds: f64) -> Result<Object<'env>> {
        let timeout = parse_seconds("timeout", timeout_seconds)
            .map_err(|error| create_rejection(*env, create_argument_error(error)))?;
        let (deferred, promise) = env.create_deferred()?;
        let mirror = Arc::clone(&self.mirror);
        thread::Builder::new().name("sepal-wait".into()).spawn(move || {
            let result = mirror.wait_until_ready(timeout);
            deferred.resolve(move |env| {
                result.map_err(|error| create_rejection(env, create_mirror_error(error)))
            });
        })?;
        Ok(promise)
    }

    #[napi]
    pub fn get_status(&self) -> MirrorStatus {
        let status = self.mirror.status();
        MirrorStatus {
            state: status.state.as_str().into(),
            last_error: status.last_error.map(|error| error.to_string()),
            byte_count: status.byte_count as f64,
            sync_count: status.sync_count as f64,
            resume_count: status.resume_count as f64,
        }
    }

    #[napi]
    pub fn close(&self) {
        self.mirror.close();
    }
}
