//! Verifies peers' certificates, and accepts a self-signed one that is itself in the trusted set.
//!
//! rustls rejects an end-entity certificate with `CA:TRUE`, and `openssl req -x509` sets that by default. A
//! certificate that is byte for byte a trusted one needs no chain. Its validity period, its purpose and a server's
//! name are still checked, and the handshake signature still proves that the peer has the private key.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
};
use x509_cert::spki::ObjectIdentifier;

use super::certificate::{CLIENT_AUTH, SERVER_AUTH, SelfSignedCertificate, check_version};

/// Wraps a verifier of servers' or of clients' certificate chains.
#[derive(Debug)]
pub struct PinningVerifier<V: ?Sized> {
    chain_verifier: Arc<V>,
    trusted: Vec<CertificateDer<'static>>,
}

impl<V: ?Sized> PinningVerifier<V> {
    /// `trusted` must be the trust anchors of `chain_verifier`.
    pub fn new(chain_verifier: Arc<V>, trusted: Vec<CertificateDer<'static>>) -> Self {
        Self { chain_verifier, trusted }
    }

    /// Calls `check_pinned` for a trusted self-signed `end_entity`, and `verify_chain` for any other.
    fn verify_certificate<T>(
        &self,
        end_entity: &CertificateDer,
        purpose: ObjectIdentifier,
        now: UnixTime,
        check_pinned: impl FnOnce(&SelfSignedCertificate) -> Result<T, Error>,
        verify_chain: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        check_version(end_entity).map_err(|error| OtherError(Arc::new(error)))?;
        let Some(certificate) = SelfSignedCertificate::parse(end_entity) else { return verify_chain() };
        if !self.trusted.iter().any(|trusted| trusted == end_entity) {
            // rustls would report the CA flag, although the cause is that the certificate is not trusted.
            return verify_chain().map_err(|error| match error {
                Error::InvalidCertificate(CertificateError::Other(_)) => {
                    CertificateError::UnknownIssuer.into()
                }
                error => error,
            });
        }
        certificate.check_validity(now)?;
        certificate.check_purpose(purpose)?;
        check_pinned(&certificate)
    }
}

/// The methods that both verifier traits declare for handshake signatures.
macro_rules! delegate_signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.chain_verifier.verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.chain_verifier.verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.chain_verifier.supported_verify_schemes()
        }
    };
}

impl ServerCertVerifier for PinningVerifier<WebPkiServerVerifier> {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        server_name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify_certificate(
            end_entity,
            SERVER_AUTH,
            now,
            |pinned| pinned.check_name(server_name).map(|()| ServerCertVerified::assertion()),
            || {
                self.chain_verifier.verify_server_cert(
                    end_entity,
                    intermediates,
                    server_name,
                    ocsp_response,
                    now,
                )
            },
        )
    }

    delegate_signature_methods!();
}

impl ClientCertVerifier for PinningVerifier<dyn ClientCertVerifier> {
    fn client_auth_mandatory(&self) -> bool {
        self.chain_verifier.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chain_verifier.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify_certificate(
            end_entity,
            CLIENT_AUTH,
            now,
            |_| Ok(ClientCertVerified::assertion()),
            || self.chain_verifier.verify_client_cert(end_entity, intermediates, now),
        )
        // The client receives only an alert code, so the log is the only record of the cause.
        .inspect_err(|error| tracing::warn!("rejected a TLS client certificate: {error}"))
    }

    delegate_signature_methods!();
}
