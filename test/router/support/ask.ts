import { postJson } from "../../support/requests.js";
import { range } from "../../support/sim-scheduler.js";

export const promptOf = (group: number, length = 100) => range(length, 1000 * group);

export async function ask(gateway, prompt: number[], fields = {}, init = {}) {
  const response = await postJson(`${gateway.url}/v1/completions`, { prompt, max_tokens: 2, ...fields }, init);
  const { usage, error } = await response.json();
  const [worker, route] = ["x-stator-worker", "x-stator-route"].map((name) => response.headers.get(name));
  return { worker, route, cached: usage?.prompt_tokens_details.cached_tokens, error };
}
