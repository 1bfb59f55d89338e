import { expect } from "vitest";
import { meshOf } from "../support/stator-process.js";

export async function expectNothingLeft(gateway) {
  const leftovers = async () => {
    const { instances, gateways } = await meshOf(gateway);
    const counts = [...instances, ...gateways].map(
      ({ activeRequests, stats: { bookings, usedBlocks, running, waiting } }) => [
        activeRequests,
        bookings,
        usedBlocks,
        running,
        waiting,
      ],
    );
    return counts.flat().filter(Boolean);
  };
  // Far less than the requests that were cancelled would have taken.
  await expect.poll(leftovers, { timeout: 10_000 }).toEqual([]);
}
