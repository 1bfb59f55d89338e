/** Gives every IP address of a host name. */
export type Resolver = (hostname: string) => Promise<readonly string[]>;

export interface FetchPolicy {
  /** Of the file itself, after base64 or compression is undone. */
  maxBytes: number;
  maxRedirects: number;
  /** For a whole download: look-ups, redirects and the body. */
  timeoutMs: number;
  /** Whether a URL may lead to an address that is not on the public internet. */
  allowPrivate: boolean;
  /** The folder that `file:` URLs may read from. Without it they are refused. */
  fileRoot?: string;
  /** The system's resolver by default. */
  resolve?: Resolver;
}
