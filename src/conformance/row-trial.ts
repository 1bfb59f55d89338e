import { create } from "@bufbuild/protobuf";
import type { EmbedRequest, RerankRequest } from "../gen/stator/v1/embed_pb.js";
import { EmbedRequestSchema, EmbedService, RerankRequestSchema } from "../gen/stator/v1/embed_pb.js";
import { ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { inputsOf, isRerank, type RowsRequest } from "../request/embed-rules.js";
import { type Rows, readScores, readVectors } from "../rpc/embed/rows.js";
import type { Trial } from "./trial.js";
import { demand } from "./verdict.js";

export type RowKind = ModelKind.EMBEDDINGS | ModelKind.RERANK;
export type RowChanges = Partial<Omit<EmbedRequest, "$typeName"> & Omit<RerankRequest, "$typeName">>;

const QUERY = "Where is Paris?";

/** One rule's calls of EmbedService. A score is a row of one number, so most rules hold for both methods. */
export class RowTrial {
  constructor(
    readonly trial: Trial,
    readonly kind: RowKind,
  ) {}

  /** As a gateway sends a part. */
  request(texts: string[], changes: RowChanges = {}): RowsRequest {
    const common = { model: this.trial.subject.card?.name ?? "", requestId: "conformance", ...changes };
    return this.kind === ModelKind.RERANK
      ? create(RerankRequestSchema, { query: QUERY, documents: texts, ...common })
      : create(EmbedRequestSchema, { texts, packed: true, ...common });
  }

  ask(texts: string[], changes?: RowChanges): Promise<Rows> {
    return this.send(this.request(texts, changes));
  }

  /** The response must have a shape that a gateway takes. */
  async send(request: RowsRequest): Promise<Rows> {
    const rows = await (isRerank(request) ? this.#scores(request) : this.#vectors(request));
    const odd = rows.values.find((value) => !Number.isFinite(value));
    demand(odd === undefined, "finite numbers", String(odd));
    return rows;
  }

  async #scores(request: RerankRequest): Promise<Rows> {
    const { subject, signal } = this.trial;
    const response = await subject.channel.client(EmbedService).rerank(request, { signal });
    const { length } = request.documents;
    const values = readScores(response, length);
    const indexes = response.results.slice(0, 8).map(({ index }) => index);
    demand(
      values,
      `one result for each index from 0 to ${length - 1}`,
      `${response.results.length} results, which begin with the indexes [${indexes}]`,
    );
    return { values, width: 1, promptTokens: response.promptTokens, routes: [] };
  }

  async #vectors(request: EmbedRequest): Promise<Rows> {
    const { subject, signal } = this.trial;
    const response = await subject.channel.client(EmbedService).embed(request, { signal });
    const { packed, embeddings, promptTokens } = response;
    const { count } = inputsOf(request);
    const given = embeddings[0]?.values.length ?? Math.floor(packed.length / Float32Array.BYTES_PER_ELEMENT / count);
    const width = subject.card?.dimensions || given || 1;
    const values = readVectors(response, count, width);
    const got = packed.length > 0 ? `${packed.length} packed bytes` : `${embeddings.length} of ${given}`;
    demand(values, `${count} vectors of ${width} numbers`, got);
    return { values, width, promptTokens, routes: [] };
  }
}
