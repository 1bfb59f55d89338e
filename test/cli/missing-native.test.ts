import { afterEach, expect, test } from "vitest";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { killAll, MODEL, runStator, STATOR, spawnGateway } from "../support/stator-process.js";

const NO_NATIVE_CODE = 'data:text/javascript,process.dlopen = () => { throw new Error("no build") }';
const command = [process.execPath, "--import", NO_NATIVE_CODE, STATOR];

afterEach(killAll);

test.each(["status", "up"])("`%s --help` needs no native library", async (name) => {
  const { code, stdout } = await runStator([name, "--help"], { command });
  expect([code, stdout]).toEqual([0, expect.stringContaining(`Usage: stator ${name}`)]);
});

test("a gateway starts without one, and `status` reads it", async () => {
  const gateway = await spawnGateway([], { command });
  expect((await runStator(["status", `--url=${gateway.url}`], { command })).stdout).toContain(gateway.id);
});

test.each(["worker", "encoder"])("the %s names the library and the platform, with no stack", async (role) => {
  const { code, output } = await runStator([role, "--model", MODEL], {
    command,
    env: { STATOR_CACHE: scratchFolder() },
  });
  expect(code).toBe(1);
  expect(output).toMatch(new RegExp(`error: .*cannot load \\S+ on ${process.platform} ${process.arch} .* need `));
  expect(output).not.toContain("    at ");
  expect(output).not.toContain("is draining");
});
