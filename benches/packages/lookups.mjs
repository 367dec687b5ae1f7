// The Node.js half of `run`. Times include the loop, and each round has new items. A client has one request in flight.

import console from "node:console";
import { createRequire } from "node:module";
import process from "node:process";

import { createClient } from "redis";
import { Filter, Mirror } from "sepal-filter";

const ROUND_COUNT = 7;
const BATCH_SIZE = 1000;
// The items per round. A local round touches far more cache lines than a CPU retains.
const REMOTE_SINGLE_ITEMS = 3000;
const REMOTE_BATCH_ITEMS = 50_000;
const LOCAL_ITEMS = 500_000;
/** Ten times the filter's error rate. */
const MAX_FALSE_POSITIVE_RATE = 0.01;

const [sepalUrl, peerUrl, key, filterPath, itemCountText] = process.argv.slice(2);
const itemCount = Number(itemCountText);

/** The items pass through JSON, so that they are flat strings like those of a parsed request. */
function generateItems(length, isHit) {
  const firstId = isHit ? 0 : itemCount;
  const items = Array.from({ length }, () => `user:${firstId + Math.floor(Math.random() * itemCount)}`);
  return JSON.parse(JSON.stringify(items));
}

/** Returns the nanoseconds per item. Fails if an answer is wrong or unknown. */
async function measureRound([name, lookUp, length], isBatch, isHit) {
  const items = generateItems(length, isHit);
  const batches = Array.from({ length: length / BATCH_SIZE }, (_, index) =>
    items.slice(index * BATCH_SIZE, (index + 1) * BATCH_SIZE),
  );
  const inputs = isBatch ? batches : items;
  const replies = new Array(inputs.length);
  const startTime = process.hrtime.bigint();
  if (length === LOCAL_ITEMS) callSynchronously(lookUp, inputs, replies);
  else for (const [index, input] of inputs.entries()) replies[index] = await lookUp(input);
  const elapsed = Number(process.hrtime.bigint() - startTime);
  const answers = replies.flat().map(Number);
  const errorCount = answers.filter((answer) => answer !== Number(isHit)).length;
  if (answers.includes(-1) || errorCount > (isHit ? 0 : MAX_FALSE_POSITIVE_RATE * length)) {
    throw new Error(`${name} returned wrong or unknown answers`);
  }
  return elapsed / length;
}

function callSynchronously(lookUp, inputs, replies) {
  for (let index = 0; index < inputs.length; index++) replies[index] = lookUp(inputs[index]);
}

/** Alternates between `cases`, and compares each median with that of the first. */
async function printComparison(cases, isBatch) {
  const timings = cases.map(() => [[], []]);
  for (let round = 0; round < ROUND_COUNT; round++) {
    for (const [index, [hits, misses]] of timings.entries()) {
      hits.push(await measureRound(cases[index], isBatch, true));
      misses.push(await measureRound(cases[index], isBatch, false));
    }
  }
  const medians = timings.map((row) => row.map((values) => values.toSorted((a, b) => a - b)[ROUND_COUNT >> 1]));
  for (const [index, [name]] of cases.entries()) {
    const cells = medians[index].map(
      (median, column) => `${Math.round(median).toLocaleString("en")} | ${(medians[0][column] / median).toFixed(1)}x`,
    );
    console.log(`| ${name} | ${cells.join(" | ")} |`);
  }
}

const sepal = await createClient({ url: sepalUrl }).connect();
const peer = await createClient({ url: peerUrl }).connect();
const local = Filter.read(filterPath);
using mirror = new Mirror(sepalUrl, key);
await mirror.waitUntilReady(60);

const clientVersion = createRequire(import.meta.url)("redis/package.json").version;
console.log(
  `\nNode.js ${process.versions.node}, node-redis ${clientVersion}, ${itemCount.toLocaleString("en")} items, ` +
    `batches of ${BATCH_SIZE}\n\n| Call | Hit, ns/item | Speed-up | Miss, ns/item | Speed-up |\n|---|--:|--:|--:|--:|`,
);
const singleCases = [
  ["BF.EXISTS on the peer", (item) => peer.bf.exists(key, item), REMOTE_SINGLE_ITEMS],
  ["BF.GUARD on Sepal", (item) => sepal.sendCommand(["BF.GUARD", key, item]), REMOTE_SINGLE_ITEMS],
  ["Mirror.guard", (item) => mirror.guard(item), LOCAL_ITEMS],
  ["Filter.mightContain", (item) => local.mightContain(item), LOCAL_ITEMS],
];
await printComparison(singleCases, false);
const batchCases = [
  ["BF.MEXISTS on the peer", (items) => peer.bf.mExists(key, items), REMOTE_BATCH_ITEMS],
  ["BF.GUARD on Sepal, batch", (items) => sepal.sendCommand(["BF.GUARD", key, ...items]), REMOTE_BATCH_ITEMS],
  ["Mirror.guardMany", (items) => mirror.guardMany(items), LOCAL_ITEMS],
  ["Filter.mightContainMany", (items) => local.mightContainMany(items), LOCAL_ITEMS],
];
await printComparison(batchCases, true);
sepal.destroy();
peer.destroy();
