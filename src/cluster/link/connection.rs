//! Reads and writes frames on a connection.
//!
//! The timeouts limit the time without progress rather than the time per frame, because a frame can have any size.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep};
use tokio_util::codec::{FramedRead, FramedWrite};

use super::codec::{BUFFER_BYTES, Frame, FrameDecoder, FrameEncoder, FrameError};
use super::error::LinkError;
use super::message::Message;
use crate::cluster::timing::LINK_TIMEOUT;
use crate::net::Stream;

/// Limits the memory that an unauthenticated peer can make a node allocate.
const MAX_UNAUTHENTICATED_PAYLOAD_BYTES: usize = 1 << 10;
/// A writer must send this many bytes, or the rest of the frame, within each [`LINK_TIMEOUT`].
const MIN_WRITE_PROGRESS_BYTES: usize = 1 << 20;

pub(crate) struct Link {
    pub reader: LinkReader,
    pub writer: LinkWriter,
}

impl Link {
    /// The link accepts only small frames until [`remove_size_limit`](Self::remove_size_limit) is called.
    pub(super) fn new(stream: Stream, peer: String) -> Self {
        let (read_half, write_half) = tokio::io::split(stream);
        let decoder = FrameDecoder { max_payload_bytes: MAX_UNAUTHENTICATED_PAYLOAD_BYTES };
        let reader = LinkReader {
            frames: FramedRead::with_capacity(read_half, decoder, MAX_UNAUTHENTICATED_PAYLOAD_BYTES),
            peer: peer.clone(),
        };
        let writer = LinkWriter { frames: FramedWrite::with_capacity(write_half, FrameEncoder, 0), peer };
        Self { reader, writer }
    }

    pub(super) fn remove_size_limit(&mut self) {
        self.reader.frames.decoder_mut().max_payload_bytes = usize::MAX;
    }
}

/// Returns a `Rejection` message as [`LinkError::Rejected`].
pub(crate) struct LinkReader {
    frames: FramedRead<ReadHalf<Stream>, FrameDecoder>,
    peer: String,
}

impl LinkReader {
    /// Waits for the next frame. Fails if no byte arrives for [`LINK_TIMEOUT`].
    pub async fn receive_frame(&mut self) -> Result<Frame, LinkError> {
        let mut timer = pin!(sleep(LINK_TIMEOUT));
        poll_fn(|cx| {
            let buffered_bytes = self.frames.read_buffer().len();
            if let Poll::Ready(result) = self.frames.poll_next_unpin(cx) {
                return Poll::Ready(self.check_frame(result));
            }
            if self.frames.read_buffer().len() > buffered_bytes {
                timer.as_mut().reset(Instant::now() + LINK_TIMEOUT);
            }
            let expired = timer.as_mut().poll(cx);
            expired.map(|()| Err(LinkError::ReadTimeout { peer: self.peer.clone(), timeout: LINK_TIMEOUT }))
        })
        .await
    }

    pub async fn receive_frame_without_timeout(&mut self) -> Result<Frame, LinkError> {
        let result = self.frames.next().await;
        self.check_frame(result)
    }

    /// Returns the next frame if it is already buffered. This never reads from the socket, so a loop over it ends even
    /// if the peer keeps sending.
    pub fn take_buffered_frame(&mut self) -> Result<Option<Frame>, LinkError> {
        let decoder = *self.frames.decoder();
        match decoder.split_frame(self.frames.read_buffer_mut()).transpose() {
            None => Ok(None),
            result => self.check_frame(result).map(Some),
        }
    }

    pub fn create_unexpected_message_error(&self, message: Message) -> LinkError {
        LinkError::UnexpectedMessage { peer: self.peer.clone(), message: Box::new(message) }
    }

    /// `result` is `None` at the end of the stream.
    fn check_frame(&self, result: Option<Result<Frame, FrameError>>) -> Result<Frame, LinkError> {
        match result {
            Some(Ok(Frame { message: Message::Rejection(reason), .. })) => {
                Err(LinkError::Rejected { peer: self.peer.clone(), reason })
            }
            Some(Ok(frame)) => Ok(frame),
            Some(Err(error)) => Err(LinkError::Read { peer: self.peer.clone(), error }),
            None => Err(LinkError::Closed { peer: self.peer.clone() }),
        }
    }
}

pub(crate) struct LinkWriter {
    frames: FramedWrite<WriteHalf<Stream>, FrameEncoder>,
    peer: String,
}

impl LinkWriter {
    pub async fn send_message(&mut self, message: &Message) -> Result<(), LinkError> {
        self.send_frame(message, &[]).await
    }

    pub async fn send_frame(&mut self, message: &Message, body: &[u8]) -> Result<(), LinkError> {
        self.buffer_frame(message, |buffer| buffer.extend_from_slice(body))?;
        self.flush().await
    }

    /// Encodes a frame whose body `append_body` writes directly into the send buffer. Only [`flush`](Self::flush)
    /// writes to the socket.
    pub fn buffer_frame(
        &mut self,
        message: &Message,
        append_body: impl FnOnce(&mut BytesMut),
    ) -> Result<(), LinkError> {
        self.frames.start_send_unpin((message, append_body)).map_err(|error| self.create_write_error(error))
    }

