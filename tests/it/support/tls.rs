//! A certificate authority for TLS tests.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::client::{Client, connect_local_socket};
use super::server::Server;

pub struct CertificateAuthority(CertifiedIssuer<'static, KeyPair>);

impl CertificateAuthority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn issue_certificate(&self) -> (Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (
            CertificateParams::new(["localhost".into(), "127.0.0.1".into()])
                .unwrap()
                .signed_by(&key, &self.0)
                .unwrap(),
            key,
        )
    }

    /// Writes a new certificate, its private key and the CA certificate to `cert`, `key` and `ca` in `dir`.
    pub fn write_pem_files(&self, dir: &Path) {
        let (certificate, key) = self.issue_certificate();
        for (name, pem) in [("cert", certificate.pem()), ("key", key.serialize_pem()), ("ca", self.0.pem())] {
            fs::write(dir.join(name), pem).unwrap();
        }
    }

    /// Connects a client that trusts this authority and presents a certificate from `client_issuer`.
    pub fn connect(&self, server: &Server, client_issuer: Option<&Self>) -> Client {
        self.connect_to_port(server.get_port("TLS"), client_issuer)
    }

    pub fn connect_to_port(&self, port: u16, client_issuer: Option<&Self>) -> Client {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "it is the provider that the server is built with")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match client_issuer.map(Self::issue_certificate) {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => builder
                .with_client_auth_cert(
                    vec![certificate.into()],
                    PrivateKeyDer::Pkcs8(key.serialize_der().into()),
                )
                .unwrap(),
        };
        let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        Client::from_stream(StreamOwned::new(session, connect_local_socket(port)))
    }

    pub fn can_ping(&self, server: &Server, client_issuer: Option<&Self>) -> bool {
        self.connect(server, client_issuer).try_call("PING").is_some()
    }
}
