// Tests node-redis's client-side cache, and its parsing of COMMAND INFO. The argument is the server's port.

import assert from "node:assert/strict";
import { once } from "node:events";
import { argv } from "node:process";

import { BasicClientSideCache, createClient } from "redis";

const socket = { host: "127.0.0.1", port: Number(argv[2]), reconnectStrategy: false };
const cache = new BasicClientSideCache({ recordStats: true });
const reader = await createClient({ socket, RESP: 3, clientSideCache: cache }).connect();
const writer = await createClient({ socket }).connect();

async function countServerLookups() {
  const stats = await writer.info("commandstats");
  return Number(/cmdstat_bf\.exists:calls=(\d+)/.exec(stats)?.[1] ?? 0);
}

// Checks that of three lookups only the first reaches the server.
async function assertCachedLookup(expected) {
  const serverCount = await countServerLookups();
  const { hitCount } = cache.stats();
  for (let round = 0; round < 3; round++) {
    assert.equal(await reader.bf.exists("f", "a"), expected);
  }
  assert.equal(cache.stats().hitCount, hitCount + 2);
  assert.equal(await countServerLookups(), serverCount + 1);
}

async function changeAndWait(change) {
  const signal = globalThis.AbortSignal.timeout(30_000);
  await Promise.all([once(cache, "invalidate", { signal }), change()]);
}

await assertCachedLookup(false);
await changeAndWait(() => writer.bf.add("f", "a"));
await assertCachedLookup(true);
await changeAndWait(() => writer.flushAll());
await assertCachedLookup(false);
// The reply to the reader's own write implies that the invalidation has arrived.
await reader.bf.add("f", "a");
await assertCachedLookup(true);

assert.equal(await reader.get("ready"), null);
await changeAndWait(() => writer.set("ready", "1"));
assert.equal(await reader.get("ready"), "1");

for (const RESP of [2, 3]) {
  const client = await createClient({ socket, RESP }).connect();
  const [del, ttl, script] = await client.commandInfo(["del", "ttl", "eval"]);
  assert.deepEqual(del.policies, { request: "multi_shard", response: "agg_sum" });
  assert.equal(ttl.nondeterministicOutput, true);
  assert.deepEqual(del.keySpecs, [
    { beginSearch: { type: "index", index: 1 }, findKeys: { type: "range", lastKey: -1, keyStep: 1, limit: 0 } },
  ]);
  assert.equal(script.keySpecs[0].findKeys.type, "keynum");
  assert.equal((await client.command()).length, await client.commandCount());
  await client.close();
}
await Promise.all([reader.close(), writer.close()]);
