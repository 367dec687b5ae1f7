// Validates arguments other than items. The addon would truncate a fraction and ignore a misspelled option.

import { fileURLToPath, URL } from "node:url";

/** Names the type of `value`. It shows the value itself only for a number, because a string may be a secret. */
export function describeValue(value) {
  if (typeof value === "number" || value === null) return String(value);
  return typeof value === "object" ? (value.constructor?.name ?? "object") : typeof value;
}

function createParser(expectedType, hasType) {
  return (name, value) => {
    if (!hasType(value)) throw new TypeError(`${name} must be ${expectedType}, not ${describeValue(value)}`);
    return value;
  };
}

/** Converts each defined property of `options` with the function of the same name in `parsers`. */
export function parseOptions(options, parsers) {
  if (typeof options !== "object" || options === null) {
    throw new TypeError(`options must be an object, not ${describeValue(options)}`);
  }
  const parsedOptions = {};
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(parsers, name)) {
      throw new TypeError(`unknown option ${name}; expected one of ${Object.keys(parsers).join(", ")}`);
    }
    if (value !== undefined) parsedOptions[name] = parsers[name](name, value);
  }
  return parsedOptions;
}

export const parseString = createParser("a string", (value) => typeof value === "string");
export const parseNumber = createParser("a number", (value) => typeof value === "number");
export const parseInteger = createParser("a safe integer", Number.isSafeInteger);
export const parsePath = (name, value) => (value instanceof URL ? fileURLToPath(value) : parseString(name, value));
