import { expect, test } from "vitest";
import { Truncation } from "../../../src/gen/stator/v1/embed_pb.js";
import { inputAt } from "../../../src/worker/embed/inputs.js";
import { scratchFolder } from "../../common/support/scratch-folder.js";
import { openEmbedder, writeTinyEmbedder } from "../../embedding/reference.js";
import { useScratchCache } from "../../engine/onnx/support/tiny-model.js";
import { embedRequest } from "../../support/scripted-rows.js";

test("a huge text of few tokens is not read to its end", async () => {
  useScratchCache();
  // Like BERT's, this tokenizer makes no tokens of spaces.
  const normalizer = { type: "Replace", pattern: { String: " " }, content: "" };
  const embedder = await openEmbedder(
    await writeTinyEmbedder(scratchFolder(), "mpnet", { "tokenizer.json": { normalizer } }),
  );
  const read = (text: string, truncation = Truncation.UNSPECIFIED) =>
    inputAt(embedRequest({ texts: [text], truncation }), 0, embedder, 48, new AbortController().signal);
  const spaced = (length: number) => `${"a".padEnd(length - 1)}b`;

  expect((await read(spaced(65_536))).ids).toEqual((await read("ab")).ids);
  await expect(read(spaced(65_537))).rejects.toThrow("texts[0] has 65537 characters, and the limit is 65536");
  expect((await read(spaced(1e6), Truncation.END)).ids).toEqual((await read("a")).ids);
  expect((await read(spaced(1e6), Truncation.START)).ids).toEqual((await read("b")).ids);
});
