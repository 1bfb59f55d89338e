import { once } from "node:events";
import { createServer as createHttp1Server } from "node:http";
import { createServer as createHttp2Server, type ServerHttp2Session } from "node:http2";
import { type AddressInfo, createServer as createTcpServer, type Socket } from "node:net";
import type { Server as TlsServer } from "node:tls";
import type { DescMethod } from "@bufbuild/protobuf";
import { createContextValues } from "@connectrpc/connect";
import type { UniversalHandler, UniversalServerRequest } from "@connectrpc/connect/protocol";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import { onAbort } from "../common/abort.js";
import { formatAddress } from "../common/address.js";
import { Notifier } from "../common/notifier.js";
import { pace } from "../common/pace.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { Health } from "../gen/health/v1/health_pb.js";
import { TranscribeService } from "../gen/stator/v1/transcribe_pb.js";
import { MAX_TRANSCRIBE_BYTES } from "../request/transcribe-rules.js";
import type { Access } from "../rpc/admission.js";
import { ANYONE, PUBLIC_CALL, PUBLIC_CALLER } from "../rpc/admission.js";
import { forConnect, type ServiceBinding } from "../rpc/service-binding.js";
import type { Logger } from "../telemetry/logger.js";
import { IdleConnections } from "./connections.js";
import type { CorsPolicy } from "./cors.js";
import { MAX_BODY_BYTES } from "./json.js";
import { RpcInput } from "./rpc-input.js";
import { refuseRpc } from "./rpc-refusal.js";
import { StandingStreams } from "./standing-streams.js";
import type { Guard, HttpHandler, HttpRequest, HttpResponse } from "./types.js";

/** Health is the one service that needs no key. */
const MAX_HEALTH_BYTES = 256 * 1024;
/** Of a health watch or a question for reflection. Each is one name, which is kept for as long as the stream is. */
const MAX_NAME_BYTES = 4096;
/** Of taking up one request, or of ending it. In microseconds. */
const REQUEST_WORK = 150;
const HTTP2_PREFACE = Buffer.from("PRI * HTTP/2.0");
const FIRST_BYTES_TIMEOUT_MS = 30_000;
const CLOSE_GRACE_MS = 1000;
/** Thousands of clients may connect in the same instant. */
const ACCEPT_BACKLOG = 4096;
/** At the default limits a client that cancels often loses its connection. Node 20 ignores these. */
const RESET_LIMITS = { streamResetBurst: 100_000, streamResetRate: 10_000 };

export interface PublicServerOptions {
  cors?: CorsPolicy | undefined;
  /** For RPCs. The fallback guards its own routes. */
  guard?: Guard | undefined;
  /** What a service asks of its callers, unless its binding says. */
  access?: Access | undefined;
  /** With it, the port takes nothing but TLS. */
  tls?: TlsServer | undefined;
  /** Is offered each connection first, unread, and says whether it took it. */
  handOver?: ((socket: Socket) => boolean) | undefined;
}

