import { Command, Option } from "commander";
import { readMooncakeTrace } from "../src/load/index.js";
import { parseCount, printTable } from "./support/command-line.js";
import { BASE, FAST_ENGINE, SCENARIOS } from "./support/planner/scenarios.js";
import { type Setting, simulate, smallestFixedMesh } from "./support/planner/simulate.js";
import { type Arrival, arrivalsOf, arrivalsOfTrace, SHAPES } from "./support/planner/workloads.js";

const options = new Command("bench/planner.ts")
  .description("Runs the planner over simulated days, against the smallest fixed mesh that meets the same targets.")
  .addOption(new Option("--scenario <names...>", "default: the first").choices([...Object.keys(SCENARIOS), "all"]))
  .option("--trace <file>", "a Mooncake trace, as JSON lines, to loop for a day")
  .option("--seed <number>", "the first day's seed", parseCount, 1)
  .option("--days <count>", "days of each scenario, each with the next seed and a new planner", parseCount, 1)
  .option("--decisions", "print each decision")
  .parse()
  .opts<{ scenario?: string[]; trace?: string; seed: number; days: number; decisions?: boolean }>();

const rows: string[][] = [];

function run(name: string, arrivalsFor: (seed: number) => Arrival[], setting: Setting & { isSplit?: boolean }): void {
  console.error(name);
  let fixed = setting.isSplit ? [7, 7] : [12];
  const days = Array.from({ length: options.days }, (_, day) => {
    const arrivals = arrivalsFor(options.seed + day);
    fixed = smallestFixedMesh(arrivals, setting, fixed);
    const { met, workerHours, changes } = simulate(arrivals, setting, fixed, true);
    for (const { atMs, service, from, count, reason } of options.decisions ? changes : [])
      console.log(`${new Date(atMs).toISOString().slice(11, 19)} service ${service}, ${from} to ${count}: ${reason}`);
    const size = fixed.reduce((sum, count) => sum + count);
    return { size, met, cost: workerHours / (24 * size), changes: changes.length };
  });
  const range = (of: (day: (typeof days)[number]) => number, digits = 0): string => {
    const [least, most] = [Math.min(...days.map(of)).toFixed(digits), Math.max(...days.map(of)).toFixed(digits)];
    return least === most ? least : `${least} to ${most}`;
  };
  rows.push([
    name,
    range(({ size }) => size),
    range(({ met }) => 100 * met, 2),
    range(({ cost }) => 100 * cost),
    range(({ changes }) => changes),
    `${days.filter(({ met, cost }) => met >= 0.99 && cost <= 0.6).length} of ${days.length}`,
  ]);
}

const names = options.scenario ?? (options.trace ? [] : Object.keys(SCENARIOS).slice(0, 1));
for (const [name, scenario] of Object.entries(SCENARIOS)) {
  if (names.includes(name) || names.includes("all")) run(name, (seed) => arrivalsOf(scenario, seed), scenario);
}
if (options.trace) {
  const trace = await readMooncakeTrace(options.trace);
  const setting = { ...BASE, engine: FAST_ENGINE, firstTokenMs: 10_000, interTokenMs: 100 };
  run("trace, office day", (seed) => arrivalsOfTrace(trace, SHAPES.office, 4, seed), setting);
}
printTable(["Day", "Fixed workers", "Met both, %", "Worker-hours, % of fixed", "Changes", "Days at 99% and 60%"], rows);
