export { Filter } from "./lib/filter.js";
export { Mirror } from "./lib/mirror.js";
