import { sendJson } from "../http/json.js";
import type { HttpRoute, HttpRoutes, RouteContext } from "../http/types.js";
import type { MeshStatus } from "../mesh/mesh-status.js";
import type { Activity } from "./activity.js";
import type { AccessView, MeshView, WorkersView } from "./dashboard-state.js";
import { sendPageFile } from "./page-files.js";

/** Fails to compile if /v1/mesh stops giving what the page reads. */
export type CheckedMeshView<Status extends MeshView = MeshStatus> = Status;

/** The page, its files, and its data. */
export function dashboardRoutes(activity: Activity): HttpRoutes {
  const get = (access: "open" | "operator", serve: HttpRoute["serve"]) => ({ method: "GET" as const, access, serve });
  const json = (access: "open" | "operator", read: (context: RouteContext) => Promise<object>): HttpRoute =>
    get(access, async (_, response, context) =>
      sendJson(response, 200, await read(context), { "cache-control": "no-store" }),
    );
  return {
    "/": get("open", (_, response) => sendPageFile(response, "index.html")),
    "/dashboard/": get("open", (_, response, { rest }) => sendPageFile(response, rest)),
    // A page that waits for a key asks here, since each refusal elsewhere would count as a failed sign-in.
    "/v1/dashboard/access": json("open", async ({ caller }): Promise<AccessView> => ({ granted: caller.operator })),
    "/v1/dashboard/workers/": json(
      "operator",
      async ({ rest }): Promise<WorkersView> => ({ workers: await activity.workersOf(rest) }),
    ),
    "/v1/dashboard": json("operator", () => activity.state()),
  };
}
