// Adds and looks up items with node-redis and ioredis until standard input is closed. The argument is the port of one
// node of a cluster whose slots move meanwhile.

import assert from "node:assert/strict";
import { argv, stdin, stdout } from "node:process";
import { setTimeout } from "node:timers/promises";

import Redis from "ioredis";
import { createCluster } from "redis";

const port = Number(argv[2]);
const keys = Array.from({ length: 20 }, (_, index) => `js-${index}`);

const nodeRedis = createCluster({ rootNodes: [{ url: `redis://127.0.0.1:${port}` }], useReplicas: true });
await nodeRedis.connect();
const ioredis = new Redis.Cluster([{ host: "127.0.0.1", port }]);
await ioredis.ping();
stdout.write("connected\n");

const items = [];
stdin.resume();
while (!stdin.readableEnded) {
  const [first, second] = [`first-${items.length}`, `second-${items.length}`];
  items.push(first, second);
  for (const key of keys) {
    await nodeRedis.bf.add(key, first);
    assert.equal(Number(await ioredis.call("BF.EXISTS", key, first)), 1);
    await ioredis.call("BF.ADD", key, second);
    assert.equal(await nodeRedis.bf.exists(key, second), true);
  }
  await setTimeout(10);
}

for (const key of keys) {
  assert.ok((await nodeRedis.bf.mExists(key, items)).every(Boolean));
}
await nodeRedis.close();
await ioredis.quit();
stdout.write("verified\n");
