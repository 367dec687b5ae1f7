//! Replays the log, and distinguishes a torn tail, which a crash can leave, from damage.
//!
//! | Last run | First invalid frame | Result |
//! |---|---|---|
//! | Stopped cleanly | Any, or the log does not end at the manifest's position | Damage |
//! | Process crashed | The last frame, and it is truncated | Torn tail |
//! | Process crashed | In a copy, and it contains filler | Torn tail: it was copied before the server wrote it |
//! | Process crashed | Any other | Damage: the page cache loses no writes |
//! | Machine crashed | A later frame records that it was synced | Damage |
//! | Machine crashed | Any other | Torn tail: unsynced pages reach the disk in any order |

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::context::{OpenedFile, RecoveryContext};
use super::damage_tracker::LossScope;
use crate::record::StreamPart;
use crate::storage::error::{DamageKind, StorageError};
use crate::storage::format::file_names::format_segment_name;
use crate::storage::format::header::{FrameHeader, FrameKind};
use crate::storage::format::reader::ReadOutcome;
use crate::storage::manifest::{Manifest, RunState};

/// The distance between entries of the frame index, and so the precision of [`ReplayedLog::unsynced_start`].
const INDEX_INTERVAL_BYTES: u64 = 1 << 20;

/// A byte offset in a segment file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::storage) struct LogOffset {
    pub segment: u64,
    pub offset: u64,
}

#[derive(Default)]
pub(in crate::storage) struct ReplayedLog {
    /// The position after the last change that was applied.
    pub end_position: u64,
    /// The log must be truncated here.
    pub torn_tail_start: Option<LogOffset>,
    /// For each segment before the torn tail, the offset after its last frame.
    pub segment_end_offsets: BTreeMap<u64, u64>,
    /// All frames before this offset are known to be synced. With `None`, all frames are.
    pub unsynced_start: Option<LogOffset>,
}

/// Replays `segments`. `start_position` is where the snapshot ends, or `None` if damage has made that unknown.
pub(super) fn replay_log(
    context: &mut RecoveryContext,
    segments: RangeInclusive<u64>,
    start_position: Option<u64>,
    manifest: Manifest,
) -> Result<ReplayedLog, StorageError> {
    let (first_segment, last_segment) = segments.into_inner();
    let mut replay = LogReplay {
        context,
        manifest,
        last_segment,
        expected_position: start_position,
        applied_position: start_position.unwrap_or(0),
        synced_position: 0,
        frame_index: Vec::new(),
        torn_tail_start: None,
        segment_end_offsets: BTreeMap::new(),
    };
    let mut last_file_size = 0;
    let mut next_segment = Some(first_segment);
    while let Some(segment) = next_segment.filter(|&segment| segment <= last_segment) {
        let Some(mut file) = replay.context.open_file(&format_segment_name(segment))? else {
            // A gap is reported once and then skipped, because a wrong number in a header can make it arbitrarily long.
            replay.expected_position = None;
            next_segment = replay.context.iter_segments().filter(|&other| other > segment).min();
            continue;
        };
        next_segment = segment.checked_add(1);
        if replay.torn_tail_start.is_none() {
            replay.replay_segment(segment, &mut file)?;
        }
        last_file_size = file.reader.file_size;
    }
    replay.finish(last_file_size)
}

struct LogReplay<'c, 'a> {
    context: &'c mut RecoveryContext<'a>,
    manifest: Manifest,
    last_segment: u64,
    /// The position that the next frame must have. It is `None` after damage.
    expected_position: Option<u64>,
    /// The position after the last frame that was applied. Damage does not reset it.
    applied_position: u64,
    /// The highest synced position in the frame headers so far.
    synced_position: u64,
    /// A sparse, ordered index from the positions of frames to their offsets.
    frame_index: Vec<(u64, LogOffset)>,
    torn_tail_start: Option<LogOffset>,
    segment_end_offsets: BTreeMap<u64, u64>,
}

impl LogReplay<'_, '_> {
    /// Replays `file` up to its end or a torn tail.
    fn replay_segment(&mut self, segment: u64, file: &mut OpenedFile) -> Result<(), StorageError> {
        // No crash damages a file header, so in a file with a damaged header, an invalid frame is damage too.
        let can_be_torn = file.header_segment.is_some();
        let reader = &mut file.reader;
        loop {
            self.context.record_position(self.applied_position);
            let frame_start = LogOffset { segment, offset: reader.offset };
            match reader.read_frame(self.context.files.directory_id)? {
                ReadOutcome::EndOfFile => {
                    self.segment_end_offsets.insert(segment, frame_start.offset);
                    return Ok(());
                }
                // Applying an earlier frame again could make an outdated version of a filter look complete.
                ReadOutcome::Frame(header, _)
                    if self.expected_position.is_none() && header.position < self.applied_position => {}
                ReadOutcome::Frame(header, payload)
                    if self.expected_position.is_none_or(|position| position == header.position) =>
                {
                    self.apply_frame(frame_start, &header, payload)?;
                }
                outcome => {
                    let is_truncated = matches!(outcome, ReadOutcome::Truncated);
                    if can_be_torn
                        && let Some(position) = self.expected_position
                        && self.is_torn_tail(frame_start, position, is_truncated)?
                    {
                        self.torn_tail_start = Some(frame_start);
                        return Ok(());
                    }
                    self.report_damage(frame_start, outcome.to_damage_kind())?;
                    self.expected_position = None;
                    // A valid frame that is out of sequence is read again, now that any position is accepted.
                    if matches!(outcome, ReadOutcome::Frame(..)) {
                        reader.offset = frame_start.offset;
                    }
                }
            }
        }
    }

