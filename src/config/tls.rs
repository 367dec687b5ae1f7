//! The TLS settings.

use sepal_net::TlsFiles;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TlsSettings {
    pub files: TlsFiles,
    /// `None` is `auto`: client certificates are required if `files.ca_cert_file` is set.
    pub(super) auth_clients: Option<ClientAuth>,
}

impl TlsSettings {
    pub fn client_auth(&self) -> ClientAuth {
        let default = if self.files.ca_cert_file.is_some() { ClientAuth::Required } else { ClientAuth::Off };
        self.auth_clients.unwrap_or(default)
    }
}

/// Whether TLS clients must present a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientAuth {
    Off,
    /// A client may omit its certificate, but a certificate that it presents must be valid.
    Optional,
    Required,
}
