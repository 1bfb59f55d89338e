import { afterAll, beforeAll, expect, test } from "vitest";
import { LocalMesh } from "../../support/local-mesh.js";

const PAGE = "http://localhost:3000";
const PATHS = ["/v1/chat/completions", "/stator.v1.GenerateService/GenerateOne"];
const local = new LocalMesh();
let listed;
beforeAll(async () => {
  listed = await local.gateway({ corsOrigin: `https://app.example, ${PAGE}/` });
});
afterAll(() => local.close());

const preflight = ({ url }, path, origin = PAGE) =>
  fetch(url + path, {
    method: "OPTIONS",
    headers: { origin, "access-control-request-method": "POST", "access-control-request-headers": "authorization" },
  });
const allowedBy = (response) => response.headers.get("access-control-allow-origin");

test.each(PATHS)("a listed origin may call %s and read its headers", async (path) => {
  const asked = await preflight(listed, path);
  expect([asked.status, allowedBy(asked)]).toEqual([204, PAGE]);
  expect(asked.headers.get("access-control-allow-headers")).toBe("authorization");
  expect(asked.headers.get("access-control-allow-methods")).toBe("POST, GET, DELETE");
  const headers = { origin: PAGE, "content-type": "application/grpc-web+proto" };
  const response = await fetch(listed.url + path, { method: "POST", headers, body: new Uint8Array(5) });
  expect([allowedBy(response), response.headers.get("vary")]).toEqual([PAGE, "origin"]);
  expect(response.headers.get("access-control-expose-headers")).toMatch(/grpc-status.*x-request-id, request-id/i);
});

test("another origin may not, * lets all, and none may by default", async () => {
  expect(allowedBy(await preflight(listed, PATHS[0], "http://localhost:3001"))).toBeNull();
  expect(allowedBy(await preflight(await local.gateway({ corsOrigin: "*" }), PATHS[0]))).toBe("*");
  expect(allowedBy(await preflight(await local.gateway(), PATHS[0]))).toBeNull();
});

test("what is no origin is refused at the start", async () => {
  await expect(local.gateway({ corsOrigin: "localhost:3000" })).rejects.toThrow("--cors-origin must be * or origins");
});
