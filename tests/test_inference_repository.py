"""Finding, describing, loading and unloading the models of `kiln serve`."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import numpy as np

from cli_support import EXAMPLE, in_tmp_path, kiln, refusal  # noqa: F401
from inference_support import ModelServer, fields, json_tensor, packed_sizes, save, save_pair, save_scale
from net_support import CHECK, NOT_SERVING, SERVING, WATCH, Code, failure, field
from onnx_support import Builder
from serve_support import ANY_PORT

X = np.ones((2, 4), np.float32)
MODELS = Path("models")


def factor(server, model):
    """`model` may go on to name a version."""
    return server.post_infer(model, {"inputs": [json_tensor("x", X)]})["y"][0, 0]


def states(server, **request):
    return {(row["name"], row["version"]): row["state"] for row in server.json("/v2/repository/index", request)}


def control(server, verb, name, status=200):
    return server.json(f"/v2/repository/models/{name}/{verb}", b"", status)


def test_every_layout_is_found_and_a_bad_model_fails_alone():
    odd_name = 'naïve "50%"\\'
    for path, number in [
        ("plain.onnx", 1),
        ("triton/2/model.onnx", 2),
        ("triton/10/model.onnx", 10),
        ("bare/model.onnx", 3),
        (f"{odd_name}.ONNX", 4),
        (".hidden.onnx", 5),
        ("twin.onnx", 6),
        ("twin/1/model.onnx", 7),
        ("stale/1/model.onnx", 8),
    ]:
        save_scale(MODELS / path, number)
    save_scale(Path("elsewhere/own/3/model.onnx"), 9)
    (MODELS / "stale/2").mkdir()
    (MODELS / "stale/2/model.onnx").write_bytes(b"half a file")
    (MODELS / "triton/config.pbtxt").write_text("version_policy { all {} }")
    (MODELS / "tokenizer.json").write_text("{}")
    (MODELS / "dangling.onnx").symlink_to("nowhere")
    os.mkfifo(MODELS / "pipe.onnx")
    shutil.copy(EXAMPLE, MODELS)
    kiln("build", MODELS / "plain.onnx", "-o", "built")
    Path("built/plain.kiln").rename("built/compiled.kiln")
    with ModelServer(MODELS, "elsewhere/own/", "built/compiled.kiln") as server:
        served = {"plain": 1, "triton": 10, "triton/versions/2": 2, "bare": 3, quote(odd_name, ""): 4, "own": 9}
        served |= {"compiled": 1, "stale/versions/1": 8}
        assert {name: factor(server, name) for name in served} == served
        unready = {key for key, state in states(server).items() if state != "READY"}
        assert unready == {("dangling", "1"), ("twin", "1"), ("stale", "2")}
        assert {name for name, _ in states(server, ready=True)} == {
            "plain",
            "triton",
            "bare",
            odd_name,
            "own",
            "compiled",
            "stale",
            "layer_norm",
        }
        assert server.json("/v2/models/triton")["versions"] == ["2", "10"]
        assert (
            "models/twin.onnx and models/twin/1/model.onnx" in server.json("/v2/models/twin/ready", status=503)["error"]
        )
        code, message = failure(server.infer, "stale", x=X)
        assert (code, "models/stale/2/model.onnx" in message) == (Code.UNAVAILABLE, True)
        assert "model 'stale' version 2 cannot be loaded" in server.log
        assert server.json("/v2/health/ready") == {"ready": True}
        assert (
            'kiln_model_ready{model="naïve \\"50%\\"\\\\",version="1"} 1'
            in server.request("GET", "/metrics")[2].decode()
        )


def test_a_triton_config_chooses_the_files_or_is_refused():
    usual = """\ufeffname: "m" # reshape {\r\n  max_batch_size: 8 input [{name: 'x', dims: [-1, 4]}]
        parameters {key: "a \\" }" value: {string_value: "reshape"}} instance_group [<count: 2>]"""
    served = {
        "usual": (usual, ["3"], 3),
        "all": ("version_policy: { all: {} } max_batch_size: 1", ["1", "2", "3"], 3),
        "latest": ("version_policy{latest{num_versions:2}}", ["2", "3"], 3),
        "pinned": ("version_policy: {specific: {versions: [1, 2]}} max_batch_size: 3", ["1", "2"], 2),
        "renamed": ('default_model_filename: "other.onnx"', ["1"], 7),
    }
    refused = {
        "output [{name: 'y' reshape: {shape: [4]}}]": "'reshape' is not supported",
        "sequence_batching {}": "'sequence_batching' is not supported",
        'default_model_filename: "../../usual/1/model.onnx"': "must be a plain name",
        'default_model_filename: "model.plan"': "has an ONNX model called model.plan",
        "version_policy {specific {versions: 9}}": "no version that",
        "version_policy {specific {": "braces do not match",
        "} {": "braces do not match",
        'name: "m\\': "a string has no end",
        "a\0b\0": "not UTF-8",
    }
    configs = {name: row[0] for name, row in served.items()} | {f"bad{i}": text for i, text in enumerate(refused)}
    for name, text in configs.items():
        for version in (1, 2, 3):
            save_scale(MODELS / name / f"{version}/model.onnx", version)
        (MODELS / name / "config.pbtxt").write_bytes(text.encode())
    save_scale(MODELS / "renamed/1/other.onnx", 7)
    with ModelServer(MODELS, "--model-control") as server:
        for name, (_, versions, number) in served.items():
            assert (server.json(f"/v2/models/{name}")["versions"], factor(server, name)) == (versions, number), name
        for i, words in enumerate(refused.values()):
            message = server.json(f"/v2/models/bad{i}/ready", status=503)["error"]
            assert words in message
            assert f"models/bad{i}/config.pbtxt" in message
        (MODELS / "usual/config.pbtxt").write_text("version_policy {specific {versions: 1}}")
        control(server, "load", "usual")
        assert (server.json("/v2/models/usual")["versions"], factor(server, "usual")) == (["1"], 1)


