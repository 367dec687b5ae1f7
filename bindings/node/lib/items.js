// Validates items, and encodes batches of them. A string has the bytes that node-redis sends for it: UTF-8, with
// U+FFFD in place of a lone surrogate. An integer has the bytes of `String(integer)`.

import { Buffer } from "node:buffer";
import { isUint8Array } from "node:util/types";

import { describeValue } from "./arguments.js";

/** The total size of the items in one batch call. Their offsets must fit in 32 bits. */
const MAX_BATCH_BYTES = 2 ** 30;
/** Up to this length, a loop copies an ASCII string faster than a call to `Buffer.write`. */
const MAX_INLINE_LENGTH = 48;
/** A batch whose buffers have grown past this size is not reused, so that its memory is freed. */
const MAX_REUSED_BYTES = 1 << 20;

/** Returns `item` as a string, a safe integer or a Uint8Array. */
export function normalizeItem(item, name = "an item") {
  if (typeof item === "string" || Number.isSafeInteger(item) || isUint8Array(item)) return item;
  if (typeof item === "bigint") return String(item);
  throw new TypeError(`${name} must be a string, a Uint8Array, a safe integer or a bigint, not ${describeValue(item)}`);
}

/** Returns the bytes of a key or a seed, which have the same types as an item. */
export function parseBytes(name, value) {
  const item = normalizeItem(value, name);
  return Buffer.from(isUint8Array(item) ? item : String(item));
}

/** Items in the form that the addon reads in one call, which is much cheaper than a Node-API call for each item. */
class Batch {
  bytes = Buffer.alloc(4096);
  endOffsets = new Uint32Array(256);
  results = new Int8Array(256);

  get isReusable() {
    return this.bytes.length + this.endOffsets.byteLength <= MAX_REUSED_BYTES;
  }

  encodeItems(items, itemCount) {
    if (itemCount > this.endOffsets.length) {
      this.endOffsets = new Uint32Array(itemCount);
      this.results = new Int8Array(itemCount);
    }
    let offset = 0;
    for (let index = 0; index < itemCount; index++) {
      const item = normalizeItem(items[index]);
      offset = typeof item === "object" ? this.#writeBytes(item, offset) : this.#writeText(`${item}`, offset);
      this.endOffsets[index] = offset;
    }
  }

  // Each of these methods returns the end offset of the item.

  #writeBytes(item, offset) {
    this.#reserveBytes(offset + item.length).set(item, offset);
    return offset + item.length;
  }

  #writeText(text, offset) {
    const length = text.length;
    if (length <= MAX_INLINE_LENGTH) {
      const bytes = this.#reserveBytes(offset + length);
      let codeUnion = 0;
      for (let index = 0; index < length; index++) {
        const code = text.charCodeAt(index);
        bytes[offset + index] = code;
        codeUnion |= code;
      }
      if (codeUnion < 0x80) return offset + length;
    }
    const byteCount = Buffer.byteLength(text);
    return offset + this.#reserveBytes(offset + byteCount).write(text, offset, byteCount);
  }

  /** Returns a buffer of at least `byteCount` bytes. */
  #reserveBytes(byteCount) {
    if (byteCount > this.bytes.length) {
      if (byteCount > MAX_BATCH_BYTES) throw new RangeError(`the items of a batch exceed ${MAX_BATCH_BYTES} bytes`);
      const bytes = Buffer.alloc(Math.min(2 * byteCount, MAX_BATCH_BYTES));
      bytes.set(this.bytes);
      this.bytes = bytes;
    }
    return this.bytes;
  }
}

/** Is unset while a batch is in use, because a getter on an array can start another batch call. */
let idleBatch;

/**
 * Validates all of `items`, calls the batch method `methodName` of `native`, and returns each item's result after
 * `convertResult`.
 */
export function runBatch(items, native, methodName, convertResult) {
  // A string or a Uint8Array is iterable, and its characters or byte values would be accepted as items.
  if (typeof items === "string" || items instanceof String || isUint8Array(items) || !items?.[Symbol.iterator]) {
    throw new TypeError(`items must be an iterable of items, not ${describeValue(items)}`);
  }
  const array = Array.isArray(items) ? items : [...items];
  const itemCount = array.length;
  const batch = idleBatch ?? new Batch();
  idleBatch = undefined;
  batch.encodeItems(array, itemCount);
  native[methodName](batch.bytes, batch.endOffsets.subarray(0, itemCount), batch.results);
  const results = new Array(itemCount);
  for (let index = 0; index < itemCount; index++) results[index] = convertResult(batch.results[index]);
  if (batch.isReusable) idleBatch = batch;
  return results;
}
