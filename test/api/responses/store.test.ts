import fc from "fast-check";
import OpenAI from "openai";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { entriesThrough, entryOf, ResponseStore } from "../../../src/api/responses/response-store.js";
import { ANYONE } from "../../../src/rpc/admission.js";
import { LocalMesh } from "../../support/local-mesh.js";
import { collect } from "../../support/requests.js";
import { refusal, TOOL_ANSWER } from "../openai/stub-edge.js";
import { crm, responsesEdge } from "./responses-edge.js";

const user = (content) => ({ role: "user", content });

describe("stored responses", () => {
  test("give the chat that the whole history gives, by previous_response_id or by reference", async () => {
    const { create, stream, chatOf } = await responsesEdge(TOOL_ANSWER);
    const opening = [{ type: "additional_tools", tools: [crm] }, user("One")];
    const first = await create({ instructions: "Not inherited.", input: opening });
    const result = { type: "function_call_output", call_id: "call_a", output: "Rain" };
    const second = (await stream({ previous_response_id: first.id, input: [result] })).at(-1).response;

    const history = (as) => [...opening, ...first.output.map(as), result, ...second.output.map(as), user("Three")];
    const expected = await chatOf({ input: history((item) => item) });
    expect(expected.messages.map(({ role }) => role)).toEqual(["user", "assistant", "tool", "assistant", "user"]);
    expect(await chatOf({ previous_response_id: second.id, input: "Three" })).toEqual(expected);
    expect(await chatOf({ input: history(({ id }) => ({ type: "item_reference", id })) })).toEqual(expected);
  });

  test("are read, listed and deleted through the Node SDK", async () => {
    const { base, send, url } = await responsesEdge();
    const { responses } = new OpenAI({ baseURL: base, apiKey: "none" });
    const first = await responses.create({ input: "One" });
    const second = await responses.create({ previous_response_id: first.id, input: [user("Two"), user("Three")] });
    expect(await responses.retrieve(second.id)).toEqual(second);

    await responses.delete(first.id);
    await expect(responses.retrieve(first.id)).rejects.toMatchObject({ status: 404, code: "response_not_found" });
    const texts = async (query) =>
      (await collect(responses.inputItems.list(second.id, query))).map(({ content }) => content[0].text);
    expect(await texts({ order: "asc", limit: 3 })).toEqual(["One", "Hi", "Two", "Three"]);
    expect(await texts({ limit: 1 })).toEqual(["Three", "Two", "Hi", "One"]);
    for (const [param, value] of Object.entries({ limit: 101, order: "up", after: "none" }))
      expect(await refusal(await fetch(`${url}/${second.id}/input_items?${param}=${value}`))).toMatchObject({ param });

    const unstored = await responses.create({ input: "One", store: false });
    for (const { id } of [first, unstored]) {
      expect(await refusal(await send({ previous_response_id: id }))).toMatchObject({
        status: 400,
        code: "previous_response_not_found",
        message: expect.stringContaining("several gateways"),
      });
    }
  });

  test("belong to one key, even where keys share the cache, and are counted as they are generated", async () => {
    const local = new LocalMesh();
    onTestFinished(() => local.close());
    await local.worker({ simSpeedup: 1000 });
    const { url } = await local.gateway({ apiKey: "sk-ann,sk-bob", shareCache: true });
    const [ann, bob] = ["sk-ann", "sk-bob"].map((apiKey) => new OpenAI({ baseURL: `${url}/v1`, apiKey }).responses);
    const { id, output } = await ann.create({ input: "Hi", max_output_tokens: 2 });

    const next = { previous_response_id: id, input: "More", instructions: "Be brief.", tools: [crm] };
    await expect(bob.create(next)).rejects.toMatchObject({ code: "previous_response_not_found" });
    await expect(bob.inputTokens.count(next)).rejects.toMatchObject({ code: "previous_response_not_found" });
    await expect(bob.create({ input: [{ id: output[0].id }] })).rejects.toMatchObject({ code: "item_not_found" });
    for (const ask of [() => bob.retrieve(id), () => bob.inputItems.list(id), () => bob.delete(id)])
      await expect(ask()).rejects.toMatchObject({ status: 404 });

    const { usage } = await ann.create({ ...next, max_output_tokens: 1 });
    const counted = await ann.inputTokens.count(next);
    expect(counted).toEqual({ object: "response.input_tokens", input_tokens: usage.input_tokens });
  });
});

