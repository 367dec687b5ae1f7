//! Opens a blocking byte stream to a server: TCP, TLS or a Unix socket.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};

use crate::endpoint::{Address, Endpoint};
use crate::tls::{TlsFiles, load_client_config};

/// Applies to each of a host's IP addresses separately.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The step at which opening a stream failed.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    /// Resolving the host or connecting to it.
    #[error(transparent)]
    OpenSocket(io::Error),
    /// Reading the PEM files.
    #[error(transparent)]
    TlsConfig(anyhow::Error),
    /// The TLS handshake.
    #[error("the TLS handshake failed")]
    TlsHandshake(#[source] io::Error),
}

/// A connection to a server.
pub trait Stream: Read + Write {
    /// Sets the timeout of each later read. It must not be zero.
    fn set_read_timeout(&self, timeout: Duration) -> io::Result<()>;
    /// The underlying socket.
    fn as_socket(&self) -> BorrowedFd<'_>;
}

impl Stream for TcpStream {
    fn set_read_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.set_read_timeout(Some(timeout))
    }

    fn as_socket(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Stream for UnixStream {
    fn set_read_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.set_read_timeout(Some(timeout))
    }

    fn as_socket(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Stream for StreamOwned<ClientConnection, TcpStream> {
    fn set_read_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.sock.set_read_timeout(Some(timeout))
    }

    fn as_socket(&self) -> BorrowedFd<'_> {
        self.sock.as_fd()
    }
}

/// An endpoint whose host has been resolved and whose PEM files have been read. Those steps are separate from
/// [`connect`](Self::connect) because they take process-wide locks, which matters to a caller that may fork.
pub struct Connector<'a> {
    endpoint: &'a Endpoint,
    socket_addresses: Vec<SocketAddr>,
    tls_session: Option<ClientConnection>,
}

impl<'a> Connector<'a> {
    /// Resolves the host, and reads the PEM files.
    pub fn prepare(endpoint: &'a Endpoint) -> Result<Self, TransportError> {
        let Address::Tcp { host, port } = &endpoint.address else {
            return Ok(Self { endpoint, socket_addresses: Vec::new(), tls_session: None });
        };
        let socket_addresses =
            (host.as_str(), *port).to_socket_addrs().map_err(TransportError::OpenSocket)?.collect();
        let tls_session = endpoint.tls.as_ref().map(|files| create_tls_session(host, files));
        let tls_session = tls_session.transpose().map_err(TransportError::TlsConfig)?;
        Ok(Self { endpoint, socket_addresses, tls_session })
    }

    /// Connects, and completes the TLS handshake.
    pub fn connect(self) -> Result<Box<dyn Stream>, TransportError> {
        let timeout = self.endpoint.timeout;
        if let Address::Unix(path) = &self.endpoint.address {
            return Ok(Box::new(connect_unix(path, timeout).map_err(TransportError::OpenSocket)?));
        }
        let mut socket = connect_tcp(&self.socket_addresses, timeout).map_err(TransportError::OpenSocket)?;
        let Some(mut session) = self.tls_session else { return Ok(Box::new(socket)) };
        session.complete_io(&mut socket).map_err(TransportError::TlsHandshake)?;
        Ok(Box::new(StreamOwned::new(session, socket)))
    }
}

fn connect_unix(path: &Path, timeout: Duration) -> io::Result<UnixStream> {
    let socket = UnixStream::connect(path)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}

fn connect_tcp(addresses: &[SocketAddr], timeout: Duration) -> io::Result<TcpStream> {
    let mut last_error = io::Error::other("the host has no IP address");
    for address in addresses {
        match TcpStream::connect_timeout(address, CONNECT_TIMEOUT.min(timeout)) {
            Ok(socket) => {
                socket.set_nodelay(true)?;
                socket.set_read_timeout(Some(timeout))?;
                socket.set_write_timeout(Some(timeout))?;
                return Ok(socket);
            }
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn create_tls_session(host: &str, files: &TlsFiles) -> anyhow::Result<ClientConnection> {
    Ok(ClientConnection::new(load_client_config(files)?, ServerName::try_from(host.to_owned())?)?)
}
