//! Applies one source node's stream to the target.
//!
//! Whatever is read from the source directly is newer than the target. Such a read therefore also returns the stream's
//! offset, and is used only once the stream has been applied up to exactly that offset.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::creation::CreationOptions;
use super::error::FollowError;
use super::event::Event;
use super::key::SourceKey;
use super::source_client::SourceClient;
use super::status::NodeStatus;
use super::stream::CommandStream;
use super::tracked_keys::{FilterId, KeyState, TrackedKey};
use super::translator::{LOAD_IDLE_TIME, Translator};
use super::write::Write;
use super::writer::{RejectedAdds, Writer};
use crate::cli::client::{ClientError, ErrorReply, KeyType, Reply, Request};
use crate::rdb::{PayloadType, inspect_payload};
use crate::record::truncate_for_display;

/// How long the follower waits for the stream before it looks at its other work.
const IDLE_TIMEOUT: Duration = Duration::from_millis(50);
const SETTINGS_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// `DUMP` blocks the source, and its reply is held in memory.
const MAX_FETCHED_KEY_BYTES: u64 = 256 << 20;
/// `MEMORY USAGE` of the longest marker key is below this, including the spare capacity that `APPEND` leaves.
const MAX_STRING_USAGE_BYTES: u64 = 64 << 10;
const MAX_WRITES_PER_BATCH: usize = 4096;

pub(super) struct Follower<'a> {
    pub source: SourceClient<'a>,
    pub translator: Translator<'a>,
    pub writer: Writer,
    status: &'a NodeStatus,
    stream: CommandStream<'a>,
    defaults: CreationOptions,
    refresh_time: Instant,
}

impl<'a> Follower<'a> {
    /// `defaults` are the source's. They are refreshed only while the link is up, and it may already be down.
    pub fn new(
        status: &'a NodeStatus,
        source: SourceClient<'a>,
        stream: CommandStream<'a>,
        translator: Translator<'a>,
        writer: Writer,
        defaults: CreationOptions,
    ) -> Self {
        Self { source, translator, writer, status, stream, defaults, refresh_time: Instant::now() }
    }

    /// Applies the stream until `should_stop` returns `true`.
    pub fn follow_until(&mut self, should_stop: impl Fn() -> bool) -> Result<(), FollowError> {
        while !should_stop() {
            self.apply_next_batch(u64::MAX)?;
            self.verify_rejected_adds()?;
            for (key, fetch_time) in self.translator.keys.list_unknown_keys() {
                if fetch_time <= Instant::now() {
                    self.fetch_key(&key, true)?;
                }
            }
        }
        Ok(())
    }

    /// Returns once the target has every write that the source had made when it was called.
    pub fn catch_up(&mut self) -> Result<(), FollowError> {
        let offset = self.source.fetch_offset()?;
        self.apply_until(offset)?;
        for (key, _) in self.translator.keys.list_unknown_keys() {
            self.fetch_key(&key, false)?;
        }
        self.verify_rejected_adds()
    }

    /// Runs read-only `requests` about `key` on the source, and applies the stream up to the offset of that read.
    pub fn read_source<const COUNT: usize>(
        &mut self,
        key: &SourceKey,
        requests: &[Request; COUNT],
    ) -> Result<[Result<Reply, ErrorReply>; COUNT], FollowError> {
        let (replies, offset) = self.source.read_at_offset(key, requests)?;
        self.apply_until(offset)?;
        Ok(replies)
    }

    /// Applies the writes that `build_writes` returns for each tracked key.
    pub fn write_each_key<W: IntoIterator<Item = Write>>(
        &mut self,
        build_writes: impl Fn(&SourceKey, TrackedKey) -> W,
    ) -> Result<(), FollowError> {
        let mut writes = self
            .translator
            .keys
            .iter()
            .flat_map(|(db, key, tracked)| build_writes(&SourceKey::new(db, key), tracked));
        loop {
            let batch: Vec<_> = writes.by_ref().take(MAX_WRITES_PER_BATCH).collect();
            if batch.is_empty() {
                return Ok(());
            }
            self.writer.apply_writes(batch)?;
        }
    }

    fn apply_until(&mut self, offset: u64) -> Result<(), FollowError> {
        while self.stream.get_offset() < offset {
            self.apply_next_batch(offset)?;
        }
        Ok(())
    }

    /// Applies the commands that are ready and start before `end_offset`. An unfinished transaction is kept back.
    fn apply_next_batch(&mut self, end_offset: u64) -> Result<(), FollowError> {
        self.status.check_stop()?;
        self.stream.refill(IDLE_TIMEOUT)?;
        if Instant::now() >= self.refresh_time && self.status.is_connected.load(Relaxed) {
            self.defaults = self.source.fetch_defaults()?.unwrap_or_default();
            self.source.refresh_eviction_policy()?;
            self.source.check_slots_unchanged()?;
            self.refresh_time = Instant::now() + SETTINGS_REFRESH_INTERVAL;
        }
        self.translator.batch_offset = self.stream.get_offset();
        if self.stream.has_commands() && !self.translator.has_source_evicted {
            self.translator.has_source_evicted = self.source.has_evicted_keys()?;
        }
        while self.stream.get_offset() < end_offset
            && let Some(args) = self.stream.take_command()
        {
            let event = Event::parse(args, &self.defaults).ok_or_else(|| FollowError::InvalidCommand {
                command: truncate_for_display(args.at(0)).into(),
            })?;
            self.translator.translate_event(event)?;
        }
        self.flush_writes()
    }

