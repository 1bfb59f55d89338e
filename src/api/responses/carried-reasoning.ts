// With `store: false`, clients carry reasoning to the next turn in `encrypted_content`. Here that is only encoded: the
// same text is in the item's `content`, and with no secret any gateway can read it back.
const VERSION = "stator.v1.";

export function encodeReasoning(text: string): string {
  return VERSION + Buffer.from(text).toString("base64url");
}

/** What another server encrypted gives nothing. */
export function decodeReasoning(encoded: string): string {
  return encoded.startsWith(VERSION) ? Buffer.from(encoded.slice(VERSION.length), "base64url").toString() : "";
}
