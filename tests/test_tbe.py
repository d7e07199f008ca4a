"""The TBE dialogues, with the values that their kernels compute."""

import json
import re

import numpy as np
import pytest

from cli_support import in_tmp_path  # noqa: F401
from kiln_ctypes import ROOT
from mindspore_client import Loaded, Server, metadata, tbe_single

RNG = np.random.default_rng(0)
X, Y, W = (RNG.standard_normal(shape, np.float32) for shape in [(6, 8), (6, 8), (5, 8)])
IMAGE, FILTER = (RNG.standard_normal(shape, np.float32) for shape in [(1, 6, 7, 2), (3, 1, 1, 2)])
ROWS = np.array([2, 0, 2], np.int32)
ABS = tbe_single("abs", [X], X)
ON, OFF = np.ones(1, np.float32), np.zeros(1, np.float32)
CONVOLVED = np.pad(IMAGE, [(0, 0), (1, 2), (3, 0), (0, 0)])[:, ::2, ::3] @ FILTER[:, 0, 0].T

CASES = [
    ("abs", [X], abs(X), {}),
    ("real_div", [X, Y], X / Y, {}),
    ("add_n", [[X, Y, X]], X + Y + X, {"n": 3}),
    ("less_equal", [X, Y], X <= Y, {}),
    ("logical_and", [X > 0, Y > 0], (X > 0) & (Y > 0), {}),
    ("select", [X > 0, X, Y], np.where(X > 0, X, Y), {}),
    ("cast", [X], X.astype(np.float16), {"dst_type": 1}),
    ("reduce_sum_d", [X], X.sum(1, keepdims=True), {"axis": [1], "keep_dims": True}),
    ("reduce_max_d", [X], X.max(0), {"axes": [0], "keep_dims": False}),
    ("cumsum_d", [X], X.cumsum(1), {"axis": 1, "exclusive": False, "reverse": False}),
    ("transpose_d", [X], X.T, {"perm": [1, 0]}),
    ("tile_d", [X], np.tile(X, (2, 1)), {"multiples": [2, 1]}),
    ("concat_d", [[X, W]], np.concatenate([X, W]), {"concat_dim": 0}),
    ("strided_slice_d", [X], X[1:5:2, 2:8], {"begin": [1, 2], "end": [5, 8], "strides": [2, 1]}),
    ("gather_v2_d", [X, ROWS], X[:, ROWS], {"axis": 1}),
    ("one_hot_d", [ROWS, ON, OFF], np.eye(4, dtype=np.float32)[ROWS], {"depth": 4, "axis": -1}),
    ("mat_mul", [X, W, None], X @ W.T, {"transpose_x1": False, "transpose_x2": True}),
    ("conv2d", [IMAGE, FILTER, None], CONVOLVED, {"layout": "NHWC", "strides": [1, 2, 3, 1], "pads": [1, 2, 3, 0]}),
]


def run(name, inputs, *expected):
    outputs = [np.zeros(x.shape, x.dtype) for x in expected]
    Loaded(name, "kernel_meta")(*inputs, out=outputs)
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, wanted, rtol=1e-5, atol=1e-5)


def test_single_ops_come_back_oldest_first_and_compute_what_numpy_does():
    with Server() as server:
        assert server.ask("TBE/PRE") == "Success, using default build process num: 24"
        assert server.query("TBE/TUNE", "NO_TUNE") == "Success"
        for number, (op, inputs, output, attributes) in enumerate(CASES, 1):
            assert server.query("TBE/START", tbe_single(op, inputs, output, **attributes)) == str(number)
        assert [server.wait() for _ in CASES] == [(str(n + 1), "Success", "") for n in range(len(CASES))]
        assert server.wait() == ("-1", "Failed", "Failed")
    for op, inputs, output, _ in CASES:
        given = [x for group in inputs for x in (group if isinstance(group, list) else [group]) if x is not None]
        run(f"{op}_4242_0", given, output)
    assert not {"magic", "binFileName", "binFileSuffix", "blockDim"} & set(metadata("abs_4242_0", "kernel_meta"))


def fused_tensor(name, x):
    return {"name": name, "data_type": x.dtype.name, "shape": list(x.shape), "format": "ND", "output_index": 0}


def test_a_fused_kernel():
    """Laid out as by MindSpore 1.2: x is read twice, and the product is needed both inside and outside."""
    product = X @ W.T
    x, w, p = fused_tensor("x", X), fused_tensor("w", W), fused_tensor("p", product)
    e, s, t = fused_tensor("e", product), fused_tensor("s", product[:, :1]), fused_tensor("t", X)
    absent = {"name": "optional_0", "shape": "NULL"}
    again = {"name": "p_1", "output_index": 0, "shape": [], "data_type": "float32"}
    data = [{"type": "Data", "name": item["name"], "output_desc": [item]} for item in (x, w, absent, x)]
    computed = [
        {"func_name": "mat_mul", "input_desc": [x, w, absent], "output_desc": [p, again], "attr_desc": [False, True]},
        {"func_name": "tanh", "input_desc": [p], "output_desc": [e]},
        {"func_name": "reduce_sum_d", "input_desc": [e], "output_desc": [s], "attr_desc": [[1], True]},
        {"func_name": "mul", "input_desc": [s, x], "output_desc": [t]},
    ]
    with Server() as server:
        description = {"fusion_op": {"fusion_op_name": "te_fusion_1", "op_list": data + computed}}
        assert server.query("TBE/START", description) == "1"
        assert server.wait() == ("1", "Success", "")
    run("te_fusion_1", [X, W, X], product, np.tanh(product).sum(1, keepdims=True) * X)


