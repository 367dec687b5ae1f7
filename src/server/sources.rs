//! Runs each source on a thread of its own, while this node is the primary of the source's key.
//!
//! A source's answers are correct on any node. The role only decides which node spends a slot and memory on the table.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use redis_protocol::redis_keyslot;
use tokio::time::{Instant, sleep};

use super::lifecycle::try_write;
use crate::keyspace::{Transaction, TransactionBuffers};
use crate::record::{FilterState, KeyRef};
use crate::source::{Source, SourceState, follow_table};
use crate::state::ServerState;

const ROLE_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A lease that lapses for less time than this does not cost a new load.
const ROLE_LOSS_TIMEOUT: Duration = Duration::from_secs(2);

/// Starts the sources that are new in the settings, and stops those that are missing or have changed.
pub(super) fn apply_source_settings(server: &Arc<ServerState>) -> io::Result<()> {
    let new_sources = server.sources.replace_sources(&server.config.read().sources);
    for source in new_sources {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let server = Arc::clone(server);
        std::thread::Builder::new().name("source".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    () = source.wait_for_removal() => {
                        tracing::info!(source = source.settings.key, "stopped, because the settings have changed");
                    }
                    () = server.wait_for_shutdown() => {}
                    () = run_source(&server, &source) => {}
                }
            });
            source.deactivate(SourceState::Standby);
        })?;
    }
    Ok(())
}

async fn run_source(server: &ServerState, source: &Source) {
    let key = &source.settings.key;
    server.storage.wait().await;
    loop {
        while !is_primary_of(server, key) {
            sleep(ROLE_CHECK_INTERVAL).await;
        }
        tracing::info!(
            source = key,
            "loading table '{}' from {:?}",
            source.settings.table,
            source.settings.url
        );
        tokio::select! {
            biased;
            () = wait_for_role_loss(server, key) => {}
            never = follow_table(source, &server.keyspace) => never,
        }
        source.deactivate(SourceState::Standby);
        tracing::info!(source = key, "stopped, because this node is no longer the key's primary");
    }
}

async fn wait_for_role_loss(server: &ServerState, key: &str) {
    let mut last_primary_at = Instant::now();
    loop {
        if is_primary_of(server, key) {
            last_primary_at = Instant::now();
            unseal_hidden_filter(server, key);
        } else if last_primary_at.elapsed() >= ROLE_LOSS_TIMEOUT {
            return;
        }
        sleep(ROLE_CHECK_INTERVAL).await;
    }
}

fn is_primary_of(server: &ServerState, key: &str) -> bool {
    server.cluster.as_deref().is_none_or(|cluster| {
        let role = cluster.lock_role();
        role.check_can_write().is_ok()
            && (role.is_sentinel_mode || role.check_route(redis_keyslot(key.as_bytes()), false).is_ok())
    })
}

/// A filter that was stored under the key no longer receives adds. Its mirrors, and a server without this source, must
/// therefore not trust it.
fn unseal_hidden_filter(server: &ServerState, name: &str) {
    let key = KeyRef { db: 0, bytes: name.as_bytes() };
    let mut buffers = TransactionBuffers::default();
    let is_sealed = Transaction::new(&server.keyspace, &mut buffers)
        .read_entry(key, |entry| entry.is_some_and(|entry| entry.state == FilterState::SEALED));
    if is_sealed
        && let Some(storage) = server.storage.get()
        && let Some(Ok(())) =
            try_write(server, storage, || Transaction::new(&server.keyspace, &mut buffers).unseal_filter(key))
    {
        storage.log.write_or_request_flush();
        tracing::warn!(
            source = name,
            "unsealed the stored filter that this source hides; DEL frees its memory"
        );
    }
}
