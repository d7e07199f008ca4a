"""Inference in each encoding of the Open Inference Protocol, and its refusals."""

import json
import struct

import numpy as np
import pytest

from cli_support import decay_model
from inference_support import (
    SERVICE,
    TYPES,
    ModelServer,
    fields,
    grpc_outputs,
    grpc_request,
    grpc_tensor,
    json_tensor,
    save,
    save_mirror,
    save_pair,
    varint,
)
from net_support import MIB, Code, failure, field
from onnx_support import Builder

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.full((2, 3), 0.5, np.float32)
LISTS = {"BOOL": 1, "INT8": 2, "INT16": 2, "INT32": 2, "INT64": 3, "UINT8": 4, "UINT16": 4, "UINT32": 4, "UINT64": 5}
LISTS |= {"FP32": 6, "FP64": 7}
JSON_SIZE = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_pair(folder / "pair.onnx")
    save_mirror(folder / "mirror.onnx")
    b = Builder()
    save(b, folder / "lookup.onnx", row=b.Gather(A, b.input("index", [], np.int64)))
    b = Builder()
    save(b, folder / "reduce.onnx", y=b.ReduceSum(b.input("x", [2, 3]), b.input("axes", [1], np.int64), keepdims=0))
    b = Builder()
    x = b.input("x", ["n", 1])
    table = b.Mul(x, b.Transpose(x))
    save(b, folder / "outer.onnx", y=b.ReduceMax(b.MatMul(table, table), keepdims=0))
    b = Builder()
    save(b, folder / "softmax.onnx", y=b.Softmax(b.input("x", ["rows", "columns"])))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        decay_model(0.5)
    with ModelServer(folder, "--memory", 256) as running:
        yield running


def any_bits(count, seed=0):
    """Every type's extremes and specials turn up among random bit patterns, or are put first."""
    rng, arrays = np.random.default_rng(seed), {}
    for name, dtype in TYPES.items():
        x = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype).copy()
        if name == "BOOL":
            x = x.view(np.uint8) > 127
        elif "INT" in name:
            x[:2] = [np.iinfo(dtype).min, np.iinfo(dtype).max][:count]
        else:
            x[:4] = [-0.0, np.inf, -np.inf, 1.0][:count]
            with np.errstate(invalid="ignore"):
                x[np.isnan(x)] = np.nan
        arrays[name] = x
    return arrays


def assert_mirrored(outputs, inputs):
    assert list(outputs) == [f"{name}_out" for name in TYPES]
    for name, x in inputs.items():
        assert (outputs[f"{name}_out"].dtype, outputs[f"{name}_out"].shape) == (x.dtype, x.shape)
        assert outputs[f"{name}_out"].tobytes() == x.tobytes(), name


def binary_body(inputs, as_text=(), **members):
    heads = [json_tensor(name, x) for name, x in inputs.items()]
    for head in heads:
        if head["name"] not in as_text:
            head["parameters"] = {"binary_data_size": inputs[head["name"]].nbytes}
            del head["data"]
    text = json.dumps({"inputs": heads} | members).encode()
    return text + b"".join(x.tobytes() for name, x in inputs.items() if name not in as_text), {JSON_SIZE: len(text)}


def typed_contents(name, x, packed):
    number = LISTS[name]
    values = [value.tobytes() if name.startswith("FP") else varint(int(value)) for value in x]
    if packed:
        return field(number, b"".join(values[:3])) + field(number, b"".join(values[3:]))
    tag = bytes([number << 3 | {"FP32": 5, "FP64": 1}.get(name, 0)])
    return b"".join(tag + value for value in values)


@pytest.mark.parametrize("count", [0, 1, 7, 20_001])
def test_every_type_survives_every_encoding(server, count):
    inputs = dict(reversed(any_bits(count).items()))
    assert_mirrored(server.infer("mirror", **inputs), inputs)
    for as_text in ([], list(TYPES), ["INT8", "FP32", "UINT64"]):
        for binary in (False, True):
            body = binary_body(inputs, as_text, parameters={"binary_data_output": binary})
            assert_mirrored(server.post_infer("mirror", *body), inputs)


@pytest.mark.parametrize("packed", [False, True])
def test_typed_contents(server, packed):
    inputs = {name: x if name in LISTS else x[:0] for name, x in any_bits(500).items()}
    request = field(1, b"mirror")
    for name, x in inputs.items():
        request += grpc_tensor(name, name, x.shape, field(5, typed_contents(name, x, packed)) if x.size else b"")
    assert_mirrored(grpc_outputs(server.call("ModelInfer", request)), inputs)


