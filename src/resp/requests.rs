//! Parsed requests. Arguments are stored as spans of the receive buffer, so parsing copies nothing.

use std::ops::Range;

/// The byte range of one argument in a batch's buffer.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    pub fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }

    /// The span of the same length that starts `distance` bytes later.
    #[inline]
    pub fn shift(self, distance: u32) -> Self {
        Self { start: self.start + distance, ..self }
    }

    #[inline]
    fn slice(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.start as usize + self.len as usize]
    }
}

/// A sequence of requests, each of which has at least one argument.
#[derive(Default)]
pub(crate) struct RequestBatch {
    pub(super) bytes: Vec<u8>,
    pub(super) spans: Vec<Span>,
    /// For each request, the index in `spans` after its last argument.
    pub(super) ends: Vec<u32>,
}

impl RequestBatch {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The bytes that the requests occupy, excluding spare capacity.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.spans) + size_of_val(&*self.ends)
    }

    /// The allocated bytes, including spare capacity.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
            + self.spans.capacity() * size_of::<Span>()
            + self.ends.capacity() * size_of::<u32>()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Args<'_> {
        self.get_concatenated(index..index + 1)
    }

    /// Returns the arguments of all requests in `indexes` as one sequence.
    #[inline]
    pub fn get_concatenated(&self, indexes: Range<usize>) -> Args<'_> {
        let first_span =
            |index: usize| index.checked_sub(1).map_or(0, |previous| self.ends[previous] as usize);
        Args { bytes: &self.bytes, spans: &self.spans[first_span(indexes.start)..first_span(indexes.end)] }
    }

    /// Returns the offset in the buffer after the request at `index`, which must be an array of bulk strings.
    pub fn get_end_offset(&self, index: usize) -> usize {
        let last_argument = self.spans[self.ends[index] as usize - 1];
        last_argument.start as usize + last_argument.len as usize + b"\r\n".len()
    }

    /// Counts the consecutive requests from `index` on that have three arguments and the same command and key.
    /// Returns at least 1.
    ///
    /// The command and key are compared in one piece with the bytes between them, so the count stops at a request
    /// that encodes them differently.
    #[inline]
    pub fn count_coalescible(&self, index: usize) -> usize {
        let later_ends = &self.ends[index + 1..];
        if later_ends.is_empty() {
            return 1;
        }
        let Ok(first) = self.get(index).spans.try_into() else { return 1 };
        let first = CommandAndKey::new(&self.bytes, first);
        let mut expected_end = self.ends[index];
        let (later_requests, _) = self.spans[expected_end as usize..].as_chunks();
        let is_coalescible = |&(spans, &end): &(&[Span; 3], &u32)| {
            expected_end += 3;
            end == expected_end && CommandAndKey::new(&self.bytes, spans).matches(&first)
        };
        1 + later_requests.iter().zip(later_ends).take_while(is_coalescible).count()
    }

    pub fn iter(&self) -> impl Iterator<Item = Args<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Appends a copy of `arg`. The batch must stay under 4 GiB, because spans have 32-bit offsets.
    #[inline]
    pub fn push_arg(&mut self, arg: &[u8]) {
        self.spans.push(Span::new(self.bytes.len(), arg.len()));
        self.bytes.extend_from_slice(arg);
    }

    /// Appends a request that shares the command and key of the previous one, which must have three arguments.
    #[inline]
    pub fn push_request_for_same_key(&mut self, item: &[u8]) {
        let command_index = self.spans.len() - 3;
        self.spans.extend([self.spans[command_index], self.spans[command_index + 1]]);
        self.push_arg(item);
        self.end_request();
    }

    /// Groups the arguments pushed since the previous request into a new request. There must be at least one.
    pub fn end_request(&mut self) {
        self.ends.push(self.spans.len() as u32);
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.ends.clear();
    }
}

/// The arguments of a request. The first is the command's name.
#[derive(Clone, Copy)]
pub(crate) struct Args<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    /// Panics if `index` is out of bounds, so the command's arity must guarantee the argument.
    #[inline]
    pub fn at(self, index: usize) -> &'a [u8] {
        self.spans[index].slice(self.bytes)
    }

    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| span.slice(self.bytes))
    }

    /// The arguments from `index` on.
    #[inline]
    pub fn iter_from(self, index: usize) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.spans.get(index..).unwrap_or_default().iter().map(move |span| span.slice(self.bytes))
    }

    /// The arguments from `index` on, as a request of their own.
    pub fn slice_from(self, index: usize) -> Self {
        Self { spans: &self.spans[index..], ..self }
    }

    /// The last argument of each group of `WIDTH`, such as the items of coalesced requests.
    #[inline]
    pub fn iter_last_of_each<const WIDTH: usize>(self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.spans.as_chunks::<WIDTH>().0.iter().map(move |request| request[WIDTH - 1].slice(self.bytes))
    }
}

/// The first two arguments of a request.
struct CommandAndKey<'a> {
    command_len: u32,
    key_len: u32,
    /// From the start of the command name to the end of the key, including any framing between them.
    bytes: &'a [u8],
}

impl<'a> CommandAndKey<'a> {
    #[inline]
    fn new(bytes: &'a [u8], &[command, key, _]: &[Span; 3]) -> Self {
        let bytes = &bytes[command.start as usize..(key.start + key.len) as usize];
        Self { command_len: command.len, key_len: key.len, bytes }
    }

    #[inline]
    fn matches(&self, other: &Self) -> bool {
        const CHUNK_BYTES: usize = 16;
        let (bytes, other_bytes) = (self.bytes, other.bytes);
        self.command_len == other.command_len
            && self.key_len == other.key_len
            && bytes.len() == other_bytes.len()
            // Different keys usually differ near the end, and a fixed-size comparison needs no `memcmp` call.
            && bytes.last_chunk::<CHUNK_BYTES>() == other_bytes.last_chunk()
            && if (CHUNK_BYTES..=2 * CHUNK_BYTES).contains(&bytes.len()) {
                bytes.first_chunk::<CHUNK_BYTES>() == other_bytes.first_chunk()
            } else {
                bytes == other_bytes
            }
    }
}
