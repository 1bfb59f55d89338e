import { create } from "@bufbuild/protobuf";
import type { HandlerContext } from "@connectrpc/connect";
import { onAbort } from "../../common/abort.js";
import { invalid } from "../../common/stator-error.js";
import { GenerateRequestSchema, GenerateService } from "../../gen/stator/v1/generate_pb.js";
import type { Logger } from "../../telemetry/logger.js";
import type { ActiveRequests } from "../active-requests.js";
import { bind, type ServiceBinding } from "../service-binding.js";
import { GenerateSession } from "./session.js";
import { fromRequestError, type GenerateHandler, routeHeaders } from "./types.js";

/** Serves GenerateService from a handler that answers one request. */
export class GenerateServer {
  readonly binding: ServiceBinding;
  readonly #sessions = new Set<GenerateSession>();

  constructor(handler: GenerateHandler, requests: ActiveRequests, logger: Logger) {
    const open = (context: HandlerContext): GenerateSession => {
      const session = new GenerateSession(handler, requests, logger, context);
      this.#sessions.add(session);
      onAbort(context.signal, () => this.#sessions.delete(session));
      return session;
    };
    this.binding = bind(GenerateService, {
      generate: (commands, context) => open(context).run(commands),
      async *generateOne({ start }, context) {
        const { responseHeader } = context;
        if (!start) throw invalid("start", "is required", undefined);
        const command = create(GenerateRequestSchema, { command: { case: "start", value: start } });
        for await (const { outputs } of open(context).run([command])) {
          // Clients count on an output in each response, so a keep-alive has an empty one.
          if (outputs.length === 0) yield { output: { requestId: start.requestId } };
          for (const output of outputs) {
            if (output.error) throw fromRequestError(output.error);
            if (output.route) {
              for (const [name, value] of Object.entries(routeHeaders(output.route))) responseHeader.set(name, value);
              responseHeader.set("x-request-id", encodeURIComponent(output.requestId));
            }
            yield { output };
          }
        }
      },
    });
  }

  /** Ends the streams that clients keep open, each after its last output. */
  endStreams(): void {
    for (const session of this.#sessions) session.endWhenIdle();
  }
}
