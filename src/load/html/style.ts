import { html } from "./markup.js";

/** An element with the class `run-N` takes that run's colour as `--run`. */
export const STYLE = html`<style>
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --line: #e3e6eb; --text: #181c25; --faint: #626b7c;
  --good: #0b7a4b; --bad: #c22f3d; --note: #fdf5e1; --note-edge: #dfa520;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0f1218; --card: #181c25; --line: #2a303d; --text: #e7eaf0; --faint: #98a1b2;
    --good: #4cd196; --bad: #ff8590; --note: #2a2414;
  }
}
.run-0 { --run: #3f74e8 } .run-1 { --run: #ee8218 } .run-2 { --run: #14a37f } .run-3 { --run: #cf55a5 }
.run-4 { --run: #8c62e0 } .run-5 { --run: #3fb4dc } .run-6 { --run: #b39b12 } .run-7 { --run: #7d8799 }
* { box-sizing: border-box }
body {
  max-width: 1180px; margin: 0 auto; padding: 36px 20px; background: var(--page); color: var(--text);
  font: 14px/1.5 Inter, system-ui, sans-serif; overflow-wrap: anywhere;
}
header p { margin: 0; color: var(--faint) }
h1 { margin: 0 0 8px; font-size: 28px; line-height: 1.25; letter-spacing: -0.02em }
h2 { margin: 0 0 10px; font-size: 14px; font-weight: 600 }
h2 small { margin-left: 4px; color: var(--faint); font-size: 12px; font-weight: 400 }
.note { margin: 8px 0; padding: 8px 14px; border-left: 3px solid var(--note-edge); background: var(--note) }
.grid { display: grid; gap: 14px; margin-top: 14px; grid-template-columns: repeat(auto-fit, minmax(min(100%, 330px), 1fr)) }
.grid.tiles { margin-top: 18px; grid-template-columns: repeat(auto-fit, minmax(min(100%, 230px), 1fr)) }
.grid.wide { grid-template-columns: repeat(auto-fit, minmax(min(100%, 480px), 1fr)) }
section { padding: 16px 18px; border: 1px solid var(--line); border-radius: 10px; background: var(--card); overflow-x: auto }
.tiles h2 { margin-bottom: 4px; color: var(--faint); font-size: 13px; font-weight: 500 }
.tiles p { display: flex; align-items: center; margin: 0; font-size: 22px; font-weight: 600; letter-spacing: -0.01em }
.tiles .ratio { margin-left: auto; font-size: 15px }
.ratio { margin-left: 10px; color: var(--faint); font-weight: 600 }
.good { color: var(--good) } .bad { color: var(--bad) }
.legend { display: flex; flex-wrap: wrap; gap: 2px 20px; margin-bottom: 14px }
i { display: inline-block; flex: none; width: 10px; height: 10px; margin-right: 8px; border-radius: 3px; background: var(--run) }
svg { display: block; width: 100%; max-height: 300px; overflow: visible }
svg text { fill: var(--faint); font-size: 11px }
.rule { stroke: var(--line) }
.curve { fill: none; stroke: var(--run); stroke-width: 2; stroke-linejoin: round; stroke-linecap: round }
.area { fill: var(--run); opacity: 0.08 }
.dot, .bar { fill: var(--run) }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 6px 0 6px 16px; text-align: right; vertical-align: top; white-space: nowrap }
th { color: var(--faint); font-size: 12px; font-weight: 500 }
tr + tr td { border-top: 1px solid var(--line) }
tr > :first-child { padding-left: 0; text-align: left }
td .ratio { display: inline-block; min-width: 3.4em }
.prose td, .prose th { text-align: left }
.prose tr > :last-child { width: 100%; white-space: normal }
.setup td:first-child { color: var(--faint) }
</style>`;
