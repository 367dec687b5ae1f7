//! TCP, TLS and Unix socket transports, shared by client connections and the links between nodes.

mod stream;
mod tls;

pub(crate) use sepal_net::load_client_config;
pub(crate) use stream::{AcceptedSocket, Stream};
pub(crate) use tls::{TlsConfig, TlsServer};
