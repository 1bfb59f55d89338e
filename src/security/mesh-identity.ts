import type { Notifier } from "../common/notifier.js";
import type { SpiffeId } from "./spiffe-id.js";

/** In PEM. */
export interface Certificates {
  /** The leaf, then any intermediates. */
  cert: string;
  key: string;
  /** The roots to trust. */
  ca: string;
}

/** Who this process is inside the mesh, and whom it may talk to. */
export interface MeshIdentity {
  /** The newest, or undefined until there are any. */
  readonly certificates: Certificates | undefined;
  /** The service that they name, which is known before they are. Undefined if they name none. */
  readonly service: string | undefined;
  /** Fires when the certificates or an answer of `allows` may have changed. */
  readonly changes: Notifier;
  /** Whether a peer whose chain has been verified may call this process, or be called by it. It never rejects. */
  allows(direction: Direction, peer: SpiffeId): Promise<boolean>;
  close(): void;
}

export type Direction = "inbound" | "outbound";
