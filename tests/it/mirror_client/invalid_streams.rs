//! Mock servers that are not Sepal, that send invalid bytes or that answer late.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use sepal::filter::{Filter, Options};
use sepal_filter::internal::{FeedMessage, MirrorRequest};
use sepal_mirror::{Answer, Mirror};

use crate::support::assertions::assert_contains;
use crate::support::mirrors::client::{start_mirror, wait_for_answers};
use crate::support::mock_server::{bind_listener, create_mock_script, serve_mock_script};
use crate::support::wait::{TIMEOUT, wait_for};

/// The header line of `BF.MIRROR`, and two lines for each of its five arguments.
const REQUEST_LINE_COUNT: usize = 11;

/// Starts a mirror, and serves it until it waits for the reply to `BF.MIRROR`. The listener then stays open, so
/// that a reconnection neither fails nor reaches another test's server.
fn accept_mirror() -> (Mirror, TcpStream, TcpListener) {
    let (listener, port) = bind_listener();
    let mirror = start_mirror(port, "key");
    let mut stream = listener.accept().unwrap().0;
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    serve_mock_script(&stream, &create_mock_script([("ROLE", "*0"), ("HELLO", "*0")]));
    for _ in 0..REQUEST_LINE_COUNT {
        let mut byte = [0];
        while byte != *b"\n" {
            stream.read_exact(&mut byte).unwrap();
        }
    }
    (mirror, stream, listener)
}

fn encode_messages(prefix: &[u8], messages: &[FeedMessage]) -> Vec<u8> {
    let mut output = prefix.to_vec();
    for message in messages {
        message.encode(&mut output);
    }
    output
}

fn create_filter_message() -> FeedMessage<'static> {
    let header = Filter::new(&Options::new(100, 0.01)).unwrap().to_header();
    FeedMessage::Filter { expires_at: None, is_sealed: true, header }
}

#[test]
fn invalid_bytes_give_an_error_and_no_answer() {
    let synced = FeedMessage::Synced { stream_id: 1, sequence: 0 };
    let encode_sync =
        |message| encode_messages(b"+OK\r\n", &[FeedMessage::Reset, create_filter_message(), message]);
    for (reply, expected) in [
        (b"-ERR unknown command 'BF.MIRROR'\r\n".to_vec(), "does not support mirrors"),
        (b"HTTP/1.1 400 Bad Request\r\n".to_vec(), "not in the Redis protocol"),
        (b"*1\r\n".repeat(100), "not in the Redis protocol"),
        ([&b"$99999999999\r\n"[..], &vec![b'x'; 2 << 20]].concat(), "a reply is longer than"),
        (b"+OK\r\n\xff\xff\xff\xff".to_vec(), "exceeds 16 MiB"),
        (encode_messages(b"+OK\r\n", &[synced]), "another position"),
        (encode_sync(create_filter_message()), "did not follow a reset"),
        (
            encode_sync(FeedMessage::Cells { layer_index: 0, offset: u64::MAX, bytes: &[1] }),
            "outside its layer",
        ),
        (encode_sync(FeedMessage::Changes { sequence: 1, changes: &[99] }), "unknown to this version"),
    ] {
        let (mirror, mut stream, _listener) = accept_mirror();
        // The mirror closes the connection before it has read the longest reply.
        let _ = stream.write_all(&reply);
        assert_contains(&wait_for(expected, || mirror.status().last_error).to_string(), expected);
        assert_eq!((mirror.guard(b"item"), mirror.status().byte_count), (Answer::Unknown, 0));
    }
}

#[test]
fn a_lease_counts_from_its_request_and_needs_that_requests_token() {
    let (mirror, mut stream, _listener) = accept_mirror();
    let sync =
        [FeedMessage::Reset, create_filter_message(), FeedMessage::Synced { stream_id: 1, sequence: 0 }];
    stream.write_all(&encode_messages(b"+OK\r\n", &sync)).unwrap();
    let read_token = |mut stream: &TcpStream| loop {
        let mut request = [0; MirrorRequest::ENCODED_BYTES];
        stream.read_exact(&mut request).unwrap();
        if let MirrorRequest::Renew { token } = MirrorRequest::decode(request).unwrap() {
            return token;
        }
    };
    let create_grant = |token, lease: Duration| FeedMessage::Grant {
        token,
        lease_us: lease.as_micros() as u64,
        server_time_ms: 1,
    };

    let first_token = read_token(&stream);
    let short_lease = Duration::from_millis(200);
    std::thread::sleep(short_lease);
    stream.write_all(&encode_messages(b"", &[create_grant(first_token, short_lease)])).unwrap();
    let second_token = read_token(&stream);
    assert_eq!(mirror.guard(b"item"), Answer::Unknown);

    // The renewal that follows the denial proves that the mirror has processed the repeated grant.
    let denial = FeedMessage::Deny { token: second_token, retry_after_ms: 0, reason: "test" };
    stream.write_all(&encode_messages(b"", &[create_grant(first_token, TIMEOUT), denial])).unwrap();
    let third_token = read_token(&stream);
    assert_eq!(mirror.guard(b"item"), Answer::Unknown);

    stream.write_all(&encode_messages(b"", &[create_grant(third_token, TIMEOUT)])).unwrap();
    assert_eq!(wait_for_answers(&mirror, &["item".into()]), [Answer::Absent]);
}
