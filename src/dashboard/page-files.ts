import { readdir, readFile } from "node:fs/promises";
import { extname } from "node:path";
import { Code, quote, StatorError } from "../common/stator-error.js";
import type { HttpResponse } from "../http/types.js";

/** By way of dist/, so that it is the same folder when this file runs from src/. */
const FOLDER = new URL("../../dist/dashboard/browser/", import.meta.url);

const CONTENT_TYPES: Record<string, string> = {
  ".html": "text/html; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".svg": "image/svg+xml",
};

const POLICY = [
  "default-src 'none'",
  ...["script", "style", "connect"].map((kind) => `${kind}-src 'self'`),
  // The chat shows the pictures that the user has chosen.
  "img-src 'self' data:",
  ...["base-uri", "form-action", "frame-ancestors"].map((directive) => `${directive} 'none'`),
  // With no policy allowed, innerHTML and its like throw.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join("; ");

let files: Map<string, Buffer> | undefined;

/** `name` is only ever a key: no path is made of it. */
export async function sendPageFile(response: HttpResponse, name: string): Promise<void> {
  files ??= await readFiles();
  const body = files.get(name);
  if (!body) throw new StatorError(Code.NotFound, `the dashboard has no file ${quote(name)}`);
  response.writeHead(200, {
    "content-type": CONTENT_TYPES[extname(name)],
    "content-length": body.length,
    "cache-control": "no-cache",
    "content-security-policy": POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
  });
  response.end(body);
}

async function readFiles(): Promise<Map<string, Buffer>> {
  const names = (await readdir(FOLDER)).filter((name) => extname(name) in CONTENT_TYPES);
  return new Map(await Promise.all(names.map(async (name) => [name, await readFile(new URL(name, FOLDER))] as const)));
}
