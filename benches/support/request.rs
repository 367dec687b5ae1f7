//! Requests that are encoded once and then patched in place, so that an item costs the generator one store.

use core::fmt::NumBuffer;

use super::dataset::{Dataset, ItemSequence, KeyDistribution, hash_number};

/// The length of the output of [`encode_number`].
const NUMBER_BYTES: usize = 8;

/// The end offsets of the item and the key whose last bytes hold one item number.
#[derive(Clone, Copy, Default)]
struct Placeholder {
    item_end: Option<usize>,
    key_end: Option<usize>,
}

/// One or more encoded commands that are always sent together.
#[derive(Clone)]
pub(crate) struct Request {
    dataset: Dataset,
    bytes: Vec<u8>,
    /// A command without items also has one placeholder, so that it counts as one item in the results.
    placeholders: Vec<Placeholder>,
    pub(crate) reply_line_count: u64,
}

impl Request {
    /// Encodes `template`, a command whose arguments are separated by spaces. `$key` expands to the key,
    /// `$item` to one item, and `$items` to `batch_size` items, for which the reply must be an array.
    pub(crate) fn new(dataset: Dataset, template: &str, batch_size: usize) -> Self {
        let tokens: Vec<&str> = template
            .split_whitespace()
            .flat_map(|token| std::iter::repeat_n(token, if token == "$items" { batch_size } else { 1 }))
            .collect();
        let item: Vec<u8> = b"item:".iter().copied().cycle().take(dataset.item_bytes).collect();
        let mut bytes = Vec::new();
        let mut placeholders = Vec::new();
        let mut key_end = None;
        push_header(&mut bytes, b'*', tokens.len());
        for token in tokens {
            match (token, dataset.keys) {
                ("$item" | "$items", _) => {
                    let item_end = Some(push_bulk_string(&mut bytes, &item));
                    placeholders.push(Placeholder { item_end, key_end: None });
                }
                ("$key", KeyDistribution::Single) => {
                    push_bulk_string(&mut bytes, dataset.key().as_bytes());
                }
                ("$key", _) => {
                    let key = format!("{}:{:NUMBER_BYTES$}", dataset.key(), "");
                    key_end = Some(push_bulk_string(&mut bytes, key.as_bytes()));
                }
                _ => _ = push_bulk_string(&mut bytes, token.as_bytes()),
            }
        }
        if placeholders.is_empty() {
            placeholders.push(Placeholder::default());
        }
        placeholders[0].key_end = key_end;
        let reply_line_count = if template.contains("$items") { batch_size as u64 + 1 } else { 1 };
        Self { dataset, bytes, placeholders, reply_line_count }
    }

    /// Returns the commands of `self` followed by those of `next`.
    pub(crate) fn concat(mut self, next: Self) -> Self {
        let shift_offset = |offset: usize| offset + self.bytes.len();
        self.placeholders.extend(next.placeholders.iter().map(|placeholder| Placeholder {
            item_end: placeholder.item_end.map(shift_offset),
            key_end: placeholder.key_end.map(shift_offset),
        }));
        self.bytes.extend(next.bytes);
        self.reply_line_count += next.reply_line_count;
        self
    }

    pub(crate) fn repeat(&self, count: usize) -> Self {
        std::iter::repeat_n(self.clone(), count - 1).fold(self.clone(), Self::concat)
    }

    /// Returns `command_count` copies of `self` between `MULTI` and `EXEC`.
    pub(crate) fn repeat_in_transaction(&self, command_count: usize) -> Self {
        let [multi, exec] = ["MULTI", "EXEC"]
            .map(|command| Self { placeholders: Vec::new(), ..Self::new(self.dataset, command, 1) });
        let mut request = multi.concat(self.repeat(command_count)).concat(exec);
        // The server also replies `QUEUED` to each command.
        request.reply_line_count += command_count as u64;
        request
    }

    pub(crate) fn item_count(&self) -> u64 {
        self.placeholders.len() as u64
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Writes the next number of `sequence` into each placeholder.
    pub(crate) fn fill_placeholders(&mut self, sequence: &mut ItemSequence) {
        for placeholder in &self.placeholders {
            let number = sequence.next_number();
            match placeholder.item_end {
                Some(end) if self.dataset.item_bytes >= NUMBER_BYTES => {
                    write_suffix(&mut self.bytes, end, encode_number(number));
                }
                Some(end) => write_suffix(&mut self.bytes, end, number.to_be_bytes()),
                None => {}
            }
            if let Some(end) = placeholder.key_end {
                let key_number = match self.dataset.keys {
                    KeyDistribution::Random { key_count } => (hash_number(number.into()) % key_count) as u32,
                    KeyDistribution::Single | KeyDistribution::PerItem => number,
                };
                write_suffix(&mut self.bytes, end, encode_number(key_number));
            }
        }
    }
}

fn write_suffix<const N: usize>(bytes: &mut [u8], end: usize, suffix: [u8; N]) {
    bytes[end - N..end].copy_from_slice(&suffix);
}

/// Encodes `number` in base 16 with the digits `a` to `p`, which unlike hexadecimal needs no branch or table.
fn encode_number(number: u32) -> [u8; NUMBER_BYTES] {
    let mut nibbles = u64::from(number);
    nibbles = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
    nibbles = (nibbles | nibbles << 8) & 0x00ff_00ff_00ff_00ff;
    nibbles = (nibbles | nibbles << 4) & 0x0f0f_0f0f_0f0f_0f0f;
    (nibbles + u64::from_ne_bytes([b'a'; NUMBER_BYTES])).to_be_bytes()
}

pub(super) fn push_header(bytes: &mut Vec<u8>, type_byte: u8, length: usize) {
    bytes.push(type_byte);
    bytes.extend_from_slice(length.format_into(&mut NumBuffer::new()).as_bytes());
    bytes.extend_from_slice(b"\r\n");
}

/// Returns the end offset of `value` in `bytes`.
pub(super) fn push_bulk_string(bytes: &mut Vec<u8>, value: &[u8]) -> usize {
    push_header(bytes, b'$', value.len());
    bytes.extend_from_slice(value);
    let end = bytes.len();
    bytes.extend_from_slice(b"\r\n");
    end
}
