// Loads the native addon.

import { existsSync } from "node:fs";
import { createRequire } from "node:module";

import { ADDON_PATH } from "./addon-path.js";

if (!existsSync(ADDON_PATH)) {
  throw new Error(`${ADDON_PATH} is missing: build sepal-filter on this platform, with npm's scripts enabled`);
}

export const { NativeFilter, NativeMirror } = createRequire(import.meta.url)(ADDON_PATH);
