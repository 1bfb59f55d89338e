import { Notifier } from "../common/notifier.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import { Health, HealthCheckResponse_ServingStatus as Status } from "../gen/health/v1/health_pb.js";
import { bind, type ServiceBinding } from "./service-binding.js";

/** Whether a server takes new requests, as `grpc.health.v1` tells it. */
export class HealthState {
  #serving = false;
  #closed = false;
  readonly #changes = new Notifier();

  get serving(): boolean {
    return this.#serving;
  }

  set serving(serving: boolean) {
    this.#serving = serving;
    this.#changes.notify();
  }

  /** Ends the watches, which would otherwise hold the server open. */
  close(): void {
    this.#closed = true;
    this.serving = false;
  }

  /** The server as a whole, named "", and each of `bindings` share one status. */
  binding(bindings: readonly ServiceBinding[]): ServiceBinding {
    const names = ["", ...bindings.map(({ service }) => service.typeName)];
    const statusOf = (name: string): Status => {
      if (!names.includes(name)) return Status.SERVICE_UNKNOWN;
      return this.#serving ? Status.SERVING : Status.NOT_SERVING;
    };
    const changes = this.#changes;
    const isClosed = (): boolean => this.#closed;
    const binding = bind(Health, {
      check({ service }) {
        if (!names.includes(service)) throw new StatorError(Code.NotFound, `unknown service ${quote(service)}`);
        return { status: statusOf(service) };
      },
      list: () => ({ statuses: Object.fromEntries(names.map((name) => [name, { status: statusOf(name) }])) }),
      async *watch({ service }, { signal }) {
        let sent: Status | undefined;
        while (await changes.until(() => statusOf(service) !== sent || isClosed(), { signal })) {
          if (statusOf(service) === sent) return;
          sent = statusOf(service);
          yield { status: sent };
        }
      },
    });
    return { ...binding, access: "open" };
  }
}
