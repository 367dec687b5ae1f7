//! Applies a reload of the users to an open connection.
//!
//! A connection keeps its user's name and takes the new role and key patterns. It is closed if that user is gone, or if
//! it has a stream that the user may no longer read. A changed password closes nothing, so that a rotation interrupts
//! no client.

use std::sync::Arc;

use super::client_state::{ClientState, CloseMode};
use super::preconditions::check_permissions;
use super::sentinel_client::create_anonymous_sentinel_user;
use crate::auth::can_access_key;
use crate::config::{Role, User};
use crate::state::ServerState;

/// Returns the user of a connection that has not authenticated, or `None` if authentication is required.
pub(super) fn find_anonymous_user(server: &ServerState, is_sentinel_port: bool) -> Option<Arc<User>> {
    let allows_anonymous = is_sentinel_port && !server.config.read().sentinel.requires_auth;
    server.users.load().anonymous_user().or_else(|| allows_anonymous.then(create_anonymous_sentinel_user))
}

/// Brings `client` up to date, unless the settings are those that it saw last.
#[inline]
pub(super) fn refresh_access(client: &mut ClientState, server: &ServerState) {
    let generation = server.get_settings_generation();
    if client.settings_generation != generation {
        client.settings_generation = generation;
        replace_user(client, server);
    }
}

#[cold]
fn replace_user(client: &mut ClientState, server: &ServerState) {
    let Some(old_user) = client.user.clone() else { return };
    let user = if old_user.passwords.is_empty() {
        find_anonymous_user(server, client.sentinel.is_some())
    } else {
        server.users.load().find_current(&old_user)
    };
    let Some(user) = user.filter(|user| may_keep_streams(client, &old_user, user)) else {
        client.monitor = None;
        client.tracking = None;
        client.close_mode.get_or_insert(CloseMode::Graceful);
        client.info.request_close();
        return;
    };
    // Otherwise `EXEC` would run only a part of the transaction.
    if let Some(queue) = &mut client.multi_queue
        && *user != *old_user
        && (queue.commands.iter().zip(queue.requests.iter()))
            .any(|(command, args)| check_permissions(&user, command, args).is_err())
    {
        queue.mark_aborted();
    }
    client.set_user(Some(user));
}

/// Whether `user` may continue what `client` has started as `old_user`.
fn may_keep_streams(client: &ClientState, old_user: &User, user: &User) -> bool {
    let has_lost_keys = user.key_patterns.as_ref().is_some_and(|patterns| {
        let old_patterns = old_user.key_patterns.as_ref();
        old_patterns.is_none_or(|old_patterns| old_patterns.iter().any(|pattern| !patterns.contains(pattern)))
    });
    let needs_admin = client.monitor.is_some() || client.backup.is_some();
    (!needs_admin || user.role == Role::Admin)
        // A client drops its cache when its connection closes.
        && (client.tracking.is_none() || !has_lost_keys)
        && client.key_sync.as_ref().is_none_or(|key_sync| can_access_key(user, key_sync.key.as_key_ref().bytes))
}
