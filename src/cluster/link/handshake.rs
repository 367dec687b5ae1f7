//! Opens a link. In the handshake, each side proves that it knows the cluster's secret without sending it.

use std::io;

use ring::hmac;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::connection::Link;
use super::error::LinkError;
use super::message::Message;
use crate::cluster::metadata::{ClusterConfig, NodeRecord};
use crate::cluster::timing::LINK_TIMEOUT;
use crate::config::TlsFiles;
use crate::net::{AcceptedSocket, Stream, load_client_config};

const CHALLENGE_BYTES: usize = 32;

/// The discriminant is the first byte that the side signs, so one side's response is not valid for the other.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Server = 0,
    Client = 1,
}

pub(crate) async fn connect_to_node(
    node: &NodeRecord,
    config: &ClusterConfig,
    tls_files: &TlsFiles,
) -> Result<Link, LinkError> {
    let peer = format!("{}:{}", node.address.host, node.cluster_port);
    let Ok(stream) = timeout(LINK_TIMEOUT, open_stream(node, tls_files, &peer)).await else {
        return Err(LinkError::ConnectTimeout { peer, timeout: LINK_TIMEOUT });
    };
    perform_handshake(stream?, peer, config, Side::Client).await
}

/// The caller must apply a timeout, because the TLS handshake has none.
pub(crate) async fn accept_link(socket: AcceptedSocket, config: &ClusterConfig) -> Result<Link, LinkError> {
    let peer_address = match &socket {
        AcceptedSocket::Tcp(socket) | AcceptedSocket::Tls(socket, _) => socket.peer_addr().ok(),
        AcceptedSocket::Unix(_) | AcceptedSocket::InProcess(_) => None,
    };
    let peer = peer_address.map_or_else(|| "an unknown address".into(), |address| address.to_string());
    match socket.into_stream().await {
        Ok(stream) => perform_handshake(stream, peer, config, Side::Server).await,
        Err(error) => Err(LinkError::Read { peer, error: error.into() }),
    }
}

async fn open_stream(node: &NodeRecord, tls_files: &TlsFiles, peer: &str) -> Result<Stream, LinkError> {
    let create_connect_error = |error: io::Error| LinkError::Connect { peer: peer.into(), error };
    let create_tls_error = |error: anyhow::Error| LinkError::TlsConfig { peer: peer.into(), error };
    let socket =
        TcpStream::connect((&*node.address.host, node.cluster_port)).await.map_err(create_connect_error)?;
    socket.set_nodelay(true).map_err(create_connect_error)?;
    if !node.cluster_tls {
        return Ok(Stream::Tcp(socket));
    }
    let server_name =
        ServerName::try_from(node.address.host.clone()).map_err(|error| create_tls_error(error.into()))?;
    let connector = TlsConnector::from(load_client_config(tls_files).map_err(create_tls_error)?);
    let stream = connector.connect(server_name, socket).await.map_err(create_connect_error)?;
    Ok(Stream::Tls(Box::new(stream.into())))
}

async fn perform_handshake(
    stream: Stream,
    peer: String,
    config: &ClusterConfig,
    local_side: Side,
) -> Result<Link, LinkError> {
    let mut link = Link::new(stream, peer.clone());
    let mut local_challenge = [0; CHALLENGE_BYTES];
    getrandom::fill(&mut local_challenge)?;
    link.writer.send_frame(&Message::Handshake { cluster_id: config.id }, &local_challenge).await?;
    let frame = link.reader.receive_frame().await?;
    let Message::Handshake { cluster_id } = frame.message else {
        return Err(link.reader.create_unexpected_message_error(frame.message));
    };
    let peer_challenge = &frame.body[..];
    if cluster_id != config.id || peer_challenge.len() != CHALLENGE_BYTES {
        return Err(LinkError::ClusterMismatch { peer });
    }

    let key = hmac::Key::new(hmac::HMAC_SHA256, &config.secret);
    let (client_challenge, server_challenge) = match local_side {
        Side::Client => (&local_challenge[..], peer_challenge),
        Side::Server => (peer_challenge, &local_challenge[..]),
    };
    // The client responds first, so that an unauthenticated client receives nothing that depends on the secret.
    for signer in [Side::Client, Side::Server] {
        let signed_bytes = [&[signer as u8], client_challenge, server_challenge].concat();
        if signer == local_side {
            link.writer
                .send_frame(&Message::ChallengeResponse, hmac::sign(&key, &signed_bytes).as_ref())
                .await?;
        } else {
            let response = link.reader.receive_frame().await?;
            if hmac::verify(&key, &signed_bytes, &response.body).is_err() {
                return Err(LinkError::AuthenticationFailed { peer });
            }
        }
    }
    link.remove_size_limit();
    Ok(link)
}
