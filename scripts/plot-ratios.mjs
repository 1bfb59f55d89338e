// Draws docs/performance.svg from the first table of docs/performance.md, so that the two cannot differ.
import { readFileSync, writeFileSync } from "node:fs";

const [WIDTH, ROW, LEFT, RIGHT, TOP] = [860, 26, 430, 800, 34];
const TICKS = [0.125, 0.25, 0.5, 1, 2, 4];

const table = /^\|.*(\n\|.*)+/m.exec(readFileSync("docs/performance.md", "utf8"))[0];
const rows = table
  .split("\n")
  .slice(2)
  .map((line) => line.split("|").map((cell) => cell.trim()))
  .map(([, what, , ratio, aim]) => ({ what, ratio: Number.parseFloat(ratio), aim: Number.parseFloat(aim) }));

const xOf = (ratio) =>
  Math.round(LEFT + ((RIGHT - LEFT) * Math.log(ratio / TICKS[0])) / Math.log(TICKS.at(-1) / TICKS[0]));
const bottom = TOP + ROW * rows.length;
const grid = TICKS.map(
  (tick) =>
    `<path d="M${xOf(tick)} ${TOP}V${bottom}" stroke="${tick === 1 ? "#555" : "#ddd"}"/>` +
    `<text x="${xOf(tick)}" y="${bottom + 18}" text-anchor="middle">${tick}x</text>`,
);
const bars = rows.map(({ what, ratio, aim }, index) => {
  const y = TOP + ROW * (index + 0.5);
  return [
    `<text x="${LEFT - 12}" y="${y + 4}" text-anchor="end">${what.replace(/\[(.*)\]\(.*\)/, "$1")}</text>`,
    `<path d="M${xOf(1)} ${y}H${xOf(ratio)}" stroke="${ratio >= aim ? "#2a7f62" : "#c8553d"}" stroke-width="14"/>`,
    `<path d="M${xOf(aim)} ${y - 10}v20" stroke="#111" stroke-width="2"/>`,
    `<text x="${RIGHT + 12}" y="${y + 4}">${ratio.toFixed(2)}x</text>`,
  ].join("");
});
const svg = [
  `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 30}" font-family="sans-serif" font-size="13">`,
  "<title>Stator against its peers</title>",
  '<rect width="100%" height="100%" fill="#fff"/>',
  `<text x="${LEFT}" y="20">Stator against the peer. Right is better, and a tick marks the aim.</text>`,
  ...grid,
  ...bars,
  "</svg>",
];
writeFileSync("docs/performance.svg", `${svg.join("\n")}\n`);
