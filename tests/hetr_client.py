"""A HeTr client on grpcio, and graphs written as nGraph-python serialises them."""

import struct
import subprocess
import uuid
from functools import cache

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

from kiln_ctypes import ROOT

DTYPES = ["float32", "float16", "float64", "uint8", "uint16", "uint32", "int8", "int16", "int32", "int64"]
DATA, CONTROL, CONTAINER, OTHER = range(4)
DEADLINE = 120


@cache
def message_classes():
    folder = ROOT / "src" / "import" / "hetr"
    schema = subprocess.check_output(["protoc-c", "-o/dev/stdout", f"-I{folder}", "hetr.proto"])
    return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(schema).file)


def message(kind, /, **fields):
    return message_classes()[f"hetr.{kind}"](**fields)


def parse(kind, data):
    return message_classes()[f"hetr.{kind}"].FromString(data)


def frames(body):
    """The messages in a recorded gRPC body."""
    found = []
    while body:
        end = 5 + struct.unpack(">I", body[1:5])[0]
        found.append(body[5:end])
        body = body[end:]
    return found


# ---- Values ----


class Axis(str):
    """Such as "N:4", as an attribute."""

    def fields(self):
        name, length = self.split(":")
        return {"name": name, "length": int(length)}


class Axes(str):
    """Such as "N:4 F:3", as an attribute."""


def shape_of(axes):
    return tuple(int(axis.split(":")[1]) for axis in axes.split())


def tensor_fields(array):
    return {"info": {"dtype": DTYPES.index(array.dtype.name), "shape": array.shape}, "data": array.tobytes()}


def scalar_fields(value):
    if isinstance(value, Axis):
        return {"axis": value.fields()}
    if isinstance(value, slice):
        bounds = {"start": value.start, "stop": value.stop, "step": value.step}
        return {"slice_val": {key: {"value": bound} for key, bound in bounds.items() if bound is not None}}
    if isinstance(value, dict):
        entries = value | {"_ngraph_map_sentinel_": ""}
        return {"map_val": {"map": [{"key": key, "value": scalar_fields(item)} for key, item in entries.items()]}}
    if value is None:
        return {"null_val": True}
    return {{bool: "bool_val", int: "int_val", float: "double_val", str: "string_val"}[type(value)]: value}


def value_fields(value):
    if isinstance(value, Axes):
        return {"axes": {"axes": [Axis(axis).fields() for axis in value.split()]}}
    if isinstance(value, list):
        return {"repeated_scalar": {"val": [scalar_fields(item) for item in value or ["_ngraph_iter_sentinel_"]]}}
    return {"tensor": tensor_fields(value)} if isinstance(value, np.ndarray) else {"scalar": scalar_fields(value)}


def array_of(value):
    if value.HasField("scalar"):
        assert value.scalar.null_val
        return None
    return np.frombuffer(value.tensor.data, DTYPES[value.tensor.info.dtype]).reshape(tuple(value.tensor.info.shape))


def feed_request(computation, *values):
    return message("FeedInputRequest", comp_id=computation, values=map(value_fields, values)).SerializeToString()


# ---- Graphs ----


class Graph:
    """Each op is its message. `placement` is metadata for the ops that are added while it is set."""

    def __init__(self):
        self.ops, self.edges, self.placement = [], [], {}

    def op(self, kind, *operands, axes=None, dtype="float32", after=(), links=None, **attributes):
        attributes |= {f"_ngraph_metadata_{key}": value for key, value in self.placement.items()}
        if axes is not None:
            attributes["_axes"] = Axes(axes)
        op = message(
            "Op",
            uuid={"uuid": uuid.uuid4().bytes},
            name=f"{kind}_{len(self.ops)}",
            op_type=kind,
            dtype=DTYPES.index(dtype),
            attrs=[{"key": key, "value": value_fields(value)} for key, value in attributes.items()],
        )
        self.ops.append(op)
        for operand in operands:
            self.edge(DATA, operand, op)
        for prerequisite in after:
            self.edge(CONTROL, op, prerequisite)
        for name, target in (links or {}).items():
            self.edge(OTHER, op, target, _ngraph_attribute=name)
        return op

    def edge(self, kind, source, target, **attributes):
        entries = [{"key": key, "value": {"scalar": scalar_fields(value)}} for key, value in attributes.items()]
        self.edges.append(message("Edge", edge_type=kind, from_uuid=source.uuid, to_uuid=target.uuid, attrs=entries))

    def storage(self, axes, initial=None, dtype="float32", **flags):
        return self.op("AssignableTensorOp", axes=axes, dtype=dtype, initial_value=initial, **flags)

    def read(self, storage, after=()):
        return self.op("TensorValueOp", links={"_tensor": storage}, after=after)

    def placeholder(self, axes, dtype="float32"):
        return self.read(self.storage(axes, None, dtype, _is_placeholder=True, _is_input=True, _is_persistent=True))

    def variable(self, axes, initial, dtype="float32"):
        """Its storage."""
        return self.storage(axes, initial, dtype, _is_trainable=True, _is_input=True, _is_persistent=True)

    def constant(self, axes, value):
        """Broadcast, if it is a number."""
        if isinstance(value, np.ndarray):
            return self.read(self.storage(axes, value, value.dtype.name, _is_constant=True, _is_persistent=True))
        return self.op("BroadcastOp", self.constant("", np.array(value, np.float32)), axes=axes)

    def upload(self, returns, placeholders=()):
        """The stream's messages. Users come before their operands, ten ops at a time."""
        ops = self.ops[::-1]
        first = message("ComputationRequest", edges=self.edges, returns=returns, placeholders=placeholders)
        rest = [message("ComputationRequest", ops=ops[i : i + 10]) for i in range(0, len(ops), 10)]
        return [part.SerializeToString() for part in [first, *rest]]


# ---- Calls ----


class RefusedError(Exception):
    """The error in a reply."""


def checked(data):
    reply = parse("Reply", data)
    if not reply.status:
        raise RefusedError(reply.message)
    assert not reply.message
    return reply


class Client:
    def __init__(self, channel, session=None):
        self.channel, self.metadata = channel, [("kiln-session", session)] if session else []

    def start(self, method, request=b"", timeout=DEADLINE):
        """Returns the future of the reply's bytes. The request of Computation is a list."""
        if method == "Computation":
            stub, request = self.channel.stream_unary("/Hetr/Computation"), iter(request)
        else:
            stub = self.channel.unary_unary(f"/Hetr/{method}")
        return stub.future(request, timeout=timeout, metadata=self.metadata)

    def call(self, method, request=b""):
        return self.start(method, request).result()

    def build(self, kind="cpu0"):
        checked(
            self.call("BuildTransformer", message("BuildTransformerRequest", transformer_type=kind).SerializeToString())
        )
        return self

    def compile(self, parts):
        reply = parse("ComputationReply", self.call("Computation", parts))
        if reply.comp_id < 0:
            raise RefusedError(reply.message)
        return reply.comp_id

    def results(self, computation):
        request = message("GetResultsRequest", comp_id=computation).SerializeToString()
        return [array_of(value) for value in checked(self.call("GetResults", request)).results]

    def run(self, computation, *values):
        checked(self.call("FeedInput", feed_request(computation, *values)))
        return self.results(computation)

    def evaluate(self, graph, returns, feeds=()):
        """`feeds` are pairs of a placeholder and its value."""
        computation = self.compile(graph.upload(returns, [placeholder for placeholder, _ in feeds]))
        return self.run(computation, *(value for _, value in feeds))

    def close(self):
        checked(self.call("CloseTransformer"))
