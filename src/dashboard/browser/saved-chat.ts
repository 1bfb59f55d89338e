import type { Message, Turn } from "./conversation.js";

/** A change to the shape of `SavedChat` needs a new name, since a tab may outlive an upgrade. */
const ITEM = "stator-chat-1";

export interface SavedChat {
  model: string;
  turns: Turn[];
  draft: Message;
}

export function loadChat(): SavedChat | undefined {
  const saved: SavedChat | null = JSON.parse(sessionStorage.getItem(ITEM) ?? "null");
  for (const { answer } of saved?.turns ?? []) if (answer.state === "running") answer.state = "stopped";
  return saved ?? undefined;
}

/** A tab has about 5 MB. Past that, pictures go, the largest first, and then the oldest turns. */
export function saveChat(chat: SavedChat): void {
  const kept = structuredClone(chat);
  const messages = [...kept.turns.map(({ question }) => question), kept.draft];
  const pictures = messages.flatMap((message) => message.pictures).sort((a, b) => a.url.length - b.url.length);
  while (!store(kept)) {
    const largest = pictures.pop();
    if (largest) largest.url = "";
    else if (kept.turns.splice(0, Math.ceil(kept.turns.length / 4)).length === 0) {
      sessionStorage.removeItem(ITEM);
      return;
    }
  }
}

function store(chat: SavedChat): boolean {
  try {
    if (chat.turns.length + chat.draft.text.length + chat.draft.pictures.length === 0) sessionStorage.removeItem(ITEM);
    else sessionStorage.setItem(ITEM, JSON.stringify(chat));
    return true;
  } catch {
    return false;
  }
}
