//! One asynchronous byte stream type for all transports.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::{TlsAcceptor, TlsStream};

/// A client in the server's own process.
pub(crate) trait InProcessStream: AsyncRead + AsyncWrite + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Send + Sync> InProcessStream for T {}

/// An accepted socket that is not yet registered with an event loop.
pub(crate) enum AcceptedSocket {
    Tcp(std::net::TcpStream),
    Tls(std::net::TcpStream, TlsAcceptor),
    Unix(std::os::unix::net::UnixStream),
    InProcess(Pin<Box<dyn InProcessStream>>),
}

impl AcceptedSocket {
    /// Registers the socket with the current event loop and performs the TLS handshake, if any. The caller must
    /// apply a timeout.
    pub async fn into_stream(self) -> io::Result<Stream> {
        Ok(match self {
            Self::Tcp(socket) => Stream::Tcp(TcpStream::from_std(socket)?),
            Self::Tls(socket, acceptor) => {
                Stream::Tls(Box::new(acceptor.accept(TcpStream::from_std(socket)?).await?.into()))
            }
            Self::Unix(socket) => Stream::Unix(UnixStream::from_std(socket)?),
            Self::InProcess(stream) => Stream::InProcess(stream),
        })
    }
}

/// Writers must flush, because TLS buffers the bytes that the socket did not accept.
pub(crate) enum Stream {
    Tcp(TcpStream),
    /// Boxed, so that the TLS state does not enlarge the other variants.
    Tls(Box<TlsStream<TcpStream>>),
    Unix(UnixStream),
    InProcess(Pin<Box<dyn InProcessStream>>),
}

macro_rules! delegate {
    ($stream:ident.$method:ident($($arg:ident),*)) => {
        match $stream.get_mut() {
            Stream::Tcp(inner) => Pin::new(inner).$method($($arg),*),
            Stream::Tls(inner) => Pin::new(inner).$method($($arg),*),
            Stream::Unix(inner) => Pin::new(inner).$method($($arg),*),
            Stream::InProcess(inner) => Pin::new(inner).$method($($arg),*),
        }
    };
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        delegate!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write(cx, bytes))
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        delegate!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        delegate!(self.poll_shutdown(cx))
    }
}
