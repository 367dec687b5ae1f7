//! The rows of the status page's table of PostgreSQL sources.

use indicatif::{HumanBytes, HumanCount};

use super::widgets::{Meter, Severity, Tag, format_milliseconds};
use crate::auth::can_access_key;
use crate::config::{Role, User};
use crate::server::http::key_label::format_label;
use crate::source::{SourceState, SourceStatus};
use crate::state::ServerState;

pub(super) struct SourceRow {
    pub key: String,
    /// Only for an admin, because no command shows this setting to other users.
    pub column: Option<String>,
    pub state: Tag,
    pub lag: Option<String>,
    pub barrier_count: HumanCount,
    pub late_barrier_count: HumanCount,
    pub item_count: HumanCount,
    pub absent: Option<Meter>,
    pub size: HumanBytes,
    pub error: Option<String>,
}

pub(super) fn list_sources(server: &ServerState, user: &User) -> Vec<SourceRow> {
    let statuses = server.sources.collect_statuses().into_iter();
    let visible_statuses = statuses.filter(|status| can_access_key(user, status.key.as_bytes()));
    visible_statuses.map(|status| create_source_row(server, user, status)).collect()
}

fn create_source_row(server: &ServerState, user: &User, status: SourceStatus) -> SourceRow {
    let severity = match status.state {
        SourceState::Standby => Severity::Neutral,
        SourceState::Loading => Severity::Note,
        SourceState::Ready => Severity::Good,
        SourceState::Behind => Severity::Warning,
        SourceState::Failed => Severity::Bad,
    };
    let filter = server.sources.find_source(status.key.as_bytes()).and_then(|source| source.get_filter());
    SourceRow {
        key: format_label(status.key.as_bytes()),
        column: (user.role == Role::Admin).then(|| format!("{}.{}", status.table, status.column)),
        state: Tag(severity, status.state.name()),
        lag: status.lag.map(format_milliseconds),
        barrier_count: HumanCount(status.barrier_count),
        late_barrier_count: HumanCount(status.late_barrier_count),
        item_count: HumanCount(status.item_count),
        absent: filter.and_then(|filter| Meter::from_lookup_counts(filter.read_entry().lookup_counts())),
        size: HumanBytes(status.memory_bytes),
        error: status.last_error,
    }
}
