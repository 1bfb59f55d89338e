// Preloaded into a command: prints the name of each variable that it reads, and exits before it does any work.
import { writeSync } from "node:fs";

const awaited = process.env.OPTION_VARIABLES.split(",");

process.env = new Proxy(process.env, {
  get(variables, name) {
    writeSync(1, `${String(name)}\n`);
    // A command reads all of its options in one synchronous pass.
    if (awaited.includes(name)) queueMicrotask(() => process.exit(0));
    return variables[name];
  },
});
