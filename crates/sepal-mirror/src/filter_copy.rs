//! The background thread's copy of the filter, and the conditions under which lookups may use it.
//!
//! Lookups have a view only of a complete copy, and a deadline only while that copy is sealed and confirmed. An old
//! copy is freed before a new one is allocated, and always by this thread, so no lookup ever unmaps memory.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use sepal_filter::internal::{FieldReader, FilterHeader, FilterView, MirrorChange, SharedFilter};

use crate::clock::{ServerClock, Time};
use crate::error::Error;
use crate::fork::delay_forks;
use crate::lookup::LookupState;
use crate::progress::State;

/// How often the thread checks whether lookups have finished with a copy that it needs to free.
const RECLAIM_INTERVAL: Duration = Duration::from_micros(100);

/// The last transaction that a complete copy includes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StreamPosition {
    pub stream_id: u64,
    pub sequence: u64,
}

pub(crate) struct FilterCopy<'a> {
    lookups: &'a LookupState,
    max_bytes: u64,
    /// `None` if the key holds no filter, or its header has not arrived.
    filter: Option<SharedFilter>,
    is_sealed: bool,
    expires_at_ms: Option<NonZeroU64>,
    /// `None` until a full sync has been completed.
    position: Option<StreamPosition>,
    /// The end of the lease or of `max_staleness`.
    confirmed_until: Time,
    server_clock: ServerClock,
    /// The deadline that lookups have.
    published_deadline: Time,
    /// Earlier views that lookups may still be using.
    retired_views: Vec<Arc<FilterView>>,
}

impl<'a> FilterCopy<'a> {
    pub fn new(lookups: &'a LookupState, max_bytes: u64) -> Self {
        Self {
            lookups,
            max_bytes,
            filter: None,
            is_sealed: false,
            expires_at_ms: None,
            position: None,
            confirmed_until: Time::default(),
            server_clock: ServerClock::default(),
            published_deadline: Time::default(),
            retired_views: Vec::new(),
        }
    }

    pub fn position(&self) -> Option<StreamPosition> {
        self.position
    }

    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    pub fn byte_count(&self) -> u64 {
        self.filter.as_ref().map_or(0, SharedFilter::byte_count)
    }

    /// The state that a connected mirror has whenever lookups cannot answer.
    pub fn get_state(&self) -> State {
        if self.position.is_none() {
            State::Syncing
        } else if self.filter.is_none() {
            State::MissingKey
        } else if self.is_sealed {
            State::Unconfirmed
        } else {
            State::Unsealed
        }
    }

    /// Records that the copy is current until `deadline`.
    pub fn confirm(&mut self, deadline: Time, server_clock: ServerClock) {
        self.confirmed_until = deadline;
        self.server_clock = server_clock;
        self.publish_deadline();
    }

    pub fn clear_confirmation(&mut self) {
        self.confirmed_until = Time::default();
        self.suspend_lookups();
    }

    /// Frees the copy, which waits for the lookups that are using it.
    pub fn discard(&mut self) {
        self.clear_confirmation();
        (self.filter, self.position, self.is_sealed) = (None, None, false);
        self.publish_view();
        while !self.retired_views.is_empty() {
            thread::sleep(RECLAIM_INTERVAL);
            self.free_unused_views();
        }
    }

    pub fn free_unused_views(&mut self) {
        // No lookup can obtain a retired view, so its count only falls.
        self.retired_views.retain(|view| Arc::strong_count(view) > 1);
    }

    pub fn allocate_filter(
        &mut self,
        header: &FilterHeader,
        is_sealed: bool,
        expires_at_ms: Option<NonZeroU64>,
    ) -> Result<(), Error> {
        if self.filter.is_some() || self.position.is_some() {
            return Err(Error::Protocol("a filter's header did not follow a reset".into()));
        }
        let required_bytes =
            header.layers.iter().map(|layer| layer.shape.byte_count()).fold(0, u64::saturating_add);
        check_size(required_bytes, self.max_bytes)?;
        // The first allocation detects the CPU's features under a process-wide lock.
        self.filter = Some(delay_forks(|| SharedFilter::allocate(header)).map_err(Error::from_filter_error)?);
        (self.is_sealed, self.expires_at_ms) = (is_sealed, expires_at_ms);
        Ok(())
    }

