//! The sockets that the server listens on.

use std::fs::{self, Permissions};
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixSocket};

use crate::config::{Config, Port};
use crate::net::{AcceptedSocket, TlsServer};

const LISTEN_BACKLOG: u32 = 4096;
/// The idle time before the first keepalive probe. The probes then take the same time in total.
const KEEPALIVE_IDLE: Duration = Duration::from_mins(5);
const KEEPALIVE_PROBE_COUNT: u32 = 3;

/// A connection that has just been accepted.
pub(super) struct AcceptedConnection {
    pub socket: AcceptedSocket,
    pub kind: ListenerKind,
    /// Whether the client is on this host.
    pub is_local: bool,
    /// Whether the TLS handshake will fail unless the client presents a trusted certificate.
    pub requires_certificate: bool,
    pub address: String,
    pub local_address: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ListenerKind {
    Client,
    Sentinel,
    Http,
    /// Another node of the cluster.
    Node,
}

enum Listener {
    Tcp(TcpListener, ListenerKind, Option<Arc<TlsServer>>),
    Unix(UnixListener, SocketFile),
}

/// Removes the file when dropped.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub(super) struct Listeners {
    listeners: Vec<Listener>,
    /// Polling the listeners round-robin keeps a connection flood on one port from starving the others.
    last_polled_index: usize,
}

impl Listeners {
    /// Opens the listeners that `config` enables, and replaces each `auto` port in `config` with the bound port.
    pub fn open(config: &mut Config, tls: Option<&Arc<TlsServer>>) -> anyhow::Result<Self> {
        ensure!(
            config.port.is_enabled() || config.tls_port.is_enabled() || config.unixsocket.is_some(),
            "no client could connect: set 'port', 'tls-port' or 'unixsocket'"
        );
        ensure!(
            !config.sentinel.port.is_enabled() || config.cluster.advertise.is_some(),
            "'sentinel-port' requires a cluster node: set 'etcd' and 'advertise'"
        );
        let mut listeners = Vec::new();
        if let Some(path) = &config.unixsocket {
            let listener = listen_unix(path, config.unixsocketperm);
            listeners.push(listener.with_context(|| format!("cannot listen on {}", path.display()))?);
        }
        let preferred_node_port = config.cluster.preferred_port();
        let sentinel_tls = tls.filter(|_| is_tls_port_advertised(config));
        let services = [
            (
                &mut config.cluster.port,
                preferred_node_port,
                ListenerKind::Node,
                tls.filter(|_| config.cluster.tls),
            ),
            (&mut config.http_port, None, ListenerKind::Http, None),
            (&mut config.sentinel.port, None, ListenerKind::Sentinel, sentinel_tls),
            (&mut config.tls_port, None, ListenerKind::Client, tls),
            (&mut config.port, None, ListenerKind::Client, None),
        ];
        for (port, preferred_port, kind, tls) in services.into_iter().filter(|(port, ..)| port.is_enabled()) {
            for &ip in &config.bind {
                let listener = listen_on_port(ip, *port, preferred_port)?;
                *port = Port::Fixed(listener.local_addr()?.port());
                listeners.push(Listener::Tcp(listener, kind, tls.cloned()));
            }
        }
        Ok(Self { listeners, last_polled_index: 0 })
    }

    pub fn log_addresses(&self) -> io::Result<()> {
        for listener in &self.listeners {
            match listener {
                Listener::Unix(_, file) => {
                    tracing::info!("listening on the Unix socket {}", file.0.display());
                }
                Listener::Tcp(listener, kind, tls) => {
                    let description = match (kind, tls) {
                        (ListenerKind::Client, None) => "",
                        (ListenerKind::Client, Some(_)) => " for TLS",
                        (ListenerKind::Sentinel, _) => " for Sentinel clients",
                        (ListenerKind::Http, _) => " for HTTP",
                        (ListenerKind::Node, _) => " for other nodes",
                    };
                    let address = listener.local_addr()?;
                    tracing::info!("listening{description} on {address}");
                }
            }
        }
        Ok(())
    }

