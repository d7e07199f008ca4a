"""The CUDA driver and tools for the tests.

The driver is the stand-in of tests/c/cuda, which interprets PTX, unless KILN_TEST_GPU=1 asks for the real one.
"""

import contextlib
import ctypes as c
import functools
import importlib.util
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kiln_ctypes import BUILD_DIR

IS_REAL = os.environ.get("KILN_TEST_GPU") == "1"
MOCK_FOLDER = BUILD_DIR / "mock"
only_emulated = pytest.mark.skipif(IS_REAL, reason="it needs the stand-in for the driver")


def find_toolkit():
    """NVIDIA's Python packages, or else an installed toolkit."""
    package = importlib.util.find_spec("nvidia")
    folders = [Path(folder) / "cu13" for folder in (package and package.submodule_search_locations) or []]
    return next((f for f in folders if (f / "nvvm").is_dir()), Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")))


TOOLKIT = find_toolkit()
os.environ["CUDA_HOME"] = str(TOOLKIT)  # Kiln's workers find libdevice there.
# For programs that a test starts.
DRIVER_ENVIRONMENT = {} if IS_REAL else {"LD_LIBRARY_PATH": str(MOCK_FOLDER)}


@functools.cache
def driver():
    """Kiln finds the stand-in by its name once it is loaded."""
    library = c.CDLL("libcuda.so.1" if IS_REAL else str(MOCK_FOLDER / "libcuda.so.1"))
    assert library.cuInit(0) == 0, "the CUDA driver does not start"
    return library


def cuda(name, *args, device=0):
    """Calls the driver in a device's primary context."""
    library, context, reason = driver(), c.c_void_p(), c.c_char_p()
    assert library.cuDevicePrimaryCtxRetain(c.byref(context), device) == 0
    assert library.cuCtxPushCurrent_v2(context) == 0
    result = getattr(library, name)(*args)
    library.cuGetErrorString(result, c.byref(reason))
    library.cuCtxPopCurrent_v2(c.byref(context))
    assert result == 0, f"{name}: {reason.value}"


def new_stream(device=0):
    stream = c.c_void_p()
    cuda("cuStreamCreate", c.byref(stream), 1, device=device)  # It does not wait for the default stream.
    return stream.value


class DeviceMemory:
    """An allocation of its own, so that any stray access is outside it."""

    def __init__(self, size, device=0):
        self.size, self.device, self.handle = size, device, c.c_uint64()
        cuda("cuMemAlloc_v2", c.byref(self.handle), c.c_size_t(max(size, 1)), device=device)
        self.address = self.handle.value

    @classmethod
    def of(cls, array, device=0):
        memory = cls(array.nbytes, device)
        memory.write(array)
        return memory

    def __del__(self):
        cuda("cuMemFree_v2", self.handle, device=self.device)

    def write(self, array, offset=0, stream=None, wait=True):
        data = array.tobytes()
        to = c.c_uint64(self.address + offset)
        cuda("cuMemcpyHtoDAsync_v2", to, data, c.c_size_t(len(data)), c.c_void_p(stream), device=self.device)
        if wait:
            cuda("cuStreamSynchronize", c.c_void_p(stream), device=self.device)

    def read(self, shape, dtype, offset=0, stream=None):
        return read_device(self.address + offset, shape, dtype, stream, self.device)


def read_device(address, shape, dtype, stream=None, device=0):
    """Waits for that stream alone."""
    array = np.empty(shape, dtype)
    if array.size:
        to, size = c.c_void_p(array.ctypes.data), c.c_size_t(array.nbytes)
        cuda("cuMemcpyDtoHAsync_v2", to, c.c_uint64(address), size, c.c_void_p(stream), device=device)
    cuda("cuStreamSynchronize", c.c_void_p(stream), device=device)
    return array


class Traffic(c.Structure):
    _fields_ = tuple(
        (name, c.c_uint64) for name in ("global_bytes", "vector_bytes", "sector_bytes", "bank_conflicts", "launches")
    )


def traffic_of(work):
    """What the emulated kernels do to memory during `work()`."""
    total = Traffic.in_dll(driver(), "mock_traffic")
    before = Traffic.from_buffer_copy(total)
    work()
    return Traffic(*(getattr(total, name) - getattr(before, name) for name, _ in Traffic._fields_))


def load_kernel(ptx, name, most_registers=256):
    module, function = c.c_void_p(), c.c_void_p()
    options, values = (c.c_uint * 1)(0), (c.c_void_p * 1)(most_registers)
    cuda("cuModuleLoadDataEx", c.byref(module), ptx, 1, options, values)
    cuda("cuModuleGetFunction", c.byref(function), module, name.encode())
    return module, function


def launch(function, grid, block, addresses, stream=None):
    words = [c.c_uint64(address) for address in addresses]
    parameters = (c.c_void_p * len(words))(*map(c.addressof, words))
    cuda("cuLaunchKernel", function, *grid, *block, 0, c.c_void_p(stream), parameters, None)


@contextlib.contextmanager
def last_blocks_only(count):
    """Cuts short the launches made inside. A GPU runs them whole."""
    limit = c.c_uint32() if IS_REAL else c.c_uint32.in_dll(driver(), "mock_last_blocks")
    limit.value = count
    try:
        yield
    finally:
        limit.value = 0


def assemble(ptx, folder, architecture="sm_75"):
    """Runs ptxas on each module in the text, and returns all that it says of them."""
    said = ""
    for text in ptx.split(".version ")[1:]:
        path = Path(folder) / "kernel.ptx"
        path.write_text(".version " + text)
        command = [TOOLKIT / "bin" / "ptxas", "-v", "--warning-as-error", "-arch", architecture, "-o", os.devnull, path]
        ran = subprocess.run(command, capture_output=True, text=True, check=False)
        assert ran.returncode == 0, ran.stderr
        said += ran.stderr
    return said
