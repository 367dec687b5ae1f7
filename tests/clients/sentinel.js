// Adds items and looks them up through a Sentinel client during failovers. The arguments are the client library, a stop
// file and the ports of the Sentinels. The script prints a line after each verified add, and ends once the stop file exists.

import assert from "node:assert/strict";
import console from "node:console";
import { existsSync } from "node:fs";
import { argv, exit } from "node:process";
import { setTimeout } from "node:timers/promises";

import Redis from "ioredis";
import { createSentinel } from "redis";

const PAUSE_MILLISECONDS = 20;
const [library, stopFile, ...ports] = argv.slice(2);
const sentinels = ports.map((port) => ({ host: "127.0.0.1", port: Number(port) }));
const logError = (error) => console.log(`retrying after ${error}`);

async function connectNodeRedis() {
  const client = createSentinel({
    name: "shop",
    sentinelRootNodes: sentinels,
    sentinelClientOptions: { password: "secret" },
    nodeClientOptions: { password: "secret", database: 3 },
  });
  await client.on("error", logError).connect();
  return {
    addItem: (item) => client.bf.add(library, item),
    lookUpItems: (items) => client.bf.mExists(library, items),
  };
}

function connectIoredis() {
  const options = { name: "shop", sentinels, sentinelPassword: "secret", password: "secret", db: 3 };
  const client = new Redis({ ...options, failoverDetector: true }).on("error", logError);
  return {
    addItem: (item) => client.call("BF.ADD", library, item),
    lookUpItems: (items) => client.call("BF.MEXISTS", library, ...items),
  };
}

const client = await { "node-redis": connectNodeRedis, ioredis: connectIoredis }[library]();
const acknowledgedItems = [];
while (!existsSync(stopFile)) {
  await setTimeout(PAUSE_MILLISECONDS);
  const item = `item-${acknowledgedItems.length}`;
  let results;
  try {
    await client.addItem(item);
    acknowledgedItems.push(item);
    results = await client.lookUpItems(acknowledgedItems);
  } catch (error) {
    logError(error);
    continue;
  }
  assert.deepEqual(results.map(Number), Array(acknowledgedItems.length).fill(1));
  console.log(`verified ${acknowledgedItems.length}`);
}
exit(0);
