import type { Mesh } from "../../../src/index.js";
import { LocalMesh } from "../../support/local-mesh.js";

/** A LocalMesh that waits for its workers in `watcher`'s view, since a worker's own token may not watch the mesh. */
export function watchedMesh(mesh: Mesh, watcher: Mesh): LocalMesh {
  return new LocalMesh(Object.assign(mesh, { peers: (namespace: string) => watcher.peers(namespace) }));
}
