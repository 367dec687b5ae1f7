//! The permission that a mirror's link needs for as long as it is open.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use crate::auth::can_access_key;
use crate::config::{Role, User};
use crate::state::ServerState;

pub(crate) struct MirrorAccess {
    pub(super) user: Arc<User>,
    /// The generation of the settings that defined `user`.
    pub(super) settings_generation: u64,
    pub(super) key: Box<[u8]>,
    pub(super) required_role: Role,
}

impl MirrorAccess {
    /// Completes once a reload has taken the permission away. This registers no waker, because a reload wakes the task
    /// of every connection.
    pub async fn wait_until_revoked(&self, server: &ServerState) {
        let mut checked_generation = self.settings_generation;
        poll_fn(|_| {
            let generation = server.get_settings_generation();
            let has_changed = std::mem::replace(&mut checked_generation, generation) != generation;
            if has_changed && !self.is_granted(server) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn is_granted(&self, server: &ServerState) -> bool {
        let user = server.users.load().find_current(&self.user);
        user.is_some_and(|user| user.role >= self.required_role && can_access_key(&user, &self.key))
    }
}
