//! The batches that `lib/items.js` encodes: the items' bytes in one buffer, and the end offset of each item.

use napi::bindgen_prelude::Int8ArraySlice;

/// Returns the items of a batch.
pub fn split_items<'a>(bytes: &'a [u8], end_offsets: &'a [u32]) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let mut start = 0;
    end_offsets.iter().map(move |&end| &bytes[std::mem::replace(&mut start, end as usize)..end as usize])
}

/// Copies one result for each item to the caller's `Int8Array`.
#[expect(unsafe_code, reason = "napi cannot know that a typed array is not shared")]
pub fn write_results(mut output: Int8ArraySlice, results: impl IntoIterator<Item = i8>) {
    // SAFETY: The array is private to `lib/items.js` and overlaps no other argument, and no JavaScript runs here.
    for (element, result) in unsafe { output.as_mut() }.iter_mut().zip(results) {
        *element = result;
    }
}
