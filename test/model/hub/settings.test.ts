import { writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { type HubSettings, readHubSettings } from "../../../src/model/hub/settings.js";
import { scratchFolder } from "../../common/support/scratch-folder.js";

/** Keeps the tests away from the developer's own login. */
const read = (env: NodeJS.ProcessEnv): HubSettings =>
  readHubSettings({ HF_TOKEN_PATH: join(scratchFolder(), "token"), ...env });

test.each([
  [{}, join(homedir(), ".cache/huggingface/hub")],
  [{ XDG_CACHE_HOME: "/x", HF_HOME: "" }, "/x/huggingface/hub"],
  [{ XDG_CACHE_HOME: "/x", HF_HOME: "/h" }, "/h/hub"],
  [{ HF_HOME: "/h", HF_HUB_CACHE: "/c" }, "/c"],
  [{ HF_HOME: "~/h" }, join(homedir(), "h/hub")],
])("finds the cache from %j", (env, directory) => {
  expect(read(env).cacheDirectory).toBe(directory);
});

test("HF_TOKEN wins over the stored token", async () => {
  const home = scratchFolder();
  expect(readHubSettings({ HF_HOME: home }).token).toBeUndefined();
  await writeFile(join(home, "token"), "hf_stored\n");
  expect(readHubSettings({ HF_HOME: home }).token).toBe("hf_stored");
  expect(readHubSettings({ HF_HOME: home, HF_TOKEN: "hf_given" }).token).toBe("hf_given");
});

test("reads HF_HUB_OFFLINE as Python does", () => {
  const offline = ["1", "TRUE", "yes", "on", "0", "false", ""].filter(
    (value) => read({ HF_HUB_OFFLINE: value }).offline,
  );
  expect(offline).toEqual(["1", "TRUE", "yes", "on"]);
});

test("tidies the endpoint, the proxy and a timeout that no timer can hold", () => {
  expect(
    read({ HF_ENDPOINT: "https://mirror.example/hf/", https_proxy: "proxy.example:3128", HF_HUB_ETAG_TIMEOUT: "1e12" }),
  ).toMatchObject({
    endpoint: "https://mirror.example/hf",
    proxy: { httpsProxy: "http://proxy.example:3128" },
    lookupTimeoutMs: 3_600_000,
  });
});

test.each([
  ["HF_ENDPOINT", "mirror.example"],
  ["HF_ENDPOINT", "https://me:secret@mirror.example"],
  ["HTTPS_PROXY", "http://me:secret@"],
  ["HF_TOKEN", "secret\nline"],
  ["HF_HUB_DOWNLOAD_TIMEOUT", "soon"],
])("a bad %s is named, and no secret is shown", (variable, value) => {
  expect(() => read({ [variable]: value })).toThrow(new RegExp(`^(?!.*secret).*${variable}`, "s"));
});
