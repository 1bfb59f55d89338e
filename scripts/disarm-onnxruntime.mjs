// onnxruntime-node's install script downloads CUDA libraries, and fails the whole install where it cannot.
// Our .npmrc does nothing for people who install this package, so it ships bundled, without that script.
import { readFileSync, writeFileSync } from "node:fs";

const path = "node_modules/onnxruntime-node/package.json";
const { scripts: _, ...manifest } = JSON.parse(readFileSync(path, "utf8"));
writeFileSync(path, `${JSON.stringify(manifest, null, 2)}\n`);
