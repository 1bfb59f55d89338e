import type { Siblings } from "../common/siblings.js";
import { sumBy } from "../common/sum-by.js";
import { type Activity, type ActivitySources, MAX_RECENT, watchActivity } from "./activity.js";
import type { DashboardState } from "./dashboard-state.js";
import { SharedMeter } from "./shared-meter.js";

/** Gives the same view of a port through any of its processes: the first one's, with the requests of all. */
export function watchSharedActivity(running: ActivitySources, siblings: Siblings): Activity {
  const own = watchActivity(running, new SharedMeter(running.gateway.monitor, siblings));
  const ownPart = async (): Promise<[index: number, DashboardState]> => [siblings.index, await own.state()];
  const parts = siblings.join<null, [number, DashboardState]>("read activity", ownPart);
  const workers = siblings.join("find workers", own.workersOf);
  return {
    async state() {
      const all = [await ownPart(), ...(await parts.ask(null))];
      return merge(all.sort(([a], [b]) => a - b).map(([, state]) => state));
    },
    async workersOf(requestId) {
      const known = await own.workersOf(requestId);
      return known.length > 0 ? known : ((await workers.ask(requestId)).find(({ length }) => length > 0) ?? []);
    },
  };
}

function merge(states: readonly DashboardState[]): DashboardState {
  const first = states[0]!;
  const models = states.flatMap((state) => state.models);
  const recent = states.flatMap((state) => state.recent).sort((a, b) => b.endedAt - a.endedAt);
  return {
    ...first,
    openRequests: sumBy(states, ({ openRequests }) => openRequests),
    queued: sumBy(states, ({ queued }) => queued),
    models: first.models.map((model) => ({
      ...model,
      queued: sumBy(models, ({ name, queued }) => (name === model.name ? queued : 0)),
    })),
    recent: recent.slice(0, MAX_RECENT),
  };
}
