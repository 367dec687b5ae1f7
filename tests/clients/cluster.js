// Tests a cluster with node-redis and ioredis. The argument is the port of one node.

import assert from "node:assert/strict";
import { argv } from "node:process";

import Redis from "ioredis";
import { createCluster } from "redis";

const port = Number(argv[2]);
const keys = Array.from({ length: 20 }, (_, index) => `js-${index}`);

const nodeRedis = createCluster({ rootNodes: [{ url: `redis://127.0.0.1:${port}` }], useReplicas: true });
await nodeRedis.connect();
assert.deepEqual([nodeRedis.masters.length, nodeRedis.replicas.length], [3, 3]);
for (const key of keys) {
  assert.deepEqual(await nodeRedis.bf.mAdd(key, ["a", "a"]), [true, false]);
  assert.deepEqual(await nodeRedis.bf.mExists(key, ["a", "b"]), [true, false]);
}
assert.deepEqual(await nodeRedis.multi().bf.add("{n}1", "a").bf.add("{n}2", "a").exec(), [true, true]);
await nodeRedis.close();

const ioredis = new Redis.Cluster([{ host: "127.0.0.1", port }]);
for (const key of keys) {
  assert.equal(Number(await ioredis.call("BF.EXISTS", key, "a")), 1);
  assert.equal(Number(await ioredis.call("BF.ADD", key, "c")), 1);
}
assert.equal(await ioredis.del(keys[0]), 1);
await ioredis.quit();
