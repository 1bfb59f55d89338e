// `npm run bench -- NAME [options]` builds, and runs bench/NAME.ts.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";

const names = readdirSync("bench").flatMap((file) => (file.endsWith(".ts") ? [file.slice(0, -3)] : []));
const [name, ...options] = process.argv.slice(2);
if (!names.includes(name)) {
  console.log(
    `Usage: npm run bench -- NAME [--help]\n\ndocs/performance.md has the command for each table. The names:`,
  );
  for (const each of names) console.log(`  ${each}`);
  process.exit(name === undefined ? 0 : 1);
}
for (const args of [["scripts/set-up.mjs"], ["--import", "tsx", `bench/${name}.ts`, ...options]]) {
  const { status } = spawnSync(process.execPath, args, { stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}
