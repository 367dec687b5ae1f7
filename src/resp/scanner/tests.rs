//! Compares the scanner with the `redis-protocol` crate, and its fast paths with scanning one byte at a time.

use proptest::prelude::*;
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};
use redis_protocol::resp2::{decode::decode, encode::encode};

use super::*;
use crate::resp::limits::{MAX_ARGUMENTS, MAX_REQUEST_BYTES};

type Request = Vec<Vec<u8>>;

fn scan<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Request>, Result<(), ProtocolError>) {
    let mut scanner = Scanner::default();
    let mut requests = Vec::new();
    let result = chunks.into_iter().try_for_each(|chunk| {
        scanner.buffer_mut().extend_from_slice(chunk);
        let result = scanner.scan();
        requests.extend(
            scanner.requests().iter().map(|args| args.iter_from(0).map(Vec::from).collect::<Request>()),
        );
        result.map(|()| scanner.consume())
    });
    (requests, result)
}

fn decode_with_reference(mut bytes: &[u8]) -> Vec<Request> {
    let mut requests = Vec::new();
    while let Ok(Some((OwnedFrame::Array(args), frame_len))) = decode(bytes) {
        requests.push(args.iter().map(|arg| arg.as_bytes().unwrap().to_vec()).collect());
        bytes = &bytes[frame_len..];
    }
    requests
}

/// Uses few distinct lengths and bytes, so that equal lengths and framing bytes inside arguments are common.
fn generate_pipeline() -> impl Strategy<Value = Vec<u8>> {
    let len = prop::sample::select(vec![0, 1, 2, 2, 2, 9, 10, 10, 120]);
    let arg = len.prop_flat_map(|len| prop::collection::vec(prop::sample::select(&b"\r\n$*2a\0"[..]), len));
    let repeated_arg = (arg, prop::sample::select(vec![1, 1, 1, 1, 7]))
        .prop_map(|(arg, repeat_count)| vec![OwnedFrame::BulkString(arg); repeat_count]);
    let request = prop::collection::vec(repeated_arg, 1..6).prop_map(|args| {
        let frame = OwnedFrame::Array(args.concat());
        let mut bytes = vec![0; frame.encode_len(false)];
        encode(&mut bytes, &frame, false).unwrap();
        bytes
    });
    let repeated = (request, 1..4usize).prop_map(|(request, repeat_count)| request.repeat(repeat_count));
    prop::collection::vec(repeated, 1..3).prop_map(|requests| requests.concat())
}

proptest! {
    #![proptest_config(crate::seeded_cases(100))]

    #[test]
    fn agrees_with_redis_protocol_at_every_split_point(bytes in generate_pipeline()) {
        let expected = decode_with_reference(&bytes);
        for split in 0..=bytes.len() {
            let (head, tail) = bytes.split_at(split);
            prop_assert_eq!(scan([head]), (decode_with_reference(head), Ok(())));
            prop_assert_eq!(scan([head, tail]), (expected.clone(), Ok(())));
        }
        prop_assert_eq!(scan(bytes.chunks(1)), (expected, Ok(())));
    }

    #[test]
    fn corrupt_input_scans_identically_at_every_split(
        mut bytes in generate_pipeline(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\r\n$*-09\"'\\ x"[..])), 1..5),
    ) {
        for (index, byte) in edits {
            *index.get_mut(&mut bytes) = byte;
        }
        prop_assert_eq!(scan([&bytes[..]]), scan(bytes.chunks(1)));
    }
}

#[test]
fn predictions_agree_with_bytewise_scanning_after_any_single_byte_change() {
    let layouts: [&[usize]; 10] = [
        &[4],
        &[3, 12],
        &[0, 0, 0],
        &[6, 3, 9],
        &[10, 12, 100],
        &[6, 1, 1000],
        &[10, 5, 4, 3],
        &[7, 10, 1, 2, 2],
        &[2; 9],
        &[10; 8],
    ];
    for arg_lengths in layouts {
        let bulks = arg_lengths.iter().map(|&len| format!("${len}\r\n{}\r\n", "a".repeat(len)));
        let request = format!("*{}\r\n{}", arg_lengths.len(), bulks.collect::<Vec<_>>().concat());
        for (index, _) in request.match_indices(|character| character != 'a') {
            for byte in *b"1$*\r\nb" {
                // The scanner examines the second request separately, before it starts to predict.
                for request_index in [1, 2] {
                    let mut bytes = request.repeat(4).into_bytes();
                    bytes[request_index * request.len() + index] = byte;
                    assert_eq!(scan([&bytes[..]]), scan(bytes.chunks(1)), "{}", bytes.escape_ascii());
                }
            }
        }
    }
}

