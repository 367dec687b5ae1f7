// `Mirror` against a real server, and its effect on the process.

import assert from "node:assert/strict";
import { once } from "node:events";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { URL } from "node:url";
import { Worker } from "node:worker_threads";

import { Mirror } from "sepal-filter";

import { createDirectory, findFreePort, runProgram, startServer, TIMEOUT_SECONDS, waitUntil } from "./support.js";

test("answers match BF.GUARD and include every acknowledged add", async () => {
  await using server = await startServer("--mirror-lease-ms", "5000");
  using users = new Mirror(server.url, "users");
  await users.waitUntilReady(TIMEOUT_SECONDS);
  assert.deepEqual([users.guard("alice"), users.guard("bob")], [1, 0]);
  assert.deepEqual([users.mightContain("alice"), users.mightContain("bob")], [true, false]);
  for (let userId = 0; userId < 100; userId++) {
    await server.call("BF.ADD", "users", String(userId));
    assert.equal(users.guard(userId), 1);
  }
  const items = [...Array(200).keys(), "alice", "bob"];
  assert.deepEqual(users.guardMany(items), await server.call("BF.GUARD", "users", ...items.map(String)));
  assert.partialDeepStrictEqual(users.status, { state: "ready", syncCount: 1 });
  assert(users.status.byteCount > 1000);
  assert.throws(() => users.guard(1.5), TypeError);

  await server.call("BF.UNSEAL", "users");
  assert.deepEqual([users.guardMany(["alice", "bob"]), users.mightContain("bob")], [[-1, -1], true]);
});

test("only a mirror with maxStaleness answers while the server is down", async () => {
  await using server = await startServer();
  using leased = new Mirror(server.url, "users");
  using stale = new Mirror(server.url, "users", { maxStaleness: 60 });
  await Promise.all([leased.waitUntilReady(TIMEOUT_SECONDS), stale.waitUntilReady(TIMEOUT_SECONDS)]);
  await server.kill();
  await waitUntil("the lease to expire", () => leased.guard("bob") === -1);
  assert.equal(stale.guard("bob"), 0);
});

test("the event loop runs during waitUntilReady, and close rejects it", async () => {
  await using server = await startServer();
  using later = new Mirror(server.url, "later");
  const ready = later.waitUntilReady(TIMEOUT_SECONDS);
  await server.call("BF.ADD", "later", "a");
  await server.call("BF.SEAL", "later");
  await ready;

  const missing = new Mirror(server.url, "missing");
  const rejection = assert.rejects(missing.waitUntilReady(3600), { code: "ERR_SEPAL_MIRROR", message: /closed/ });
  missing.close();
  await rejection;
  assert.deepEqual([missing.guard("a"), missing.status.state], [-1, "closed"]);
});

test("errors say why a mirror is not ready, or which argument is invalid", async () => {
  await using server = await startServer();
  using users = new Mirror(server.url, "users", { maxBytes: 100 });
  await waitUntil("an error", () => users.status.lastError?.includes("max_bytes"));
  await assert.rejects(users.waitUntilReady(0.01), /max_bytes/);
  await assert.rejects(users.waitUntilReady(NaN), /timeout/);
  assert.throws(() => new Mirror(server.url.replace("redis", "http"), "users"), { code: "ERR_INVALID_ARG_VALUE" });
  assert.throws(() => new Mirror(server.url, "users", { maxStaleness: -1 }), /staleness/);
  // @ts-expect-error
  assert.throws(() => new Mirror(server.url, "users", { max_staleness: 1 }), /unknown option/);
});

test("a mirror connects with mutual TLS", async () => {
  using directory = createDirectory();
  const [ca, cert, key] = ["ca", "cert", "key"].map((name) => join(directory.path, name));
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(" ");
  runProgram("openssl", [...request, "-subj", "/CN=ca", "-out", ca, "-keyout", `${ca}.key`]);
  runProgram("openssl", [
    ...[...request, "-subj", "/CN=test", "-out", cert, "-keyout", key, "-CA", ca, "-CAkey", `${ca}.key`],
    ...["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"],
  ]);
  const port = await findFreePort();
  const flags = ["--tls-port", port, "--tls-ca-cert-file", ca, "--tls-cert-file", cert, "--tls-key-file", key];
  await using cleanup = new AsyncDisposableStack();
  cleanup.use(await startServer(...flags));
  using users = new Mirror(`rediss://127.0.0.1:${port}`, "users", { tlsCaCertFile: ca, tlsCertFile: cert, tlsKeyFile: key });
  await waitUntil("a lease", () => users.guard("bob") === 0);
});

for (const lastStatement of ["", "process.exit(0);"]) {
  const name = `a process releases its lease when it exits ${lastStatement ? "explicitly" : "at the end of its work"}`;
  test(name, async () => {
    await using server = await startServer("--mirror-lease-ms", "5000");
    const script = `globalThis.users = new (require("sepal-filter").Mirror)(process.argv[1], "users");
      users.waitUntilReady(30).then(() => { console.log(users.guard("bob")); ${lastStatement} });`;
    assert.equal(runProgram(process.execPath, ["--input-type=commonjs", "--eval", script, server.url]), "0\n");
    // This write would wait for the expiry of a lease that was not released.
    await server.call("BF.ADD", "users", "bob");
    assert.match(String(await server.call("INFO", "everything")), /^mirror_missed_leases:0/m);
  });
}

test("the exit of a worker thread leaves the mirrors of other threads open", async () => {
  await using server = await startServer();
  using users = new Mirror(server.url, "users");
  const script = `import { Mirror } from "${import.meta.resolve("sepal-filter")}";
    await new Mirror("${server.url}", "users").waitUntilReady(30);`;
  const worker = new Worker(new URL(`data:text/javascript,${encodeURIComponent(script)}`));
  assert.deepEqual(await once(worker, "exit"), [0]);
  await waitUntil("a lease", () => users.guard("bob") === 0);
});