/** The public port: gRPC, gRPC-Web, Connect and plain HTTP, over HTTP/1.1 and HTTP/2 alike. */
export class PublicServer {
  readonly #tcp = createTcpServer({
    noDelay: true,
    keepAlive: true,
    keepAliveInitialDelay: 30_000,
    pauseOnConnect: true,
  });
  // Longer than the idle timeouts of common proxies, which otherwise reuse a connection just as it closes.
  // Node's limits on headers and bodies are off, since they would count this process's own pauses against a client.
  readonly #http1 = createHttp1Server({ keepAliveTimeout: 75_000, headersTimeout: 0, requestTimeout: 0 });
  readonly #http2 = createHttp2Server({
    maxSessionMemory: 256,
    ...RESET_LIMITS,
    settings: { maxConcurrentStreams: 10_000 },
  });
  readonly #sockets = new Set<Socket>();
  readonly #sessions = new Set<ServerHttp2Session>();
  readonly #idle = new IdleConnections();
  readonly #changes = new Notifier();
  /** Serves a connection, whoever accepted it. */
  readonly accept: (socket: Socket) => void;

  /** `fallback` takes every request that is not an RPC. */
  constructor(
    bindings: readonly ServiceBinding[],
    fallback: HttpHandler,
    logger: Logger,
    { cors, guard, access, tls, handOver }: PublicServerOptions = {},
  ) {
    const standing = new StandingStreams(bindings.flatMap(({ service }) => service.methods));
    const accessByService = new Map(bindings.map((each) => [each.service.typeName, each.access ?? access]));
    const rpc = connectNodeAdapter({
      routes: (router) => {
        for (const { service, handlers } of bindings) {
          for (const method of service.methods) {
            router.rpc(method, forConnect(method, handlers, logger), { readMaxBytes: mostBytesOf(method) });
          }
        }
        for (const [index, handler] of router.handlers.entries()) router.handlers[index] = withinBudget(handler);
      },
      // Connect calls this once it has matched a method, and before it reads the body.
      contextValues: (request) => {
        const service = request.url!.split("/", 2)[1]!;
        const caller = guard?.(request as HttpRequest, accessByService.get(service)) ?? ANYONE;
        standing.admit(request as HttpRequest, caller);
        return createContextValues()
          .set(PUBLIC_CALLER, caller)
          .set(PUBLIC_CALL, new RpcInput(request as HttpRequest));
      },
      fallback: (request, response) => fallback(request as HttpRequest, response as HttpResponse),
      // Compressing a token costs more than sending it.
      compressMinBytes: Number.MAX_SAFE_INTEGER,
    });
    const handle: typeof rpc = (request, response) => {
      try {
        standing.expect(request as HttpRequest, response as HttpResponse);
        if (!cors?.(request as HttpRequest, response as HttpResponse)) rpc(request, response);
      } catch (error) {
        if (error instanceof StatorError) refuseRpc(request as HttpRequest, response as HttpResponse, error);
        // Connect throws on a request whose Host or headers make no URL.
        else (response as HttpResponse).writeHead(400).end();
      }
    };
    // One read of a socket can bring thousands of requests.
    const accept: typeof rpc = (request, response) => {
      this.#idle.count(request as HttpRequest, response as HttpResponse);
      const turn = pace(REQUEST_WORK);
      if (turn) void turn.then(() => request.aborted || request.destroyed || handle(request, response));
      else handle(request, response);
    };
    this.#http1.on("request", accept);
    this.#http1.on("connection", (socket) => this.#idle.watch(socket));
    this.#http2.on("request", accept);
    this.#http2.on("session", (session) => {
      this.#idle.watch(session);
      this.#sessions.add(session);
      session.once("close", () => this.#sessions.delete(session));
    });
    this.accept = (socket) => {
      this.#track(socket);
      if (tls) tls.emit("connection", socket);
      else this.#sniff(socket);
    };
    this.#tcp.on("connection", (socket) => handOver?.(socket) || this.accept(socket));
    // The HTTP/1.1 server never listens itself, and it keeps the list of connections that `close` needs only after this event.
    this.#http1.emit("listening");
    tls?.on("secureConnection", (socket) => {
      socket.on("error", () => socket.destroy());
      (socket.alpnProtocol === "h2" ? this.#http2 : this.#http1).emit("connection", socket);
    });
  }

  /** Resolves to the port, which the system picks if `port` is 0. */
  async listen(host: string, port: number): Promise<number> {
    try {
      await once(this.#tcp.listen({ host, port, backlog: ACCEPT_BACKLOG }), "listening");
    } catch (cause) {
      const reason = (cause as NodeJS.ErrnoException).code === "EADDRINUSE" ? "it is in use" : messageOf(cause);
      const message = `cannot open the port ${formatAddress({ host, port })}: ${reason}; choose another with --port`;
      throw new StatorError(Code.FailedPrecondition, message, { cause });
    }
    return (this.#tcp.address() as AddressInfo).port;
  }

  /** Gives responses a moment to reach their clients. */
  async close(): Promise<void> {
    this.#tcp.close();
    this.#http1.close();
    for (const session of this.#sessions) session.close();
    await this.#changes.until(() => this.#sockets.size === 0, { timeoutMs: CLOSE_GRACE_MS });
    for (const socket of this.#sockets) socket.destroy();
  }

  #track(socket: Socket): void {
    this.#sockets.add(socket);
    socket.on("error", () => socket.destroy());
    socket.once("close", () => {
      this.#sockets.delete(socket);
      this.#changes.notify();
    });
  }

  /** Reads just enough to tell the two versions of HTTP apart, and hands the socket over. */
  #sniff(socket: Socket): void {
    const stopWatching = this.#idle.watch(socket, FIRST_BYTES_TIMEOUT_MS);
    let seen = Buffer.alloc(0);
    const sniff = (data: Buffer): void => {
      seen = Buffer.concat([seen, data]);
      const length = Math.min(seen.length, HTTP2_PREFACE.length);
      const looksLikeHttp2 = seen.compare(HTTP2_PREFACE, 0, length, 0, length) === 0;
      if (looksLikeHttp2 && length < HTTP2_PREFACE.length) return;
      stopWatching();
      socket.off("data", sniff).pause().unshift(seen);
      (looksLikeHttp2 ? this.#http2 : this.#http1).emit("connection", socket);
      if (!looksLikeHttp2) socket.resume();
    };
    socket.on("data", sniff).resume();
  }
}

function mostBytesOf(method: DescMethod): number {
  if (method === Health.method.watch || method.parent.name === "ServerReflection") return MAX_NAME_BYTES;
  if (method.parent === TranscribeService) return MAX_TRANSCRIBE_BYTES;
  return method.parent === Health ? MAX_HEALTH_BYTES : MAX_BODY_BYTES;
}

/** Has Connect read a call's messages through its `RpcInput`. */
function withinBudget(handler: UniversalHandler): UniversalHandler {
  const { method } = handler;
  return Object.assign((request: UniversalServerRequest) => {
    const input = request.contextValues!.get(PUBLIC_CALL) as RpcInput;
    // A connection that closes ends thousands of calls at once.
    const call = new AbortController();
    onAbort(request.signal, async () => {
      await pace(REQUEST_WORK);
      call.abort(request.signal.reason);
    });
    return handler({ ...request, signal: call.signal, body: input.body(method, request.header, mostBytesOf(method)) });
  }, handler);
}
