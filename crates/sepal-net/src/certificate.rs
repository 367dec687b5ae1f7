//! Checks of one X.509 certificate that rustls either lacks or applies only while it builds a chain.

use rustls::CertificateError;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::{ExtendedKeyUsage, SubjectAltName};
use x509_cert::spki::ObjectIdentifier;
use x509_cert::{Certificate, Version};

/// The extended key usages `id-kp-serverAuth` and `id-kp-clientAuth` of RFC 5280.
pub(super) const SERVER_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.1");
pub(super) const CLIENT_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.2");

#[derive(Debug, thiserror::Error)]
#[error(
    "the certificate is X.509 version {0}, and version 3 is required; \
     issue it again with an extension such as subjectAltName"
)]
pub(super) struct UnsupportedVersion(u8);

/// Fails for X.509 versions 1 and 2. Malformed certificates are left for rustls to report.
pub(super) fn check_version(encoded: &CertificateDer) -> Result<(), UnsupportedVersion> {
    match Certificate::from_der(encoded).map(|certificate| certificate.tbs_certificate().version()) {
        Ok(Version::V1) => Err(UnsupportedVersion(1)),
        Ok(Version::V2) => Err(UnsupportedVersion(2)),
        Ok(Version::V3) | Err(_) => Ok(()),
    }
}

/// A certificate whose issuer equals its subject. Its signature is not verified, so it proves nothing unless it is
/// identical to a trusted one.
pub(super) struct SelfSignedCertificate<'a> {
    encoded: &'a CertificateDer<'a>,
    certificate: Certificate,
}

impl<'a> SelfSignedCertificate<'a> {
    pub fn parse(encoded: &'a CertificateDer<'a>) -> Option<Self> {
        let certificate = Certificate::from_der(encoded).ok()?;
        let fields = certificate.tbs_certificate();
        (fields.issuer() == fields.subject()).then_some(Self { encoded, certificate })
    }

    pub fn check_validity(&self, time: UnixTime) -> Result<(), CertificateError> {
        let validity = self.certificate.tbs_certificate().validity();
        let [not_before, not_after] = [validity.not_before, validity.not_after]
            .map(|bound| UnixTime::since_unix_epoch(bound.to_unix_duration()));
        if time < not_before {
            return Err(CertificateError::NotValidYetContext { time, not_before });
        }
        if time > not_after {
            return Err(CertificateError::ExpiredContext { time, not_after });
        }
        Ok(())
    }

    /// A certificate without an extended key usage allows every purpose.
    pub fn check_purpose(&self, purpose: ObjectIdentifier) -> Result<(), CertificateError> {
        match self.certificate.tbs_certificate().get_extension::<ExtendedKeyUsage>() {
            Ok(Some((_, usage))) if !usage.0.contains(&purpose) => Err(CertificateError::InvalidPurpose),
            Ok(_) => Ok(()),
            Err(_) => Err(CertificateError::BadEncoding),
        }
    }

    /// `openssl req -x509` adds no subjectAltName by default. Only then is the common name used, as in OpenSSL.
    pub fn check_name(&self, expected: &ServerName) -> Result<(), rustls::Error> {
        let fields = self.certificate.tbs_certificate();
        if fields.filter_extensions::<SubjectAltName>().next().is_some() {
            return verify_server_name(&ParsedCertificate::try_from(self.encoded)?, expected);
        }
        let common_name = fields.subject().common_name().map_err(|_| CertificateError::BadEncoding)?;
        let common_name = common_name.map(String::from);
        if common_name
            .as_deref()
            .is_some_and(|name| ServerName::try_from(name).is_ok_and(|name| name == *expected))
        {
            return Ok(());
        }
        let presented = common_name.into_iter().collect();
        Err(CertificateError::NotValidForNameContext { expected: expected.to_owned(), presented }.into())
    }
}