    pub fn write_image_piece(&mut self, layer_index: u16, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let (Some(filter), None) = (&mut self.filter, self.position) else {
            return Err(Error::Protocol("a filter's cells arrived outside a full sync".into()));
        };
        filter.write_cells(layer_index.into(), offset, bytes).map_err(Error::from_filter_error)?;
        check_size(filter.byte_count(), self.max_bytes)
    }

    pub fn complete_sync(&mut self, position: StreamPosition) {
        self.position = Some(position);
        self.publish_view();
    }

    /// Applies one transaction. After an error, the caller must [`discard`](Self::discard) the copy.
    pub fn apply_transaction(&mut self, sequence: u64, changes: &[u8]) -> Result<(), Error> {
        if let Some(position) = &mut self.position {
            if position.sequence.checked_add(1) != Some(sequence) {
                return Err(Error::Protocol(format!("sequence {sequence} followed {}", position.sequence)));
            }
            position.sequence = sequence;
        }
        let Some(filter) = &mut self.filter else { return Ok(()) };
        let old_revision = filter.revision();
        filter.begin_transaction(changes);
        let mut reader = FieldReader::new(changes);
        while !reader.is_empty() {
            self.apply_change(&MirrorChange::decode(&mut reader).map_err(Error::from_filter_error)?)?;
        }
        if self.filter.as_ref().is_some_and(|filter| filter.revision() != old_revision) {
            self.publish_view();
        }
        if let Some(filter) = &mut self.filter {
            filter.end_transaction();
        }
        self.publish_deadline();
        Ok(())
    }

    fn apply_change(&mut self, change: &MirrorChange) -> Result<(), Error> {
        if matches!(change, MirrorChange::WriteCells { .. } | MirrorChange::SetSealed(false)) {
            self.suspend_lookups();
        }
        let Some(filter) = &mut self.filter else { return Ok(()) };
        let result = match *change {
            MirrorChange::Edit(edits) => filter.apply_edits(edits),
            MirrorChange::AddLayer(ref header) => {
                filter.validate_next_layer(header).map_err(Error::from_filter_error)?;
                check_size(filter.byte_count().saturating_add(header.shape.byte_count()), self.max_bytes)?;
                filter.add_layer(header)
            }
            MirrorChange::DropLayer(layer_index) => filter.drop_layer(layer_index.into()),
            MirrorChange::WriteCells { layer_index, offset, bytes } => {
                filter.write_cells(layer_index.into(), offset, bytes)
            }
            MirrorChange::SetSealed(is_sealed) => {
                self.is_sealed = is_sealed;
                Ok(())
            }
            MirrorChange::SetExpiry(expires_at_ms) => {
                self.expires_at_ms = expires_at_ms;
                Ok(())
            }
        };
        result.map_err(Error::from_filter_error)?;
        // A quotient layer grows with its insertions.
        check_size(filter.byte_count(), self.max_bytes)
    }

    fn publish_view(&mut self) {
        let view = self.position.and(self.filter.as_ref()).map(SharedFilter::create_view);
        self.retired_views.extend(self.lookups.replace_view(view));
        self.free_unused_views();
    }

    fn suspend_lookups(&mut self) {
        self.published_deadline = Time::default();
        self.lookups.clear_deadline();
    }

    /// Writes only a changed deadline, because each write evicts the lookups' state from their caches.
    fn publish_deadline(&mut self) {
        if self.get_state() != State::Unconfirmed {
            return;
        }
        let expiry =
            self.expires_at_ms.map_or(Time(u64::MAX), |time| self.server_clock.to_local_time(time.get()));
        let deadline = self.confirmed_until.min(expiry);
        if deadline != self.published_deadline {
            self.published_deadline = deadline;
            self.lookups.set_deadline(deadline, self.server_clock);
        }
    }
}

fn check_size(required_bytes: u64, max_bytes: u64) -> Result<(), Error> {
    if required_bytes > max_bytes { Err(Error::TooLarge { required_bytes, max_bytes }) } else { Ok(()) }
}
