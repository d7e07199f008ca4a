"""`kiln serve` under the real tritonclient, perf_analyzer, curl and promtool. `make test-triton` installs them."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import kiln
from inference_support import ModelServer, save_mirror, save_pair
from onnx_decoder import Llama


@pytest.fixture(scope="module")
def server(client_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_pair(folder / "pair/1/model.onnx")
    save_mirror(folder / "mirror.onnx")
    (folder / "broken.onnx").write_bytes(b"")
    with ModelServer(folder, "--model-control") as running:
        yield running


def output_of(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize("interface", ["http", "grpc", "stream"])
def test_tritonclient(server, client_python, interface):
    address = server.http if interface == "http" else server.grpc
    output_of(client_python, Path(__file__).with_name("triton_session.py"), interface, address)


def test_tritonclient_streams_tokens(client_python, tmp_path):
    folder = Llama().save(tmp_path / "llama", eos_token_id=[])
    with ModelServer(folder) as running:
        printed = output_of(client_python, Path(__file__).with_name("triton_session.py"), "generate", running.grpc)
    assert json.loads(printed) == kiln.generate(folder, [1, 2, 3], max_tokens=12, temperature=0.8, seed=3)


@pytest.mark.parametrize(
    "options",
    [
        "-i http",
        "-i http --async -b 8 --concurrency-range 4",
        "-i http --input-tensor-format json --output-tensor-format json",
        "-i grpc -x 1",
        "-i grpc --async --concurrency-range 4 --grpc-compression-algorithm gzip",
        "-i grpc --streaming --concurrency-range 4",
    ],
)
def test_perf_analyzer(server, client_python, options):
    environment = client_python.parents[1]
    libraries = next(environment.glob("lib/*/site-packages/nvidia/cuda_runtime/lib"))
    command = [environment / "analyzer/bin/perf_analyzer", "-m", "pair", *options.split()]
    command += ["-u", server.http if "http" in options else server.grpc, "-p", "200", "-s", "999"]
    logged = server.log
    report = output_of(*command, env=os.environ | {"LD_LIBRARY_PATH": str(libraries)})
    assert int(re.search(r"Successful request count: (\d+)", report)[1]) > 0
    assert "INVALID" not in server.log.removeprefix(logged)


@pytest.mark.parametrize("version", ["--http1.0", "--http1.1", "--http2", "--http2-prior-knowledge"])
def test_curl(server, version):
    inputs = [{"name": name, "datatype": "FP32", "shape": [100_000, 3], "data": [1.5] * 300_000} for name in "ab"]
    command = ["curl", "-sS", "--fail-with-body", "--compressed", version, f"{server.http}/v2/models/pair/infer"]
    reply = json.loads(output_of(*command, "-d", "@-", input=json.dumps({"inputs": inputs})))
    assert [set(output["data"]) for output in reply["outputs"]] == [{3}, {0}]


def test_promtool(server, client_python):
    promtool = client_python.parents[1] / "prometheus/usr/bin/promtool"
    metrics = output_of("curl", "-sS", f"{server.http}/metrics")
    assert 'kiln_model_ready{model="broken",version="1"} 0' in metrics
    assert output_of(promtool, "check", "metrics", input=metrics) == ""
