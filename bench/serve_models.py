"""Times `kiln serve` beside KServe's Python server on ONNX Runtime, and prints the tables of docs/performance.md.

Each server's reply is first compared with ONNX Runtime's results, and kiln-load then holds every reply to that one. The
servers take turns, and each figure is a median.
"""

import argparse
import contextlib
import http.client
import importlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from machine import BUILD, ROOT

sys.path.append(str(ROOT / "tests"))
support = importlib.import_module("inference_support")
onnx_support = importlib.import_module("onnx_support")
serve_support = importlib.import_module("serve_support")

Arrays = dict[str, np.ndarray]
INFER = support.SERVICE + "ModelInfer"


@dataclass
class Target:
    grpc: str
    http: str
    suffix: str = ""  # Of its models' names.


def save_tiny(path: Path) -> None:
    b, rng = onnx_support.Builder(), np.random.default_rng(0)
    hidden = b.Relu(b.MatMul(b.input("x", ["batch", 16]), rng.standard_normal((16, 32), np.float32)))
    support.save(b, path, y=b.Softmax(b.MatMul(hidden, rng.standard_normal((32, 4), np.float32))))


def tokens(count: int) -> Arrays:
    ids = np.random.default_rng(0).integers(1000, 20000, (1, count))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def start_peer(stack: contextlib.ExitStack, python: str, model: Path) -> list[Target]:
    target = Target(free_address(), free_address())
    options = [f"--grpc_port={target.grpc.split(':')[1]}", f"--http_port={target.http.split(':')[1]}"]
    options += ["--enable_latency_logging=false", "--configure_logging=false"]
    peer = stack.enter_context(running(python, "-Wignore", ROOT / "bench/serve_peer.py", model, *options))

    def listens() -> bool:
        assert peer.poll() is None
        with contextlib.suppress(OSError):
            for host, port in (address.split(":") for address in (target.grpc, target.http)):
                socket.create_connection((host, int(port))).close()
            return True
        return False

    serve_support.wait_until(listens)
    return [target, Target(target.grpc, target.http, "-pool")]


