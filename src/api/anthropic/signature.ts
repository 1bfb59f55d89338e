// Clients insist on a signature in each thinking block, and send it back unread. Stator's proves nothing.

const PREFIX = "stator:";

/** `hidden` is thinking that the client asked not to see. The signature carries it to the next turn. */
export function signatureOf(hidden: string): string {
  return Buffer.from(PREFIX + hidden).toString("base64");
}

/** Empty for the signature of another server. */
export function thinkingIn(signature: string): string {
  const text = Buffer.from(signature, "base64").toString();
  return text.startsWith(PREFIX) ? text.slice(PREFIX.length) : "";
}
