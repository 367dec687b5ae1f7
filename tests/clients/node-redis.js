// Tests a server with node-redis in RESP2 and RESP3. The argument is the server's port.

import assert from "node:assert/strict";
import { argv } from "node:process";

import { createClient } from "redis";

const socket = { host: "127.0.0.1", port: Number(argv[2]), reconnectStrategy: false };

for (const RESP of [2, 3]) {
  const client = await createClient({ socket, RESP, database: RESP, name: "app" }).connect();
  const { bf } = client;
  assert.equal(await client.clientGetName(), "app");

  assert.equal(await bf.reserve("f", 1e-9, 100, { EXPANSION: 4 }), "OK");
  await assert.rejects(bf.reserve("f", 0.01, 100), /item exists/);
  assert.equal(await bf.add("f", "a"), true);
  assert.deepEqual(await bf.mAdd("f", ["a", "b"]), [false, true]);
  assert.deepEqual(await bf.insert("f", ["b", "c"], { NOCREATE: true }), [false, true]);
  assert.equal(await bf.exists("f", "a"), true);
  assert.deepEqual(await bf.mExists("f", ["c", "d"]), [true, false]);
  assert.equal(await bf.card("f"), 3);
  assert.equal((await bf.info("f"))["Expansion rate"], 4);

  assert.deepEqual(await client.multi().bf.add("f", "d").expire("f", 100).exec(), [true, 1]);
  const script = "return redis.call('BF.EXISTS', KEYS[1], ARGV[1])";
  assert.equal(await client.eval(script, { keys: ["f"], arguments: ["d"] }), 1);
  await client.close();
}
