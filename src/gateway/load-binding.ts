import { LoadService } from "../gen/stator/v1/load_pb.js";
import { bind, type ServiceBinding } from "../rpc/service-binding.js";
import type { Monitor } from "./monitor.js";

export function loadBinding({ byModel }: Monitor): ServiceBinding {
  return bind(LoadService, {
    getLoad({ models, firstTokenMs = Infinity, interTokenMs = Infinity }) {
      const load = { queued: 0, requests: 0, late: 0, slow: 0 };
      for (const [model, { queued, firstTokenTail, paceTail }] of byModel) {
        if (!models.includes(model)) continue;
        load.queued += queued;
        load.requests += firstTokenTail.total;
        load.late += firstTokenTail.over(firstTokenMs);
        load.slow += paceTail.over(interTokenMs);
      }
      return load;
    },
  });
}
