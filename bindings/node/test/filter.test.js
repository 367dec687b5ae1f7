// `Filter`, its files, and the types of items.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";

import { Filter } from "sepal-filter";

import { createDirectory, runProgram, startServer } from "./support.js";

const INTEGERS = Array.from({ length: 1000 }, (_, index) => index);

test("items have the bytes that node-redis sends", async () => {
  await using server = await startServer();
  using directory = createDirectory();
  // These strings end with a four-byte character at every offset around the end of the addon's stack buffer.
  const boundaryStrings = Array.from({ length: 16 }, (_, index) => `${"x".repeat(1012 + index)}😀`);
  const strings = ["", "a\0b", "naïve", "☃", "Ā", "lone \ud800", "\udc00\ud800", "é".repeat(600_000), ...boundaryStrings];
  const integers = [-0, -7, 2 ** 31, Number.MAX_SAFE_INTEGER, Number.MIN_SAFE_INTEGER, 10n ** 30n];
  const arrays = [Buffer.from([255, 0]), new Uint8Array([1, 2, 3]).subarray(1), new Uint8Array()];
  await server.call("BF.MADD", "users", ...strings, ...integers.map(String), ...arrays.map((bytes) => Buffer.from(bytes)));
  const path = join(directory.path, "users.sepal");
  runProgram("sepal", ["export", "users", path, "--url", server.url]);

  const users = Filter.read(path);
  const items = [...strings, ...integers, ...arrays, "absent"];
  const expected = items.map((item) => item !== "absent");
  assert.deepEqual(items.map((item) => users.mightContain(item)), expected);
  assert.deepEqual(users.mightContainMany(items), expected);
});

test("other types are rejected, and a batch then adds nothing", () => {
  const users = new Filter(100);
  for (const item of [true, 1.5, NaN, 2 ** 53, null, undefined, {}, ["a"], new Uint16Array(1), new ArrayBuffer(1)]) {
    // @ts-expect-error
    assert.throws(() => users.add(item), /TypeError: an item must be/);
    // @ts-expect-error
    assert.throws(() => users.mightContain(item), TypeError);
    // @ts-expect-error
    assert.throws(() => users.addMany(["a", item]), TypeError);
  }
  assert.equal(users.itemCount, 0);
});

test("a batch is any iterable except a single item", () => {
  const users = new Filter(100, 1e-9);
  assert.deepEqual(users.addMany(new Set([0, 1])), [true, true]);
  assert.deepEqual(users.mightContainMany([]), []);
  const reentrantItems = Object.defineProperty(["1", ""], 1, { get: () => `${users.mightContainMany(["5"])}` });
  assert.deepEqual(users.mightContainMany(reentrantItems), [true, false]);
  // @ts-expect-error
  assert.throws(() => users.mightContainMany("abc"), /TypeError: items must be/);
  assert.throws(() => users.mightContainMany(Buffer.from("abc")), TypeError);
});

test("every kind grows and keeps its items in a file", async () => {
  using directory = createDirectory();
  const path = join(directory.path, "filter.sepal");
  for (const kind of /** @type {const} */ (["plain", "classic", "counting", "deletable", "window", "cuckoo"])) {
    const original = new Filter(100, 1e-6, { kind, window: kind === "window" ? 3600 : undefined });
    original.addMany(INTEGERS);
    await original.writeAsync(path);
    const copy = await Filter.readAsync(pathToFileURL(path));
    assert.deepEqual([copy.kind, copy.errorRate], [kind, 1e-6]);
    assert(copy.capacity >= 1000 && copy.byteCount > 1000, kind);
    assert(copy.mightContainMany(INTEGERS).every(Boolean), kind);
  }
});

test("a file equals that of sepal build with the same seed", () => {
  using directory = createDirectory();
  const [writtenPath, builtPath] = ["written", "built"].map((name) => join(directory.path, name));
  const blocked = new Filter(100, 0.01, { seed: "public" });
  assert.deepEqual([blocked.add("a"), blocked.add("a")], [true, false]);
  blocked.write(writtenPath);
  runProgram("sepal", ["build", "--output", builtPath, "--seed", "public"], "a\n");
  assert.deepEqual(readFileSync(writtenPath), readFileSync(builtPath));
});

test("only some kinds remove items, and a full filter throws", () => {
  const counting = new Filter(100, 0.01, { kind: "counting" });
  counting.add("a");
  assert.deepEqual([counting.remove("a"), counting.remove("a")], [true, false]);
  assert.throws(() => new Filter(100).remove("a"), { code: "ERR_SEPAL_FILTER" });
  assert.throws(() => new Filter(10, 0.01, { expansion: 0 }).addMany(INTEGERS), /full/);
});

test("enableScaling lets a full filter grow", () => {
  const filter = new Filter(10, 0.01, { expansion: 0 });
  assert.throws(() => filter.addMany(INTEGERS), /full/);
  assert.throws(() => filter.enableScaling(0.001), { code: "ERR_SEPAL_FILTER", message: /error rate/ });
  assert.throws(() => filter.enableScaling(0.02, { expansion: 65538 }), /expansion/);
  filter.enableScaling(0.02);
  filter.addMany(INTEGERS.slice(5));
  assert(filter.mightContainMany(INTEGERS).every(Boolean));
  assert.equal(filter.errorRate, 0.02);
});

test("freeExpired shrinks an idle window", { timeout: 30_000 }, async ({ signal }) => {
  const filter = new Filter(100, 0.01, { window: 1 });
  const emptyBytes = filter.byteCount;
  filter.addMany(INTEGERS);
  assert(filter.byteCount > emptyBytes);
  while (filter.byteCount > emptyBytes) {
    await setTimeout(50, undefined, { signal });
    filter.freeExpired();
  }
  assert.equal(filter.itemCount, 0);
});

test("invalid arguments are named", () => {
  assert.throws(() => new Filter(1.5), /capacity must be a safe integer/);
  assert.throws(() => new Filter(-1), { code: "ERR_INVALID_ARG_VALUE", message: /capacity must be in/ });
  assert.throws(() => new Filter(100, NaN), /error rate/);
  // @ts-expect-error
  assert.throws(() => new Filter(100, 0.01, { kind: "bloom" }), /kind must be/);
  // @ts-expect-error
  assert.throws(() => new Filter(100, 0.01, { sed: "a" }), /unknown option sed/);
});

test("file errors have a code and name the path", async () => {
  using directory = createDirectory();
  const path = join(directory.path, "filter.sepal");
  assert.throws(() => Filter.read(path), { code: "ENOENT", message: /filter\.sepal/ });
  await assert.rejects(new Filter(100).writeAsync(join(path, "child")), { code: "ENOENT" });
  new Filter(100).write(path);
  truncateSync(path, 50);
  await assert.rejects(Filter.readAsync(path), { code: "ERR_SEPAL_FILTER", message: /cut short/ });
});
