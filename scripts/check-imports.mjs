// Holds the layering that docs/architecture.md describes: a folder under src/ imports only those listed for it.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, sep } from "node:path";

const BASE = ["common", "gen", "kv", "model", "rpc", "telemetry"];
const PARTS = ["discovery", "engine", "mesh", "router", "security", "text"];
const ALLOWED = {
  cli: [...BASE, ...PARTS, "gateway", "worker", "multimodal", "openai", "access", "dashboard", "load", "conformance"],
  "index.ts": [...BASE, ...PARTS],
  openai: BASE,
  access: [...BASE, "security"],
  dashboard: [...BASE, "gateway", "mesh"],
  load: [...BASE, "mesh"],
  conformance: [...BASE, "discovery", "text"],
  gateway: [...BASE, "discovery", "mesh", "router", "text"],
  multimodal: [...BASE, "engine", "mesh", "text"],
  worker: [...BASE, "discovery", "engine", "mesh", "text"],
  router: [...BASE, "discovery", "mesh"],
  mesh: [...BASE, "discovery", "security"],
  security: [...BASE, "discovery"],
  discovery: BASE,
  engine: BASE,
  text: BASE,
  rpc: ["common", "gen"],
  kv: ["common", "gen"],
  model: ["common", "gen"],
  telemetry: ["common"],
  common: [],
  gen: [],
};

const root = process.argv[2] ?? "src";
const folderOf = (path) => relative(root, path).split(sep)[0];
const faults = [];
for (const file of readdirSync(root, { recursive: true }).filter((name) => name.endsWith(".ts"))) {
  const path = join(root, file);
  const from = folderOf(path);
  if (!ALLOWED[from]) faults.push(`${path}: ${from} has no place in the layers`);
  for (const [, specifier] of readFileSync(path, "utf8").matchAll(/(?:from |import |import\()"(\.[^"]+)"/g)) {
    const to = folderOf(join(dirname(path), specifier));
    if (to !== from && !ALLOWED[from]?.includes(to)) faults.push(`${path}: ${from} must not import ${to}`);
  }
}
console.log(faults.length > 0 ? faults.join("\n") : "Imports point the right way.");
process.exitCode = faults.length > 0 ? 1 : 0;
