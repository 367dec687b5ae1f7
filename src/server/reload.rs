//! Reloads the settings at each `SIGHUP`.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;

use super::sources::apply_source_settings;
use crate::net::TlsServer;
use crate::state::ServerState;

/// A signal that arrives while the data is being loaded, or during a reload, takes effect afterwards.
pub(super) async fn reload_on_signal(
    mut hangup: Signal,
    server: Arc<ServerState>,
    tls: Option<Arc<TlsServer>>,
) {
    server.storage.wait().await;
    while hangup.recv().await.is_some() {
        let (server, tls) = (Arc::clone(&server), tls.clone());
        let reload = move || match server.reload_settings(tls.as_deref()) {
            Ok(()) => {
                warn_about_settings(&server);
                if let Err(error) = apply_source_settings(&server) {
                    tracing::error!("cannot start the thread of a source; restart the server: {error}");
                }
            }
            Err(error) => {
                let kept_parts = if tls.is_some() { "TLS files and settings" } else { "settings" };
                tracing::error!("the reload failed; keeping the old {kept_parts}: {error}");
            }
        };
        // A panic aborts the process, so the task can only be cancelled by the shutdown.
        let _ = spawn_blocking(reload).await;
    }
}

/// Logs a warning for each setting that will not have its apparent effect.
pub(super) fn warn_about_settings(server: &ServerState) {
    let config = server.config.read().clone();
    let max_clients = server.max_clients();
    if max_clients < config.maxclients {
        tracing::warn!(
            "the limit on open files allows only {max_clients} clients; raise it to reach 'maxclients'"
        );
    }
    if config.port.is_enabled()
        && server.users.load().anonymous_user().is_some()
        && !config.bind.iter().all(IpAddr::is_loopback)
    {
        let effect = if config.protected_mode { "are rejected" } else { "can run any command" };
        tracing::warn!("no password is set, so clients on other hosts {effect}; set 'requirepass'");
    }
}
