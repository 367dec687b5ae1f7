//! A client that runs on the server's own thread. It sends one prepared pipeline again and again, with new items.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::mpsc::Sender;
use std::task::{Context, Poll};

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::support::dataset::ItemSequence;
use crate::support::replies::count_replies;
use crate::support::request::Request;

/// The server reads this client's requests from it, and writes the replies to it. It sends each pipeline once the
/// previous one is answered, and then ends its stream.
pub(crate) struct PreparedClient {
    pipeline: Request,
    sequence: ItemSequence,
    remaining_pipeline_count: u64,
    /// The bytes of `pipeline` that the server has yet to read.
    unread: Range<usize>,
    pending_line_count: u64,
    /// The last byte of the previous reply and then the current one, as [`count_replies`] takes them.
    reply_bytes: Vec<u8>,
    /// Receives one result, when the last reply or an error has arrived.
    result_sender: Sender<Result<()>>,
}

impl PreparedClient {
    pub(crate) fn new(
        pipeline: Request,
        sequence: ItemSequence,
        pipeline_count: u64,
        result_sender: Sender<Result<()>>,
    ) -> Self {
        Self {
            pipeline,
            sequence,
            remaining_pipeline_count: pipeline_count,
            unread: 0..0,
            pending_line_count: 0,
            reply_bytes: vec![b'\n'],
            result_sender,
        }
    }
}

impl AsyncRead for PreparedClient {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let client = self.get_mut();
        if client.unread.is_empty() {
            // No waker is needed, because the server reads again after each write.
            if client.pending_line_count > 0 {
                return Poll::Pending;
            }
            if client.remaining_pipeline_count == 0 {
                let _ = client.result_sender.send(Ok(()));
                return Poll::Ready(Ok(()));
            }
            client.remaining_pipeline_count -= 1;
            client.pipeline.fill_placeholders(&mut client.sequence);
            client.unread = 0..client.pipeline.as_bytes().len();
            client.pending_line_count = client.pipeline.reply_line_count;
        }
        let read_bytes = client.unread.len().min(buffer.remaining());
        buffer.put_slice(&client.pipeline.as_bytes()[client.unread.start..][..read_bytes]);
        client.unread.start += read_bytes;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for PreparedClient {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let client = self.get_mut();
        client.reply_bytes.drain(..client.reply_bytes.len() - 1);
        client.reply_bytes.extend_from_slice(bytes);
        match count_replies(&client.reply_bytes) {
            Ok(counts) => {
                client.pending_line_count -= counts.line_count;
                Poll::Ready(Ok(bytes.len()))
            }
            Err(error) => {
                let _ = client.result_sender.send(Err(error));
                Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()))
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
