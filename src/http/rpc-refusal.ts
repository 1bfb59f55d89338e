import { encodeEnvelope } from "@connectrpc/connect/protocol";
import { codeToHttpStatus, codeToString, endStreamFlag } from "@connectrpc/connect/protocol-connect";
import { Code, type StatorError } from "../common/stator-error.js";
import type { HttpRequest, HttpResponse } from "./types.js";

/** Ends an RPC with an error, in its own protocol. Connect would first read the body, even of a caller with no key. */
export function refuseRpc({ headers }: HttpRequest, response: HttpResponse, { code, message }: StatorError): void {
  const type = /^application\/(grpc-web|grpc|connect)(\+\w+)?/i.exec(headers["content-type"] ?? "");
  const status = { "grpc-status": String(code), "grpc-message": encodeURIComponent(message) };
  const error = { code: codeToString(code), message };
  switch (type?.[1]?.toLowerCase()) {
    case "grpc":
      response.writeHead(200, { "content-type": type![0] }).addTrailers(status);
      response.end();
      break;
    case "grpc-web":
      response.writeHead(200, { "content-type": type![0], ...status }).end();
      break;
    case "connect":
      response.writeHead(200, { "content-type": type![0] });
      response.end(encodeEnvelope(endStreamFlag, Buffer.from(JSON.stringify({ error }))));
      break;
    default:
      if (code === Code.Unauthenticated) response.setHeader("www-authenticate", "Bearer");
      response.writeHead(codeToHttpStatus(code), { "content-type": "application/json" }).end(JSON.stringify(error));
  }
}
