import type { DescService } from "@bufbuild/protobuf";
import { ConnectError, type HandlerContext, type ServiceImpl } from "@connectrpc/connect";
import { StatorError } from "../common/stator-error.js";

/** A service with its handlers. Both servers, Connect's on the public port and grpc-js in the mesh, take these. */
export interface ServiceBinding {
  service: DescService;
  /** By each method's local name. */
  handlers: Record<string, (input: unknown, context: HandlerContext) => unknown>;
  /** Serialises the responses of a service of bulk data, on a mesh port, in place of the protobuf library. */
  encodeResponse?: (response: never) => Buffer;
}

export function bind<Service extends DescService>(service: Service, handlers: ServiceImpl<Service>): ServiceBinding {
  return { service, handlers: handlers as unknown as ServiceBinding["handlers"] };
}

/** Connect reports any other class of error as a bare "internal error". */
export function toConnectError(error: unknown): ConnectError {
  if (error instanceof ConnectError) return error;
  const { message, code } = StatorError.from(error);
  return new ConnectError(message, code);
}
