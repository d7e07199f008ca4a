"""A client for kiln futhark-server, and Futhark's binary format written from its specification."""

import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx

from cli_support import KILN, difference_model
from onnx_support import Builder

DTYPES = {f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
DTYPES |= {f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)} | {"bool": np.dtype(bool)}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def type_of(array):
    return "[]" * array.ndim + NAMES[array.dtype]


def binary(*arrays):
    return b"".join(
        struct.pack(f"<cBB4s{x.ndim}q", b"b", 2, x.ndim, NAMES[x.dtype].rjust(4).encode(), *x.shape) + x.tobytes()
        for x in arrays
    )


def arrays_in(data):
    arrays = []
    while data:
        start = 7 + 8 * data[2]
        shape = struct.unpack(f"<{data[2]}q", data[7:start])
        arrays.append(np.frombuffer(data, DTYPES[data[3:7].decode().strip()], np.prod(shape, dtype=int), start))
        arrays[-1] = arrays[-1].reshape(shape)
        data = data[start + arrays[-1].nbytes :]
    return arrays


def stats_model():
    """The sum of each row of x[rows, columns], and the number of elements."""
    b = Builder()
    x = b.input("x", ["rows", "columns"])
    onnx.save(b.model(b.ReduceSum(x, [1], keepdims=0), b.Size(x)), "stats.onnx")
    return "stats.onnx"


class Client:
    def __init__(self, *arguments, **options):
        command = [KILN, "futhark-server", *arguments]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        assert self.read_reply() == []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self.process.communicate(timeout=60)[0] == b""
        assert self.process.returncode == 0

    def read_reply(self):
        lines = []
        while (line := self.process.stdout.readline()) != b"%%% OK\n":
            assert line, "the server has ended"
            lines.append(line.decode().removesuffix("\n"))
            assert lines[-1].isprintable()
        return lines

    def send(self, line):
        self.process.stdin.write((line.encode() if isinstance(line, str) else line) + b"\n")
        self.process.stdin.flush()
        return self.read_reply()

    def __call__(self, line):
        lines = self.send(line)
        assert "%%% FAILURE" not in lines, lines
        return lines

    def failure(self, line):
        lines = self.send(line)
        assert lines[-2:-1] == ["%%% FAILURE"], lines
        return lines[-1]

    def has(self, name):
        return "%%% FAILURE" not in self.send(f"type {name}")

    def put(self, name, array):
        Path("put.data").write_bytes(binary(array))
        self(f"restore put.data {name} {type_of(array)}")

    def get_bytes(self, names):
        self(f"store get.data {names}")
        return Path("get.data").read_bytes()

    def get(self, name):
        (array,) = arrays_in(self.get_bytes(name))
        return array

    def parse(self, text, kind):
        Path("text.data").write_bytes(text.encode() if isinstance(text, str) else text)
        self("clear")
        self(f"restore text.data v {kind}")
        return self.get("v")


def example_client(*arguments):
    """With the entry points difference and stats."""
    return Client(difference_model(["n"]), stats_model(), *arguments)
