"""A Stator worker that serves the model of model.py. docs/reference/development/protocol.md is the contract."""

import argparse
import asyncio
import hmac
import math
import os
import random
import signal
import time
import uuid
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakSet

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from model import Model
from stator.v1 import generate_pb2 as pb
from stator.v1 import generate_pb2_grpc, register_pb2, register_pb2_grpc

MAX_REQUESTS = 32  # Each holds a KV cache of its own.
RANGES = {"temperature": (0, 2), "top_p": (0, 1), "min_p": (0, 1)}
TOKEN_HEADER, JOIN_TOKEN = "stator-join-token", os.environ.get("STATOR_JOIN_TOKEN", "")
Context = grpc.aio.ServicerContext[pb.GenerateRequest, pb.GenerateResponse]


def failure(code: pb.ErrorCode, message: str, field: str = "") -> pb.Output:
    return pb.Output(error=pb.Error(code=code, message=f"{field} {message}".strip(), field=field))


class Worker(generate_pb2_grpc.GenerateServiceServicer):
    def __init__(self, model: Model) -> None:
        self.model = model
        self.thread = ThreadPoolExecutor(1)  # Requests take turns on it, a step each.
        self.running: set[asyncio.Task[None]] = set()
        self.readers: WeakSet[asyncio.Task[None]] = WeakSet()
        self.draining = asyncio.Event()
        self.leave_at = math.inf

    async def Generate(self, commands: AsyncIterator[pb.GenerateRequest], context: Context) -> None:
        given = next((str(value) for key, value in context.invocation_metadata() or () if key == TOKEN_HEADER), "")
        if JOIN_TOKEN and not hmac.compare_digest(given.encode(), JOIN_TOKEN.encode()):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "this port needs the mesh's join token")
        cancels: dict[str, asyncio.Event] = {}  # Of this stream's open requests.
        writing = asyncio.Lock()

        async def send(request_id: str, output: pb.Output) -> None:
            output.request_id = request_id
            if output.HasField("finish") or output.HasField("error"):
                cancels.pop(request_id, None)
            async with writing:
                await context.write(pb.GenerateResponse(outputs=[output]))

        async def serve(start: pb.Start) -> None:
            async for output in self.answer(start, cancels[start.request_id]):
                await send(start.request_id, output)

        async def read() -> None:
            async for command in commands:
                start, request_id = command.start, command.start.request_id
                if not command.HasField("start"):
                    cancels.get(command.cancel.request_id, asyncio.Event()).set()
                elif request_id in cancels:
                    await send("", failure(pb.ERROR_CODE_INVALID_ARGUMENT, f"{request_id!r} is in use", "request_id"))
                elif refusal := self.refusal(start):
                    await send(request_id, refusal)
                else:
                    cancels[request_id] = asyncio.Event()
                    task = group.create_task(serve(start))
                    self.running.add(task)
                    task.add_done_callback(self.running.discard)

        # After a half-close the group waits for the open requests. If the call breaks, it cancels them.
        async with asyncio.TaskGroup() as group:
            self.readers.add(group.create_task(read()))

    def refusal(self, start: pb.Start) -> pb.Output | None:
        if self.draining.is_set():
            return failure(pb.ERROR_CODE_UNAVAILABLE, "the worker is draining")
        if len(self.running) >= MAX_REQUESTS:
            return failure(pb.ERROR_CODE_RESOURCE_EXHAUSTED, f"the worker has its limit of {MAX_REQUESTS} requests")
        ids = start.tokens.ids
        for field, value, least, most in [
            ("tokens", len(ids), 1, self.model.card.context_length - 1),
            ("tokens.ids", max(ids, default=0), 0, self.model.vocabulary_size - 1),
            ("max_tokens", start.max_tokens if start.HasField("max_tokens") else 1, 1, math.inf),
            *((name, getattr(start.sampling, name), *limits) for name, limits in RANGES.items()),
        ]:
            if not least <= value <= most:
                return failure(pb.ERROR_CODE_INVALID_ARGUMENT, f"must be from {least} to {most}, not {value}", field)
        return None

    async def answer(self, start: pb.Start, cancel: asyncio.Event) -> AsyncIterator[pb.Output]:
        card, ids, cache = self.model.card, list(start.tokens.ids), self.model.new_cache()
        sampling = pb.Sampling(temperature=1, top_p=1, seed=random.getrandbits(63))
        sampling.MergeFrom(card.sampling_defaults)
        sampling.MergeFrom(start.sampling)
        stops = {*start.stop_token_ids, *([] if start.ignore_eos else card.stop_token_ids)}
        limit = min(len(ids) + (start.max_tokens or card.context_length), card.context_length)
        while not cancel.is_set() and time.monotonic() < self.leave_at:
            try:
                token = await asyncio.wrap_future(self.thread.submit(self.model.step, ids, cache, sampling))
            except Exception as error:  # noqa: BLE001 - Such as a full GPU. It must end this request alone.
                yield failure(pb.ERROR_CODE_INTERNAL, repr(error))
                return
            if token is None:
                continue
            ids.append(token)
            if token in stops or len(ids) == limit:
                reason = pb.FINISH_REASON_STOP if token in stops else pb.FINISH_REASON_LENGTH
                yield pb.Output(token_ids=[token], finish=pb.Finish(reason=reason))
                return
            yield pb.Output(token_ids=[token])
        # On UNAVAILABLE a gateway continues the answer on another worker.
        code = pb.ERROR_CODE_CANCELED if cancel.is_set() else pb.ERROR_CODE_UNAVAILABLE
        yield failure(code, "the request was cancelled" if cancel.is_set() else "the worker is leaving")


