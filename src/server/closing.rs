//! Closes a connection without losing its last replies, and without waiting indefinitely for its client.

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::net::Stream;

/// If a closing client reads nothing for this long, its remaining replies are dropped.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// The remaining replies are also dropped if sending them takes longer than this in total.
const TOTAL_SEND_TIMEOUT: Duration = Duration::from_mins(1);
/// Closing with unread input resets the connection and can destroy replies in flight, so input is drained
/// until the client closes or sends nothing for this long.
const LINGER_READ_TIMEOUT: Duration = Duration::from_millis(50);
const TOTAL_LINGER_TIMEOUT: Duration = Duration::from_secs(2);
const DISCARD_BUFFER_BYTES: usize = 16 << 10;

/// Sends `unsent` and closes, discarding whatever else the client sends.
pub(super) async fn close_gracefully(stream: Stream, mut unsent: &[u8]) -> io::Result<()> {
    let (mut input, mut output) = tokio::io::split(stream);
    let mut discard_buffer = vec![0; DISCARD_BUFFER_BYTES];
    let mut send = pin!(timeout(TOTAL_SEND_TIMEOUT, async {
        while !unsent.is_empty() {
            timeout(WRITE_TIMEOUT, output.write_buf(&mut unsent)).await??;
        }
        timeout(WRITE_TIMEOUT, output.shutdown()).await?
    }));
    loop {
        tokio::select! {
            biased;
            send_result = &mut send => break send_result??,
            read_result = input.read(&mut discard_buffer) => if !matches!(read_result, Ok(1..)) { return send.await? },
        }
    }
    let drain = async {
        while let Ok(Ok(1..)) = timeout(LINGER_READ_TIMEOUT, input.read(&mut discard_buffer)).await {}
    };
    let _ = timeout(TOTAL_LINGER_TIMEOUT, drain).await;
    Ok(())
}
