/** A service's name, as a certificate gives it: `spiffe://DOMAIN/…/svc/NAME`. */
export interface SpiffeId {
  uri: string;
  /** Within what the name is unique: the trust domain and any namespace, but not Consul's datacenter. */
  realm: string;
  service: string;
}

/** Takes `subjectAltName` as Node writes it. A certificate with several URIs has no one identity, and gives none. */
export function spiffeIdOf(altNames: string | undefined): SpiffeId | undefined {
  // Node quotes a name that has a comma in it, and escapes the comma.
  const uris = (altNames ?? "").split(", ").filter((name) => name.startsWith("URI:"));
  const match = uris.length === 1 && /^URI:((spiffe:\/\/[\w.-]+(?:\/[\w.-]+)*)\/svc\/([\w.-]{1,255}))$/.exec(uris[0]!);
  if (!match) return undefined;
  return { uri: match[1]!, realm: match[2]!.replace(/\/dc\/[^/]+$/, ""), service: match[3]! };
}
