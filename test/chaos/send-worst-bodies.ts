// `send-worst-bodies.ts HOST:PORT INDEX...`. A process of its own, since making a body takes up to a second.
import { WORST_BODIES } from "../support/worst-bodies.js";

const [address, ...indexes] = process.argv.slice(2);
for (const { name, send } of indexes.map((index) => WORST_BODIES[Number(index)])) {
  const status = await send(address);
  if (status >= 500) throw new Error(`${name} got ${status}`);
}