def test_a_cast_to_bool_is_not_one_to_int8():
    x = np.array([0, 0.5, 2, -3, 256], np.float32)
    given, truth, back = fused_tensor("x", x), fused_tensor("t", x.astype(np.int8)), fused_tensor("y", x)
    ops = [
        {"type": "Data", "output_desc": [given]},
        {"func_name": "cast", "input_desc": [given], "output_desc": [truth], "attr_desc": [12]},
        {"func_name": "cast", "input_desc": [truth], "output_desc": [back], "attr_desc": [0]},
    ]
    with Server() as server:
        server.query("TBE/START", tbe_single("cast", [x], x != 0, name="single", dst_type=12))
        server.query("TBE/START", {"fusion_op": {"fusion_op_name": "fused", "op_list": ops}})
        assert [server.wait()[1] for _ in range(2)] == ["Success"] * 2
    run("single", [x], (x != 0).astype(np.int8))
    run("fused", [x], (x != 0).astype(np.float32))


def test_an_nchw_convolution_is_refused_even_if_its_shapes_would_fit():
    image, weights = np.zeros((1, 3, 3, 3), np.float32), np.zeros((3, 3, 3, 3), np.float32)
    with Server() as server:
        for layout, answer in [("NHWC", "True"), ("NCHW", "False")]:
            description = tbe_single("conv2d", [image, weights], image, layout=layout, pads=[1] * 4)
            assert server.query("SUPPORT", description) == answer


def test_failures_and_reset():
    with Server() as server:
        assert server.query("TBE/START", "{oops") == "-1"
        assert server.query("TBE/START", {"op": "akg"}) == "-1"
        assert server.query("TBE/START", tbe_single("mystery", [X], X)) == "1"
        assert server.query("TBE/START", tbe_single("abs", [X], X, name="../up")) == "2"
        assert server.wait() == ("1", "TBEException:ERROR:unsupported op: 'mystery'", "_")
        assert server.wait()[1].startswith("TBEException:ERROR:the kernel name '../up'")
        assert server.query("TBE/START", ABS) == "3"
        server.tell("TBE/RESET")
        assert server.wait() == ("-1", "Failed", "Failed")
        assert server.query("TBE/START", ABS) == "4"
    assert server.status == 0
    assert metadata("up", ".") is None


@pytest.mark.parametrize(("count", "reply"), [("3", "Success, using custom build process num: 3"), ("25", "('TBEExc")])
def test_the_process_count(count, reply):
    with Server(MS_BUILD_PROCESS_NUM=count) as server:
        assert server.ask("TBE/PRE").startswith(reply)


def test_tune_turns_the_tuner_on():
    x = RNG.standard_normal((256, 512), np.float32)
    with Server(KILN_LOG="info", KILN_CACHE_DIR="cache") as server:
        assert server.query("TBE/TUNE", "RL,GA") == "Success"
        server.query("TBE/START", tbe_single("reduce_max_d", [x], x[:, 0], axis=[1]))
        assert server.wait()[1] == "Success"
    assert any("that took" in line for line in server.log)
    run("reduce_max_d_4242_0", [x], x.max(1))


def test_format_and_support():
    def types(description):
        reply = json.loads(server.query("FORMAT", description))
        assert all(entry["format"].split(",") == ["ND"] * len(entry["dtype"].split(",")) for entry in reply.values())
        return {key: entry["dtype"].split(",") for key, entry in reply.items()}

    with Server() as server:
        assert types(tbe_single("exp", [X], X))["output0"] == ["float16", "float32", "float64", "bfloat16"]
        gathered = types(tbe_single("gather_v2_d", [X, ROWS], X[ROWS], axis=0))
        assert (gathered["input0"], set(gathered["input1"])) == (gathered["output0"], {"int32"})
        assert server.query("FORMAT", tbe_single("mystery", [X], X)) == ""
        assert server.query("FORMAT", tbe_single("add", [X, W], X)).startswith("TBEException: ")
        assert server.query("FORMAT", "{").startswith("TBEException: malformed JSON")
        assert server.query("SUPPORT", ABS) == "True"
        assert server.query("SUPPORT", tbe_single("exp", [ROWS], ROWS)) == "False"
        assert server.query("SUPPORT", tbe_single("mystery", [X], X)) == "False"
        assert server.query("SUPPORT", "[").startswith("TBEException")


def test_every_akg_op_has_a_tbe_name():
    table = (ROOT / "docs" / "akg.md").read_text().split("## Ops")[1].split("##")[0]
    ops = [op for row in table.strip().splitlines()[2:] for op in row.split("|")[2].strip().split(", ")]
    assert len(ops) > 70
    with Server() as server:
        for op in ops:
            name = re.sub("(?<=[a-z])(?=[A-Z])", "_", op).lower()
            assert server.query("FORMAT", tbe_single(name, [X], X)) != "", op
