/// <reference lib="esnext.disposable" />

/** A string is encoded as UTF-8, and an integer in decimal. A number must be a safe integer. */
export type Item = string | Uint8Array | number | bigint;

/** The items of a batch call. A single string or Uint8Array is rejected. */
export type Items = Iterable<Item> & object;

/** As from `BF.GUARD`: 0 if the item is certainly absent, 1 if it may be present, and -1 if that is unknown. */
export type Answer = -1 | 0 | 1;

export type Kind = "plain" | "classic" | "counting" | "deletable" | "window" | "cuckoo";

export interface FilterOptions {
  /** The default is `window` if the option `window` is set, and otherwise `plain`. */
  kind?: Kind | undefined;
  /** An item expires this many seconds after its last add. */
  window?: number | undefined;
  /**
   * The growth factor. Without it, a plain filter grows in small steps, and other kinds use 2. With 0, the filter never
   * grows.
   */
  expansion?: number | undefined;
  /** The hash seed, as in the server's `SEED` option. The default is random. */
  seed?: Item | undefined;
}

/** A Bloom or cuckoo filter in this process, whose error rate is an upper bound. */
export class Filter {
  /** Creates a filter that holds `capacity` items before it first grows. The default `errorRate` is 0.01. */
  constructor(capacity: number, errorRate?: number, options?: FilterOptions);

  /** Reads a file that `write`, `sepal build` or `sepal export` wrote. */
  static read(path: string | URL): Filter;
  /** Like `read`, without blocking the event loop. */
  static readAsync(path: string | URL): Promise<Filter>;
  /** Creates or atomically replaces a file in the format of `sepal export`. */
  write(path: string | URL): void;
  /** Like `write`, without blocking the event loop. A call that changes the filter meanwhile waits for the write. */
  writeAsync(path: string | URL): Promise<void>;

  /**
   * Adds an item. Returns false if it already appeared present; a cuckoo filter always returns true. Throws if the
   * filter is full.
   */
  add(item: Item): boolean;
  /** Calls `add` for each item. If an item has an invalid type, adds none. */
  addMany(items: Items): boolean[];
  /** Returns false only if the item is certainly absent. */
  mightContain(item: Item): boolean;
  /** Calls `mightContain` for each item. */
  mightContainMany(items: Items): boolean[];
  /**
   * Undoes one add to a counting, deletable or cuckoo filter, and returns whether that was possible. Removing an item
   * that was never added can remove another item.
   */
  remove(item: Item): boolean;
  /**
   * Lets a filter with an `expansion` of 0 grow, at the higher `errorRate`. Throws if the filter already grows or an
   * argument is out of range. If `errorRate` is too low, the message has the lowest allowed rate.
   */
  enableScaling(errorRate: number, options?: Pick<FilterOptions, "expansion">): void;
  /** Frees the memory of a window filter's expired items, as each add also does. */
  freeExpired(): void;

  readonly kind: Kind | "classic-cuckoo";
  /** The number of items at which the filter next grows, or is full. */
  readonly capacity: number;
  readonly errorRate: number;
  readonly itemCount: number;
  /** The memory that the filter occupies. */
  readonly byteCount: number;
}

export interface MirrorOptions {
  /** In seconds. The mirror then holds no lease, and may lack the adds of that period. */
  maxStaleness?: number | undefined;
  /** The size of the largest filter that the mirror copies, 4 GiB by default. */
  maxBytes?: number | undefined;
  /** The seconds to wait for a connection or a reply before trying again, 5 by default. */
  timeout?: number | undefined;
  /** The PEM certificates that a `rediss://` connection trusts instead of the system's. */
  tlsCaCertFile?: string | URL | undefined;
  /** The client's PEM certificate chain. */
  tlsCertFile?: string | URL | undefined;
  /** The private key of `tlsCertFile`. */
  tlsKeyFile?: string | URL | undefined;
}

export interface MirrorStatus {
  /** Lookups return -1 in every state but `ready`. */
  state: "connecting" | "syncing" | "missing_key" | "unsealed" | "unconfirmed" | "ready" | "closed";
  /** The latest failure of a connection, even if the mirror has recovered. */
  lastError: string | null;
  /** The size of the copy. */
  byteCount: number;
  /** The number of completed full syncs. */
  syncCount: number;
  /** The number of reconnections that needed only the missed changes. */
  resumeCount: number;
}

/** A read-only copy of a server's filter, which a background thread keeps current. It does not keep Node.js running. */
export class Mirror implements Disposable {
  /** Starts mirroring `key`, and returns without waiting for the server. */
  constructor(url: string, key: Item, options?: MirrorOptions);

  /** Looks an item up, as `BF.GUARD` does. */
  guard(item: Item): Answer;
  /** Calls `guard` for each item. */
  guardMany(items: Items): Answer[];
  /** Returns false only where `guard` returns 0. */
  mightContain(item: Item): boolean;

  /**
   * Resolves when lookups can answer. Rejects with the reason if they cannot within `timeout` seconds, 30 by default.
   * The mirror keeps trying regardless.
   */
  waitUntilReady(timeout?: number): Promise<void>;
  readonly status: MirrorStatus;

  /** Releases the lease and frees the copy. Lookups then return -1. */
  close(): void;
  [Symbol.dispose](): void;
}