def prepare(target: Target, protocol: str, model: Path, inputs: Arrays) -> list[str]:
    """kiln-load's arguments. The request and the reply are written beside the model."""
    name = model.stem + target.suffix
    if protocol == "gRPC":
        path, request = INFER, support.grpc_request(name, inputs, support.field(3, b"1"))
        with grpc.insecure_channel(target.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            reply = channel.unary_unary(path)(request)
        outputs, arguments = support.grpc_outputs(reply), [target.grpc]
    else:
        tensors = [support.json_tensor(key, x) | {"data": x.ravel().tolist()} for key, x in inputs.items()]
        path, request = f"/v2/models/{name}/infer", json.dumps({"id": "1", "inputs": tensors}).encode()
        connection = http.client.HTTPConnection(target.http)
        connection.request("POST", path, request, {"content-type": "application/json"})
        reply = connection.getresponse().read()
        outputs, arguments = support.http_outputs({}, reply), [target.http, "--http", "-Hcontent-type:application/json"]
    onnx_support.assert_same(list(outputs.values()), onnx_support.runtime_session(model).run(None, inputs), atol=1e-4)
    stem = model.with_name(f"{name}-{target.grpc}")
    Path(f"{stem}.request").write_bytes(request)
    Path(f"{stem}.reply").write_bytes(reply)
    return [*arguments, f"--call={path}={stem}.request", f"--expect={stem}.reply"]


def medians(commands: list[list[str]], figure: str, options: Any, *extra: str) -> list[float]:
    def once(arguments: list[str]) -> float:
        output = subprocess.check_output([BUILD / "kiln-load", *arguments, f"--seconds={options.seconds}", *extra])
        return float(json.loads(output)[figure])

    turns = [[once(arguments) for arguments in commands] for _ in range(options.rounds)]
    return [statistics.median(each) for each in zip(*turns, strict=True)]


def compare(folder: Path, model: str, cases: list[tuple[str, Arrays, str, int]], options: Any) -> None:
    with support.ModelServer(folder / f"{model}.onnx") as server, contextlib.ExitStack() as stack:
        targets = [Target(server.grpc, server.http), *start_peer(stack, options.peer, folder / f"{model}.onnx")]
        for label, inputs, protocol, clients in cases:
            commands = [prepare(target, protocol, folder / f"{model}.onnx", inputs) for target in targets]
            ours, *theirs = medians(commands, "calls_per_second", options, f"--connections={clients}")
            cells = " | ".join(f"{speed:,.0f}" for speed in (ours, *theirs))
            print(f"| {label} | {protocol} | {clients} | {cells} | {ours / max(theirs):.2f} |", flush=True)


def overheads(model: Path, inputs: Arrays, options: Any) -> None:
    with support.ModelServer(model) as server, running(BUILD / "kiln-echo") as echo:
        assert echo.stdout
        ours = prepare(Target(server.grpc, server.http), "gRPC", model, inputs)
        times = medians([ours, [echo.stdout.readline().strip(), ours[1]]], "median_seconds", options)
        cells = " | ".join(f"{seconds * 1e6:.1f}" for seconds in (*times, times[0] - times[1]))
        print(f"| {len(os.sched_getaffinity(0))} | {cells} | {server.resident_bytes() / 1e6:.1f} |", flush=True)


def short_behind_long(folder: Path, options: Any) -> None:
    print("\n| Rows for the tiny model | Alone, µs | Behind 8 MiniLM clients, µs | 99th percentile there, µs |")
    print("|--:|--:|--:|--:|")
    with support.ModelServer(folder / "tiny.onnx", folder / "minilm.onnx") as server:
        target = Target(server.grpc, server.http)
        background = [*prepare(target, "gRPC", folder / "minilm.onnx", tokens(512)), "--connections=8", "--seconds=999"]
        for rows in (1, 10_000):
            short = [prepare(target, "gRPC", folder / "tiny.onnx", {"x": np.ones((rows, 16), np.float32)})]
            times = medians(short, "median_seconds", options)
            with running(BUILD / "kiln-load", *background):
                times += medians(short, "median_seconds", options) + medians(short, "p99_seconds", options)
            serve_support.wait_until(lambda: b"kiln_work_outstanding 0\n" in server.request("GET", "/metrics")[2])
            print(f"| {rows:,} | " + " | ".join(f"{seconds * 1e6:,.0f}" for seconds in times) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="a Python with scripts/requirements-kserve.txt")
    parser.add_argument("minilm", type=Path, help="minilm-published.onnx, from `make models`")
    parser.add_argument("--parts", nargs="+", default=["overhead", "tiny", "minilm", "mixed"])
    parser.add_argument("--seconds", type=float, default=0.8, help="for each turn")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    row = {"x": np.random.default_rng(0).standard_normal((1, 16), np.float32)}
    cases = {
        "tiny": [("Tiny", row, protocol, clients) for protocol in ("gRPC", "JSON") for clients in (1, 16)],
        "minilm": [(f"MiniLM, {n} tokens", tokens(n), "gRPC", clients) for n in (16, 128) for clients in (1, 8)],
    }
    cases["minilm"].append(("MiniLM, 128 tokens", tokens(128), "JSON", 8))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_tiny(folder / "tiny.onnx")
        (folder / "minilm.onnx").symlink_to(options.minilm.absolute())
        if "overhead" in options.parts:
            print(
                "| Cores | Tiny inference, µs | Bare echo, µs | Added, µs | Then resident, MB |\n|--:|--:|--:|--:|--:|"
            )
            cores = os.sched_getaffinity(0)
            for allowed in (
                {min(cores)},
                cores,
            ):  # On one core nothing waits to be woken, and the difference is all work.
                os.sched_setaffinity(0, allowed)
                overheads(folder / "tiny.onnx", row, options)
        print("\n| Model | Protocol | Clients | Kiln | KServe | KServe, pool | Over the faster |")
        print("|---|---|--:|--:|--:|--:|--:|")
        for model in filter(options.parts.__contains__, cases):
            compare(folder, model, cases[model], options)
        if "mixed" in options.parts:
            short_behind_long(folder, options)


if __name__ == "__main__":
    main()
