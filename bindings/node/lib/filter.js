// The class `Filter`. index.d.ts documents it.

import { NativeFilter } from "./addon.js";
import { parseInteger, parseNumber, parseOptions, parsePath, parseString } from "./arguments.js";
import { normalizeItem, parseBytes, runBatch } from "./items.js";

const OPTION_PARSERS = { kind: parseString, window: parseInteger, expansion: parseInteger, seed: parseBytes };

const toBoolean = (result) => result === 1;

export class Filter {
  #native;
  #contains;
  #add;
  #remove;

  /** `read` and `readAsync` pass a NativeFilter, which users cannot obtain, in place of `capacity`. */
  constructor(capacity, errorRate = 0.01, options = {}) {
    this.#native =
      capacity instanceof NativeFilter
        ? capacity
        : NativeFilter.create({
            capacity: parseInteger("capacity", capacity),
            errorRate: parseNumber("errorRate", errorRate),
            ...parseOptions(options, OPTION_PARSERS),
          });
    this.#contains = this.#native.bindContains();
    this.#add = this.#native.bindAdd();
    this.#remove = this.#native.bindRemove();
  }

  static read(path) {
    return new Filter(NativeFilter.read(parsePath("path", path)));
  }

  static async readAsync(path) {
    return new Filter(await NativeFilter.readAsync(parsePath("path", path)));
  }

  write(path) {
    this.#native.write(parsePath("path", path));
  }

  async writeAsync(path) {
    await this.#native.writeAsync(parsePath("path", path));
  }

  add(item) {
    return this.#add(normalizeItem(item)) === 1;
  }

  addMany(items) {
    return runBatch(items, this.#native, "addMany", toBoolean);
  }

  mightContain(item) {
    return this.#contains(normalizeItem(item)) === 1;
  }

  mightContainMany(items) {
    return runBatch(items, this.#native, "containsMany", toBoolean);
  }

  remove(item) {
    return this.#remove(normalizeItem(item)) === 1;
  }

  enableScaling(errorRate, options = {}) {
    const { expansion } = parseOptions(options, { expansion: parseInteger });
    this.#native.enableScaling(parseNumber("errorRate", errorRate), expansion);
  }

  freeExpired() {
    this.#native.freeExpired();
  }

  get kind() {
    return this.#native.getInfo().kind;
  }

  get capacity() {
    return this.#native.getInfo().capacity;
  }

  get errorRate() {
    return this.#native.getInfo().errorRate;
  }

  get itemCount() {
    return this.#native.getInfo().itemCount;
  }

  get byteCount() {
    return this.#native.getInfo().byteCount;
  }
}
