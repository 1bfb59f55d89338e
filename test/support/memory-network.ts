import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { ConnectError, createClient, createHandlerContext } from "@connectrpc/connect";
import { onAbort } from "../../src/common/abort.js";
import { Mailbox } from "../../src/common/mailbox.js";
import { Code, StatorError } from "../../src/common/stator-error.js";

const overTheWire = (schema, init) => fromBinary(schema, toBinary(schema, create(schema, init)));

/** Carries RPCs between servers and clients of one process, with no socket. Messages are still serialised. */
export class MemoryNetwork {
  readonly #servers = new Map();
  /** Every call that reached a server. */
  readonly calls: { method: string; request: unknown }[] = [];

  /** Returns the way to kill the server, which breaks its open calls. */
  listen(address: string, bindings) {
    const server = { bindings, open: new Set<(error: Error) => void>() };
    this.#servers.set(address, server);
    return () => {
      this.#servers.delete(address);
      for (const end of server.open) end(new StatorError(Code.Unavailable, "Connection dropped"));
    };
  }

  /** For `PeerOptions.dial`. */
  readonly dial = (address: string) => {
    const transport = {
      stream: async (method, signal, _timeout, _header, input) => ({
        message: this.#call(address, method, signal, input),
      }),
      unary: async (method, signal, _timeout, _header, input) => ({
        message: (await this.#call(address, method, signal, [input]).next()).value,
      }),
    };
    return { client: (service) => createClient(service, transport), close() {} };
  };

  #call(address, method, signal, inputs) {
    const server = this.#servers.get(address);
    if (!server) throw new StatorError(Code.Unavailable, "No connection established");
    const binding = server.bindings.find(({ service }) => service === method.parent);
    if (!binding) throw new StatorError(Code.Unimplemented, `${method.name} is not served`);
    const context = createHandlerContext({ service: method.parent, method, protocolName: "grpc", url: "" });
    const responses = new Mailbox();
    const end = (error?: Error) => {
      server.open.delete(end);
      ignoreAbort();
      responses.close(error);
      context.abort();
    };
    server.open.add(end);
    const ignoreAbort = onAbort(signal, () =>
      queueMicrotask(() => end(StatorError.from(signal.reason, Code.Canceled))),
    );
    const { calls } = this;
    async function* requests() {
      for await (const input of inputs) {
        calls.push({ method: method.name, request: input });
        yield overTheWire(method.input, input);
      }
    }
    const serve = async () => {
      const input = method.methodKind === "bidi_streaming" ? requests() : (await requests().next()).value;
      const result = binding.handlers[method.localName](input, context);
      for await (const response of method.methodKind === "unary" ? [result] : result)
        responses.push(overTheWire(method.output, response));
    };
    const fail = (error) =>
      end(error instanceof ConnectError ? new StatorError(error.code, error.rawMessage) : StatorError.from(error));
    serve().then(() => end(), fail);
    return responses;
  }
}
