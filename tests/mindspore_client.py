"""Plays MindSpore's part: talks to the build server, and loads and calls the kernels that it writes."""

import ctypes
import hashlib
import json
import os
import select
import subprocess
from ctypes import CFUNCTYPE, POINTER, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

from cli_support import KILN

FOLDER = Path("akg_kernel_meta")
V2_SCRIPT = "kernel_build_server_akg_v2.py"
PATIENCE = 120  # Seconds, after which a silent server fails the test.
LIBC = ctypes.CDLL(None)
LIBC.malloc.restype, LIBC.malloc.argtypes, LIBC.free.argtypes = c_void_p, [c_size_t], [c_void_p]


def line_of(request):
    return json.dumps(request, separators=(",", ":"), sort_keys=True) if isinstance(request, dict) else str(request)


class Server:
    """A running `kiln build-server`. Once it has been closed, `log` has the lines of its stderr."""

    def __init__(self, *script_and_python, **environment):
        (their_in, self.requests), (self.replies, their_out) = os.pipe(), os.pipe()
        self.stderr = os.fdopen(os.memfd_create("stderr"), "w+")
        command = [KILN, "build-server", str(their_in), str(their_out), *script_and_python]
        self.process = subprocess.Popen(
            command, pass_fds=[their_in, their_out], stderr=self.stderr, env=os.environ | environment
        )
        os.close(their_in)
        os.close(their_out)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.requests)
        try:
            self.status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            os.close(self.replies)
        with self.stderr:
            self.stderr.seek(0)
            self.log = self.stderr.read().splitlines()

    def send(self, data):
        with open(self.requests, "wb", closefd=False) as pipe:
            pipe.write(data)

    def receive(self):
        """The next reply as it was sent, or nothing if the server has ended."""
        reply = b""
        while not reply.endswith(b"\n"):
            assert select.select([self.replies], [], [], PATIENCE)[0], "the server is silent"
            if not (piece := os.read(self.replies, 4096)):
                break
            reply += piece
        return reply

    def ask(self, request):
        self.send(line_of(request).encode())
        self.send(b"\n")
        reply = self.receive().decode()
        assert reply.startswith("[~]")
        assert not set(reply[:-1]) & set(" \r\n")
        return reply[3:-1].replace("[SP]", " ").replace("[LF]", "\n")

    def tell(self, *requests):
        for request in requests:
            assert self.ask(request) == "ACK"

    def build(self, *kernels, workers=16, seconds=300, platform="default", **attributes):
        self.tell("AKG/START", workers, seconds, *filter(None, [platform]))
        if attributes:
            self.tell("AKG/ATTR", attributes)
        self.tell("AKG/DATA", *kernels)
        assert self.ask("AKG/WAIT") == "True"

    def query(self, command, description):
        self.tell(command)
        return self.ask(description)

    def wait(self):
        self.tell("TBE/WAIT")
        return tuple(self.ask("CONTINUE") for _ in range(3))


def metadata(name, folder=FOLDER):
    """None unless MindSpore would count the kernel as built."""
    path = Path(folder) / f"{name}.json"
    if not path.exists():
        return None
    found = json.loads(path.read_text())
    assert found["kernelName"] == f"{name}_kernel"
    assert found["sha256"] == hashlib.sha256(path.with_suffix(".so").read_bytes()).hexdigest()
    return found


def pointers(addresses):
    return (c_void_p * len(addresses))(*addresses)


class Loaded:
    """A kernel behind dlopen(). `abi` is "akg", "static" or "dynamic". It is called like a kiln_ctypes.Module."""

    def __init__(self, name, folder=FOLDER, abi="akg", threads=3):
        assert metadata(name, folder)
        library = ctypes.CDLL(str(Path(folder, f"{name}.so").absolute()), os.RTLD_LAZY | os.RTLD_LOCAL)
        self.function = library[f"{name}_kernel" if abi == "akg" else name]
        self.function.restype = None
        self.abi, self.threads = abi, threads
        self.launches, self.blocks, self.allocations, self.has_memory = 0, {}, 0, True

    def run_tasks(self, task, count, *arguments):
        self.launches += 1
        for number in reversed(range(count)):
            CFUNCTYPE(c_int, c_int, c_int, *[c_void_p] * len(arguments))(task)(number, count, *arguments)
        return 0

    def allocate(self, size):
        """Aligned to 16 bytes, and never to 32."""
        if not self.has_memory:
            return None
        block = LIBC.malloc(size + 16)
        self.allocations += 1
        self.blocks[block | 16] = block
        return block | 16

    def __call__(self, *inputs, out):
        arrays = [*inputs, *out]
        data = [x.ctypes.data for x in arrays]
        if self.abi == "akg":
            callbacks = [
                CFUNCTYPE(c_int, c_void_p, c_void_p, c_int)(lambda task, x, _: self.run_tasks(task, self.threads, x)),
                CFUNCTYPE(c_void_p, c_size_t)(self.allocate),
                CFUNCTYPE(None, c_void_p)(lambda address: LIBC.free(self.blocks.pop(address))),
            ]
            table = pointers([ctypes.cast(callback, c_void_p) for callback in callbacks])
            self.function(pointers([ctypes.addressof(table), *data]))
        elif self.abi == "static":
            launch = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_int)(
                lambda task, x, extra, count: self.run_tasks(task, count, x, extra)
            )
            self.function(pointers([ctypes.cast(launch, c_void_p)]), ctypes.byref(c_int(self.threads)), pointers(data))
        else:
            length = 1 + 2 * max(x.ndim for x in arrays)
            meta = [(c_int64 * length)(0, *x.shape, *(step // x.itemsize for step in x.strides)) for x in arrays]
            self.function(pointers(data), (POINTER(c_int64) * len(meta))(*meta))
        assert not self.blocks, "memory was not released"


def misaligned(x):
    """A copy that starts one element past a multiple of 64 bytes."""
    room = np.empty(x.nbytes + 128, np.uint8)
    start = -room.ctypes.data % 64 + x.itemsize
    copy = room[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


# ---- TBE's descriptions ----


def tbe_tensor(name, x, layout):
    dtype = "int8" if x.dtype == bool else x.dtype.name
    shape = list(x.shape) or [1]
    return {"name": name, "dtype": dtype, "format": layout, "shape": shape, "ori_shape": shape, "valid": True}


def tbe_single(op, inputs, output, name=None, layout="NCHW", **attributes):
    """`inputs` and `output` are arrays like the tensors. None is an absent input, and a list a group."""
    groups = [x if isinstance(x, list) else [x] for x in inputs]
    absent = {"name": "bias", "valid": False}
    info = {
        "name": op,
        "kernel_name": name or f"{op}_4242_0",
        "inputs": [[absent if x is None else tbe_tensor("x", x, layout) for x in group] for group in groups],
        "outputs": [[tbe_tensor("y", output, layout)]],
        "attrs": [{"name": key, "valid": True, "value": value} for key, value in attributes.items()] or None,
    }
    return {"platform": "TBE", "SocInfo": {"socVersion": "Ascend910"}, "impl_path": "", "op_info": info}
