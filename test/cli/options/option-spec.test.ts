import { expect, test } from "vitest";
import { resolveOptions } from "../../../src/cli/options/option-spec.js";
import { GATEWAY_COMMAND_OPTIONS } from "../../../src/roles/gateway.js";

test.each(["STATOR_API_KEY", "STATOR_API_KEYS_FILE"])("an empty %s does not open the port", (variable) => {
  expect(() => resolveOptions(GATEWAY_COMMAND_OPTIONS, {}, { [variable]: "" })).toThrow(`${variable} must be unset`);
});

test.each(["consul", "otlpEndpoint"])("a password in %s is refused without being shown", (name) => {
  const resolve = () => resolveOptions(GATEWAY_COMMAND_OPTIONS, { [name]: "http://me:hunter2@127.0.0.1:1" }, {});
  expect(resolve).toThrow(/^--[a-z-]+ must hold no user or password: give credentials in [A-Z_]+$/);
});
