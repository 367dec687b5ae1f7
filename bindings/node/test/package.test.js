// The manifests agree. The one in the repository's root serves installations from a git URL.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { URL } from "node:url";

/** @param {string} path */
const readText = (path) => readFileSync(new URL(path, import.meta.url), "utf8");

test("both manifests have the same name and engines, and the version of the Cargo workspace", () => {
  const { name, version, engines } = JSON.parse(readText("../package.json"));
  assert.partialDeepStrictEqual(JSON.parse(readText("../../../package.json")), { name, version, engines });
  assert(readText("../../../Cargo.toml").includes(`\nversion = "${version}"\n`));
});
