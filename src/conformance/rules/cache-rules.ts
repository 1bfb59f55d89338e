import { randomUUID } from "node:crypto";
import { quote } from "../../common/stator-error.js";
import { blockHashes } from "../../kv/block-hash.js";
import { EventFeed } from "../event-feed.js";
import { BASICS, type Rule, rule } from "../rule.js";
import { freshTokens, skipIfUnserved, type Trial, tokensInput } from "../trial.js";
import { demand, Skip } from "../verdict.js";

/** Tried when there is no card to say. */
const BLOCK_SIZES = Array.from({ length: 64 }, (_, index) => index + 1);
/** How long after an answer its events may come. */
const EVENT_DELAY_MS = 3000;

export const CACHE_RULES: Rule[] = [
  rule("cache-salt", BASICS, async (trial) => {
    trial.needTokens();
    const input = tokensInput(freshBlocks(trial));
    await trial.ask({ input, cacheSalt: randomUUID() });
    const { cachedTokens } = (await trial.ask({ input, cacheSalt: randomUUID() })).outputs[0]!;
    demand(cachedTokens === 0, "no cached tokens for a prompt that came under another salt", `${cachedTokens}`);
  }),
  rule("kv-subscribe", [], async (trial) => {
    const { epoch, snapshot } = await new EventFeed(trial).first().catch(skipIfUnserved("KvEventService"));
    demand(epoch, "an epoch in the first response", "none");
    demand(snapshot, "a snapshot for a new subscriber", "none");
  }),
  rule("kv-event-ids", [...BASICS, "kv-subscribe"], async (trial) => {
    const feed = await subscribe(trial);
    for (let round = 0; round < 2; round++) await causeEvents(trial, feed);
    demand(!feed.gap, "event ids that count up by one within an epoch", feed.gap!);
  }),
  rule("kv-hashes", [...BASICS, "kv-event-ids"], async (trial) => {
    const feed = await subscribe(trial);
    const sizes = trial.subject.card ? [trial.subject.card.blockSize] : BLOCK_SIZES;
    for (const cacheSalt of ["", `café-${randomUUID()}`]) {
      const prompt = freshBlocks(trial);
      await trial.ask({ input: tokensInput(prompt), cacheSalt });
      const choices = sizes.map((size) => blockHashes(prompt.slice(0, -1), size, { salt: cacheSalt }));
      const isStored = (): boolean => choices.some((hashes) => hashes.every((hash) => feed.stored.has(hash)));
      const which = sizes.length === 1 ? choices[0]!.join(", ") : `for a block size of up to ${sizes.length}`;
      const expected = `the hashes of a prompt ${cacheSalt ? "with" : "without"} a salt to be stored (${which})`;
      demand(await feed.until(isStored, EVENT_DELAY_MS), expected, `lately ${[...feed.stored].slice(-4).join(", ")}`);
    }
  }),
  rule("kv-resubscribe", [...BASICS, "kv-event-ids"], async (trial) => {
    const feed = await subscribe(trial);
    const earlier = feed.cursor;
    await causeEvents(trial, feed);
    const { lastEventId } = feed.cursor;
    const again = new EventFeed(trial, earlier);
    const caughtUp = await again.until(() => again.cursor.lastEventId >= lastEventId, EVENT_DELAY_MS);
    const expected = `a snapshot, or a replay of the events ${earlier.lastEventId + 1n} to ${lastEventId}`;
    demand(caughtUp && !again.gap, expected, again.gap ?? `nothing past ${again.cursor.lastEventId}`);
    const { snapshot, epoch } = await new EventFeed(trial, { epoch: "long-gone", lastEventId }).first();
    demand(snapshot, "a snapshot for a subscriber from another epoch", `none, in the epoch ${quote(epoch)}`);
  }),
];

/** Two blocks and a token, since an engine may leave a prompt's last token out of its cache. */
function freshBlocks({ subject: { card } }: Trial): number[] {
  const length = 2 * (card ? Math.max(card.blockSize, 8) : BLOCK_SIZES.length) + 1;
  if (card && length + 2 > card.contextLength) throw new Skip("needs a context of more than two blocks");
  return freshTokens(length);
}

async function subscribe(trial: Trial): Promise<EventFeed> {
  trial.needTokens();
  if (trial.subject.card?.blockSize === 0) throw new Skip("optional: the card has no block size");
  const feed = new EventFeed(trial);
  await feed.first();
  return feed;
}

async function causeEvents(trial: Trial, feed: EventFeed): Promise<void> {
  const before = feed.cursor.lastEventId;
  await trial.ask({ input: tokensInput(freshBlocks(trial)) });
  const hasNews = (): boolean => feed.cursor.lastEventId !== before || feed.gap !== undefined;
  demand(await feed.until(hasNews, EVENT_DELAY_MS), "an event after a new prompt", `none in ${EVENT_DELAY_MS} ms`);
}
