// The entry point of the thread that lays out long chats.
import { LRUCache } from "lru-cache";
import { serveCalls } from "../common/thread.js";
import type { SpecialTokens } from "../tokenizer/tokenizer-config.js";
import { type LaidOut, type LayoutJob, layOut } from "./chat-layout.js";
import { ChatTemplate } from "./chat-template.js";

const templates = new LRUCache<string, ChatTemplate>({ max: 8 });

const methods = {
  layOut({ job, source, specialTokens }: { job: LayoutJob; source: string; specialTokens: SpecialTokens }): LaidOut {
    const key = JSON.stringify([source, specialTokens]);
    const template = templates.get(key) ?? new ChatTemplate(source, specialTokens);
    templates.set(key, template);
    return layOut(job, template);
  },
};

export type LayoutMethods = typeof methods;

await serveCalls(methods);
