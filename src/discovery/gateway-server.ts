import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Client } from "@connectrpc/connect";
import { onAbort, withAbortScope } from "../common/abort.js";
import { parseAddress } from "../common/address.js";
import { Mailbox } from "../common/mailbox.js";
import { type Instance, type RegisterRequestSchema, RegisterService } from "../gen/stator/v1/register_pb.js";
import { withAnswerDeadline } from "../rpc/answer-deadline.js";
import { type ClientSecurity, DEFAULT_PEER_TIMEOUT_MS, GrpcChannel } from "../rpc/grpc-channel.js";
import { parseEndpoint, routingServicesOf, serviceNameOf } from "./endpoint.js";
import type { Registration, RegistryServer } from "./retrying-registry.js";

/** A gateway's registry, reached through its RegisterService. This is what `--join` uses. */
export class GatewayServer implements RegistryServer {
  readonly name: string;

  constructor(
    private readonly address: string,
    private readonly security?: ClientSecurity,
  ) {
    parseAddress(address, "join");
    this.name = `the gateway at ${address}`;
  }

  hold({ instance, leaving, replaced }: Registration, onListed: () => void, signal: AbortSignal): Promise<void> {
    return withAbortScope(signal, async (scope) => {
      const requests = new Mailbox<MessageInitShape<typeof RegisterRequestSchema>>();
      requests.push({ instance });
      // Half-closing would unlist the record that replaces this one.
      const ignoreLeaving = onAbort(leaving, () => replaced.aborted || requests.close());
      let ignoreReplacement: (() => void) | undefined;
      const onAccepted = (): void => {
        onListed();
        ignoreReplacement ??= onAbort(replaced, () => scope.abort());
      };
      try {
        await this.#read(
          hostsOf(instance),
          scope.signal,
          (client, options) => client.register(requests, options),
          onAccepted,
        );
        if (!leaving.aborted) throw new Error("it ended the lease");
      } finally {
        ignoreLeaving();
        ignoreReplacement?.();
        requests.close();
      }
    });
  }

  async watch(
    namespace: string,
    listener: (instances: readonly Instance[]) => void,
    signal: AbortSignal,
  ): Promise<void> {
    const known = new Map<string, Instance>();
    await this.#read(
      routingServicesOf(namespace),
      signal,
      (client, options) => client.watch({ namespace }, options),
      ({ instances, removedIds }) => {
        for (const instance of instances) known.set(instance.id, instance);
        for (const id of removedIds) known.delete(id);
        listener([...known.values()]);
      },
    );
    throw new Error("it ended the watch");
  }

  #read<Response>(
    services: readonly string[],
    parent: AbortSignal,
    call: (client: Client<typeof RegisterService>, options: { signal: AbortSignal }) => AsyncIterable<Response>,
    onResponse: (response: Response) => void,
  ): Promise<void> {
    return withAbortScope(parent, async (scope) => {
      const channel = new GrpcChannel(this.address, { security: this.security, services });
      onAbort(scope.signal, () => channel.close());
      const responses = call(channel.client(RegisterService), { signal: scope.signal });
      for await (const response of withAnswerDeadline(responses, scope, DEFAULT_PEER_TIMEOUT_MS)) onResponse(response);
    });
  }
}

/** The services that an instance may register with. A rank registers with its head, which has the same service. */
function hostsOf({ endpoint, dataParallel }: Instance): string[] {
  return dataParallel?.rank === undefined
    ? routingServicesOf(parseEndpoint(endpoint).namespace)
    : [serviceNameOf(endpoint)];
}
