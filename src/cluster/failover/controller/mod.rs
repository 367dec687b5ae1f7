//! The control loop of a node. Each iteration has four steps:
//!
//! 1. [`refresh`] reads the records from etcd if they may have changed, and renews the node's registration.
//! 2. [`transitions`] gives the node the role that its shard's record specifies.
//! 3. [`proposals`] writes a change to that record, if one is needed.
//! 4. [`role_changes`] advances a planned handover or departure, if one was requested.
//!
//! A proposal changes the node's role only after it has been read back from etcd in a later iteration.

mod conversion;
mod error;
mod proposals;
mod refresh;
mod role_changes;
mod slot_map;
mod state;
mod transitions;

use std::time::Duration;

use tokio::time::sleep;

pub(crate) use error::FatalError;
pub(in crate::cluster) use state::Controller;

use crate::cluster::inbox::RoleChangeError;
use crate::cluster::timing::{LEASE_CHECK_INTERVAL, read_clock};
use error::{RefreshError, TransientError};

const RETRY_DELAY: Duration = Duration::from_millis(100);

impl Controller {
    pub async fn run(&mut self) -> Result<!, FatalError> {
        loop {
            self.accept_role_change();
            let mut result = Ok(());
            if self.is_view_stale || read_clock() >= self.next_refresh_at {
                match self.refresh_view().await {
                    Ok(()) => {}
                    Err(RefreshError::Transient(error)) => result = Err(error),
                    Err(RefreshError::Fatal(error)) => return Err(error),
                }
            }
            let view = self.context.cluster.get_view();
            let is_role_current = self.update_role(&view).await.is_ok();
            self.save_state(&view);
            if result.is_ok() && is_role_current {
                result = self.submit_proposal(&view).await.map_err(TransientError::from);
            }
            // A proposal makes the view stale, and the conversion's write would fail on it.
            if result.is_ok() && is_role_current && !self.is_view_stale {
                result = self.continue_conversion(&view).await.map_err(TransientError::from);
            }
            if result.is_ok() && is_role_current && !self.is_view_stale {
                result = self.advance_role_change(&view).await.map_err(TransientError::from);
            }
            self.publish_etcd_status(result).await;
            if !self.is_view_stale {
                tokio::select! {
                    () = self.store.wait_for_change() => self.is_view_stale = true,
                    () = self.context.cluster.inbox.wait_for_wakeup() => {}
                    () = sleep(LEASE_CHECK_INTERVAL) => {}
                }
            }
        }
    }

    /// Gives up the node's role and its registration.
    pub async fn shut_down(&mut self) {
        self.leave_in_sync_set().await;
        let _ = self.clear_role().await;
        if self.context.cluster.is_etcd_usable() {
            self.registration.deregister_node(&mut self.store).await;
        }
    }

    /// Publishes whether etcd is usable, logs each distinct error of an outage once, and pauses after an error.
    async fn publish_etcd_status(&mut self, result: Result<(), TransientError>) {
        let error = result.err().map(|error| error.to_string());
        let previous_error = std::mem::replace(&mut *self.context.cluster.etcd_error.write(), error.clone());
        if let Some(error) = error {
            self.log_error_once(format!("{error}; failover is unavailable until this is resolved"));
            self.finish_role_change(Err(RoleChangeError::EtcdUnavailable(error))).await;
            self.is_view_stale = true;
            sleep(RETRY_DELAY).await;
        } else {
            if !self.logged_errors.is_empty() && previous_error.is_some() {
                tracing::info!("etcd is available again");
            }
            self.logged_errors.clear();
        }
    }
}
