import { once } from "node:events";
import { promisify } from "node:util";
import type { DescMethod } from "@bufbuild/protobuf";
import { ConnectError, createHandlerContext, type HandlerContext } from "@connectrpc/connect";
import {
  logVerbosity,
  Server,
  ServerCredentials,
  type ServerDuplexStream,
  type StatusObject,
  type sendUnaryData,
  setLogVerbosity,
  type UntypedHandleCall,
} from "@grpc/grpc-js";
import { settlesWithin } from "../common/abort.js";
import { formatAddress } from "../common/address.js";
import { Notifier } from "../common/notifier.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { Logger } from "../telemetry/logger.js";
import { logUnexpected } from "../telemetry/unexpected.js";
import {
  errorTrailers,
  INSTANCE_HEADER,
  MAX_MESSAGE_BYTES,
  methodDefinition,
  toHeaders,
  toMetadata,
} from "./grpc-codec.js";
import { PEER_SERVICE, type ServerSecurity } from "./grpc-security.js";
import type { ServiceBinding } from "./service-binding.js";

/** How long calls get to send their last messages when the server closes. */
const CLOSE_GRACE_MS = 1000;

type Call = ServerDuplexStream<unknown, unknown> & { request?: unknown };
type Handler = ServiceBinding["handlers"][string];

// What grpc-js prints it also gives its caller, so an error would otherwise be shown twice.
if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);

/** A mesh port: serves Connect-shaped handlers with grpc-js. */
export class GrpcServer {
  readonly #server = new Server({
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    // Ends the calls of a frozen or cut-off client, and with them its requests and leases. A client that is only
    // paused for some seconds must find its answers still there.
    "grpc.keepalive_time_ms": 2000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.enable_channelz": 0,
  });
  readonly #callEnds = new Notifier();
  #openCalls = 0;

  constructor(
    bindings: readonly ServiceBinding[],
    private readonly logger: Logger,
    private readonly instanceId?: string,
    private readonly security?: ServerSecurity,
  ) {
    for (const { service, handlers, encodeResponse } of bindings) {
      for (const method of service.methods) {
        const handler = handlers[method.localName]!.bind(handlers);
        const serve = (call: Call, respond?: sendUnaryData<unknown>): void =>
          void this.#serve(method, handler, call, respond);
        const definition = methodDefinition(method);
        if (encodeResponse) definition.responseSerialize = encodeResponse as typeof definition.responseSerialize;
        this.#server.addService({ [method.name]: definition }, { [method.name]: serve as UntypedHandleCall });
      }
    }
  }

  /** Resolves to the port, which the system picks if `port` is 0. */
  async listen(host: string, port: number): Promise<number> {
    const address = formatAddress({ host, port });
    const credentials = this.security?.credentials(host) ?? ServerCredentials.createInsecure();
    try {
      return await promisify(this.#server.bindAsync).call(this.#server, address, credentials);
    } catch (cause) {
      const inUse = messageOf(cause).includes("EADDRINUSE");
      const message = `cannot open the mesh port ${address}: ${inUse ? "it is in use" : messageOf(cause)}`;
      throw new StatorError(inUse ? Code.AlreadyExists : Code.FailedPrecondition, message, { cause });
    }
  }

  async close(): Promise<void> {
    // A grpc-js client that has been sent GOAWAY fails its open calls at its next keepalive ping, so they end first.
    const deadline = performance.now() + CLOSE_GRACE_MS;
    await this.#callEnds.until(() => this.#openCalls === 0, { timeoutMs: CLOSE_GRACE_MS });
    // Calls that are still open need GOAWAY all the more: without channelz, `forceShutdown` closes no connection.
    // They are sent no status, since a stuck call must count as a loss and UNAVAILABLE would read as a refusal.
    const closed = promisify(this.#server.tryShutdown).call(this.#server);
    await settlesWithin(closed, Math.max(deadline - performance.now(), 0));
    this.#server.forceShutdown();
  }

  async #serve(method: DescMethod, handler: Handler, call: Call, respond?: sendUnaryData<unknown>): Promise<void> {
    const context = createHandlerContext({
      service: method.parent,
      method,
      protocolName: "grpc",
      requestMethod: "POST",
      url: call.getPath(),
      requestHeader: toHeaders(call.metadata),
    }) as HandlerContext & { abort(): void };
    this.#openCalls++;
    // grpc-js reports every end of a call as a cancellation: a passed deadline, and a status that has been sent.
    call.once("cancelled", () => {
      context.abort();
      this.#openCalls--;
      this.#callEnds.notify();
    });
    const { requestHeader: headers, signal } = context;
    let failed = false;
    let unsentStatus: Partial<StatusObject> | undefined;
    // Emitting an error also destroys the call, which would lose a status that is queued behind an unsent message.
    const sendStatusIfFlushed = (): void => {
      if (!unsentStatus || call.writableLength > 0 || call.cancelled) return;
      call.emit("error", unsentStatus);
      unsentStatus = undefined;
    };
    const fail = (error: unknown): void => {
      if (failed) return;
      failed = true;
      const { code, message } = error instanceof ConnectError ? error : StatorError.from(error);
      const details = error instanceof ConnectError ? error.rawMessage : message;
      const status: Partial<StatusObject> = {
        code: code as number,
        details,
        metadata: toMetadata(errorTrailers(error)),
      };
      if (respond) respond(status);
      else unsentStatus = status;
      sendStatusIfFlushed();
      context.abort();
    };
    try {
      const certificate = call.getAuthContext().sslPeerCertificate;
      context.values.set(
        PEER_SERVICE,
        await this.security?.admit({ method, headers, certificate, signal, revoke: fail }),
      );
      if (signal.aborted) return;
      this.#checkAddressee(headers.get(INSTANCE_HEADER));
      // A plain `for await` would destroy the call when the client half-closes.
      const result = handler(call.request ?? call.iterator({ destroyOnReturn: false }), context);
      if (!respond) return await writeAll(call, result as AsyncIterable<unknown>, context, sendStatusIfFlushed);
      const response = await result;
      if (!failed) respond(null, response);
    } catch (error) {
      if (!signal.aborted) logUnexpected(this.logger, error, { method: method.name });
      fail(error);
    } finally {
      context.abort();
    }
  }

  #checkAddressee(wanted: string | null): void {
    if (wanted === null || this.instanceId === undefined || wanted === this.instanceId) return;
    throw new StatorError(Code.Unavailable, `this address now belongs to ${this.instanceId}`);
  }
}

async function writeAll(
  call: Call,
  messages: AsyncIterable<unknown>,
  context: HandlerContext,
  onWritten: () => void,
): Promise<void> {
  let first = true;
  for await (const message of messages) {
    if (context.signal.aborted) return;
    if (first) call.sendMetadata(toMetadata(context.responseHeader));
    first = false;
    if (!call.write(message, onWritten)) await once(call, "drain", { signal: context.signal });
  }
  if (!context.signal.aborted) call.end();
}
