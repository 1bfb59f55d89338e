// Clients carry reasoning to the next turn in a field that they do not read: `encrypted_content`, or a thinking block's
// `signature`. Here it is only encoded, so that any gateway can read it back with no secret.
const VERSION = "stator.v1.";

export function encodeReasoning(text: string): string {
  return VERSION + Buffer.from(text).toString("base64url");
}

/** What another server encrypted gives nothing. */
export function decodeReasoning(encoded: string): string {
  return encoded.startsWith(VERSION) ? Buffer.from(encoded.slice(VERSION.length), "base64url").toString() : "";
}
