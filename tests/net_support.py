"""The test service of tests/c/net_service.c."""

import json
import random

import grpc
import pytest

from kiln_ctypes import BUILD_DIR
from serve_support import PATIENCE, Server, wait_until

MIB = 1 << 20
Code = grpc.StatusCode
CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
SERVING, NOT_SERVING, SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x02", b"\x08\x03"


def noise(size):
    return random.Random(size).randbytes(size)


def field(number, payload):
    """A protobuf field of bytes, text or a message."""
    size, length = len(payload), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def failure(call, *arguments, **options):
    """The status and message of a gRPC call that must fail."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code(), caught.value.details()


class Service(Server):
    """With two seats for long work. It fails to stop cleanly if any of its budget is still out."""

    def __init__(self, *arguments):
        super().__init__("--threads", 2, *arguments, command=[BUILD_DIR / "net_service"])
        self.client = self.channel()

    def method(self, name):
        return self.client.unary_unary(f"/Test/{name}")

    def call(self, name, request=b"", **options):
        return self.method(name)(request, **{"timeout": PATIENCE} | options)

    def state(self):
        return json.loads(self.call("State"))

    def await_state(self, **wanted):
        wait_until(lambda: wanted.items() <= self.state().items())

    def await_use(self, low=0, high=MIB // 2):
        """By default, until the budget holds no more than a few connections."""
        wait_until(lambda: low <= self.state()["used"] <= high)


def running_service():
    with Service() as running:
        yield running