def test_a_server_stays_ready_though_its_only_model_is_broken():
    Path("m.onnx").write_bytes(b"")
    with ModelServer("m.onnx", "--model-control") as server:
        assert server.json("/v2/health/ready") == {"ready": True}
        server.json("/v2/models/m/ready", status=503)
        save_scale(Path("m.onnx"), 2)
        control(server, "load", "m")
        assert factor(server, "m") == 2


def test_a_model_that_specialises_is_compiled_before_it_is_ready():
    b = Builder()
    save(b, Path("m.onnx"), y=b.ReduceSum(b.input("x", [2, 4]), b.input("axes", [1], np.int64), keepdims=0))
    with ModelServer("m.onnx", waits=False, env={"KILN_CACHE_DIR": "empty", "KILN_WORKER": "/missing"}) as server:
        server.await_log("model 'm' version 1 cannot be loaded")
    with ModelServer("m.onnx") as server, ThreadPoolExecutor(8) as pool:
        axes = [0, 1, -1, -2] * 4
        sums = pool.map(lambda axis: server.infer("m", x=X, axes=np.array([axis]))["y"].tolist(), axes)
        assert list(sums) == [X.sum(axis).tolist() for axis in axes]


def test_a_path_with_nothing_to_serve_is_an_error():
    MODELS.mkdir()
    assert "models holds no model" in refusal("serve", MODELS, "--grpc", ANY_PORT, "--http", "off")
    assert "cannot read typo" in refusal("serve", "typo", "--grpc", ANY_PORT, "--http", "off")


def test_the_server_is_live_but_not_ready_while_it_loads():
    save_scale(Path("real.onnx"), 2)
    os.mkfifo("slow.onnx")
    with ModelServer("slow.onnx", waits=False) as server:
        channel = server.channel()
        statuses = channel.unary_stream(WATCH)(b"")
        assert next(statuses) == channel.unary_unary(CHECK)(b"") == NOT_SERVING
        assert [
            server.request("GET", path)[0] for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/slow/ready")
        ] == [200, 503, 503]
        assert b'"LOADING"' in server.request("POST", "/v2/repository/index")[2]
        Path("slow.onnx").write_bytes(Path("real.onnx").read_bytes())
        assert next(statuses) == SERVING
        assert server.request("GET", "/v2/models/slow/ready")[2] == b'{"name":"slow","ready":true}'
    with ModelServer("slow.onnx", waits=False) as server:
        assert server.stop() == 0


def test_descriptions_and_counts():
    save_pair(MODELS / "pair.onnx")
    save_scale(MODELS / "scale.onnx", 2)
    with ModelServer(MODELS, EXAMPLE) as server:
        assert server.json("/v2")["name"] == "kiln"
        assert server.json("/v2/models/scale/versions/1") == {
            "name": "scale",
            "versions": ["1"],
            "platform": "onnx_onnxv1",
            "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}],
            "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 4]}],
        }
        metadata = fields(server.call("ModelMetadata", field(1, b"pair")))
        assert [(fields(t)[1], packed_sizes(fields(t)[3])) for t in metadata[4]] == [
            ([b"a"], [-1, 3]),
            ([b"b"], [-1, 3]),
        ]
        config = server.json("/v2/models/scale/config")
        assert (config["max_batch_size"] > 0, config["output"]) == (
            True,
            [{"name": "y", "data_type": "TYPE_FP32", "dims": [4]}],
        )
        assert server.json("/v2/models/layer_norm/config")["max_batch_size"] == 0
        assert [server.call("ModelReady", field(1, name)) for name in (b"pair", b"none")] == [b"\x08\x01", b""]

        for _ in range(3):
            server.infer("scale", x=X)
        failure(server.infer, "scale", x=X.T)
        (counts,) = server.json("/v2/models/scale/stats")["model_stats"]
        assert (counts["inference_count"], counts["execution_count"]) == (6, 3)
        assert [counts["inference_stats"][name]["count"] for name in ("success", "fail", "queue", "cache_hit")] == [
            3,
            1,
            3,
            0,
        ]
        assert [row["name"] for row in server.json("/v2/models/stats")["model_stats"]] == [
            "layer_norm",
            "pair",
            "scale",
        ]
        metrics = server.request("GET", "/metrics")[2].decode().splitlines()
        assert {
            'kiln_inference_requests_total{model="scale",version="1",outcome="failure"} 1',
            'kiln_inference_duration_seconds_bucket{model="scale",version="1",le="+Inf"} 3',
            'kiln_inference_items_total{model="scale",version="1"} 6',
            'kiln_calls_total{status="INVALID_ARGUMENT"} 1',
        } <= set(metrics)
        for path in (
            "/v2/models/none",
            "/v2/models/scale/versions/x",
            "/v2/models/none/stats",
            "/v2/other",
            "/v2/models//ready",
        ):
            server.json(path, status=404)
        server.json("/v2/models/scale/infer", status=405)
        server.json("/v2/health/live", b"", status=405)


