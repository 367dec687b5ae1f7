import { join } from "node:path";
import process from "node:process";

/** The name includes the platform, so that a package that was built for another one fails with a clear error. */
export const ADDON_PATH = join(import.meta.dirname, "..", `sepal-filter.${process.platform}-${process.arch}.node`);
