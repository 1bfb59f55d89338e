import type { DescMethod, DescService } from "@bufbuild/protobuf";
import { ConnectError, type HandlerContext, type MethodImpl, type ServiceImpl } from "@connectrpc/connect";
import { StatorError } from "../common/stator-error.js";
import type { Logger } from "../telemetry/logger.js";
import { logUnexpected } from "../telemetry/unexpected.js";
import type { Access } from "./admission.js";
import { errorTrailers } from "./grpc-codec.js";

/** A service with its handlers. Both servers, Connect's on the public port and grpc-js in the mesh, take these. */
export interface ServiceBinding {
  service: DescService;
  /** By each method's local name. */
  handlers: Record<string, (input: unknown, context: HandlerContext) => unknown>;
  /** What it asks of callers on a public port, in place of what the port asks. */
  access?: Access;
  /** Serialises the responses of a service of bulk data, on a mesh port, in place of the protobuf library. */
  encodeResponse?: (response: never) => Buffer;
}

export function bind<Service extends DescService>(service: Service, handlers: ServiceImpl<Service>): ServiceBinding {
  return { service, handlers: handlers as unknown as ServiceBinding["handlers"] };
}

/** A method's handler for Connect, which would send any error but its own as "internal error", and log nothing. */
export function forConnect(
  method: DescMethod,
  handlers: ServiceBinding["handlers"],
  logger: Logger,
): MethodImpl<DescMethod> {
  const fail = (error: unknown, { signal }: HandlerContext): never => {
    if (!signal.aborted) logUnexpected(logger, error, { method: method.name });
    throw error instanceof StatorError ? new ConnectError(error.message, error.code, errorTrailers(error)) : error;
  };
  const call = async (input: unknown, context: HandlerContext) => handlers[method.localName]!(input, context);
  const unary: typeof call = (input, context) => call(input, context).catch((error) => fail(error, context));
  async function* stream(input: unknown, context: HandlerContext): AsyncGenerator<unknown> {
    try {
      yield* (await call(input, context)) as AsyncIterable<unknown>;
    } catch (error) {
      fail(error, context);
    }
  }
  return (["unary", "client_streaming"].includes(method.methodKind) ? unary : stream) as MethodImpl<DescMethod>;
}
