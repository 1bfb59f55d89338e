export const EMBEDDINGS_BODIES = [
  { model: "vectors", input: "Hello", encoding_format: "base64", dimensions: 4, user: "u" },
  {
    input: ["a", "", { text: "b c" }],
    input_type: "query",
    normalize: true,
    truncate: true,
    truncation_direction: "Left",
  },
  { input: ["a b c d e f"], task: "retrieval.passage", truncate_prompt_tokens: 4 },
  { input: [[101, 7592, 2088, 102]], truncate: "START", truncate_prompt_tokens: 3 },
];

export const RERANK_BODIES = [
  { model: "scores", query: "a", documents: ["b", { text: "c", id: 1 }], top_n: 1, return_documents: true },
  { query: "a b", documents: [{ title: "c", year: 1 }], rank_fields: ["title", "year"], max_tokens_per_doc: 2 },
  { query: "a b c", documents: ["d e f", ""], truncate_prompt_tokens: 6, truncation_side: "left" },
];
