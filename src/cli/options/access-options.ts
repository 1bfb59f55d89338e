import { z } from "zod";
import { KEY_PATTERN, KEY_RULE, keyLimit } from "../../access/keys-file.js";
import { inGroup, option, type Values } from "./option-spec.js";

const path = z.string().min(1).optional();
export const keysIn = (list: string): string[] => list.split(",").map((key) => key.trim());
const keyList = z
  .string()
  .refine((list) => keysIn(list).every((key) => KEY_PATTERN.test(key)), `must be keys of ${KEY_RULE}`);

/** For the public port of a gateway or a router. */
export const ACCESS_OPTIONS = inGroup("access", {
  tlsCert: option(path, "path", "a PEM certificate and its chain, for TLS on the public port; reloaded on change"),
  tlsKey: option(path, "path", "the certificate's PEM private key"),
  apiKey: option(keyList.optional(), "keys", "keys that the public port demands; these may see mesh state too", {
    list: true,
    secret: true,
    guards: true,
  }),
  apiKeysFile: option(path, "path", "a file of named keys, each with its own limits; reloaded on change", {
    guards: true,
  }),
});

/** For a gateway, which runs requests. */
export const TENANT_OPTIONS = inGroup("access", {
  rateLimit: option(keyLimit.optional(), "count", "requests a minute for each API key (default: no limit)"),
  maxOpenRequests: option(keyLimit.optional(), "count", "open requests for each API key (default: no limit)"),
  tokenLimit: option(
    keyLimit.optional(),
    "count",
    "tokens a minute for each API key, cached ones aside (default: no limit)",
  ),
  shareCache: option(z.boolean().default(false), "", "let API keys that have no cache group share cached prefixes"),
});

export type AccessValues = Values<typeof ACCESS_OPTIONS> & Partial<Values<typeof TENANT_OPTIONS>>;