    fn apply_frame(
        &mut self,
        frame_start: LogOffset,
        header: &FrameHeader,
        payload: &[u8],
    ) -> Result<(), StorageError> {
        self.applied_position = header.end_position();
        self.expected_position = Some(self.applied_position);
        self.synced_position = self.synced_position.max(header.synced_position);
        if self
            .frame_index
            .last()
            .is_none_or(|&(position, _)| header.position >= position + INDEX_INTERVAL_BYTES)
        {
            self.frame_index.push((header.position, frame_start));
        }
        let damage_kind = match header.kind {
            FrameKind::Live => self.context.apply_changes(StreamPart::Log, payload)?,
            FrameKind::Image | FrameKind::End => Some(DamageKind::UnexpectedFrameKind),
        };
        damage_kind.map_or(Ok(()), |kind| self.report_damage(frame_start, kind))
    }

    /// Whether the way in which the last run ended explains the invalid frame at `frame_start`, which should have had
    /// `position`. This implements the table in the module's documentation.
    fn is_torn_tail(
        &self,
        frame_start: LogOffset,
        position: u64,
        is_truncated: bool,
    ) -> Result<bool, StorageError> {
        let Manifest { run_state, is_copy, .. } = self.manifest;
        let files = &self.context.files;
        if is_copy && matches!(run_state, RunState::Started { .. }) {
            let mut reader = files.open_reader(&format_segment_name(frame_start.segment))?;
            if reader.has_filler_before_next_header(frame_start.offset, files.directory_id)? {
                return Ok(true);
            }
        }
        if matches!(run_state, RunState::Stopped { .. }) {
            return Ok(false);
        }
        if run_state.may_have_lost_unsynced_writes(files.disk.boot_id()) {
            return Ok(!self.has_frame_from(frame_start, |header| header.synced_position > position)?);
        }
        Ok(is_truncated && !self.has_frame_from(frame_start, |_| true)?)
    }

    /// Whether a frame at or after `start` is not truncated and has a valid header that satisfies `predicate`.
    fn has_frame_from(
        &self,
        start: LogOffset,
        predicate: impl Fn(&FrameHeader) -> bool,
    ) -> Result<bool, StorageError> {
        let files = &self.context.files;
        let remaining_segments = start.segment..=self.last_segment;
        for segment in self.context.iter_segments().filter(|segment| remaining_segments.contains(segment)) {
            let mut reader = files.open_reader(&format_segment_name(segment))?;
            if segment == start.segment {
                reader.offset = start.offset;
            }
            loop {
                match reader.read_frame(files.directory_id)? {
                    ReadOutcome::EndOfFile => break,
                    ReadOutcome::Frame(header, _) | ReadOutcome::InvalidPayload(header)
                        if predicate(&header) =>
                    {
                        return Ok(true);
                    }
                    _ => {}
                }
            }
        }
        Ok(false)
    }

    /// Checks the end of the log against the manifest. `last_file_size` is the offset at which a mismatch is reported.
    fn finish(mut self, last_file_size: u64) -> Result<ReplayedLog, StorageError> {
        let unsynced_start = if let RunState::Stopped { end_position } = self.manifest.run_state {
            if let Some(actual_position) = self.expected_position.filter(|&position| position != end_position)
            {
                let log_end = LogOffset { segment: self.last_segment, offset: last_file_size };
                let kind = DamageKind::WrongEndPosition { expected_position: end_position, actual_position };
                self.report_damage(log_end, kind)?;
            }
            None
        } else {
            let last_synced_entry =
                self.frame_index.iter().rfind(|&&(position, _)| position <= self.synced_position);
            last_synced_entry.or(self.frame_index.first()).map(|&(_, frame_start)| frame_start)
        };
        Ok(ReplayedLog {
            end_position: self.expected_position.unwrap_or(0),
            torn_tail_start: self.torn_tail_start,
            segment_end_offsets: self.segment_end_offsets,
            unsynced_start,
        })
    }

    fn report_damage(&mut self, location: LogOffset, kind: DamageKind) -> Result<(), StorageError> {
        let segment_name = format_segment_name(location.segment);
        self.context.report_damage(&segment_name, location.offset, kind, LossScope::AnyChanges)
    }
}