    fn flush_writes(&mut self) -> Result<(), FollowError> {
        let writes = self.translator.take_complete_writes();
        if !writes.is_empty() && self.translator.has_deletion {
            self.source.check_slots_unchanged()?;
            self.translator.has_deletion = self.translator.is_in_transaction();
        }
        let write_count = writes.len() as u64;
        self.writer.apply_writes(writes)?;
        self.status.write_count.fetch_add(write_count, Relaxed);
        if !self.translator.is_in_transaction() {
            let unknown_offset = self.translator.keys.find_oldest_unknown_offset();
            self.status.set_applied_offset(unknown_offset.unwrap_or(self.stream.get_offset()));
        }
        Ok(())
    }

    /// Copies `key` from the source, if its state is still `Unknown` when the stream reaches the time of the read.
    fn fetch_key(&mut self, key: &SourceKey, can_postpone: bool) -> Result<(), FollowError> {
        let mut payload = Vec::new();
        let mut expiry_ms = None;
        if self.is_copyable(key)? {
            let requests = ["DUMP", "PEXPIRETIME"].map(|command| Request::new(command).arg(&key.bytes));
            let [dump, expiry] = self.read_source(key, &requests)?;
            payload = convert_source_reply(dump, Reply::into_bytes)?;
            expiry_ms = convert_source_reply(expiry, Reply::into_integer)?.try_into().ok();
        }
        if !matches!(self.translator.keys.get_state(key.db, &key.bytes), Some(KeyState::Unknown { .. })) {
            return Ok(());
        }
        // Some versions of RedisBloom replicate only the header of a `CF.LOADCHUNK`, so a pause in the stream does
        // not mean that the load has ended.
        if can_postpone && matches!(inspect_payload(&payload), PayloadType::Filter { lacks_items: true, .. })
        {
            self.translator.mark_unknown(key.clone(), LOAD_IDLE_TIME);
            return Ok(());
        }
        self.translator.restore_key(key, expiry_ms, &payload)?;
        self.flush_writes()
    }

    /// Whether `key` is a filter or a short string, so that no large collection is ever dumped.
    fn is_copyable(&mut self, key: &SourceKey) -> Result<bool, FollowError> {
        let requests = [Request::new("TYPE"), Request::new("MEMORY").arg("USAGE")];
        let [type_name, size] = self.read_source(key, &requests.map(|request| request.arg(&key.bytes)))?;
        // The size of a missing key is null.
        let size_bytes = convert_source_reply(size, |size| Ok(size.into_integer().unwrap_or(0)))? as u64;
        match KeyType::from_name(convert_source_reply(type_name, Reply::into_text)?) {
            KeyType::Filter(_) if size_bytes > MAX_FETCHED_KEY_BYTES => {
                Err(FollowError::KeyTooLarge { key: key.clone(), max_bytes: MAX_FETCHED_KEY_BYTES })
            }
            KeyType::Filter(_) => Ok(true),
            KeyType::Other { type_name } => Ok(type_name == "string" && size_bytes <= MAX_STRING_USAGE_BYTES),
            KeyType::Missing | KeyType::UnsupportedFilter(_) => Ok(false),
        }
    }

    fn verify_rejected_adds(&mut self) -> Result<(), FollowError> {
        for (filter_id, rejected) in std::mem::take(&mut self.writer.rejected_adds) {
            self.verify_rejection(filter_id, rejected)?;
        }
        Ok(())
    }

    /// Fails if the source has a rejected item that the target lacks.
    fn verify_rejection(&mut self, filter_id: FilterId, rejected: RejectedAdds) -> Result<(), FollowError> {
        let RejectedAdds { mut key, family, reply, item_lists } = rejected;
        while let Some(current_key) = self.translator.keys.find_filter(filter_id, &key) {
            key = current_key;
            let request =
                item_lists.iter().fold(Request::for_family(family, "MEXISTS", &key.bytes), Request::append);
            let [source_answers] = self.read_source(&key, std::array::from_ref(&request))?;
            if self.translator.keys.find_filter(filter_id, &key).as_ref() != Some(&key) {
                continue;
            }
            let source_answers = convert_source_reply(source_answers, parse_answers)?;
            let target_answers =
                parse_answers(self.writer.target.query(&key, request)?).map_err(FollowError::Target)?;
            if source_answers.iter().zip(&target_answers).any(|(on_source, on_target)| on_source > on_target)
            {
                return Err(FollowError::WriteRejected { key, source: reply });
            }
            break;
        }
        Ok(())
    }
}

fn parse_answers(reply: Reply) -> Result<Vec<i64>, ClientError> {
    reply.into_array()?.into_iter().map(Reply::into_integer).collect()
}

fn convert_source_reply<T>(
    reply: Result<Reply, ErrorReply>,
    convert: impl FnOnce(Reply) -> Result<T, ClientError>,
) -> Result<T, FollowError> {
    reply.map_err(ClientError::from).and_then(convert).map_err(FollowError::Source)
}
