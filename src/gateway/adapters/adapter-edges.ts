import { unescape as decodePath } from "node:querystring";
import { create, toJson } from "@bufbuild/protobuf";
import { z } from "zod";
import { parseWith } from "../../common/parse-with.js";
import { quote } from "../../common/stator-error.js";
import {
  AdapterService,
  ListAdaptersResponseSchema,
  LoadAdapterRequestSchema,
  LoadAdapterResponseSchema,
  UnloadAdapterResponseSchema,
} from "../../gen/stator/v1/adapter_pb.js";
import { HttpError } from "../../http/errors.js";
import { readJsonBody, sendJson } from "../../http/json.js";
import { getJson, withDefaults } from "../../http/router.js";
import type { HttpRoute, HttpRoutes } from "../../http/types.js";
import { bind, type ServiceBinding } from "../../rpc/service-binding.js";
import type { MeshAdapters } from "./mesh-adapters.js";

const AS_JSON = { useProtoFieldName: true, alwaysEmitImplicit: true };
const loadBody = z.strictObject({
  name: z.string(),
  path: z.string(),
  model: z.string().default(""),
  digest: z.string().default(""),
});

export function adapterBinding(adapters: MeshAdapters): ServiceBinding {
  const binding = bind(AdapterService, {
    loadAdapter: (request) => adapters.load(request),
    unloadAdapter: ({ name }) => adapters.unload(name),
    listAdapters: () => ({ adapters: adapters.list() }),
  });
  return { ...binding, access: "operator" };
}

/** AdapterService as plain JSON. */
export function adapterRoutes(adapters: MeshAdapters): HttpRoutes {
  const list = getJson(() =>
    toJson(ListAdaptersResponseSchema, create(ListAdaptersResponseSchema, { adapters: adapters.list() }), AS_JSON),
  );
  const load: HttpRoute = {
    method: "POST",
    async serve(request, response) {
      // Any web page may post other types to a port on its reader's machine.
      const type = request.headers["content-type"];
      if (!/^application\/json\s*(;|$)/i.test(type ?? ""))
        throw new HttpError(415, `content-type must be application/json, got ${quote(type)}`);
      const body = parseWith(loadBody, (await readJsonBody(request)).value, "the body");
      const loaded = await adapters.load(create(LoadAdapterRequestSchema, body));
      sendJson(response, 200, toJson(LoadAdapterResponseSchema, loaded, AS_JSON));
    },
  };
  const unload: HttpRoute = {
    method: "DELETE",
    serve: async (_, response, { rest }) =>
      sendJson(response, 200, toJson(UnloadAdapterResponseSchema, await adapters.unload(decodePath(rest)), AS_JSON)),
  };
  return withDefaults({ "/v1/adapters": [list, load], "/v1/adapters/": unload }, { access: "operator" });
}
