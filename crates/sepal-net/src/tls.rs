//! Reads PEM files, and builds a TLS client configuration from them.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::certificate::check_version;
use crate::verifier::PinningVerifier;

/// The PEM files of one peer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsFiles {
    /// Its certificate chain.
    pub cert_file: Option<PathBuf>,
    /// Its private key.
    pub key_file: Option<PathBuf>,
    /// The certificate authorities that it trusts.
    pub ca_cert_file: Option<PathBuf>,
}

impl TlsFiles {
    /// Returns `cert_file` and `key_file` if both are set.
    #[must_use]
    pub fn identity(&self) -> Option<(&Path, &Path)> {
        self.cert_file.as_deref().zip(self.key_file.as_deref())
    }
}

/// The cryptography of every TLS connection.
#[must_use]
#[expect(deprecated, reason = "the provider with post-quantum key exchange is a far larger C build")]
pub fn create_crypto_provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Trusts the system's certificate authorities if `files.ca_cert_file` is `None`.
pub fn load_client_config(files: &TlsFiles) -> anyhow::Result<Arc<ClientConfig>> {
    let trusted = match &files.ca_cert_file {
        Some(path) => read_certificates(path).with_context(|| describe_read_error(path))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    ensure!(
        !roots.is_empty(),
        "found no certificate authority to trust; name one with --cacert or 'tls-ca-cert-file'"
    );
    let chain_verifier =
        WebPkiServerVerifier::builder_with_provider(roots.into(), create_crypto_provider()).build()?;
    finish_client_config(files, Arc::new(PinningVerifier::new(chain_verifier, trusted)))
}

/// Builds a configuration that checks servers with `verifier`, and presents the identity in `files`.
pub fn finish_client_config(
    files: &TlsFiles,
    verifier: Arc<dyn ServerCertVerifier>,
) -> anyhow::Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(create_crypto_provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    Ok(Arc::new(match files.identity() {
        Some((certificate_path, key_path)) => {
            let chain = read_identity_chain(certificate_path)
                .with_context(|| describe_read_error(certificate_path))?;
            let key = PrivateKeyDer::from_pem_file(key_path)
                .with_context(|| format!("cannot read a private key from {}", key_path.display()))?;
            builder.with_client_auth_cert(chain, key).map_err(|error| {
                describe_identity_error(error, key_path.display(), certificate_path.display())
            })?
        }
        None => builder.with_no_client_auth(),
    }))
}

fn describe_read_error(path: &Path) -> String {
    format!("cannot use the certificates in {}", path.display())
}

/// Fails unless the file has at least one certificate.
pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "the file contains no PEM certificate");
    Ok(certificates)
}

/// Reads the chain that this process presents, which begins with its own certificate.
pub fn read_identity_chain(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain = read_certificates(path)?;
    check_version(&chain[0])?;
    Ok(chain)
}

/// Reports a key mismatch only if rustls found one.
pub fn describe_identity_error(
    error: rustls::Error,
    key: impl Display,
    certificate: impl Display,
) -> anyhow::Error {
    let message = match error {
        rustls::Error::InconsistentKeys(_) => format!("{key} does not go with {certificate}"),
        _ => format!("cannot use {certificate} with {key}"),
    };
    anyhow::Error::new(error).context(message)
}
