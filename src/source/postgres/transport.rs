//! Opens the socket to PostgreSQL, and negotiates TLS as libpq's `sslmode` prescribes.

use std::sync::Arc;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use sepal_net::{create_crypto_provider, finish_client_config, load_client_config, read_certificates};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::error::PostgresError;
use crate::config::{PostgresUrl, SslMode};

pub(super) trait ByteStream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> ByteStream for T {}

pub(super) struct Transport {
    pub stream: Box<dyn ByteStream>,
    /// Whether this is a TLS connection or a Unix socket.
    pub is_confidential: bool,
}

pub(super) async fn open_transport(url: &PostgresUrl) -> Result<Transport, PostgresError> {
    let create_error =
        |cause| PostgresError::Connect { address: format!("{}:{}", url.host, url.port), cause };
    if let Some(path) = url.get_socket_path() {
        let stream = UnixStream::connect(path).await.map_err(create_error)?;
        return Ok(Transport { stream: Box::new(stream), is_confidential: true });
    }
    let mut stream = TcpStream::connect((&*url.host, url.port)).await.map_err(create_error)?;
    stream.set_nodelay(true)?;
    if url.ssl_mode != SslMode::Disable {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        stream.write_all(&request).await?;
        // Exactly one byte is read, so no unencrypted data can pass for part of the TLS session.
        match stream.read_u8().await? {
            b'S' => return start_tls(url, stream).await,
            b'N' if url.ssl_mode == SslMode::Prefer => {}
            b'N' => return Err(PostgresError::TlsRefused),
            _ => return Err(PostgresError::Protocol("response to the TLS request")),
        }
    }
    Ok(Transport { stream: Box::new(stream), is_confidential: false })
}

async fn start_tls(url: &PostgresUrl, stream: TcpStream) -> Result<Transport, PostgresError> {
    let config = load_tls_config(url).map_err(PostgresError::TlsSettings)?;
    let name =
        ServerName::try_from(url.host.clone()).map_err(|error| PostgresError::TlsSettings(error.into()))?;
    let stream =
        TlsConnector::from(config).connect(name, stream).await.map_err(PostgresError::TlsHandshake)?;
    Ok(Transport { stream: Box::new(stream), is_confidential: true })
}

/// Reads the files again for each connection, so a renewed certificate needs no reload.
fn load_tls_config(url: &PostgresUrl) -> anyhow::Result<Arc<ClientConfig>> {
    if url.ssl_mode == SslMode::VerifyFull {
        return load_client_config(&url.tls_files);
    }
    let trusted = url.tls_files.ca_cert_file.as_deref().map(read_certificates).transpose()?;
    let algorithms = create_crypto_provider().signature_verification_algorithms;
    finish_client_config(&url.tls_files, Arc::new(AnyHostVerifier { trusted, algorithms }))
}

/// The verification of the modes below `verify-full`, which ignore the host name.
#[derive(Debug)]
struct AnyHostVerifier {
    /// The certificates of `sslrootcert`. `None` accepts any certificate.
    trusted: Option<Vec<CertificateDer<'static>>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyHostVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trusted) = self.trusted.as_ref().filter(|trusted| !trusted.contains(end_entity)) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            let parsed = ParsedCertificate::try_from(end_entity)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
