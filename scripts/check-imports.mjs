// Holds the layering that docs/reference/development/architecture.md describes: a folder under src/ imports only those
// listed for it, and no files import each other in a circle. Imports of types count too.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, sep } from "node:path";

const BASE = ["common", "gen", "http", "kv", "model", "request", "rpc", "telemetry"];
const TEXT = ["answer", "jinja", "prompt", "tokenizer"];
const PARTS = ["discovery", "embedding", "engine", "mesh", "planner", "router", "security", ...TEXT];
const SERVERS = ["gateway", "multimodal", "worker"];
const EDGES = ["access", "api", "conformance", "dashboard", "load"];
const PROCESS = ["cli/options", "supervisor"];
const ALLOWED = {
  cli: [...BASE, ...PARTS, ...SERVERS, ...EDGES, ...PROCESS, "install", "model-cache", "roles", "up"],
  "index.ts": [...BASE, ...PARTS],

  up: [...BASE, ...PARTS, ...PROCESS, "gateway", "roles", "worker"],
  roles: [...BASE, ...PARTS, ...SERVERS, ...PROCESS, "access", "api", "dashboard"],
  "cli/options": [...BASE, ...PARTS, ...SERVERS, "access"],
  supervisor: ["common", "telemetry"],
  install: [...BASE, "engine"],
  "model-cache": [...BASE, ...PARTS, "multimodal", "worker"],

  api: BASE,
  access: [...BASE, "security"],
  dashboard: [...BASE, "gateway", "mesh"],
  load: [...BASE, "mesh"],
  conformance: [...BASE, ...TEXT, "discovery"],

  gateway: [...BASE, ...TEXT, "discovery", "mesh", "router"],
  multimodal: [...BASE, ...TEXT, "engine", "mesh"],
  worker: [...BASE, ...TEXT, "discovery", "embedding", "engine", "mesh", "multimodal"],

  planner: [...BASE, "discovery", "mesh"],
  router: [...BASE, "discovery", "mesh"],
  mesh: [...BASE, "discovery", "security"],
  security: [...BASE, "discovery"],
  discovery: BASE,
  embedding: [...BASE, ...TEXT, "engine"],
  engine: BASE,

  prompt: [...BASE, "answer", "jinja", "tokenizer"],
  tokenizer: BASE,
  answer: BASE,
  jinja: ["common"],

  http: ["common", "gen", "request", "rpc", "telemetry"],
  rpc: ["common", "gen", "request", "telemetry"],
  request: ["common", "gen"],
  kv: ["common", "gen"],
  model: ["common", "gen"],
  telemetry: ["common"],
  common: [],
  gen: [],
};

/** The files that each file imports, all as paths from `root`. */
function readImports(root) {
  const files = readdirSync(root, { recursive: true }).filter((name) => name.endsWith(".ts"));
  const importsOf = (file) =>
    [...readFileSync(join(root, file), "utf8").matchAll(/(?:from |import |import\()"(\.[^"]+)\.js"/g)].map(
      ([, specifier]) => join(dirname(file), `${specifier}.ts`),
    );
  return new Map(files.sort().map((file) => [file, importsOf(file)]));
}

/** A file's row in the table: its top folder, unless the folder below that has a row of its own. */
function layerOf(file) {
  const [top, next] = file.split(sep);
  return `${top}/${next}` in ALLOWED ? `${top}/${next}` : top;
}

function layerFaults(imports) {
  return [...imports].flatMap(([file, imported]) => {
    const from = layerOf(file);
    if (!ALLOWED[from]) return [`${file}: ${from} has no place in the layers`];
    const folders = new Set(imported.map(layerOf));
    const forbidden = [...folders].filter((to) => to !== from && !ALLOWED[from].includes(to));
    return forbidden.map((to) => `${file}: ${from} must not import ${to}`);
  });
}

function circleFaults(imports) {
  const faults = [];
  const visited = new Set();
  const visit = (file, path) => {
    if (path.includes(file)) faults.push(`a circle: ${[...path.slice(path.indexOf(file)), file].join(" -> ")}`);
    if (visited.has(file)) return;
    visited.add(file);
    for (const other of new Set(imports.get(file))) visit(other, [...path, file]);
  };
  for (const file of imports.keys()) visit(file, []);
  return faults;
}

const imports = readImports(process.argv[2] ?? "src");
const faults = [...layerFaults(imports), ...circleFaults(imports)];
console.log(faults.length > 0 ? faults.join("\n") : "Imports point the right way, with no circles.");
process.exitCode = faults.length > 0 ? 1 : 0;
