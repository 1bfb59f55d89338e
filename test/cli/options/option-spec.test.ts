import { expect, test } from "vitest";
import { resolveOptions } from "../../../src/cli/options/option-spec.js";
import { GATEWAY_COMMAND_OPTIONS } from "../../../src/roles/gateway.js";
import { WORKER_COMMAND_OPTIONS } from "../../../src/roles/worker.js";

test.each(["STATOR_API_KEY", "STATOR_API_KEYS_FILE"])("an empty %s does not open the port", (variable) => {
  expect(() => resolveOptions(GATEWAY_COMMAND_OPTIONS, {}, { [variable]: "" })).toThrow(`${variable} must be unset`);
});

test.each(["consul", "otlpEndpoint"])("a password in %s is refused without being shown", (name) => {
  const resolve = () => resolveOptions(GATEWAY_COMMAND_OPTIONS, { [name]: "http://me:hunter2@127.0.0.1:1" }, {});
  expect(resolve).toThrow(/^--[a-z-]+ must hold no user or password: give credentials in [A-Z_]+$/);
});

test.each([
  ["4Gi", 4_294_967_296],
  ["1.5 GB", 1_500_000_000],
  ["512MiB", 536_870_912],
  ["1000", 1000],
  ["1e9", 1_000_000_000],
])("a size may be written as %s, in a flag or a variable", (size, bytes) => {
  expect(resolveOptions(WORKER_COMMAND_OPTIONS, { kvCacheMemory: size }, {}).kvCacheMemory).toBe(bytes);
  expect(resolveOptions(GATEWAY_COMMAND_OPTIONS, {}, { STATOR_QUEUE_MEMORY: size }).queueMemory).toBe(bytes);
});

test.each([
  ["lots", /^--kv-cache-memory must be a size, such as 2Gi or 512M.*"lots"/],
  ["-1G", /must be a size/],
  ["0Gi", /must be at least 1/],
  ["2000Ti", /must be at most 1125899906842624/],
])("the size %s is refused", (kvCacheMemory, error) => {
  expect(() => resolveOptions(WORKER_COMMAND_OPTIONS, { kvCacheMemory }, {})).toThrow(error);
});
