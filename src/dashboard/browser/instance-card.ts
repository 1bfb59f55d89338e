import { h, svg } from "./dom.js";
import { clock, count, number, percent } from "./format.js";
import type { Member } from "./mesh-layout.js";

interface CacheUse {
  used: number;
  /** With what is in use. */
  filled: number;
}

export function instanceCard(instance: Member, note?: string): HTMLElement {
  const { id, state, address, engine, failure, setAside, ranks, dataParallelSize, loss } = instance;
  const answers = state === "ready" || state === "draining" || state === "set-aside";
  const facts = [loadOf(instance), note ?? cacheOf(instance)];
  return h(
    "li",
    { class: `node ${state}`, "data-id": id, "data-key": id, title: [id, address, engine].filter(Boolean).join(" · ") },
    h("p", { class: "node-head" }, h("code", {}, id), h("span", { class: `state ${state}` }, state.replace("-", " "))),
    answers && h("p", { class: "node-facts caption" }, ...facts.map((fact) => h("span", {}, fact))),
    answers && !ranks && cacheBar(instance),
    loss &&
      h(
        "p",
        { class: "caption" },
        `It stopped answering at ${clock(loss.at)}.${loss.restarting ? " It is restarting." : ""}`,
      ),
    failure && h("p", { class: "problem" }, failure),
    setAside && h("p", { class: "problem" }, `Set aside as ${setAside.reason}: ${setAside.cause}`),
    ranks && h("ul", { class: "ranks caption" }, ...ranks.map(rankRow)),
    ranks &&
      ranks.length !== dataParallelSize &&
      h("p", { class: "problem" }, `${ranks.length} of ${dataParallelSize} ranks are up`),
  );
}

/** One square of many: the stronger its colour, the more requests it has, against the busiest of them. */
export function instanceTile(instance: Member, mostRequests: number): HTMLElement {
  const { id, state, activeRequests } = instance;
  const heat = Math.ceil((4 * activeRequests) / Math.max(mostRequests, 4));
  const title = [id, state, loadOf(instance), cacheOf(instance)].filter(Boolean).join(" · ");
  return h("i", { class: `tile heat-${heat} ${state}`, title });
}

function rankRow(rank: Member): HTMLElement {
  return h(
    "li",
    { title: [rank.id, cacheOf(rank)].join(" · ") },
    h("span", {}, `rank ${rank.rank}`),
    cacheBar(rank) ?? h("span", {}),
    rank.state === "ready" ? h("span", {}, loadOf(rank)) : h("span", { class: `state ${rank.state}` }, rank.state),
  );
}

function loadOf({ activeRequests, stats }: Member): string {
  if (activeRequests === 0) return "idle";
  return `${number(activeRequests)} active${stats.waiting ? `, ${number(stats.waiting)} queued` : ""}`;
}

function cacheOf(instance: Member): string {
  const { stats, dataParallelSize } = instance;
  const use = cacheUse(instance);
  if (dataParallelSize) return count(dataParallelSize, "rank");
  if (use) return `cache ${percent(use.filled)} full`;
  if (stats.audioSeconds !== undefined) return `${count(stats.audioSeconds, "second")} heard`;
  if (stats.embeddedInputs !== undefined) return `${count(stats.embeddedInputs, "input")} done`;
  return stats.encodedFiles === undefined
    ? ""
    : `${count(stats.encodedFiles, "file")}, ${count(stats.cacheHits ?? 0, "hit")}`;
}

function cacheUse({ stats: { totalBlocks, usedBlocks = 0, cachedBlocks = 0 } }: Member): CacheUse | undefined {
  if (!totalBlocks) return undefined;
  return { used: usedBlocks / totalBlocks, filled: Math.min(Math.max(usedBlocks, cachedBlocks) / totalBlocks, 1) };
}

function cacheBar(instance: Member): SVGElement | undefined {
  const use = cacheUse(instance);
  if (!use) return undefined;
  const label = `KV cache: ${percent(use.filled)} full, ${percent(use.used)} in use`;
  const part = (kind: string, share: number): SVGElement =>
    svg("rect", { class: kind, width: `${(100 * share).toFixed(1)}%`, height: "100%" });
  return svg(
    "svg",
    { class: "bar", role: "img", "aria-label": label },
    part("kept", use.filled),
    part("used", use.used),
  );
}
