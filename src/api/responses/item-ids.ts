import { randomBytes } from "node:crypto";
import type { Item } from "./items.js";

const PREFIXES: Record<Item["type"], string> = {
  message: "msg",
  reasoning: "rs",
  function_call: "fc",
  function_call_output: "fco",
  custom_tool_call: "ctc",
  custom_tool_call_output: "ctco",
  additional_tools: "at",
};

export function newResponseId(): string {
  return `resp_${randomBytes(16).toString("hex")}`;
}

/** The id says where the item is, so the store needs no index of items. `place` counts input, and then output. */
export function itemId(type: Item["type"], responseId: string, place: number): string {
  return `${responseId.replace("resp", PREFIXES[type])}_${place}`;
}

export function locateItem(id: string): { responseId: string; place: number } | undefined {
  const match = /^[a-z]{2,4}_([0-9a-f]{32})_(\d{1,6})$/.exec(id);
  return match ? { responseId: `resp_${match[1]}`, place: Number(match[2]) } : undefined;
}
