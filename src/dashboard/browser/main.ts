import type { DashboardState, MeshView, UsageView } from "../dashboard-state.js";
import { hasKey, type Refusal, reasonOf, setKey } from "./api.js";
import { charts } from "./charts.js";
import { Chat } from "./chat.js";
import { byId, patch, setText } from "./dom.js";
import { clock, count } from "./format.js";
import { meshLayout, meshSummary } from "./mesh-layout.js";
import { Poller } from "./poller.js";
import { RequestList } from "./requests.js";
import { topology } from "./topology.js";
import { usageSummary, usageTable } from "./usage.js";

const LINKS = { ready: "Live", draining: "Draining", unreachable: "Disconnected", connecting: "Locked" };

const chat = new Chat();
const requests = new RequestList();
const poller = new Poller({ onState, onLocked, onOutage });
const keyInput = byId<HTMLInputElement>("key");
let seen: { at: number; draining: boolean } | undefined;

function onState(state: DashboardState, mesh: MeshView, usage: UsageView): void {
  const { draining, openRequests } = state;
  seen = { at: Date.now(), draining };
  if (draining)
    showLink(
      "draining",
      `This gateway is draining. It takes no new requests, and has ${count(openRequests, "open one")}.`,
    );
  else showLink("ready");
  const layout = meshLayout(mesh, state);
  setText("summary", meshSummary(layout));
  patch(byId("charts"), charts(state));
  patch(byId("topology"), topology(layout, state.gatewayId));
  requests.update(state.recent);
  setText("usage-summary", usageSummary(usage));
  patch(byId("usage-rows"), [usageTable(usage)]);
  chat.update(state);
}

function onOutage(error: unknown): void {
  const cause = seen?.draining ? "the gateway was draining, and no longer answers" : reasonOf(error);
  const age = seen ? ` What you see is from ${clock(seen.at)}.` : "";
  showLink("unreachable", `No update: ${cause}. Trying again.${age}`);
}

function onLocked({ status }: Refusal): void {
  const unknown = hasKey() ? "The gateway does not know that key." : "";
  setKey(undefined);
  seen = undefined;
  showLink("connecting");
  setText("summary", "");
  setText("key-problem", status === 403 ? "That key may not see the mesh." : unknown);
  keyInput.focus();
}

function showLink(link: keyof typeof LINKS, notice = ""): void {
  setText("link", LINKS[link]);
  byId("link").className = `state ${link}`;
  for (const id of ["panels", "jumps"]) byId(id).hidden = seen === undefined;
  byId("panels").classList.toggle("stale", link === "unreachable");
  setText("notice", notice);
  byId("notice").className = `card ${link}`;
  byId("notice").hidden = notice === "";
  byId("key-form").hidden = link !== "connecting";
  byId("forget-key").hidden = !hasKey();
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(keyInput.value.trim());
  keyInput.value = "";
  poller.start();
});
byId("forget-key").addEventListener("click", () => {
  setKey(undefined);
  chat.forget();
  location.reload();
});
poller.start();
