//! One event loop's Luau state, and the scripts that it has loaded from the shared cache.

use std::sync::Arc;

use ahash::AHashMap;

use super::cache::{CompiledScript, ScriptCache, parse_digest};
use super::convert::{ResultWriter, ReusableTables, convert_strings};
use super::error::ScriptError;
use super::key_usage::{CallClassifier, KeyUsage};
use super::quota::{ALLOWANCE_BYTES, QuotaShare};
use super::redis_library::{COMMAND_RUNNER, CommandRunner};
use super::state::{FunctionReference, LuaState};
use crate::resp::{Args, ReplyBuffer};

/// An engine that holds more than this after a request is replaced, which frees its garbage, the scripts that have
/// left the cache, and whatever their closures have captured. The next script thus has half of the allowance left.
const MAX_IDLE_BYTES: usize = ALLOWANCE_BYTES / 2;

/// How a request names its script.
#[derive(Clone, Copy)]
pub(crate) enum ScriptName<'a> {
    Source(&'a [u8]),
    Digest(&'a [u8]),
}

/// A script in the engine that has loaded it.
#[derive(Clone, Copy)]
pub(crate) struct ScriptId(usize);

struct LoadedScript {
    script: Arc<CompiledScript>,
    function: FunctionReference,
}

pub(crate) struct ScriptEngine {
    state: LuaState,
    result_share: QuotaShare,
    key_tables: ReusableTables,
    argument_tables: ReusableTables,
    scripts: Vec<LoadedScript>,
    /// The keys are as the requests had them, so a known script needs neither SHA-1 nor a conversion to lower case.
    ids_by_source: AHashMap<Box<[u8]>, ScriptId>,
    ids_by_digest: AHashMap<Box<[u8]>, ScriptId>,
    /// The size of the sources and bytecode that this engine keeps outside its state.
    retained_bytes: usize,
}

impl ScriptEngine {
    pub(super) fn new(state: LuaState, result_share: QuotaShare) -> Self {
        Self {
            state,
            result_share,
            key_tables: ReusableTables::default(),
            argument_tables: ReusableTables::default(),
            scripts: Vec::new(),
            ids_by_source: AHashMap::new(),
            ids_by_digest: AHashMap::new(),
            retained_bytes: 0,
        }
    }

    /// Returns the script that `name` refers to. A new source is added to `cache`.
    #[inline]
    pub fn resolve_script(
        &mut self,
        name: ScriptName,
        cache: &ScriptCache,
        classify_call: CallClassifier,
    ) -> Result<ScriptId, ScriptError> {
        let loaded_id = match name {
            ScriptName::Source(source) => self.ids_by_source.get(source),
            ScriptName::Digest(digest) => self.ids_by_digest.get(digest),
        };
        match loaded_id {
            Some(&id) if !self.scripts[id.0].script.is_removed() => Ok(id),
            _ => self.load_script(name, cache, classify_call),
        }
    }

    #[inline]
    pub fn get_key_usage(&self, id: ScriptId) -> KeyUsage {
        self.scripts[id.0].script.profile.key_usage
    }

    /// Runs a script and writes its result to `replies`, or fails and writes nothing. The first `key_count` of `args`
    /// are keys.
    #[inline]
    pub fn run_script(
        &mut self,
        id: ScriptId,
        key_count: usize,
        args: Args,
        runner: &mut dyn CommandRunner,
        replies: &mut ReplyBuffer,
    ) -> Result<(), ScriptError> {
        // A replica runs a script again after a conflict, and Luau does not collect when an allocation fails.
        if self.state.get_memory().get_used_bytes() > MAX_IDLE_BYTES {
            self.state.collect_garbage();
        }
        let LoadedScript { script, function } = &self.scripts[id.0];
        let reply_start = replies.position();
        let mut writer = ResultWriter { replies, reply_start, share: &self.result_share };
        let mut write_error = None;
        let call_result = COMMAND_RUNNER.set(runner, || {
            self.state.call_function(
                *function,
                |frame| {
                    let can_reuse = !script.profile.may_change_arguments;
                    let key_tables = can_reuse.then_some(&mut self.key_tables);
                    _ = convert_strings(args.iter_from(0).take(key_count), key_tables, frame.create_slot());
                    let argument_tables = can_reuse.then_some(&mut self.argument_tables);
                    _ = convert_strings(args.iter_from(key_count), argument_tables, frame.create_slot());
                },
                |frame, result| write_error = writer.write_value(frame, result, 0).err(),
            )
        });
        self.result_share.release();
        let error = match (call_result, write_error) {
            (Ok(()), None) => return Ok(()),
            (Ok(()), Some(error)) => error,
            (Err(error), _) => ScriptError::Raised {
                message: error.message,
                digest: script.digest.escape_ascii().to_string(),
                line: error.line,
            },
        };
        replies.truncate(reply_start);
        Err(error)
    }

    /// Ends a request. Returns `false` if the engine is too large to keep, and must be dropped.
    #[inline]
    pub(super) fn finish_request(&self) -> bool {
        let memory = self.state.get_memory();
        let is_small = memory.get_used_bytes().max(self.retained_bytes) <= MAX_IDLE_BYTES;
        if is_small {
            memory.release_reservation();
        }
        is_small
    }

    #[cold]
    fn load_script(
        &mut self,
        name: ScriptName,
        cache: &ScriptCache,
        classify_call: CallClassifier,
    ) -> Result<ScriptId, ScriptError> {
        let (script, ids, text) = match name {
            ScriptName::Source(source) => {
                (cache.add_script(source, false, classify_call)?, &mut self.ids_by_source, source)
            }
            ScriptName::Digest(text) => {
                let script = parse_digest(text).and_then(|digest| cache.find_script(&digest));
                (script.ok_or(ScriptError::NotCached)?, &mut self.ids_by_digest, text)
            }
        };
        let function =
            self.state.load_function(&script.bytecode).map_err(|error| ScriptError::Load(error.message))?;
        let id = ScriptId(self.scripts.len());
        self.retained_bytes += script.charged_bytes + text.len();
        self.scripts.push(LoadedScript { script, function });
        ids.insert(text.into(), id);
        Ok(id)
    }
}