def test_floats_are_printed_briefly_and_exactly(server):
    inputs = any_bits(0)
    powers = np.concatenate([10.0 ** np.arange(-45, 39), 2.0 ** np.arange(-149, 128)]).astype(np.float32)
    inputs["FP32"] = np.concatenate(
        [any_bits(300_000, 1)["FP32"], powers, *(np.nextafter(powers, t) for t in (0, 3e38))]
    )
    inputs["FP16"] = np.arange(0x7C01, dtype=np.uint16).view(np.float16)
    assert_mirrored(server.post_infer("mirror", *binary_body(inputs)), inputs)
    inputs = any_bits(0) | {"FP32": np.float32([0.1, 1, 100, 1e-4, 1.5e-5, 16777216, 1e9, -2.5, np.nan])}
    inputs["FP64"] = np.array([0.1, 3, 1e300])
    text = server.request("POST", "/v2/models/mirror/infer", *binary_body(inputs))[2]
    assert b"[0.1,1.0,100.0,0.0001,1.5e-5,16777216.0,1e9,-2.5,NaN]" in text
    assert b"[0.1,3.0,1e+300]" in text


def test_json_may_be_flat_nested_indented_or_in_any_order(server):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 400, 3)).astype(np.float32)
    flat = json_tensor("b", b) | {"data": b.ravel().tolist()}
    request = {"id": 'a "data": [é\\', "inputs": [dict(reversed(flat.items())), json_tensor("a", a)], "outputs": None}
    for prefix, options in [("", {}), ("\ufeff", {"indent": "\t"}), ("", {"separators": (" , ", " : ")})]:
        reply = server.json("/v2/models/pair/versions/1/infer", (prefix + json.dumps(request, **options)).encode())
        assert (reply["id"], reply["model_name"], reply["model_version"]) == (request["id"], "pair", "1")
        assert [output["name"] for output in reply["outputs"]] == ["sum", "difference"]
        np.testing.assert_array_equal(np.float32(reply["outputs"][1]["data"]), (a - b).ravel())


def test_outputs_come_as_asked(server):
    wanted = [{"name": "difference", "parameters": {"binary_data": True}}, {"name": "sum"}]
    status, headers, body = server.request(
        "POST", "/v2/models/pair/infer", *binary_body({"a": A, "b": B}, outputs=wanted)
    )
    assert (status, body[int(headers[JSON_SIZE]) :]) == (200, (A - B).tobytes())
    assert json.loads(body[: int(headers[JSON_SIZE])])["outputs"][1]["data"] == (A + B).ravel().tolist()
    extra = field(3, b"id 7") + field(6, field(1, b"difference"))
    response = server.call("ModelInfer", grpc_request("pair", {"b": B, "a": A}, extra))
    assert [fields(response)[number] for number in (1, 2, 3, 6)] == [[b"pair"], [b"1"], [b"id 7"], [(A - B).tobytes()]]


def test_large_tensors(server):
    a, b = np.random.default_rng(0).normal(size=(2, MIB, 3)).astype(np.float32)
    np.testing.assert_array_equal(server.infer("pair", a=a, b=b)["difference"], a - b)


def test_a_body_may_be_a_bare_tensor(server):
    assert server.post_infer("outer", np.float32([1, 2]).tobytes(), {JSON_SIZE: 0})["y"] == 20
    assert "input 'x'" in server.json("/v2/models/outer/infer", b"12345", 400, {JSON_SIZE: 0})["error"]
    assert "one input" in server.json("/v2/models/pair/infer", b"1234", 400, {JSON_SIZE: 0})["error"]


def test_scalars_specialisations_and_fake_outputs(server):
    for index in (np.array(1), np.array([1])):
        np.testing.assert_array_equal(server.infer("lookup", index=index)["row"], A[1])
    assert failure(server.infer, "lookup", index=np.array(2))[0] == Code.OUT_OF_RANGE
    for axis in (0, 1, 0):
        np.testing.assert_array_equal(server.infer("reduce", x=A, axes=np.array([axis]))["y"], A.sum(axis))
    assert server.infer("decay", w=np.ones(4, np.float32))["fake"].tolist() == [0] * 4


def test_intermediates_count_against_the_budget(server):
    code, message = failure(server.infer, "outer", x=np.ones((10_000, 1), np.float32))
    assert (code, "intermediate" in message) == (Code.RESOURCE_EXHAUSTED, True)


def test_an_empty_tensor_cannot_ask_for_endless_work(server):
    assert server.infer("softmax", x=np.empty((100_000, 0), np.float32))["y"].shape == (100_000, 0)
    code, message = failure(server.infer, "softmax", x=np.empty((10**15, 0), np.float32))
    assert (code, "input 'x' is empty" in message) == (Code.RESOURCE_EXHAUSTED, True)


