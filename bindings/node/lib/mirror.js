// The class `Mirror`. index.d.ts documents it.

import process from "node:process";

import { NativeMirror } from "./addon.js";
import { parseInteger, parseNumber, parseOptions, parsePath, parseString } from "./arguments.js";
import { normalizeItem, parseBytes, runBatch } from "./items.js";

const OPTION_PARSERS = {
  maxStaleness: parseNumber,
  maxBytes: parseInteger,
  timeout: parseNumber,
  tlsCaCertFile: parsePath,
  tlsCertFile: parsePath,
  tlsKeyFile: parsePath,
};

// `process.exit` runs no finalizers, and a lease that is not released delays the key's writers.
process.on("exit", () => NativeMirror.closeAll());

export class Mirror {
  #native;
  #guard;

  constructor(url, key, options = {}) {
    this.#native = NativeMirror.connect(
      parseString("url", url),
      parseBytes("key", key),
      parseOptions(options, OPTION_PARSERS),
    );
    this.#guard = this.#native.bindGuard();
  }

  guard(item) {
    return this.#guard(normalizeItem(item));
  }

  guardMany(items) {
    return runBatch(items, this.#native, "guardMany", Number);
  }

  mightContain(item) {
    return this.guard(item) !== 0;
  }

  async waitUntilReady(timeout = 30) {
    await this.#native.waitUntilReady(parseNumber("timeout", timeout));
  }

  get status() {
    return this.#native.getStatus();
  }

  close() {
    this.#native.close();
  }

  [Symbol.dispose]() {
    this.close();
  }
}
