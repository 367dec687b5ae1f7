// Tests a server with ioredis, which has no Bloom-filter API. The argument is the server's port.

import assert from "node:assert/strict";
import { argv } from "node:process";

import Redis from "ioredis";

const client = new Redis({ host: "127.0.0.1", port: Number(argv[2]), db: 1, retryStrategy: null });
const toNumbers = (replies) => replies.map(Number);

assert.equal(await client.call("BF.RESERVE", "f", 1e-9, 100), "OK");
await assert.rejects(client.call("BF.RESERVE", "f", 0.01, 100), /item exists/);
assert.deepEqual(toNumbers(await client.call("BF.MADD", "f", "a", "a")), [1, 0]);
assert.deepEqual(toNumbers(await client.call("BF.MEXISTS", "f", "a", "b")), [1, 0]);
assert.match(await client.client("INFO"), / db=1 /);

for (const [batch, item] of [[client.pipeline(), "b"], [client.multi(), "c"]]) {
  const results = await batch.call("BF.ADD", "f", item).call("BF.ADD", "f", item).exec();
  assert.deepEqual(results.map(([error]) => error), [null, null]);
  assert.deepEqual(toNumbers(results.map(([, reply]) => reply)), [1, 0]);
}

client.defineCommand("containsItem", { numberOfKeys: 1, lua: "return redis.call('BF.EXISTS', KEYS[1], ARGV[1])" });
assert.equal(await client.containsItem("f", "c"), 1);
await client.script("FLUSH");
assert.equal(await client.containsItem("f", "d"), 0);

assert.deepEqual((await client.scanStream().toArray()).flat(), ["f"]);
assert.equal(await client.quit(), "OK");