GOOD_A = grpc_tensor("a", "FP32", [2, 3])
BAD_INPUTS = [
    ("c", "FP32", [2, 3], 24, "there is no input 'c'; the model has 'a', 'b'"),
    ("a", "FP32", [2, 3], 24, "input 'a': it is given twice"),
    ("b", "INT32", [2, 3], 24, "input 'b': expected the datatype FP32, got 'INT32'"),
    ("b", "BYTES", [2, 3], 24, "input 'b': expected the datatype FP32"),
    ("b", "FP32", [3, 2], 24, "input 'b': expected float32[batch, 3]"),
    ("b", "FP32", [6], 24, "input 'b': expected float32[batch, 3], got float32[6]"),
    ("b", "FP32", [1, 3], 12, "input 'b': expected float32[batch, 3] with batch = 2 (from input 'a')"),
    ("b", "FP32", [2, 3], 23, "input 'b': its shape takes 24 bytes of FP32, got 23"),
    ("b", "FP32", [2, 3], 28, "input 'b': its shape takes 24 bytes of FP32, got 28"),
    ("b", "FP32", [-1, 3], 24, "input 'b': its shape has a negative size"),
    ("b", "FP32", [2**32, 2**32], 0, "input 'b': its shape has"),
    ("b", "FP32", [1] * 17, 4, "input 'b': its rank is 17"),
]


@pytest.mark.parametrize(("name", "datatype", "shape", "size", "words"), BAD_INPUTS)
def test_a_wrong_input_is_named_by_both_protocols(server, name, datatype, shape, size, words):
    request = (
        field(1, b"pair") + GOOD_A + grpc_tensor(name, datatype, shape) + field(7, bytes(24)) + field(7, bytes(size))
    )
    code, message = failure(server.call, "ModelInfer", request)
    assert (code, words in message) == (Code.INVALID_ARGUMENT, True), message
    bad = {"name": name, "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": size}}
    text = json.dumps({"inputs": [json_tensor("a", A), bad]}).encode()
    assert server.json("/v2/models/pair/infer", text + bytes(size), 400, {JSON_SIZE: len(text)})["error"] == message


def test_bad_grpc_requests(server):
    def typed(name, shape, contents):
        return field(1, b"mirror") + grpc_tensor(name, name, shape, field(5, contents))

    pair = grpc_request("pair", {"a": A, "b": B})
    shared_memory = field(4, field(1, b"shared_memory_region"))
    for request, status, words in [
        (grpc_request("none", {}), Code.NOT_FOUND, "there is no model 'none'"),
        (pair + field(2, b"2"), Code.NOT_FOUND, "no version '2'"),
        (grpc_request("pair", {"a": A}), Code.INVALID_ARGUMENT, "input 'b' is missing"),
        (pair + field(6, field(1, b"product")), Code.INVALID_ARGUMENT, "no output 'product'"),
        (pair + field(6, field(1, b"sum")) * 2, Code.INVALID_ARGUMENT, "output 'sum' is asked for twice"),
        (pair + field(7, b""), Code.INVALID_ARGUMENT, "3 entries, for 2 inputs"),
        (pair + grpc_tensor("c", "FP32", []), Code.INVALID_ARGUMENT, "input 'c': either every input"),
        (pair + field(3, b"\xff"), Code.INVALID_ARGUMENT, "not UTF-8"),
        (pair[:-1], Code.INVALID_ARGUMENT, "truncated"),
        (field(1, b"pair") + grpc_tensor("a", "FP32", [], shared_memory), Code.UNIMPLEMENTED, "shared_memory_region"),
        (pair + field(6, field(1, b"sum") + field(2, field(1, b"classification"))), Code.UNIMPLEMENTED, "output 'sum'"),
        (typed("INT8", [1], field(2, varint(128))), Code.INVALID_ARGUMENT, "element 0, 128, does not fit INT8"),
        (typed("UINT16", [1], field(4, varint(65536))), Code.INVALID_ARGUMENT, "does not fit UINT16"),
        (typed("INT32", [2], field(2, bytes(3))), Code.INVALID_ARGUMENT, "2 elements, and int_contents has 3"),
        (typed("FP32", [2], field(7, struct.pack("2d", 1, 2))), Code.INVALID_ARGUMENT, "fp32_contents has 0"),
        (typed("FP32", [2], field(6, bytes(7))), Code.INVALID_ARGUMENT, "damaged"),
        (typed("FP32", [2**40], field(6, bytes(8))), Code.INVALID_ARGUMENT, "its data has fewer"),
    ]:
        code, message = failure(server.call, "ModelInfer", request)
        assert (code, words in message) == (status, True), message