async def stay_registered(gateway: str, instance: register_pb2.Instance, draining: asyncio.Event) -> None:
    async def lease() -> AsyncIterator[register_pb2.RegisterRequest]:
        yield register_pb2.RegisterRequest(instance=instance)
        await draining.wait()  # Returning half-closes the stream, which is how a worker leaves.

    pings = [("grpc.keepalive_time_ms", 10_000), ("grpc.http2.max_pings_without_data", 0)]
    headers = ((TOKEN_HEADER, JOIN_TOKEN),) if JOIN_TOKEN else ()
    while not draining.is_set():
        try:
            async with grpc.aio.insecure_channel(gateway, pings) as channel:
                async for _ in register_pb2_grpc.RegisterServiceStub(channel).Register(lease(), metadata=headers):
                    print(f"{instance.id} serves {instance.card.name} at {instance.address}", flush=True)
        except grpc.aio.AioRpcError as error:
            print(f"not registered with {gateway}: {error.details()}", flush=True)
        await asyncio.sleep(1)


async def main(args: argparse.Namespace) -> None:
    worker, status = Worker(Model(args.model, args.dtype)), health.aio.HealthServicer()
    worker.model.card.interchange_group = args.interchangeable
    # Gateways ping every second or so, which gRPC would by default punish by closing the connection.
    server = grpc.aio.server(options=[("grpc.http2.max_ping_strikes", 0), ("grpc.so_reuseport", 0)])
    generate_pb2_grpc.add_GenerateServiceServicer_to_server(worker, server)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    address = f"{args.host}:{server.add_insecure_port(f'{args.host}:{args.port}')}"
    await server.start()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, worker.draining.set)
    instance = register_pb2.Instance(
        id=f"python-{uuid.uuid4().hex[:8]}", endpoint=args.endpoint, address=address, card=worker.model.card
    )
    instance.pid = os.getpid()
    registration = asyncio.create_task(stay_registered(args.join, instance, worker.draining))

    await worker.draining.wait()
    await status.enter_graceful_shutdown()
    worker.leave_at = time.monotonic() + args.drain_timeout
    if worker.running:
        await asyncio.wait(worker.running, timeout=args.drain_timeout + 5)
    for reader in worker.readers:
        reader.cancel()  # Its stream then ends with OK.
    await server.stop(grace=1)
    registration.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hugging Face hub id")
    parser.add_argument("--dtype", default="", help="float32 on a CPU and bfloat16 on a GPU, unless this says")
    parser.add_argument("--join", default="localhost:7000", help="a gateway's mesh port")
    parser.add_argument("--endpoint", default="dyn://dynamo.backend.generate", help="where to register")
    parser.add_argument("--host", default="127.0.0.1", help="the address to bind, which gateways dial")
    parser.add_argument("--port", type=int, default=0, help="0 is any")
    parser.add_argument("--interchangeable", default="", metavar="GROUP", help="let answers move within this group")
    parser.add_argument("--drain-timeout", type=float, default=30, help="seconds until open requests are handed over")
    parser.add_argument("--insecure", action="store_true", help="take anyone off loopback, without STATOR_JOIN_TOKEN")
    arguments = parser.parse_args()
    if arguments.host not in ("127.0.0.1", "localhost", "[::1]") and not (JOIN_TOKEN or arguments.insecure):
        parser.error("a --host off loopback needs STATOR_JOIN_TOKEN or --insecure")
    asyncio.run(main(arguments))
