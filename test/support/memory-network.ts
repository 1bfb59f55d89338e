import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { ConnectError, createClient, createHandlerContext } from "@connectrpc/connect";
import { onAbort } from "../../src/common/abort.js";
import { Mailbox } from "../../src/common/mailbox.js";
import { Code, StatorError } from "../../src/common/stator-error.js";

const overTheWire = (schema, init) => fromBinary(schema, toBinary(schema, create(schema, init)));

/** Carries RPCs between servers and clients of one process, with no socket. Messages are still serialised. */
export class MemoryNetwork {
  readonly #servers = new Map();
  dials = 0;
  /** Every call that reached a server. */
  readonly calls: { method: string; request: unknown }[] = [];

  /** Returns the way to kill the server, which breaks its open calls. */
  listen(address: string, bindings) {
    const server = { bindings, open: new Map<(error: Error) => void, string>() };
    this.#servers.set(address, server);
    return () => {
      this.#servers.delete(address);
      // As from grpc-js, the cause has none of the metadata that a server would have sent.
      for (const end of server.open.keys()) end(new StatorError(Code.Unavailable, "Connection dropped", { cause: {} }));
    };
  }

  /** Breaks the open calls of one method, or all, and leaves the server up. */
  cut(address: string, methodName?: string) {
    for (const [end, name] of this.#servers.get(address).open)
      if (name === (methodName ?? name)) end(new StatorError(Code.Unavailable, "the stream was reset"));
  }

  /** From now on the server takes calls and says nothing, as behind a proxy that answers pings. */
  freeze(address: string) {
    this.#servers.get(address).isFrozen = true;
  }

  /** Breaks every connection, as servers do to a client that has stopped answering their pings. */
  dropConnections() {
    for (const [address, server] of this.#servers) {
      this.#servers.set(address, { ...server });
      this.cut(address);
    }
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
    const [servers, server] = [this.#servers, this.#servers.get(address)];
    this.dials++;
    return {
      client: (service) => createClient(service, transport),
      get connected() {
        return server !== undefined && servers.get(address) === server;
      },
      close() {},
    };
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
    server.open.set(end, method.name);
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
        if (!server.isFrozen) responses.push(overTheWire(method.output, response));
    };
    const fail = (error) =>
      end(error instanceof ConnectError ? new StatorError(error.code, error.rawMessage) : StatorError.from(error));
    serve().then(() => server.isFrozen || end(), fail);
    return responses;
  }
}
