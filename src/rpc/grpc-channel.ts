import { once } from "node:events";
import type { DescMessage, DescMethod, DescService, MessageShape } from "@bufbuild/protobuf";
import { type Client, createClient, type Transport } from "@connectrpc/connect";
import {
  type ChannelCredentials,
  type ClientDuplexStream,
  connectivityState,
  credentials,
  Client as GrpcClient,
  type ServiceError,
  status,
} from "@grpc/grpc-js";
import { onAbort } from "../common/abort.js";
import { pace } from "../common/pace.js";
import { Code, StatorError } from "../common/stator-error.js";
import {
  FIELD_TRAILER,
  INSTANCE_HEADER,
  MAX_MESSAGE_BYTES,
  methodDefinition,
  REASON_TRAILER,
  toMetadata,
} from "./grpc-codec.js";

export const DEFAULT_PEER_TIMEOUT_MS = 4000;
/** About what a caller does on losing a connection, in microseconds. */
const LOSS_WORK = 500;

/** How a client proves who it is, and checks whom it has reached. */
export interface ClientSecurity {
  /** Asked for each new channel, with its `services`. */
  credentials(services?: readonly string[]): ChannelCredentials;
  /** Sent with every call. */
  readonly headers?: Readonly<Record<string, string>> | undefined;
}

export interface ChannelOptions {
  /** Without it the channel is plain text. */
  security?: ClientSecurity | undefined;
  /** Calls fail when the peer has been frozen or cut off for this long. */
  peerTimeoutMs?: number | undefined;
  /** Any other instance at the address refuses the calls. */
  instanceId?: string | undefined;
  /** Where certificates name services, the server's must name one of these. */
  services?: readonly string[] | undefined;
  /** For a peer whose messages may be larger than the usual limit. */
  maxMessageBytes?: number | undefined;
}

/** What callers use of a connection, so that tests can supply one with no socket. */
export type Channel = Pick<GrpcChannel, "client" | "close" | "connected">;

/**
 * A connection inside the mesh, behind Connect's typed clients. Errors are StatorErrors.
 * Leaving a loop over a response stream does not end the call: abort its signal.
 */
export class GrpcChannel {
  readonly #client: GrpcClient;
  #openCalls = 0;
  #closing = false;

  constructor(
    address: string,
    private readonly options: ChannelOptions = {},
  ) {
    const peerTimeoutMs = options.peerTimeoutMs ?? DEFAULT_PEER_TIMEOUT_MS;
    const channelCredentials = options.security?.credentials(options.services) ?? credentials.createInsecure();
    this.#client = new GrpcClient(`dns:${address}`, channelCredentials, {
      "grpc.keepalive_time_ms": Math.round(peerTimeoutMs / 4),
      "grpc.keepalive_timeout_ms": Math.round((peerTimeoutMs * 3) / 4),
      "grpc.initial_reconnect_backoff_ms": 100,
      "grpc.max_reconnect_backoff_ms": 1000,
      "grpc.max_receive_message_length": options.maxMessageBytes ?? MAX_MESSAGE_BYTES,
      "grpc-node.flow_control_window": 8 * 1024 * 1024,
      // A new channel must mean a new connection, not a share of one that hangs.
      "grpc.use_local_subchannel_pool": 1,
      // A proxy set for model downloads must not carry mesh traffic.
      "grpc.enable_http_proxy": 0,
      "grpc.service_config_disable_resolution": 1,
      "grpc.enable_retries": 0,
      "grpc.enable_channelz": 0,
    });
  }

  get connected(): boolean {
    return this.#client.getChannel().getConnectivityState(false) === connectivityState.READY;
  }

  client<Service extends DescService>(service: Service): Client<Service> {
    return createClient(service, this.#transport);
  }

  /** Takes effect when the last call has ended: on a closed channel, the next keepalive ping breaks them. */
  close(): void {
    this.#closing = true;
    if (this.#openCalls === 0) this.#client.close();
  }

  readonly #transport: Transport = {
    unary: async (method, signal, timeoutMs, header, input) => {
      const responses = this.#call(method, signal, timeoutMs, new Headers(header), [input]);
      let message: MessageShape<typeof method.output> | undefined;
      for await (const response of responses) message = response as typeof message;
      if (!message) throw new StatorError(Code.Internal, `${method.name} gave no response`);
      return { stream: false, service: method.parent, method, header: new Headers(), trailer: new Headers(), message };
    },
    stream: async (method, signal, timeoutMs, header, input) => {
      const responses = this.#call(method, signal, timeoutMs, new Headers(header), input);
      const message = responses as AsyncIterable<MessageShape<typeof method.output>>;
      return { stream: true, service: method.parent, method, header: new Headers(), trailer: new Headers(), message };
    },
  };

  /** On the wire every kind of call is a bidirectional stream. */
  async *#call(
    method: DescMethod,
    signal: AbortSignal | undefined,
    timeoutMs: number | undefined,
    headers: Headers,
    requests: Iterable<unknown> | AsyncIterable<unknown>,
  ): AsyncGenerator<MessageShape<DescMessage>> {
    if (this.options.instanceId) headers.set(INSTANCE_HEADER, this.options.instanceId);
    for (const [name, value] of Object.entries(this.options.security?.headers ?? {})) headers.set(name, value);
    const { path, requestSerialize, responseDeserialize } = methodDefinition(method);
    const deadline = timeoutMs === undefined ? Number.POSITIVE_INFINITY : Date.now() + timeoutMs;
    const call = this.#client.makeBidiStreamRequest(path, requestSerialize, responseDeserialize, toMetadata(headers), {
      deadline,
    });
    this.#openCalls++;
    call.once("status", () => {
      this.#openCalls--;
      if (this.#closing) this.close();
    });
    // Its status can arrive after the reader has left.
    call.on("error", () => {});
    const stopListening = onAbort(signal, () => call.cancel());
    sendAll(call, requests).catch(() => call.cancel());
    try {
      yield* call;
    } catch (cause) {
      if (signal?.reason instanceof StatorError) throw signal.reason;
      const { code, details, message, metadata } = cause as ServiceError;
      const trailer = (name: string): string | undefined => metadata?.get(name)[0]?.toString();
      // Hundreds of peers may be lost at once, and the streams of the others must go on meanwhile.
      if (code === status.UNAVAILABLE) await pace(LOSS_WORK);
      throw new StatorError(
        typeof code === "number" ? (code as number) : Code.Internal,
        unescapeReserved(details ?? message),
        { cause, reason: trailer(REASON_TRAILER), field: trailer(FIELD_TRAILER) },
      );
    } finally {
      stopListening();
      call.cancel();
    }
  }
}

/** A broken connection is UNAVAILABLE too, but only a status that the server sent comes with a content type. */
export function isBrokenConnection({ code, cause }: StatorError): boolean {
  return code === Code.Unavailable && Boolean(cause) && !(cause as ServiceError).metadata?.get("content-type").length;
}

/** grpc-js decodes a status message with `decodeURI`, which leaves the punctuation that other servers escape. */
function unescapeReserved(message: string): string {
  return message.replace(/%(2[346BCF]|3[ABDF]|40)/g, decodeURIComponent);
}

async function sendAll(
  call: ClientDuplexStream<unknown, unknown>,
  requests: Iterable<unknown> | AsyncIterable<unknown>,
): Promise<void> {
  for await (const request of requests) {
    if (!call.write(request)) await once(call, "drain");
  }
  call.end();
}
