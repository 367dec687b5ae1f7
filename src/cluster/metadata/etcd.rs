//! The requests that a cluster sends to etcd. This is the only code that needs the `cluster` feature.

use super::timeline::RaftPosition;

pub(super) use client::Connection;

#[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only the real connection reads the fields"))]
pub(super) struct Credentials {
    pub user: String,
    pub password: String,
}

#[derive(PartialEq)]
pub(super) struct KeyValue {
    pub key: String,
    pub value: Vec<u8>,
    /// The revision that last changed the key.
    pub revision: i64,
    /// 0 if the key has no lease.
    pub lease_id: i64,
}

pub(super) struct KeyEvent {
    pub entry: KeyValue,
    pub is_deletion: bool,
}

pub(super) struct RangeSnapshot {
    pub entries: Vec<KeyValue>,
    /// The revision at which `entries` were read.
    pub revision: i64,
    /// Read after `entries`.
    pub raft_position: RaftPosition,
}

/// What must hold for a transaction to be applied.
#[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only the real connection reads the fields"))]
pub(super) enum Precondition {
    /// `key` was last changed at `revision`. A `revision` of 0 means that `key` does not exist.
    KeyUnchanged { key: String, revision: i64 },
    /// No key that starts with `prefix` has changed after `revision`.
    PrefixUnchanged { prefix: String, revision: i64 },
}

#[cfg(feature = "cluster")]
mod client {
    use std::ops::Range;
    use std::path::Path;

    use etcd_client::{
        Certificate, Client, Compare, CompareOp, ConnectOptions, Error, EventType, GetOptions, Identity,
        PutOptions, ResponseHeader, TlsOptions, Txn, TxnOp, WatchOptions, WatchStream,
    };

    use super::{Credentials, KeyEvent, KeyValue, Precondition, RangeSnapshot};
    use crate::cluster::metadata::error::EtcdError;
    use crate::cluster::metadata::timeline::RaftPosition;
    use crate::config::TlsFiles;

    /// etcd limits a transaction's operations plus those of any one nested transaction to 128. With this many writes in
    /// each nested transaction, one atomic transaction can hold 4,096 writes.
    const WRITES_PER_NESTED_TRANSACTION: usize = 64;
    /// The inventories of the largest cluster fit in a response of this size.
    const MAX_RESPONSE_BYTES: usize = 1 << 30;

    /// A connection to one etcd endpoint. The caller must apply a timeout to each request.
    pub struct Connection {
        client: Client,
        watch: Option<WatchStream>,
    }

    impl Connection {
        pub async fn open(
            endpoint: &str,
            credentials: Option<&Credentials>,
            tls_files: &TlsFiles,
        ) -> Result<Self, EtcdError> {
            let mut options = ConnectOptions::new().with_require_leader(true).with_auto_token_refresh(true);
            if let Some(Credentials { user, password }) = credentials {
                options = options.with_user(user, password);
            }
            if endpoint.starts_with("https:") {
                options = options.with_tls(load_tls_options(tls_files)?);
            }
            Ok(Self { client: Client::connect([endpoint], Some(options)).await?, watch: None })
        }

        pub async fn read_range(&mut self, keys: Range<&str>) -> Result<RangeSnapshot, EtcdError> {
            let mut client = self.client.kv_client().max_decoding_message_size(MAX_RESPONSE_BYTES);
            let response = client.get(keys.start, Some(GetOptions::new().with_range(keys.end))).await?;
            let header = response.header().ok_or(EtcdError::MissingHeader)?;
            let index = match self.client.status().await {
                Ok(status) => Some(status.raft_index()),
                // Some versions of etcd report their status only to the root role.
                Err(Error::GRpcStatus(status)) if status.message().contains("permission denied") => None,
                Err(error) => return Err(error.into()),
            };
            Ok(RangeSnapshot {
                entries: response.kvs().iter().map(convert_entry).collect(),
                revision: header.revision(),
                raft_position: RaftPosition {
                    cluster_id: header.cluster_id(),
                    term: header.raft_term(),
                    index,
                },
            })
        }

        /// Writes all `entries` in one transaction. Returns their revision, or `None` if `precondition` fails.
        pub async fn put_if(
            &mut self,
            entries: Vec<(String, Vec<u8>)>,
            precondition: Precondition,
        ) -> Result<Option<i64>, EtcdError> {
            let comparison = match precondition {
                Precondition::KeyUnchanged { key, revision } => {
                    Compare::mod_revision(key, CompareOp::Equal, revision)
                }
                Precondition::PrefixUnchanged { prefix, revision } => {
                    Compare::mod_revision(prefix, CompareOp::Less, revision + 1).with_prefix()
                }
            };
            let puts: Vec<_> = entries.into_iter().map(|(key, value)| TxnOp::put(key, value, None)).collect();
            let operations = if puts.len() <= WRITES_PER_NESTED_TRANSACTION {
                puts
            } else {
                let chunks = puts.chunks(WRITES_PER_NESTED_TRANSACTION);
                chunks.map(|chunk| TxnOp::txn(Txn::new().and_then(chunk))).collect()
            };
            let response = self.client.txn(Txn::new().when([comparison]).and_then(operations)).await?;
            response.succeeded().then(|| get_revision(response.header())).transpose()
        }

