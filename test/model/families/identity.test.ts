import { expect, test } from "vitest";
import { readDecoderSpec } from "../../../src/model/architecture.js";
import { identityOf } from "../../../src/model/families/identity.js";
import { decoder, denseLayer } from "../../../src/model/families/parts.js";
import { scratchFolder } from "../../common/support/scratch-folder.js";
import { writeTinyCheckpoint } from "../../support/tiny-checkpoint.js";

test("a spec's identity changes with anything in any layer", async () => {
  const { architecture } = await readDecoderSpec((await writeTinyCheckpoint(scratchFolder())).directory);
  const plain = (index) => denseLayer(architecture, index, {});
  const layerings = [
    plain,
    (index) => denseLayer(architecture, index, { qkNorm: index === 1 }),
    (index) => ({ ...plain(index), window: 8 }),
    (index) => ({ ...plain(index), window: 16 }),
  ];
  const identities = layerings.map((layerAt) => JSON.stringify(identityOf(decoder(architecture, layerAt))));
  expect(new Set(identities).size).toBe(layerings.length);
});