def test_only_probes_need_no_token():
    save_scale(MODELS / "scale.onnx", 2)
    with ModelServer(MODELS, env={"KILN_TOKEN": "t"}) as server:
        assert server.json("/v2/health/live") == {"live": True}
        for path in ("/v2", "/metrics", "/v2/models/scale"):
            assert [server.request("GET", path, None, h)[0] for h in ({}, {"Authorization": "Bearer t"})] == [401, 200]
        server.json("/v2/health/../models/scale", status=404)
        assert failure(server.infer, "scale", x=X)[0] == Code.UNAUTHENTICATED


def test_control_is_off_unless_asked_for():
    save_scale(MODELS / "scale.onnx", 2)
    with ModelServer(MODELS) as server:
        for verb in ("load", "unload"):
            assert "--model-control" in control(server, verb, "scale", 403)["error"]
        assert failure(server.call, "RepositoryModelUnload", field(2, b"scale"))[0] == Code.PERMISSION_DENIED
        assert factor(server, "scale") == 2


def test_control_follows_the_folder_and_reaches_nothing_else():
    MODELS.mkdir()
    save_scale(Path("secret.onnx"), 1)
    with ModelServer(MODELS, "--model-control") as server:
        for name in ("../secret", "../secret.onnx", str(Path("secret").absolute()), "..", ".", ""):
            assert failure(server.call, "RepositoryModelLoad", field(2, name.encode()))[0] == Code.NOT_FOUND
        control(server, "load", "..%2Fsecret", 404)
        save_scale(MODELS / "m/1/model.onnx", 1)
        assert states(server) == {("m", "1"): "UNAVAILABLE"}
        server.json("/v2/repository/models/m/load", {"parameters": {"config": "{}"}}, 501)
        control(server, "load", "m")
        assert factor(server, "m") == 1

        # Neither a bad new file nor a bad new version takes the model down.
        (MODELS / "m/1/model.onnx").write_bytes(b"")
        control(server, "load", "m", 400)
        (MODELS / "m/1").rename(MODELS / "m/2")
        control(server, "load", "m", 400)
        assert factor(server, "m") == 1
        save_scale(MODELS / "m/2/model.onnx", 2)
        server.call("RepositoryModelLoad", field(2, b"m"))
        assert (factor(server, "m"), states(server)) == (2, {("m", "2"): "READY"})
        server.json("/v2/models/m/versions/1", status=404)

        server.json("/v2/repository/models/m/unload", {"parameters": {"unload_dependents": False}})
        assert failure(server.infer, "m", x=X) == (Code.UNAVAILABLE, "model 'm' is not ready: unloaded")
        control(server, "load", "m")
        assert factor(server, "m") == 2


def test_a_reload_drops_no_request():
    for number in (1, 2):
        save_scale(Path(f"{number}.onnx"), number)
    MODELS.mkdir()
    shutil.copy("1.onnx", MODELS / "m.onnx")
    with ModelServer(MODELS, "--model-control") as server, ThreadPoolExecutor(4) as pool:
        done = threading.Event()

        def keep_asking(rows):
            seen = set()
            while not done.is_set():
                (value,) = np.unique(server.infer("m", x=np.ones((rows, 4), np.float32))["y"])
                seen.add(value)
            return seen

        clients = [pool.submit(keep_asking, rows) for rows in (1, 1, 100_000)]
        try:
            for number in [2, 1] * 20:
                shutil.copy(f"{number}.onnx", MODELS / "m.onnx")
                control(server, "load", "m")
                assert factor(server, "m") == number
        finally:
            done.set()
        assert set.union(*(client.result() for client in clients)) == {1, 2}