    pub async fn flush(&mut self) -> Result<(), LinkError> {
        let total_bytes = self.frames.write_buffer().len();
        let mut completed_chunk_count = 0;
        let mut timer = pin!(sleep(LINK_TIMEOUT));
        poll_fn(|cx| {
            // The item type only selects a `Sink` implementation, and all of them flush the same buffer.
            let flushed = SinkExt::<(&Message, fn(&mut BytesMut))>::poll_flush_unpin(&mut self.frames, cx);
            if let Poll::Ready(result) = flushed {
                return Poll::Ready(result.map_err(|error| self.create_write_error(error)));
            }
            let chunk_count = (total_bytes - self.frames.write_buffer().len()) / MIN_WRITE_PROGRESS_BYTES;
            if chunk_count > completed_chunk_count {
                completed_chunk_count = chunk_count;
                timer.as_mut().reset(Instant::now() + LINK_TIMEOUT);
            }
            let expired = timer.as_mut().poll(cx);
            expired.map(|()| Err(LinkError::WriteTimeout { peer: self.peer.clone(), timeout: LINK_TIMEOUT }))
        })
        .await?;
        if total_bytes > BUFFER_BYTES {
            // The buffer would otherwise keep the capacity of the largest frame.
            *self.frames.write_buffer_mut() = BytesMut::with_capacity(BUFFER_BYTES);
        }
        Ok(())
    }

    fn create_write_error(&self, error: FrameError) -> LinkError {
        LinkError::Write { peer: self.peer.clone(), error }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::UnixStream;

    use super::*;

    const FRAME: &[u8] = b"\x18\0\0\0\x03\0\0\0\0\0\0\0\x2b\xd7\x54\x18{\"EndCopy\":{\"offset\":7}}abc";

    fn create_link() -> (Link, UnixStream) {
        let (local, remote) = UnixStream::pair().unwrap();
        (Link::new(Stream::Unix(local), "peer:1".into()), remote)
    }

    #[tokio::test]
    async fn a_frame_keeps_its_bytes() {
        let (mut link, mut remote) = create_link();
        link.writer.send_frame(&Message::EndFullSync { offset: 7 }, b"abc").await.unwrap();
        drop(link);
        let mut bytes = Vec::new();
        remote.read_to_end(&mut bytes).await.unwrap();
        assert_eq!(bytes, FRAME);
    }

    #[tokio::test]
    async fn taking_buffered_frames_does_not_read_from_the_socket() {
        let (mut link, mut remote) = create_link();
        remote.write_all(&FRAME.repeat(2)).await.unwrap();
        assert_eq!(link.reader.receive_frame().await.unwrap().body, b"abc"[..]);
        remote.write_all(FRAME).await.unwrap();
        assert!(link.reader.take_buffered_frame().unwrap().is_some());
        assert!(link.reader.take_buffered_frame().unwrap().is_none());
        assert_matches!(
            link.reader.receive_frame().await.unwrap().message,
            Message::EndFullSync { offset: 7 }
        );
    }

    #[tokio::test]
    async fn a_large_frame_is_rejected_before_authentication() {
        let (mut link, remote) = create_link();
        let mut peer = Link::new(Stream::Unix(remote), "local:1".into());
        peer.writer.send_frame(&Message::Changes, &[0; MAX_UNAUTHENTICATED_PAYLOAD_BYTES]).await.unwrap();
        let error = link.reader.receive_frame().await.err();
        assert_matches!(error, Some(LinkError::Read { error: FrameError::TooLarge { .. }, .. }));
    }

    #[tokio::test]
    async fn both_buffers_shrink_after_a_large_frame() {
        let (mut link, remote) = create_link();
        link.remove_size_limit();
        let mut peer = Link::new(Stream::Unix(remote), "local:1".into());
        let body = vec![7; 5 * BUFFER_BYTES];
        let (sent, received) =
            tokio::join!(peer.writer.send_frame(&Message::Changes, &body), link.reader.receive_frame());
        sent.unwrap();
        assert!(received.unwrap().body == body);
        assert!(!peer.writer.frames.write_buffer_mut().try_reclaim(2 * BUFFER_BYTES));
        assert!(!link.reader.frames.read_buffer_mut().try_reclaim(2 * BUFFER_BYTES));
    }

    #[tokio::test]
    async fn a_read_times_out_only_after_an_interval_without_bytes() {
        let (mut link, mut remote) = create_link();
        let started_at = Instant::now();
        let delay = LINK_TIMEOUT / 6;
        let send_partial_frame = async {
            sleep(delay).await;
            remote.write_all(&FRAME[..20]).await.unwrap();
        };
        let (result, ()) = tokio::join!(link.reader.receive_frame(), send_partial_frame);
        assert_matches!(result.err(), Some(LinkError::ReadTimeout { .. }));
        assert!(started_at.elapsed() >= delay + LINK_TIMEOUT);
    }

    #[tokio::test]
    async fn a_write_times_out_if_the_peer_does_not_read() {
        let (mut link, _remote) = create_link();
        let result = link.writer.send_frame(&Message::Changes, &vec![0; 8 * BUFFER_BYTES]).await;
        assert_matches!(result, Err(LinkError::WriteTimeout { .. }));
    }
}
