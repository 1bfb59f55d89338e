import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import { formatAddress } from "../common/address.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { sendJson } from "../http/json.js";
import { createHttpRouter, getJson } from "../http/router.js";
import type { HttpRoute, HttpRoutes } from "../http/types.js";
import type { Logger } from "../telemetry/logger.js";
import { METRICS_CONTENT_TYPE } from "../telemetry/metrics.js";

const MAX_CONNECTIONS = 64;
const REQUEST_TIMEOUT_MS = 10_000;

export function metricsRoute(render: () => Promise<string>): HttpRoute {
  return {
    method: "GET",
    access: "operator",
    async serve(_, response) {
      const text = await render();
      response.writeHead(200, { "content-type": METRICS_CONTENT_TYPE }).end(text);
    },
  };
}

/** A plain HTTP port for scrapers and probes, which have no certificate for the mesh port. It only reads counts. */
export class MetricsServer {
  readonly #http: Server;
  /** Oldest first. */
  readonly #sockets = new Set<Socket>();

  constructor(render: () => Promise<string>, isServing: () => boolean, logger: Logger) {
    const routes: HttpRoutes = {
      "/metrics": metricsRoute(render),
      "/live": getJson(() => ({ status: "live" })),
      "/health": {
        method: "GET",
        serve: (_, response) =>
          sendJson(response, isServing() ? 200 : 503, { status: isServing() ? "ready" : "not ready" }),
      },
    };
    const router = createHttpRouter(routes, errorBody, logger);
    this.#http = createServer({ requestTimeout: REQUEST_TIMEOUT_MS, headersTimeout: REQUEST_TIMEOUT_MS }, router);
    this.#http.on("connection", (socket) => this.#admit(socket));
  }

  /** Resolves to the port, which the system picks if `port` is 0. */
  async listen(host: string, port: number): Promise<number> {
    try {
      await once(this.#http.listen(port, host), "listening");
    } catch (cause) {
      const message = `cannot open the metrics port ${formatAddress({ host, port })}: ${messageOf(cause)}`;
      throw new StatorError(Code.FailedPrecondition, message, { cause });
    }
    return (this.#http.address() as AddressInfo).port;
  }

  close(): void {
    this.#http.close().closeAllConnections();
  }

  /** The oldest gives way. To refuse the newest would let idle connections fail a liveness probe. */
  #admit(socket: Socket): void {
    this.#sockets.add(socket.once("close", () => this.#sockets.delete(socket)));
    if (this.#sockets.size <= MAX_CONNECTIONS) return;
    const [oldest] = this.#sockets;
    this.#sockets.delete(oldest!.destroy());
  }
}

/** The public port's shape, for the only errors that this port has: a wrong path or method, or a bug. */
function errorBody({ code, message }: StatorError): object {
  const type = code === Code.InvalidArgument ? "invalid_request_error" : "server_error";
  return { error: { message, type, param: null, code: null } };
}
