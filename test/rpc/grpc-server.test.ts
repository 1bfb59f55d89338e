import { ServerCredentials } from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { pause, settlesWithin } from "../../src/common/abort.js";
import { Mailbox } from "../../src/common/mailbox.js";
import { Code, StatorError } from "../../src/common/stator-error.js";
import { GenerateService } from "../../src/gen/stator/v1/generate_pb.js";
import { GrpcChannel } from "../../src/rpc/grpc-channel.js";
import { GrpcServer } from "../../src/rpc/grpc-server.js";
import { bind } from "../../src/rpc/service-binding.js";
import { silent } from "../support/local-mesh.js";
import { collect } from "../support/requests.js";

test("a call that is revoked while it reads, with a message still on its way out, gets its status", async () => {
  let revoke;
  const security = {
    credentials: () => ServerCredentials.createInsecure(),
    admit: async (call) => {
      revoke = call.revoke;
    },
  };
  const binding = bind(GenerateService, {
    async *generate(commands) {
      collect(commands).catch(() => {});
      yield { outputs: [{ text: "last" }] };
      revoke(new StatorError(Code.PermissionDenied, "revoked"));
    },
    async *generateOne() {},
  });
  const server = new GrpcServer([binding], silent, undefined, security);
  const channel = new GrpcChannel(`127.0.0.1:${await server.listen("127.0.0.1", 0)}`);
  onTestFinished(() => server.close().then(() => channel.close()));
  const ending = collect(channel.client(GenerateService).generate(new Mailbox())).catch((error) => error);
  expect(await settlesWithin(ending, 10_000)).toBe(true);
  expect(await ending).toMatchObject({ code: Code.PermissionDenied, message: "revoked" });
});

test("a call's last message arrives, though its client pings while the server is closing", async () => {
  const binding = bind(GenerateService, {
    async *generate() {
      yield { outputs: [{ text: "first" }] };
      void server.close();
      await pause(400);
      yield { outputs: [{ text: "last" }] };
    },
    async *generateOne() {},
  });
  const server = new GrpcServer([binding], silent);
  // It pings every 250 ms.
  const channel = new GrpcChannel(`127.0.0.1:${await server.listen("127.0.0.1", 0)}`, { peerTimeoutMs: 1000 });
  onTestFinished(() => channel.close());
  const responses = await collect(channel.client(GenerateService).generate(new Mailbox()));
  expect(responses.map(({ outputs }) => outputs[0].text)).toEqual(["first", "last"]);
});