def test_bad_json_requests(server):
    def refusal(model, datatype, shape, data):
        name = "a" if model == "pair" else datatype
        body = f'{{"inputs": [{{"name": "{name}", "datatype": "{datatype}", "shape": {shape}, "data": {data}}}]}}'
        message = server.json(f"/v2/models/{model}/infer", body.encode(), 400)["error"]
        assert f"input '{name}': " in message
        return message

    long_row = "1, " * 99
    for shape, data, words in [
        ([2, 3], "[1, 2, 3, 4, 5]", "has 5 items, where its shape says 6"),
        ([2, 3], "[1, 2, 3, 4, 5, 6, 7]", "more than the 6"),
        ([2, 3], f"[{long_row}1]", "more than the 6"),
        ([2, 3], "[[1, 2], [3, 4], [5, 6]]", "has 2 items, where its shape says 3"),
        ([2, 3], "[[1, 2, 3], 4, 5, 6]", "neither flat nor nested"),
        ([2, 3], "[" * 5000 + "]" * 5000, "neither flat nor nested"),
        ([2, 3], "[1, 2, 3, 4, 5 6]", "lacks a comma"),
        ([2, 3], "[1, 2, 3, 4, 5, ]", "element 5, ''"),
        ([40, 3], f"[{long_row}null, {long_row}1]", "element 99, 'null'"),
        ([1, 3], '[1, "2", 3]', "element 1"),
        ([1, 3], "[1, 0x2, 3]", "element 1"),
        ([1, 3], "[1, 1e39, 3]", "'1e39', does not fit FP32"),
        ([1, 3], '"0+5"', "'data' must be an array"),
        ([1.0, 3], "[1, 2, 3]", "'shape' must be an array of integers"),
        ([10**12, 3], "[1]", "its data has fewer"),
    ]:
        assert words in refusal("pair", "FP32", shape, data)
    for datatype, word in [("INT8", "128"), ("UINT8", "-1"), ("INT64", "1.5"), ("UINT64", 2**64), ("BOOL", "2")]:
        assert f"'{word}', does not fit {datatype}" in refusal("mirror", datatype, [1], f"[{word}]")

    body, headers = binary_body({"a": A, "b": B})
    for data, extra, words in [
        (b"", {}, "JSON"),
        (b'{"inputs": [{"data": [1, 2', {}, "malformed JSON"),
        (b"[]", {}, "an array 'inputs'"),
        (b'{"inputs": [7]}', {}, "'name' must be a string"),
        (body[:-1], headers, "input 'b': 'binary_data_size' is 24, but only 23"),
        (body + b"x", headers, "belong to no input"),
        (body, {JSON_SIZE: len(body) + 1}, JSON_SIZE),
        (body, {JSON_SIZE: "-1"}, JSON_SIZE),
    ]:
        assert words in server.json("/v2/models/pair/infer", data, 400, extra)["error"]


def test_damaged_requests_get_an_answer_and_leak_nothing(server):
    rng = np.random.default_rng(3)
    inputs = any_bits(30)
    text = json.dumps({"inputs": [json_tensor(name, x) for name, x in inputs.items()]}).encode()
    stream = server.client.stream_stream(SERVICE + "ModelStreamInfer")

    def damage(clean, alphabet):
        data = bytearray(clean)
        for at in rng.integers(len(data), size=2):
            data[at : at + rng.integers(3)] = [rng.choice(alphabet)]
        return bytes(data)

    for _ in range(300):
        assert server.request("POST", "/v2/models/mirror/infer", damage(text, list(b'[]{},:"\\-e0 ')))[0] in (200, 400)
    assert len(list(stream(damage(grpc_request("mirror", inputs), 256) for _ in range(1000)))) == 1000
    metrics = server.request("GET", "/metrics")[2].decode()
    assert int(metrics.split("\nkiln_memory_used_bytes ")[1].split()[0]) < MIB


def test_a_stream_answers_in_order_and_outlives_its_errors(server):
    stream = server.client.stream_stream(SERVICE + "ModelStreamInfer")
    sizes = [100_000, 1, -1, 30_000, 2] * 4
    requests = [
        grpc_request("pair", {"a": np.ones((abs(n), 3), "f"), "b": np.ones((max(n, 0), 3), "f")}, field(3, b"%d" % i))
        for i, n in enumerate(sizes)
    ]
    logged = server.log.count("\n")
    for i, (size, reply) in enumerate(zip(sizes, map(fields, stream(iter(requests))), strict=True)):
        assert fields(reply[2][0])[3] == [b"%d" % i]
        if size < 0:
            assert b"input 'b'" in reply[1][0]
        else:
            np.testing.assert_array_equal(grpc_outputs(reply[2][0])["sum"], np.full((size, 3), 2))
    assert server.log.count("\n") == logged + 4
    replies = stream(iter(requests), metadata=[("triton_grpc_error", "true")])
    assert [bool(next(replies)) for _ in range(2)] == [True, True]
    assert failure(next, replies)[0] == Code.INVALID_ARGUMENT
