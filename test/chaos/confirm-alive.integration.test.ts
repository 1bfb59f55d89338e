import { create } from "@bufbuild/protobuf";
import { afterEach, expect, it, onTestFinished } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { InstanceSchema } from "../../src/gen/stator/v1/register_pb.js";
import { Peer } from "../../src/mesh/peer.js";
import { ConnectionLost } from "../../src/rpc/generate/client.js";
import { silent } from "../support/local-mesh.js";
import { killAll, spawnGateway } from "../support/stator-process.js";

afterEach(killAll);

it("finds that a ready peer has fallen silent, with an error that does not count as a lost connection", async () => {
  const gateway = await spawnGateway();
  const peer = new Peer(create(InstanceSchema, { address: gateway.meshAddress }), { logger: silent }, () => {});
  onTestFinished(() => peer.close());
  await expect.poll(() => peer.ready).toBe(true);
  await peer.confirmAlive();
  gateway.child.kill("SIGSTOP");
  const error = await peer.confirmAlive().catch((cause) => cause);
  expect(error).toMatchObject({ code: Code.Unavailable });
  expect(error).not.toBeInstanceOf(ConnectionLost);
});