#[test]
fn predicted_arguments_count_towards_the_size_limit() {
    let request = format!("*20\r\n{}", "$3\r\nabc\r\n".repeat(20));
    for max_bytes in 10..=request.len() {
        let mut scanner =
            Scanner { limits: RequestLimits { max_bytes, max_arguments: 20 }, ..Scanner::default() };
        scanner.buffer_mut().extend(request.bytes());
        let expected =
            if max_bytes < request.len() { Err(ProtocolError::RequestTooLarge(max_bytes)) } else { Ok(()) };
        assert_eq!(scanner.scan(), expected);
    }
}

#[test]
fn only_consecutive_requests_with_equal_command_and_key_are_coalescible() {
    let requests = ["A k 1", "A k 22", "A k 3", "A j 4", "B j 5", "B j", "B j", "AB c 6", "A Bc 7", "A Bc 8"];
    let mut pushed = RequestBatch::default();
    let mut scanner = Scanner::default();
    for request in requests {
        scanner.buffer_mut().extend(format!("*{}\r\n", request.split(' ').count()).bytes());
        for arg in request.split(' ') {
            scanner.buffer_mut().extend(format!("${}\r\n{arg}\r\n", arg.len()).bytes());
            pushed.push_arg(arg.as_bytes());
        }
        pushed.end_request();
    }
    scanner.scan().unwrap();
    for batch in [&pushed, scanner.requests()] {
        let counts: Vec<_> = (0..batch.len()).map(|index| batch.count_coalescible(index)).collect();
        assert_eq!(counts, [3, 2, 1, 1, 1, 1, 1, 1, 2, 1]);
    }
}

#[test]
fn keys_that_differ_in_any_one_byte_are_not_coalescible() {
    for key_len in 1..48 {
        for index in 0..key_len {
            let mut batch = RequestBatch::default();
            for byte in *b"aab" {
                let mut key = vec![b'a'; key_len];
                key[index] = byte;
                for arg in [&b"A"[..], &key, b"item"] {
                    batch.push_arg(arg);
                }
                batch.end_request();
            }
            assert_eq!(batch.count_coalescible(0), 2, "byte {index} of {key_len}");
        }
    }
}

#[test]
fn inline_requests_follow_redis_quoting() {
    let input = b"\r\n  ECHO  plain\t\"a b\\x41\\n\\\"\" 'it\\'s\\n' \"\" x\"y z\"\r\n*0\r\n*-1\r\nPING\n";
    let echo: [&[u8]; 6] = [b"ECHO", b"plain", b"a bA\n\"", b"it's\\n", b"", b"xy z"];
    let expected = vec![echo.map(Vec::from).to_vec(), vec![b"PING".to_vec()]];
    assert_eq!(scan(input.chunks(3)), (expected, Ok(())));
}

#[test]
fn a_request_over_a_limit_is_scanned_once_the_limit_is_raised() {
    for input in [&b"*2\r\n$4\r\nECHO\r\n$12\r\nhello, world\r\n"[..], b"ECHO      'hello, world'\n"] {
        let mut scanner =
            Scanner { limits: RequestLimits { max_bytes: 20, max_arguments: 2 }, ..Scanner::default() };
        scanner.buffer_mut().extend([b"PING\n", input].concat());
        assert!(scanner.scan().unwrap_err().is_limit_exceeded());
        scanner.consume();
        scanner.limits = RequestLimits::default();
        assert_eq!(scanner.scan(), Ok(()));
        assert!(scanner.requests().get(0).iter_from(0).eq([&b"ECHO"[..], b"hello, world"]));
    }
}

#[test]
fn invalid_framing_returns_the_matching_error() {
    let cases: [(&[u8], _); 10] = [
        (b"*x\r\n", ProtocolError::InvalidArrayLength),
        (b"*11111111111111111111111111", ProtocolError::InvalidArrayLength),
        (b"*99999999999\r\n", ProtocolError::TooManyArguments(MAX_ARGUMENTS)),
        (b"*1\r\n$-1\r\n", ProtocolError::InvalidBulkLength),
        (b"*1\r\n$9223372036854775807\r\n", ProtocolError::RequestTooLarge(MAX_REQUEST_BYTES)),
        (b"*1\r\n*1\r\n", ProtocolError::ExpectedBulk(b'*')),
        (b"*2\r\n$2\r\nab\r\n$2\r\nabc\r\n", ProtocolError::UnterminatedBulk),
        (b"ECHO \"a\"b\n", ProtocolError::UnbalancedQuotes),
        (b"ECHO it's\n", ProtocolError::UnbalancedQuotes),
        (&vec![b'a'; MAX_INLINE_BYTES + 1], ProtocolError::InlineTooLong),
    ];
    for (input, error) in cases {
        assert_eq!(scan([input]), (Vec::new(), Err(error)));
    }
}
