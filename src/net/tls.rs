//! Builds the server's TLS configuration from PEM files.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::RwLock;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};
use sepal_net::{
    PinningVerifier, create_crypto_provider, describe_identity_error, read_certificates, read_identity_chain,
};
use tokio_rustls::TlsAcceptor;

use crate::config::{ClientAuth, TlsSettings};

/// The contents of the PEM files, with the settings under which they were read.
#[derive(Clone)]
pub(crate) struct TlsConfig {
    pub acceptor: TlsAcceptor,
    pub requires_client_certificate: bool,
}

impl TlsConfig {
    pub fn load(settings: &TlsSettings) -> anyhow::Result<Self> {
        let requires_client_certificate = settings.client_auth() == ClientAuth::Required;
        Ok(Self { acceptor: build_acceptor(settings)?, requires_client_certificate })
    }
}

/// The TLS configuration for new connections, which a reload replaces.
pub(crate) struct TlsServer(RwLock<TlsConfig>);

impl TlsServer {
    pub fn load(settings: &TlsSettings) -> anyhow::Result<Self> {
        Ok(Self(RwLock::new(TlsConfig::load(settings)?)))
    }

    pub fn get_config(&self) -> TlsConfig {
        self.0.read().clone()
    }

    pub fn set_config(&self, config: TlsConfig) {
        *self.0.write() = config;
    }
}

fn build_acceptor(settings: &TlsSettings) -> anyhow::Result<TlsAcceptor> {
    let chain = load_setting_file("tls-cert-file", settings.files.cert_file.as_deref(), read_identity_chain)?;
    let key = load_setting_file("tls-key-file", settings.files.key_file.as_deref(), |path| {
        Ok(PrivateKeyDer::from_pem_file(path)?)
    })?;
    let config = ServerConfig::builder_with_provider(create_crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(build_client_verifier(settings)?)
        .with_single_cert(chain, key)
        .map_err(|error| describe_identity_error(error, "'tls-key-file'", "'tls-cert-file'"))?;
    Ok(Arc::new(config).into())
}

fn build_client_verifier(settings: &TlsSettings) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
    if settings.client_auth() == ClientAuth::Off {
        return Ok(WebPkiClientVerifier::no_client_auth());
    }
    let (roots, trusted) =
        load_setting_file("tls-ca-cert-file", settings.files.ca_cert_file.as_deref(), read_trust_anchors)?;
    let mut builder = WebPkiClientVerifier::builder_with_provider(roots.into(), create_crypto_provider());
    if settings.client_auth() == ClientAuth::Optional {
        builder = builder.allow_unauthenticated();
    }
    Ok(Arc::new(PinningVerifier::new(builder.build()?, trusted)))
}

/// Parses the file at `path`, which is the value of `setting`. An error names both.
fn load_setting_file<T>(
    setting: &str,
    path: Option<&Path>,
    parse: fn(&Path) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let path = path.with_context(|| format!("TLS needs '{setting}'"))?;
    parse(path).with_context(|| format!("cannot use {} as '{setting}'", path.display()))
}

/// Returns the file's certificates both as trust anchors and in DER encoding.
fn read_trust_anchors(path: &Path) -> anyhow::Result<(RootCertStore, Vec<CertificateDer<'static>>)> {
    let trusted = read_certificates(path)?;
    let mut roots = RootCertStore::empty();
    for certificate in &trusted {
        roots.add(certificate.clone())?;
    }
    Ok((roots, trusted))
}
