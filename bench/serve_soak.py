"""Keeps 256 connections busy on `kiln serve` while models are loaded and unloaded, and checks replies and memory.

Two models are reloaded under the load, and each of their replies must be the expected bytes. A third changes its
weights, and is unloaded in between; its replies must match whichever file was loaded last.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from machine import BUILD, ROOT

sys.path.append(str(ROOT / "tests"))
support = importlib.import_module("inference_support")

# Protocol, model, its factor, rows in a request, and connections.
LOADS = [
    ("grpc", "two", 2, 1, 96),
    ("grpc", "three", 3, 30_000, 32),
    ("http", "three", 3, 1, 96),
    ("http", "two", 2, 2000, 32),
]
LEVEL_BYTES = 8 << 20


def start_load(
    server: Any, folder: Path, load: tuple[str, str, int, int, int], seconds: float
) -> subprocess.Popen[bytes]:
    protocol, model, factor, rows, connections = load
    x = np.random.default_rng(rows).standard_normal((rows, 4), np.float32)
    if protocol == "grpc":
        path, request = support.SERVICE + "ModelInfer", support.grpc_request(model, {"x": x})
        reply = server.call("ModelInfer", request)
        outputs, target = support.grpc_outputs(reply), [server.grpc]
    else:
        path, request = f"/v2/models/{model}/infer", json.dumps({"inputs": [support.json_tensor("x", x)]}).encode()
        reply = server.request("POST", path, request)[2]
        outputs, target = support.http_outputs({}, reply), [server.http, "--http"]
    np.testing.assert_array_equal(outputs["y"], factor * x)
    stem = folder / f"{protocol}-{model}"
    stem.with_suffix(".request").write_bytes(request)
    stem.with_suffix(".reply").write_bytes(reply)
    arguments = [f"--call={path}={stem}.request", f"--expect={stem}.reply", f"--connections={connections}"]
    return subprocess.Popen([BUILD / "kiln-load", *target, *arguments, f"--seconds={seconds}"], stdout=subprocess.PIPE)


def churn(server: Any, folder: Path, turn: int) -> None:
    x, factor = np.ones((1, 4), np.float32), turn % 5 + 2
    support.save_scale(folder / "changing.onnx", factor)
    for name in ("two", "three", "changing"):
        server.json(f"/v2/repository/models/{name}/load", b"")
    np.testing.assert_array_equal(server.infer("changing", x=x)["y"], factor * x)
    server.json("/v2/repository/models/changing/unload", b"")
    server.json("/v2/models/changing/ready", status=503)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        support.save_scale(folder / "two.onnx", 2)
        support.save_scale(folder / "three/1/model.onnx", 3)
        with support.ModelServer(folder, "--model-control", env={"KILN_LOG": "off"}) as server:
            clients = [start_load(server, folder, load, seconds) for load in LOADS]
            deadline, resident = time.monotonic() + 1.25 * seconds, list[int]()  # kiln-load warms up first.
            while time.monotonic() < deadline:
                churn(server, folder, len(resident))
                resident.append(server.resident_bytes())
            # A client whose reply is lost never ends.
            results = [json.loads(client.communicate(timeout=60)[0]) for client in clients]

    for (protocol, _, _, rows, connections), result in zip(LOADS, results, strict=True):
        print(f"{connections} {protocol} connections, {16 * rows} bytes: {result['rounds']:,} replies,", end=" ")
        print(f"{result['failures']} wrong, 99% within {result['p99_seconds'] * 1e3:.1f} ms")
    fifths = [statistics.median(part) for part in np.array_split(resident, 5)]
    print(f"{3 * len(resident):,} loads and {len(resident):,} unloads")
    print("Resident MB, in each fifth of the run:", ", ".join(f"{size / 1e6:.1f}" for size in fifths))
    if any(result["failures"] for result in results) or fifths[-1] > fifths[1] + LEVEL_BYTES:
        sys.exit("failed")


if __name__ == "__main__":
    main()
