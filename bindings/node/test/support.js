// Helpers that the tests share. `sepal` must be on the PATH.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposableSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

import { createClient } from "redis";

export const TIMEOUT_SECONDS = 30;

/**
 * @param {string} description
 * @param {() => unknown} condition
 */
export async function waitUntil(description, condition) {
  const deadline = Date.now() + TIMEOUT_SECONDS * 1000;
  while (!(await condition())) {
    assert(Date.now() < deadline, `timed out waiting for ${description}`);
    await setTimeout(10);
  }
}

export function createDirectory() {
  return mkdtempDisposableSync(join(tmpdir(), "sepal-"));
}

/**
 * Returns the standard output. Fails unless the program exits with status 0.
 * @param {string} program
 * @param {string[]} args
 */
export function runProgram(program, args, input = "") {
  const timeout = TIMEOUT_SECONDS * 1000;
  return execFileSync(program, args, { input, timeout, cwd: import.meta.dirname, encoding: "utf8", stdio: "pipe" });
}

export async function findFreePort() {
  await using listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  return String(/** @type {import("node:net").AddressInfo} */ (listener.address()).port);
}

/**
 * Starts a server with the sealed filter `users`, which contains `alice`.
 * @param {string[]} flags
 */
export async function startServer(...flags) {
  using cleanup = new DisposableStack();
  const directory = cleanup.use(createDirectory());
  const port = await findFreePort();
  const child = cleanup.use(spawn("sepal", ["--port", port, "--dir", directory.path, ...flags], { stdio: "ignore" }));
  const exit = once(child, "exit");
  const url = `redis://127.0.0.1:${port}`;
  // The client reports each failed attempt to connect as an event, and retries.
  const reconnectStrategy = () => (child.exitCode === null ? 10 : new Error("the server exited"));
  const client = createClient({ url, socket: { reconnectStrategy } }).on("error", () => {});
  await client.connect();
  /** @param {(string | Buffer)[]} args */
  const call = (...args) => client.sendCommand(args);
  await waitUntil("the data to load", () => call("BF.RESERVE", "users", "1e-9", "1000").catch(() => false));
  await call("BF.ADD", "users", "alice");
  await call("BF.SEAL", "users");
  cleanup.move();
  const kill = async () => {
    if (client.isOpen) client.destroy();
    child.kill("SIGKILL");
    await exit;
    directory.remove();
  };
  return { url, call, kill, [Symbol.asyncDispose]: kill };
}
