import type { Decoder, ForwardPass } from "./decoder-session.js";
import type { Neighbours } from "./neighbours.js";

/**
 * Computes on all the cores while no other worker does, and otherwise on its share. A session's count of threads is
 * fixed, so there are two, over the same mapped weights. Giving every worker all the cores is about 10% slower.
 */
export class ElasticDecoder implements Decoder {
  #lastMs = 0;

  constructor(
    private readonly onShare: Decoder,
    private readonly onAll: Decoder,
    private readonly neighbours: Pick<Neighbours, "claim">,
  ) {}

  forward(pass: ForwardPass): Float32Array[] {
    const startedAt = performance.now();
    // On fewer cores than the last pass had, this one may take twice as long.
    const logits = (this.neighbours.claim(2 * this.#lastMs) ? this.onAll : this.onShare).forward(pass);
    this.#lastMs = performance.now() - startedAt;
    return logits;
  }

  close(): void {
    this.onShare.close();
    this.onAll.close();
  }
}