    pub async fn accept(&mut self) -> io::Result<AcceptedConnection> {
        poll_fn(|cx| {
            for _ in 0..self.listeners.len() {
                self.last_polled_index = (self.last_polled_index + 1) % self.listeners.len();
                if let ready @ Poll::Ready(_) = self.listeners[self.last_polled_index].poll_accept(cx) {
                    return ready;
                }
            }
            Poll::Pending
        })
        .await
    }
}

impl Listener {
    fn poll_accept(&self, cx: &mut task::Context) -> Poll<io::Result<AcceptedConnection>> {
        Poll::Ready(Ok(match self {
            Self::Tcp(listener, kind, tls) => {
                let (stream, address) = ready!(listener.poll_accept(cx))?;
                let stream = stream.into_std()?;
                // On some systems this fails if the client has disconnected, which the first read reports too.
                let _ = stream.set_nodelay(true);
                let tls = tls.as_deref().map(TlsServer::get_config);
                AcceptedConnection {
                    kind: *kind,
                    requires_certificate: tls.as_ref().is_some_and(|tls| tls.requires_client_certificate),
                    is_local: address.ip().is_loopback(),
                    address: address.to_string(),
                    local_address: stream.local_addr()?.to_string(),
                    socket: match tls {
                        Some(tls) => AcceptedSocket::Tls(stream, tls.acceptor),
                        None => AcceptedSocket::Tcp(stream),
                    },
                }
            }
            Self::Unix(listener, file) => {
                let socket = AcceptedSocket::Unix(ready!(listener.poll_accept(cx))?.0.into_std()?);
                let address = format!("{}:0", file.0.display());
                AcceptedConnection {
                    socket,
                    kind: ListenerKind::Client,
                    is_local: true,
                    requires_certificate: false,
                    local_address: address.clone(),
                    address,
                }
            }
        }))
    }
}

/// Whether clients use TLS at the advertised address, and therefore expect it of the Sentinel that names that address.
fn is_tls_port_advertised(config: &Config) -> bool {
    let advertised_port = config.cluster.advertise.as_ref().map(|address| address.port);
    config.tls_port.is_enabled() && config.port.number() != advertised_port
}

/// With `Port::Auto`, tries `preferred_port` before it lets the system choose a free port.
fn listen_on_port(ip: IpAddr, port: Port, preferred_port: Option<u16>) -> anyhow::Result<TcpListener> {
    if port == Port::Auto
        && let Some(number) = preferred_port
    {
        match listen_tcp(SocketAddr::new(ip, number)) {
            Ok(listener) => return Ok(listener),
            Err(error) => tracing::warn!("port {number} is unavailable, so a free port is used: {error}"),
        }
    }
    let address = SocketAddr::new(ip, port.number().unwrap_or(0));
    listen_tcp(address).with_context(|| format!("cannot listen on {address}"))
}

fn listen_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        // Otherwise `::` would take the IPv4 port too, on some systems.
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit these options, so the connection of an unreachable host is eventually closed.
    socket.set_keepalive(true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_keepintvl(&socket, KEEPALIVE_IDLE / KEEPALIVE_PROBE_COUNT)?;
    sockopt::set_tcp_keepcnt(&socket, KEEPALIVE_PROBE_COUNT)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}

fn listen_unix(path: &Path, mode: u32) -> io::Result<Listener> {
    // A killed server leaves its socket file behind. A socket that accepts connections, or any other type of
    // file, must not be removed.
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_stale = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(is_stale) {
        fs::remove_file(path)?;
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    let file = SocketFile(path.into());
    // Nobody can connect before `listen`, so the umask's permissions are never in effect.
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    Ok(Listener::Unix(socket.listen(LISTEN_BACKLOG)?, file))
}
