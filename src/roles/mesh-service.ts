import type { MessageInitShape } from "@bufbuild/protobuf";
import { Code, StatorError } from "../common/stator-error.js";
import type { Activity } from "../dashboard/activity.js";
import type { ModelView, Sample } from "../dashboard/dashboard-state.js";
import {
  type ActivitySampleSchema,
  InstanceState,
  type InstanceStatusSchema,
  MeshService,
  ModelState,
} from "../gen/stator/v1/mesh_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { InstanceStatus, MeshStatus } from "../mesh/mesh-status.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import { bind, type ServiceBinding } from "../rpc/service-binding.js";
import { scaleService } from "./scale-edges.js";

/** What the HTTP routes for mesh state read too. */
export interface MeshSources {
  catalog: ModelCatalog;
  describe(): Promise<MeshStatus>;
  renderMetrics(): Promise<string>;
  /** Only a gateway has any. */
  activity?: Activity | undefined;
}

const STATES: Record<InstanceStatus["state"], InstanceState> = {
  ready: InstanceState.READY,
  connecting: InstanceState.CONNECTING,
  draining: InstanceState.DRAINING,
  "set-aside": InstanceState.SET_ASIDE,
  unreachable: InstanceState.UNREACHABLE,
  failed: InstanceState.FAILED,
};

const MODEL_STATES: Record<ModelView["state"], ModelState> = {
  ready: ModelState.READY,
  loading: ModelState.LOADING,
  restarting: ModelState.RESTARTING,
  unloaded: ModelState.UNLOADED,
  stopped: ModelState.STOPPED,
  failed: ModelState.FAILED,
  down: ModelState.DOWN,
};

/** Serves MeshService, to operators alone. */
export function meshBinding({ catalog, describe, renderMetrics, activity }: MeshSources): ServiceBinding {
  const binding = bind(MeshService, {
    async getMesh() {
      const { instances, gateways } = await describe();
      const { models, failures } = catalog;
      const services = catalog.planners.declared.map(({ service }) => service);
      return { instances: instances.map(toMessage), gateways: gateways.map(toMessage), models, failures, services };
    },
    scaleService: async (request, { signal }) => ({ service: await scaleService(catalog.planners, request, signal) }),
    async getActivity() {
      if (!activity) throw new StatorError(Code.Unimplemented, "a router answers no requests: call a gateway");
      const { lastMinute, history, models, lost, chatModels: _, ...rest } = await activity.state();
      return {
        ...rest,
        lastMinute: toSample(lastMinute),
        history: history.map(toSample),
        models: models.map((model) => ({ ...model, state: MODEL_STATES[model.state] })),
        lost: lost.map((loss) => ({ ...loss, role: toRole(loss.role) })),
      };
    },
    getMetrics: async () => ({ text: await renderMetrics() }),
  });
  return { ...binding, access: "operator" };
}

function toMessage(status: InstanceStatus): MessageInitShape<typeof InstanceStatusSchema> {
  return {
    ...status,
    role: toRole(status.role),
    model: status.model ?? "",
    state: STATES[status.state],
    ranks: status.ranks?.map(toMessage) ?? [],
  };
}

function toRole(name: string): Role {
  return Role[name.toUpperCase() as keyof typeof Role] ?? Role.UNSPECIFIED;
}

function toSample({
  firstToken,
  interToken,
  queueWait,
  hitRate,
  ...rates
}: Sample): MessageInitShape<typeof ActivitySampleSchema> {
  return {
    ...rates,
    firstToken: firstToken ?? undefined,
    interToken: interToken ?? undefined,
    queueWait: queueWait ?? undefined,
    hitRate: hitRate ?? undefined,
  };
}
