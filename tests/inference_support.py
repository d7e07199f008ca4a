"""Small models, and a client of the Open Inference Protocol that writes its own protobuf and JSON."""

import http.client
import json
import struct
from collections import defaultdict

import ml_dtypes
import numpy as np
import onnx

from net_support import field
from onnx_support import Builder
from serve_support import PATIENCE, Server, wait_until

SERVICE = "/inference.GRPCInferenceService/"
TYPES = {"BOOL": np.bool_, "FP16": np.float16, "BF16": ml_dtypes.bfloat16, "FP32": np.float32, "FP64": np.float64}
TYPES |= {
    f"{sign}INT{bits}": np.dtype(f"{sign.lower()}int{bits}").type for sign in ("", "U") for bits in (8, 16, 32, 64)
}
DATATYPES = {dtype: name for name, dtype in TYPES.items()}


def save(builder, path, **outputs):
    """Gives each output its name."""
    for name, value in outputs.items():
        builder.nodes.append(onnx.helper.make_node("Identity", [value], [name]))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(builder.model(*outputs), path)


def save_scale(path, factor):
    """y = factor * x"""
    b = Builder()
    save(b, path, y=b.Mul(b.input("x", ["batch", 4]), float(factor)))


def save_pair(path):
    b = Builder()
    left, right = b.input("a", ["batch", 3]), b.input("b", ["batch", 3])
    save(b, path, sum=b.Add(left, right), difference=b.Sub(left, right))


def save_mirror(path):
    """Each type's input comes back as it was."""
    b = Builder()
    save(b, path, **{f"{name}_out": b.input(name, [name], dtype) for name, dtype in TYPES.items()})


def varint(number):
    number, encoded = number % 2**64, b""
    while number > 127:
        number, encoded = number >> 7, encoded + bytes([number & 127 | 128])
    return encoded + bytes([number])


def take_varint(data, at):
    number = shift = 0
    while True:
        number, shift, at = number | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return number, at


def fields(data):
    """A message's values, in a list for each field number."""
    found, at = defaultdict(list), 0
    while at < len(data):
        tag, at = take_varint(data, at)
        value, at = take_varint(data, at)
        if tag & 7 == 2:
            value, at = data[at : at + value], at + value
        found[tag >> 3].append(value)
    return found


def packed_sizes(parts):
    data, sizes, at = b"".join(parts), [], 0
    while at < len(data):
        size, at = take_varint(data, at)
        sizes.append(struct.unpack("q", struct.pack("Q", size))[0])
    return sizes


def grpc_tensor(name, datatype, shape, extra=b""):
    sizes = b"".join(map(varint, shape))
    return field(5, field(1, name.encode()) + field(2, datatype.encode()) + field(3, sizes) + extra)


def grpc_request(model, inputs, extra=b""):
    heads = b"".join(grpc_tensor(name, DATATYPES[x.dtype.type], x.shape) for name, x in inputs.items())
    return field(1, model.encode()) + extra + heads + b"".join(field(7, x.tobytes()) for x in inputs.values())


def grpc_outputs(response):
    message = fields(response)
    return {
        head[1][0].decode(): np.frombuffer(data, TYPES[head[2][0].decode()]).reshape(packed_sizes(head[3]))
        for head, data in zip(map(fields, message[5]), message[6], strict=True)
    }


def json_tensor(name, x):
    data = x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x
    return {"name": name, "datatype": DATATYPES[x.dtype.type], "shape": list(x.shape), "data": data.tolist()}


def http_outputs(headers, body):
    at = int(headers.get("inference-header-content-length", len(body)))
    outputs = {}
    for output in json.loads(body[:at])["outputs"]:
        dtype = TYPES[output["datatype"]]
        if "data" in output:
            array = np.array(output["data"], dtype)
        else:
            size = output["parameters"]["binary_data_size"]
            array, at = np.frombuffer(body[at : at + size], dtype), at + size
        outputs[output["name"]] = array.reshape(output["shape"])
    assert at == len(body)
    return outputs


class ModelServer(Server):
    """Is ready once it is made, unless `waits` is false."""

    def __init__(self, *arguments, waits=True, **options):
        super().__init__(*arguments, **options)
        self.client = self.channel()
        wait_until(lambda: not waits or self.call("ServerReady") == b"\x08\x01")

    def call(self, method, request=b""):
        return self.client.unary_unary(SERVICE + method)(request, timeout=PATIENCE)

    def infer(self, model, **inputs):
        return grpc_outputs(self.call("ModelInfer", grpc_request(model, inputs)))

    def request(self, verb, path, body=None, headers=None):
        """Returns the status, the headers and the body."""
        connection = http.client.HTTPConnection(self.http, timeout=PATIENCE)
        connection.request(verb, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        response = connection.getresponse()
        result = response.status, response.headers, response.read()
        connection.close()
        return result

    def json(self, path, body=None, status=200, headers=None):
        """A POST if there is a body."""
        got, _, reply = self.request("GET" if body is None else "POST", path, body, headers)
        assert got == status, reply
        return json.loads(reply)

    def post_infer(self, model, body, headers=None):
        status, *reply = self.request("POST", f"/v2/models/{model}/infer", body, headers)
        assert status == 200, reply
        return http_outputs(*reply)
