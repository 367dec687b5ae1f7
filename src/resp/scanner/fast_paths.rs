//! The scanner's fast paths. They compare every framing byte, and stop at anything unusual, which the scanner then
//! parses or reports.
//!
//! Most of them predict that arguments or requests have the same lengths as the ones before. Verifying a prediction,
//! unlike parsing each length, leaves no data dependency between one offset and the next.

use std::hint::select_unpredictable;

use crate::resp::requests::Span;

const CRLF: &[u8] = b"\r\n";
/// After this many consecutive arguments of equal length, the following ones are predicted to have that length too.
const MIN_EQUAL_LENGTH_COUNT: usize = 4;

/// Appends the spans of up to `remaining_count` bulk strings from `offset` on, while they are complete, valid and
/// shorter than 1,000 bytes. Returns the new `offset` and `remaining_count`.
#[inline(never)]
pub(super) fn scan_short_bulks(
    bytes: &[u8],
    spans: &mut Vec<Span>,
    mut offset: usize,
    mut remaining_count: usize,
) -> (usize, usize) {
    let mut previous_len = 0;
    let mut equal_length_count = 0;
    while remaining_count > 0
        && let Some(header) = bytes.get(offset..offset + 6)
        && let Some((len, header_len)) = parse_short_header(header)
        && let start = offset + header_len
        && bytes.get(start + len..start + len + CRLF.len()) == Some(CRLF)
    {
        spans.push(Span::new(start, len));
        offset = start + len + CRLF.len();
        remaining_count -= 1;
        equal_length_count = select_unpredictable(len == previous_len, equal_length_count + 1, 1);
        previous_len = len;
        if equal_length_count == MIN_EQUAL_LENGTH_COUNT {
            let stride = header_len + len + CRLF.len();
            let bulk_count = scan_same_length_bulks(bytes, spans, stride, remaining_count);
            offset += bulk_count * stride;
            remaining_count -= bulk_count;
        }
    }
    (offset, remaining_count)
}

/// Parses a bulk string's header with up to three digits, and returns the lengths of the string and of the header.
#[inline]
fn parse_short_header(bytes: &[u8]) -> Option<(usize, usize)> {
    let value = |digit: u8| usize::from(digit - b'0');
    match *bytes {
        [b'$', tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', _] => {
            Some((value(tens) * 10 + value(ones), 5))
        }
        [b'$', ones @ b'0'..=b'9', b'\r', b'\n', _, _] => Some((value(ones), 4)),
        [b'$', hundreds @ b'1'..=b'9', tens @ b'0'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n'] => {
            Some((value(hundreds) * 100 + value(tens) * 10 + value(ones), 6))
        }
        _ => None,
    }
}

/// Appends the spans of the bulk strings that follow the last of `spans` in `bytes` and have its length, but fewer than
/// `max_count`. Returns their number. `stride` is the encoded size of one such bulk string.
#[inline(never)]
fn scan_same_length_bulks(bytes: &[u8], spans: &mut Vec<Span>, stride: usize, max_count: usize) -> usize {
    let Some(&first) = spans.last() else { return 0 };
    let (scanned, rest) = bytes.split_at(first.start as usize);
    let Some(separator) = Separator::from_suffix(scanned, stride - first.len as usize) else { return 0 };
    // A chunk reaches from the start of one string to the start of the next, which the next chunk then terminates.
    let chunks = rest[..rest.len().min(max_count * stride)].chunks_exact(stride);
    let bulk_count = chunks.take_while(|chunk| separator.is_suffix_of(chunk)).count().saturating_sub(1);
    spans.extend((0..bulk_count as u32).map(|index| first.shift((index + 1) * stride as u32)));
    bulk_count
}

/// Appends to `spans` and `ends` the requests that follow the array at `start..end` of `bytes`, and have the same
/// framing bytes at the same offsets. That array must be the last request in `spans`. Returns the offset after them.
#[inline]
pub(super) fn scan_same_layout_requests(
    bytes: &[u8],
    spans: &mut Vec<Span>,
    ends: &mut Vec<u32>,
    start: usize,
    end: usize,
) -> usize {
    let (previous, rest) = bytes[start..].split_at(end - start);
    let Some(next) = rest.get(..previous.len()) else { return end };
    if next.first_chunk::<4>() != previous.first_chunk() || !next.ends_with(CRLF) {
        return end;
    }
    let scan_requests = match previous {
        [_, b'1', b'\r', ..] => scan_requests_with_layout::<1>,
        [_, b'2', b'\r', ..] => scan_requests_with_layout::<2>,
        [_, b'3', b'\r', ..] => scan_requests_with_layout::<3>,
        [_, b'4', b'\r', ..] => scan_requests_with_layout::<4>,
        [_, b'5', b'\r', ..] => scan_requests_with_layout::<5>,
        _ => return end,
    };
    end + scan_requests(previous, start as u32, rest, spans, ends) * previous.len()
}

/// Appends the requests at the start of `rest` that have the layout of `previous`, which is at `offset` in the buffer.
/// Returns their number.
fn scan_requests_with_layout<const ARG_COUNT: usize>(
    previous: &[u8],
    offset: u32,
    rest: &[u8],
    spans: &mut Vec<Span>,
    ends: &mut Vec<u32>,
) -> usize {
    let Some(&args) = spans.last_chunk::<ARG_COUNT>() else { return 0 };
    let mut separators = [(0, Separator::default()); ARG_COUNT];
    let mut separator_start = b"*1".len();
    for (entry, arg) in separators.iter_mut().zip(args) {
        let arg_start = (arg.start - offset) as usize;
        let Some(separator) = Separator::from_suffix(&previous[..arg_start], arg_start - separator_start)
        else {
            return 0;
        };
        *entry = (arg_start, separator);
        separator_start = arg_start + arg.len as usize;
    }
    let has_same_layout = |request: &&[u8]| {
        request.first_chunk::<2>() == previous.first_chunk()
            && request.ends_with(CRLF)
            && separators.iter().all(|&(end, separator)| separator.is_suffix_of(&request[..end]))
    };
    let request_count = rest.chunks_exact(previous.len()).take_while(has_same_layout).count();

    let first_end = (spans.len() + ARG_COUNT) as u32;
    let indexes = 0..request_count as u32;
    ends.extend(indexes.clone().map(|index| first_end + index * ARG_COUNT as u32));
    spans.extend(indexes.flat_map(|index| args.map(|arg| arg.shift((index + 1) * previous.len() as u32))));
    request_count
}

/// The framing bytes before an argument, such as `\r\n$12\r\n`, in a form that one 64-bit comparison can match.
#[derive(Clone, Copy, Default)]
struct Separator {
    /// The 8 bytes that end with the separator.
    word: u64,
    /// Selects the bytes of `word` that belong to the separator.
    mask: u64,
}

impl Separator {
    /// The last `len` of `bytes`. Returns `None` if `len` exceeds 8, as it does before an argument of 1,000 bytes.
    #[inline]
    fn from_suffix(bytes: &[u8], len: usize) -> Option<Self> {
        let mask = u64::MAX.wrapping_shl(8 * 8usize.checked_sub(len)? as u32);
        Some(Self { word: u64::from_le_bytes(*bytes.last_chunk()?), mask })
    }

    /// Is false if there are fewer than 8 `bytes`.
    #[inline]
    fn is_suffix_of(self, bytes: &[u8]) -> bool {
        bytes.last_chunk().is_some_and(|&word| (u64::from_le_bytes(word) ^ self.word) & self.mask == 0)
    }
}
