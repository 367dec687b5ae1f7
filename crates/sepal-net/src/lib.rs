//! The URLs, blocking transports and TLS verification that Sepal's server, its tools and `sepal-mirror` share.
//!
//! This crate is internal to Sepal, and can change in any release. No error contains a password.

#![expect(clippy::missing_errors_doc, reason = "the crate is internal, and each error describes itself")]

mod certificate;
mod endpoint;
mod tls;
mod transport;
mod verifier;

pub use endpoint::{Address, Endpoint, UrlError, parse_redirect};
pub use tls::{
    TlsFiles, create_crypto_provider, describe_identity_error, finish_client_config, load_client_config,
    read_certificates, read_identity_chain,
};
pub use transport::{Connector, Stream, TransportError};
pub use verifier::PinningVerifier;
