import { z } from "zod";
import { KEY_PATTERN, KEY_RULE, keyLimit } from "../../access/keys-file.js";
import { openGuard } from "../../access/open-guard.js";
import { openTls } from "../../access/public-tls.js";
import { Code, StatorError } from "../../common/stator-error.js";
import type { TlsTerminator } from "../../http/tls.js";
import type { Guard } from "../../rpc/admission.js";
import type { WatchOptions } from "../../security/watched-files.js";
import { option, type Values } from "./option-spec.js";

const path = z.string().min(1).optional();
const keysIn = (list: string): string[] => list.split(",").map((key) => key.trim());
const keyList = z
  .string()
  .refine((list) => keysIn(list).every((key) => KEY_PATTERN.test(key)), `must be keys of ${KEY_RULE}`);

/** For the public port of a gateway or a router. */
export const ACCESS_OPTIONS = {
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
};

/** For a gateway, which runs requests. */
export const TENANT_OPTIONS = {
  rateLimit: option(keyLimit.optional(), "count", "requests a minute for each API key (default: no limit)"),
  maxOpenRequests: option(keyLimit.optional(), "count", "open requests for each API key (default: no limit)"),
  shareCache: option(z.boolean().default(false), "", "let API keys that have no cache group share cached prefixes"),
};

export type AccessValues = Values<typeof ACCESS_OPTIONS> & Partial<Values<typeof TENANT_OPTIONS>>;

export interface PortAccess {
  guard: Guard | undefined;
  tls: TlsTerminator | undefined;
}

export async function openAccess(
  { tlsCert, tlsKey, apiKey, apiKeysFile: file, rateLimit, maxOpenRequests, shareCache }: AccessValues,
  rejections: Record<string, number>,
  options: WatchOptions,
): Promise<PortAccess> {
  if (!tlsCert !== !tlsKey) throw new StatorError(Code.InvalidArgument, "give both --tls-cert and --tls-key");
  if ((rateLimit || maxOpenRequests) && !apiKey && !file) {
    const flag = rateLimit ? "--rate-limit" : "--max-open-requests";
    throw new StatorError(Code.InvalidArgument, `${flag} is for each API key: give --api-key or --api-keys-file`);
  }
  const keys = apiKey ? keysIn(apiKey) : [];
  return {
    guard: await openGuard({ keys, file, rateLimit, maxOpenRequests, shareCache }, rejections, options),
    tls: tlsCert && tlsKey ? await openTls(tlsCert, tlsKey, options) : undefined,
  };
}