describe("the store", () => {
  const [ann, bob] = [{ ...ANYONE }, { ...ANYONE }];
  const limits = { bytes: 100_000, idleHours: 1 };

  function put(store, caller, id, previous?, length = 1000) {
    const item = { type: "message", id, role: "user", content: [{ type: "text", text: "x".repeat(length) }] };
    const turn = { id, previous, entries: [entryOf(item)], inputCount: 1 };
    store.put(caller, turn, "{}");
    return turn;
  }

  test("keeps a conversation once, however many turns it has", () => {
    const [chained, apart] = [new ResponseStore(), new ResponseStore()];
    for (let index = 0, last; index < 100; index++) {
      last = put(chained, ann, `${index}`, last);
      put(apart, ann, `${index}`);
    }
    expect(chained.bytes).toBe(apart.bytes);
  });

  test("makes room from the key that holds the most, least recently used first", () => {
    const store = new ResponseStore(limits);
    for (let index = 0; index < 10; index++) put(store, ann, `${index}`);
    for (let index = 0; index < 200; index++) {
      put(store, bob, `${index}`);
      store.get(bob, "0");
    }
    expect(Array.from({ length: 10 }, (_, index) => store.get(ann, `${index}`))).not.toContain(undefined);
    expect(["0", "1", "199"].map((id) => !!store.get(bob, id))).toEqual([true, false, true]);
  });

  test("forgets a response that goes unused, without being asked", () => {
    vi.useFakeTimers();
    onTestFinished(() => vi.useRealTimers());
    const store = new ResponseStore(limits);
    put(store, ann, "second", put(store, ann, "first"));
    vi.advanceTimersByTime(50 * 60_000);
    store.get(ann, "second");
    vi.advanceTimersByTime(50 * 60_000);
    expect(store.get(ann, "first")).toBeUndefined();
    expect(entriesThrough(store.get(ann, "second").turn)).toHaveLength(2);
    vi.advanceTimersByTime(61 * 60_000);
    expect(store.bytes).toBe(0);
  });

  test("counts all that it keeps alive and stays in its bound, through any branching and deleting", () => {
    const step = fc.tuple(fc.constantFrom("new", "next", "delete"), fc.constantFrom(ann, bob), fc.nat(), fc.nat(9000));
    fc.assert(
      fc.property(fc.array(step, { maxLength: 60, size: "max" }), (steps) => {
        const store = new ResponseStore(limits);
        const made = [];
        for (const [index, [action, caller, choice, length]] of steps.entries()) {
          // It may be gone by now, as when it is evicted while the next turn is generated.
          const own = made.filter((each) => each.caller === caller);
          const chosen = own[choice % own.length]?.turn;
          if (action === "delete") store.delete(caller, chosen?.id);
          else
            made.push({ caller, turn: put(store, caller, `${index}`, action === "next" ? chosen : undefined, length) });
          const alive = new Set(made.flatMap(({ caller, turn }) => entriesThrough(store.get(caller, turn.id)?.turn)));
          expect(store.bytes).toBeGreaterThanOrEqual([...alive].reduce((sum, { bytes }) => sum + bytes, 0));
          expect(store.bytes).toBeLessThanOrEqual(limits.bytes);
        }
        for (const { caller, turn } of made) store.delete(caller, turn.id);
        expect(store.bytes).toBe(0);
      }),
      { numRuns: 50 },
    );
  });
});
