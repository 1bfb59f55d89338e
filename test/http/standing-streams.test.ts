import { EventEmitter } from "node:events";
import { expect, test } from "vitest";
import { Health } from "../../src/gen/health/v1/health_pb.js";
import { GenerateService } from "../../src/gen/stator/v1/generate_pb.js";
import { StandingStreams } from "../../src/http/standing-streams.js";
import { ANYONE } from "../../src/rpc/admission.js";
import { GENERATE, GENERATE_ONE } from "../support/worst-bodies.js";

test("one connection's open streams leave room for another's, and for other calls, and come back when they close", () => {
  const streams = new StandingStreams([...GenerateService.methods, ...Health.methods], 20);
  const open = (url, socket) => {
    const [request, response] = [{ url, socket }, Object.assign(new EventEmitter(), { socket })];
    streams.expect(request, response);
    streams.admit(request, ANYONE);
    return response;
  };
  const greedy = {};
  const [first] = Array.from({ length: 18 }, () => open(GENERATE, greedy));
  expect(() => open(GENERATE, greedy)).toThrow("limit of 20 two-way streams, but for 2");
  expect(() => [open(GENERATE_ONE, greedy), open("/grpc.health.v1.Health/Watch", greedy)]).not.toThrow();
  first.emit("close");
  expect(() => [open(GENERATE, greedy), open(GENERATE, {})]).not.toThrow();
});
