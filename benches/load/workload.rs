//! The definition of one speed workload: its fixture, its commands and how they are sent.

use crate::fixture::Fixture;
use crate::support::generator::Concurrency;

pub(crate) const BATCHED: Concurrency = Concurrency::new(4, 1);
pub(crate) const PIPELINED: Concurrency = Concurrency::new(16, 64);
pub(crate) const UNPIPELINED: Concurrency = Concurrency::new(50, 1);

pub(crate) const LARGE_CAPACITY: u64 = 100_000_000;
/// The plain filter that the peer uses instead of a kind or a size that it does not support.
const PEER_SUBSTITUTE: Fixture = Fixture::reserved("substitute", LARGE_CAPACITY);

/// The items that a workload sends, which determine the expected replies and the length of a round.
#[derive(Clone, Copy)]
pub(crate) enum ItemSource {
    /// Items or keys of the fixture. A negative reply is an error.
    Present,
    /// Items or keys of the fixture, for commands whose replies are not boolean.
    Unchecked,
    /// Items that were never added. The fraction of positive replies is the measured error rate.
    Absent,
    /// The given number of new items per round.
    New(u64),
    /// The given number of the fixture's newest items per round, which the round removes. A negative reply is
    /// an error.
    Removed(u64),
    /// Each item of the fixture once, after which the fixture must be rebuilt. A negative reply is an error.
    Consumed,
}

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) fixture: Fixture,
    /// Templates for `Request::new`, separated by `;`. `$sha` expands to the digest of `script`.
    pub(crate) template: &'static str,
    /// The template that the peer runs on a plain filter if it lacks the command or the kind of filter.
    peer_template: Option<&'static str>,
    pub(crate) items: ItemSource,
    pub(crate) batch_size: usize,
    pub(crate) concurrency: Concurrency,
    /// The number of commands between `MULTI` and `EXEC`.
    pub(crate) transaction_size: Option<usize>,
    pub(crate) script: Option<&'static str>,
    /// Required if a reply is neither one line nor an array with one line per item.
    pub(crate) reply_line_count: Option<u64>,
    pub(crate) is_in_chart: bool,
}

impl Workload {
    /// By default, a workload sends one item per command with [`PIPELINED`] concurrency.
    pub(crate) fn new(
        name: &'static str,
        fixture: Fixture,
        template: &'static str,
        items: ItemSource,
    ) -> Self {
        Self {
            name,
            fixture,
            template,
            peer_template: None,
            items,
            batch_size: 1,
            concurrency: PIPELINED,
            transaction_size: None,
            script: None,
            reply_line_count: None,
            is_in_chart: false,
        }
    }

    pub(crate) fn is_write(&self) -> bool {
        matches!(self.items, ItemSource::New(_) | ItemSource::Removed(_) | ItemSource::Consumed)
    }

    /// Applies `peer_template`. The substitute for a delete is a lookup, which removes no items.
    pub(crate) fn adapt_for_peer(self) -> Self {
        let Some(template) = self.peer_template else { return self };
        let is_supported = self.fixture.sepal_flags.is_empty() && !self.fixture.is_oversized;
        let fixture = if is_supported { self.fixture } else { PEER_SUBSTITUTE };
        let items = if let ItemSource::Removed(_) = self.items { ItemSource::Present } else { self.items };
        Self { fixture, template, items, ..self }
    }

    pub(crate) fn peer_template(self, template: &'static str) -> Self {
        Self { peer_template: Some(template), ..self }
    }

    /// Also selects [`BATCHED`] concurrency.
    pub(crate) fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, concurrency: BATCHED, ..self }
    }

    /// Also selects [`BATCHED`] concurrency.
    pub(crate) fn transaction_size(self, command_count: usize) -> Self {
        Self { transaction_size: Some(command_count), concurrency: BATCHED, ..self }
    }

    pub(crate) fn concurrency(self, concurrency: Concurrency) -> Self {
        Self { concurrency, ..self }
    }

    pub(crate) fn resp3(self) -> Self {
        self.concurrency(Concurrency { uses_resp3: true, ..self.concurrency })
    }

    pub(crate) fn script(self, source: &'static str) -> Self {
        Self { script: Some(source), ..self }
    }

    pub(crate) fn reply_line_count(self, line_count: u64) -> Self {
        Self { reply_line_count: Some(line_count), ..self }
    }

    pub(crate) fn show_in_chart(self) -> Self {
        Self { is_in_chart: true, ..self }
    }
}
