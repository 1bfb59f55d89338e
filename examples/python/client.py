"""Asks a gateway one question, and prints the answer as it comes."""

import argparse
import sys

import grpc

from stator.v1 import generate_pb2 as pb
from stator.v1.generate_pb2_grpc import GenerateServiceStub


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--gateway", default="localhost:8000", help="a gateway's public port")
    parser.add_argument("--model", default="", help="the model, if the gateway serves several")
    parser.add_argument("--temperature", type=float, default=0, help="0 is greedy")
    args = parser.parse_args()

    start = pb.Start(
        model=args.model,
        chat=pb.Chat(messages=[pb.ChatMessage(role="user", content=args.question)]),
        max_tokens=256,
        sampling=pb.Sampling(temperature=args.temperature),
    )
    with grpc.insecure_channel(args.gateway) as channel:
        # The stream could carry more starts, and cancels. It half-closes when this iterator ends.
        commands = iter([pb.GenerateRequest(start=start)])
        for response in GenerateServiceStub(channel).Generate(commands):
            for output in response.outputs:
                print(output.text, end="", flush=True)
                if output.HasField("error"):
                    sys.exit(f"{pb.ErrorCode.Name(output.error.code)}: {output.error.message}")
                if output.HasField("finish"):
                    print(flush=True)
                    reason, usage = pb.FinishReason.Name(output.finish.reason), output.finish.usage
                    print(f"{reason} after {usage.completion_tokens} tokens", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
