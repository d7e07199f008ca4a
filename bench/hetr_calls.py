"""Times the Hetr service beside a grpcio server on NumPy, and prints the table of docs/performance.md.

kiln-load feeds x, fetches 2 * x + 1 and checks every reply. The servers take turns, and each figure is a median.
"""

import argparse
import asyncio
import contextlib
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from machine import BUILD

sys.path.append(str(Path(__file__).parents[1] / "tests"))
hetr = importlib.import_module("hetr_client")

NO_LIMITS = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
PEERS = ["threads", "asyncio"]
# Elements, and the rounds that are under way at once.
CASES = [(16, 1), (16, 16), (4 << 20, 1), (4 << 20, 2)]


def results_reply(y: np.ndarray) -> bytes:
    reply = hetr.message("Reply", status=True)
    tensor = reply.results.add().tensor
    tensor.info.shape.extend(y.shape)
    tensor.data = y.tobytes()
    return bytes(reply.SerializeToString())


def numpy_methods() -> dict[str, Callable[[bytes, Any], bytes]]:
    """The computation is written in, so this does less than a real server must."""
    results, success = {}, hetr.message("Reply", status=True).SerializeToString()

    def feed_input(data: bytes, _: Any) -> bytes:
        request = hetr.parse("FeedInputRequest", data)
        y = 2 * hetr.array_of(request.values[0])
        y += 1
        results[request.comp_id] = y
        return bytes(success)

    def get_results(data: bytes, _: Any) -> bytes:
        return results_reply(results[hetr.parse("GetResultsRequest", data).comp_id])

    return {"FeedInput": feed_input, "GetResults": get_results}


async def serve_numpy(style: str) -> None:
    def as_coroutine(method: Callable[[bytes, Any], bytes]) -> Any:
        async def call(data: bytes, context: Any) -> bytes:
            return method(data, context)

        return call

    threaded = style == "threads"
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(method if threaded else as_coroutine(method))
        for name, method in numpy_methods().items()
    }
    server = grpc.server(ThreadPoolExecutor(2), options=NO_LIMITS) if threaded else grpc.aio.server(options=NO_LIMITS)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Hetr", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    started = server.start()
    if not threaded:
        await started
    print(f"serving on 127.0.0.1:{port}", file=sys.stderr, flush=True)
    await asyncio.Event().wait()


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator[str]:
    """Gives the address that ends the server's first line."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            yield server.stderr.readline().split()[-1]
        finally:
            server.terminate()


def upload(address: str, size: int) -> None:
    g, axes = hetr.Graph(), f"N:{size}"
    x = g.placeholder(axes)
    y = g.op("Add", g.op("Multiply", x, g.constant(axes, 2), axes=axes), g.constant(axes, 1), axes=axes)
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        client = hetr.Client(channel)
        client.close()
        client.build().compile(g.upload([y], [x]))


def write_calls(folder: Path, size: int) -> list[str]:
    x = np.random.default_rng(0).standard_normal(size, np.float32)
    success = hetr.message("Reply", status=True).SerializeToString()
    files = {"feed": hetr.feed_request(0, x), "fed": success, "get": b"", "got": results_reply(2 * x + 1)}
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    calls = [f"--call=/Hetr/FeedInput={folder}/feed", f"--expect={folder}/fed"]
    return [*calls, f"--call=/Hetr/GetResults={folder}/get", f"--expect={folder}/got"]


def measure(addresses: list[str], arguments: list[str], figure: str, rounds: int) -> list[float]:
    def once(address: str) -> float:
        return float(json.loads(subprocess.check_output([BUILD / "kiln-load", address, *arguments]))[figure])

    turns = [[once(address) for address in addresses] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*turns, strict=True)]


def compare(seconds: float, rounds: int) -> None:
    print("| Tensor | At once | Unit | Kiln | grpcio, threads | grpcio, asyncio | Over the faster |")
    print("|---|--:|---|--:|--:|--:|--:|")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        commands: list[list[str | Path]] = [[BUILD / "kiln", "serve", "--grpc=127.0.0.1:0", "--http=off"]]
        commands += [[sys.executable, __file__, "--serve", style] for style in PEERS]
        addresses = [stack.enter_context(running(*command)) for command in commands]
        for size, lanes in CASES:
            upload(addresses[0], size)
            arguments = [*write_calls(folder, size), f"--lanes={lanes}", f"--seconds={seconds}"]
            small = size < 1 << 18
            tensor, unit = (f"{4 * size} bytes", "calls/s") if small else (f"{size >> 18} MiB", "MB/s")
            speeds = measure(addresses, arguments, "calls_per_second" if small else "bytes_per_second", rounds)
            cells = " | ".join(f"{speed if small else speed / 1e6:,.0f}" for speed in speeds)
            print(f"| {tensor} | {lanes} | {unit} | {cells} | {speeds[0] / max(speeds[1:]):.1f}× |", flush=True)  # noqa: RUF001


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.8, help="for each turn")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", choices=PEERS, help="be the peer")
    options = parser.parse_args()
    if options.serve:
        asyncio.run(serve_numpy(options.serve))
    else:
        compare(options.seconds, options.rounds)


if __name__ == "__main__":
    main()
