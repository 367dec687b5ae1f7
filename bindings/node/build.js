// Compiles the addon with Cargo, and copies it into the package. npm runs this script before `npm pack`, and when it
// installs the package from a git URL. BINDINGS_PROFILE selects a Cargo profile other than `release`.

import { spawnSync } from "node:child_process";
import { copyFileSync, rmSync } from "node:fs";
import process from "node:process";

import { ADDON_PATH } from "./lib/addon-path.js";

const profile = process.env.BINDINGS_PROFILE ?? "release";
const cargo = spawnSync(
  "cargo",
  ["build", "--locked", "--profile", profile, "--message-format", "json-render-diagnostics"],
  { cwd: import.meta.dirname, stdio: ["ignore", "pipe", "inherit"], encoding: "utf8", maxBuffer: Infinity },
);
if (cargo.status !== 0) {
  const reason = cargo.error?.message ?? `cargo exited with ${cargo.status ?? cargo.signal}`;
  throw new Error(`cannot build sepal-filter, which needs Rust 1.100 and a C compiler: ${reason}`);
}

const messages = cargo.stdout.trimEnd().split("\n").map((line) => JSON.parse(line));
const artifact = messages.findLast((message) => message.target?.crate_types.includes("cdylib"));
// Overwriting the file in place would crash a process that has loaded it.
rmSync(ADDON_PATH, { force: true });
copyFileSync(artifact.filenames[0], ADDON_PATH);
