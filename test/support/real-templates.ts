import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const FOLDER = process.env.STATOR_CHAT_TEMPLATES ?? "";
export const lacksTemplates = !existsSync(FOLDER);
if (lacksTemplates) {
  if (process.env.CI) throw new Error("STATOR_CHAT_TEMPLATES names no folder, and CI must run the tests that need it");
  process.stderr.write(
    "\nSKIPPING the tests of real templates: set STATOR_CHAT_TEMPLATES to a folder of .jinja files\n",
  );
}

export const TEMPLATE_NAMES = lacksTemplates ? [] : readdirSync(FOLDER).filter((name) => name.endsWith(".jinja"));

export const sourceOf = (name: string) => readFileSync(join(FOLDER, name), "utf8");
