// Writes mesh.schema.json from the definitions of the options.
import { writeFileSync } from "node:fs";
import { meshFileSchema } from "../src/up/mesh-file/json-schema.js";

writeFileSync("mesh.schema.json", JSON.stringify(meshFileSchema()));