        /// Writes keys that expire `ttl_seconds` after the last renewal of their lease. Returns the lease id and the
        /// revision of the last key.
        pub async fn put_with_lease(
            &mut self,
            entries: Vec<(String, Vec<u8>)>,
            ttl_seconds: i64,
        ) -> Result<(i64, i64), EtcdError> {
            let lease_id = self.client.lease_grant(ttl_seconds, None).await?.id();
            let mut revision = 0;
            for (key, value) in entries {
                let response =
                    self.client.put(key, value, Some(PutOptions::new().with_lease(lease_id))).await?;
                revision = get_revision(response.header())?;
            }
            Ok((lease_id, revision))
        }

        pub async fn renew_lease(&mut self, lease_id: i64) -> Result<(), EtcdError> {
            self.client.lease_keep_alive(lease_id).await?;
            Ok(())
        }

        pub async fn revoke_lease(&mut self, lease_id: i64) -> Result<(), EtcdError> {
            self.client.lease_revoke(lease_id).await?;
            Ok(())
        }

        /// Replaces the watch. The new watch reports every change that follows the return of this call.
        pub async fn start_watch(&mut self, keys: Range<&str>) -> Result<(), EtcdError> {
            let mut client = self.client.watch_client().max_decoding_message_size(MAX_RESPONSE_BYTES);
            let mut watch = client.watch(keys.start, Some(WatchOptions::new().with_range(keys.end))).await?;
            match watch.message().await? {
                Some(response) if response.canceled() => {
                    Err(EtcdError::Status(response.cancel_reason().into()))
                }
                Some(_) => {
                    self.watch = Some(watch);
                    Ok(())
                }
                None => Err(EtcdError::Status("the watch ended before it was created".into())),
            }
        }

        /// Returns the events of the next watch response, or `None` if no watch is running. This is cancellation safe.
        pub async fn receive_events(&mut self) -> Option<Vec<KeyEvent>> {
            let response = self.watch.as_mut()?.message().await.ok().flatten();
            let Some(response) = response.filter(|response| !response.canceled()) else {
                self.watch = None;
                return None;
            };
            let events = response.events().iter().filter_map(|event| {
                let is_deletion = event.event_type() == EventType::Delete;
                Some(KeyEvent { entry: convert_entry(event.kv()?), is_deletion })
            });
            Some(events.collect())
        }
    }

    fn convert_entry(entry: &etcd_client::KeyValue) -> KeyValue {
        KeyValue {
            key: String::from_utf8_lossy(entry.key()).into(),
            value: entry.value().into(),
            revision: entry.mod_revision(),
            lease_id: entry.lease(),
        }
    }

    fn get_revision(header: Option<&ResponseHeader>) -> Result<i64, EtcdError> {
        header.map(ResponseHeader::revision).ok_or(EtcdError::MissingHeader)
    }

    fn load_tls_options(files: &TlsFiles) -> Result<TlsOptions, EtcdError> {
        let read_file = |path: &Path| {
            std::fs::read(path).map_err(|error| EtcdError::TlsFile { path: path.into(), error })
        };
        let options = match &files.ca_cert_file {
            Some(path) => TlsOptions::new().ca_certificate(Certificate::from_pem(read_file(path)?)),
            None => TlsOptions::new().with_native_roots(),
        };
        Ok(match files.identity() {
            Some((certificate, key)) => {
                options.identity(Identity::from_pem(read_file(certificate)?, read_file(key)?))
            }
            None => options,
        })
    }

    impl From<Error> for EtcdError {
        fn from(error: Error) -> Self {
            match error {
                Error::GRpcStatus(status) => Self::Status(status.message().into()),
                error => Self::Client(Box::new(error)),
            }
        }
    }
}

#[cfg(not(feature = "cluster"))]
#[expect(
    clippy::unused_async,
    clippy::unused_async_trait_impl,
    reason = "the signatures are those of the real connection"
)]
mod client {
    use std::ops::Range;

    use super::{Credentials, KeyEvent, Precondition, RangeSnapshot};
    use crate::cluster::metadata::error::EtcdError;
    use crate::config::TlsFiles;

    /// A build without the `cluster` feature cannot create a connection.
    pub enum Connection {}

    impl Connection {
        pub async fn open(_: &str, _: Option<&Credentials>, _: &TlsFiles) -> Result<Self, EtcdError> {
            unreachable!("`MetadataStore::new` fails in a build without the `cluster` feature")
        }

        pub async fn read_range(&mut self, _: Range<&str>) -> Result<RangeSnapshot, EtcdError> {
            match *self {}
        }

        pub async fn put_if(
            &mut self,
            _: Vec<(String, Vec<u8>)>,
            _: Precondition,
        ) -> Result<Option<i64>, EtcdError> {
            match *self {}
        }

        pub async fn put_with_lease(
            &mut self,
            _: Vec<(String, Vec<u8>)>,
            _: i64,
        ) -> Result<(i64, i64), EtcdError> {
            match *self {}
        }

        pub async fn renew_lease(&mut self, _: i64) -> Result<(), EtcdError> {
            match *self {}
        }

        pub async fn revoke_lease(&mut self, _: i64) -> Result<(), EtcdError> {
            match *self {}
        }

        pub async fn start_watch(&mut self, _: Range<&str>) -> Result<(), EtcdError> {
            match *self {}
        }

        pub async fn receive_events(&mut self) -> Option<Vec<KeyEvent>> {
            match *self {}
        }
    }
}
