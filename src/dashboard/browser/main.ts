import type { DashboardState, MeshView, UsageView } from "../dashboard-state.js";
import { hasKey, Refusal, reasonOf, setKey } from "./api.js";
import { charts } from "./charts.js";
import { Chat } from "./chat.js";
import { byId, patch } from "./dom.js";
import { clock } from "./format.js";
import { Poller } from "./poller.js";
import { requestTable } from "./requests.js";
import { meshSummary, topology } from "./topology.js";
import { usageSummary, usageTable } from "./usage.js";

const LINKS = { ready: "Live", unreachable: "Disconnected", connecting: "Locked" };

const chat = new Chat();
const poller = new Poller(onState, onError);
const keyInput = byId<HTMLInputElement>("key");
const pause = byId("pause");
let seenAt: number | undefined;

function onState(state: DashboardState, mesh: MeshView, usage: UsageView): void {
  seenAt = Date.now();
  showLink("ready");
  byId("summary").textContent = meshSummary(mesh);
  patch(byId("charts"), charts(state));
  patch(byId("topology"), topology(mesh, state.gatewayId));
  if (pause.ariaPressed !== "true") patch(byId("requests"), [requestTable(state.recent)]);
  setText("usage-summary", usageSummary(usage, state.queued));
  patch(byId("usage-rows"), [usageTable(usage)]);
  chat.update(state);
}

function onError(error: unknown): void {
  if (error instanceof Refusal && error.status === 401)
    askForKey(hasKey() ? "The gateway does not know that key." : "");
  else if (error instanceof Refusal && error.status === 403) askForKey("That key may not see the mesh.");
  else {
    showLink("unreachable");
    const age = seenAt === undefined ? "" : ` What you see is from ${clock(seenAt)}.`;
    setText("outage", `No update: ${reasonOf(error)}. Trying again.${age}`);
  }
}

function askForKey(problem: string): void {
  poller.stop();
  setKey(undefined);
  seenAt = undefined;
  showLink("connecting");
  setText("summary", "");
  setText("key-problem", problem);
  keyInput.focus();
}

function showLink(link: keyof typeof LINKS): void {
  setText("link", LINKS[link]);
  byId("link").className = `state ${link}`;
  byId("panels").hidden = seenAt === undefined;
  byId("panels").classList.toggle("stale", link === "unreachable");
  byId("outage").hidden = link !== "unreachable";
  byId("key-form").hidden = link !== "connecting";
  byId("forget-key").hidden = !hasKey();
}

/** A screen reader speaks a live region each time that it is written. */
function setText(id: string, text: string): void {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(keyInput.value.trim());
  keyInput.value = "";
  poller.start();
});
byId("forget-key").addEventListener("click", () => {
  setKey(undefined);
  location.reload();
});
pause.addEventListener("click", () => {
  pause.ariaPressed = String(pause.ariaPressed !== "true");
});
poller.start();
