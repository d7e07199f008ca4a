"""The ways onto a GPU: the command line, Python with DLPack, and HeTr."""

import contextlib
import ctypes as c
import gc
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kiln
from akg_builder import Kernel
from cli_support import EXAMPLE, KILN, in_tmp_path, refusal  # noqa: F401
from cli_support import kiln as run_kiln
from gpu_support import (
    DRIVER_ENVIRONMENT,
    IS_REAL,
    TOOLKIT,
    DeviceMemory,
    assemble,
    cuda,
    driver,
    new_stream,
    only_emulated,
    read_device,
)
from hetr_client import Client, RefusedError
from hetr_client import Graph as HetrGraph
from kiln_ctypes import BUILD_DIR, ROOT, Graph, Op
from serve_support import Server

WITH_DRIVER = os.environ | DRIVER_ENVIRONMENT
has_no_driver = pytest.mark.skipif(IS_REAL or Path("/proc/driver/nvidia").exists(), reason="this machine has a driver")


def test_the_declarations_agree_with_nvidias_header():
    constants = {
        "CUDA_NO_MEMORY": "CUDA_ERROR_OUT_OF_MEMORY",
        "CUDA_CLOCK_KHZ": "CU_DEVICE_ATTRIBUTE_CLOCK_RATE",
        "CUDA_MULTIPROCESSORS": "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
        "CUDA_MAJOR_VERSION": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
        "CUDA_MINOR_VERSION": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
        "CUDA_PINNED": "CU_MEM_ALLOCATION_TYPE_PINNED",
        "CUDA_ON_DEVICE": "CU_MEM_LOCATION_TYPE_DEVICE",
        "CUDA_RELEASE_THRESHOLD": "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD",
        "CUDA_EVENT_UNTIMED": "CU_EVENT_DISABLE_TIMING",
        "CUDA_THREAD_STREAM": "CU_STREAM_PER_THREAD",
        "sizeof(struct cuda_pool_properties)": "sizeof(CUmemPoolProps)",
        "offsetof(struct cuda_pool_properties, location_type)": "offsetof(CUmemPoolProps, location.type)",
        "offsetof(struct cuda_pool_properties, device)": "offsetof(CUmemPoolProps, location.id)",
    }
    source = """#include <cuda.h>
        #include "runtime/cuda_driver.h"
        #define SAME(member, name, types) \
          _Static_assert(__builtin_types_compatible_p(__typeof__(name), cuda_result types), #name);
        CUDA_FUNCTIONS(SAME)
        #undef cuEventElapsedTime // Only drivers since 12.8 have its second version.
        #define TEXT(name) #name
        #define LATEST(member, name, types) _Static_assert(sizeof TEXT(name) == sizeof #name, #name " is renamed");
        CUDA_FUNCTIONS(LATEST)
    """
    source += "".join(f'_Static_assert((long){a} == (long){b}, "{b}");\n' for a, b in constants.items())
    includes = [f"-I{folder}" for folder in (TOOLKIT / "include", ROOT / "src", ROOT / "include")]
    subprocess.run(["gcc", "-fsyntax-only", *includes, "-xc", "-"], input=source, text=True, check=True)


def test_the_copying_kernel_assembles():
    (ptx,) = re.findall(rb"\.version[^\0]*kiln_copy_strided[^\0]*", (BUILD_DIR / "libkiln.so").read_bytes())
    assert "kiln_copy_strided" in assemble(ptx.decode(), ".")


# ---- The command line ----


def test_a_module_is_built_with_no_driver_and_runs_with_no_compiler():
    run_kiln("build", EXAMPLE, "-o", ".", "--target", "cuda:sm_75")
    run_kiln("run", EXAMPLE, "--random", "-o", "cpu")
    alone = shutil.copy(KILN, Path().absolute())  # With no kiln-worker beside it.
    command = [alone, "run", "layer_norm.kiln", "--device", "cuda", "--random", "-o", "gpu"]
    subprocess.run(command, env=WITH_DRIVER | {"PATH": ""}, check=True, stdout=subprocess.DEVNULL)
    np.testing.assert_allclose(np.load("gpu/y.npy"), np.load("cpu/y.npy"), atol=2e-6)


def test_bench_times_the_kernels():
    out, _ = run_kiln("bench", EXAMPLE, "--device", "cuda", "--seconds", "0.01", "--json", env=WITH_DRIVER)
    (model,) = json.loads(out)["models"]
    (kernel,) = model["kernels"]
    assert model["target"].startswith("cuda:")
    assert model["run_seconds"] == kernel["seconds"] > 0


@has_no_driver
def test_with_no_driver_the_error_says_so():
    run_kiln("build", EXAMPLE, "-o", ".", "--target", "cuda")
    for arguments in ([EXAMPLE, "--device", "cuda"], ["layer_norm.kiln"]):
        assert "needs NVIDIA's CUDA driver" in refusal("run", *arguments, "--random")
    with Server(http="off") as server, pytest.raises(RefusedError, match="needs NVIDIA's CUDA driver"):
        Client(server.channel()).build("gpu0")


@pytest.mark.parametrize(
    ("arguments", "environment", "status", "reason"),
    [
        ("--device cuda", {"CUDA_VISIBLE_DEVICES": ""}, 1, "no CUDA-capable device"),
        ("--device cuda:63", {}, 1, "there is no GPU 63"),
        ("--device tpu", {}, 2, "expected cpu, cuda or cuda:N"),
        ("--device cuda:", {}, 2, "expected cpu, cuda or cuda:N"),
        ("--device cuda --target x86-64", {}, 2, "cannot run code for x86-64"),
        ("--target cuda:sm_35", {}, 2, "unknown target"),
        pytest.param("--target cuda:sm_90", {}, 1, "this GPU needs cuda:sm_86 or lower", marks=only_emulated),
    ],
)
def test_refusals(arguments, environment, status, reason):
    options = {"status": status, "env": WITH_DRIVER | environment}
    assert reason in refusal("run", EXAMPLE, "--random", *arguments.split(), **options)


@pytest.mark.parametrize(("contents", "reason"), [(None, "set CUDA_HOME"), (b"no bitcode", "LLVM cannot read")])
def test_libdevice_is_asked_for_only_when_needed(contents, reason):
    if contents:
        Path("nvvm/libdevice").mkdir(parents=True)
        Path("nvvm/libdevice/libdevice.10.bc").write_bytes(contents)
    k, options = Kernel(), {"env": os.environ | {"CUDA_HOME": str(Path.cwd()), "KILN_CACHE_DIR": "cache"}}
    Path("sine.json").write_bytes(k.json(k.op("Sin", k.input([4]))))
    run_kiln("build", EXAMPLE, "-o", ".", "--target", "cuda", **options)
    assert reason in run_kiln("build", "sine.json", "-o", ".", "--target", "cuda", status=1, **options)[1]


# ---- DLPack ----


class DlTensor(c.Structure):
    _fields_ = (
        *(("data", c.c_void_p), ("device_type", c.c_int32), ("device", c.c_int32), ("rank", c.c_int32)),
        *(("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)),
        *(("shape", c.POINTER(c.c_int64)), ("strides", c.POINTER(c.c_int64)), ("offset", c.c_uint64)),
    )


def tensor_in(capsule):
    name, pointer = c.pythonapi["PyCapsule_GetName"], c.pythonapi["PyCapsule_GetPointer"]
    name.restype, pointer.restype = c.c_char_p, c.c_void_p
    found = name(c.py_object(capsule))
    return DlTensor.from_address(pointer(c.py_object(capsule), found) + (32 if found.endswith(b"versioned") else 0))


class OnGpu:
    """A view of a NumPy array's copy on the GPU. Its capsules are NumPy's own, with the place changed."""

    def __init__(self, array, view=lambda x: x, device=0):
        self.array, self.view, self.device, self.streams = array, view(array), device, []
        self.memory = DeviceMemory.of(array, device)

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream, max_version=None):
        self.streams.append(stream)
        capsule = self.view.__dlpack__(max_version=max_version)
        tensor = tensor_in(capsule)
        tensor.offset += self.view.ctypes.data - self.array.ctypes.data
        tensor.data, tensor.device_type, tensor.device = self.memory.address, 2, self.device
        return capsule

    def fetch(self, stream=None):
        return self.memory.read(self.array.shape, self.array.dtype, stream=stream)


class OldOnGpu(OnGpu):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream)


def fetch(result, stream=None):
    """As a consumer does it: on a stream of its own."""
    stream = stream or new_stream(result.device)
    capsule = result.__dlpack__(stream=stream)
    tensor = tensor_in(capsule)
    assert (tensor.device_type, tensor.device) == result.__dlpack_device__()
    assert tuple(tensor.shape[: tensor.rank]) == result.shape
    array = read_device(tensor.data, result.shape, result.dtype, stream, result.device)
    assert tensor.bits == 8 * array.itemsize
    assert [step * array.itemsize for step in tensor.strides[: tensor.rank]] == list(array.strides) or not array.size
    return array


@pytest.fixture
def load(context):
    """Loads what `build(graph)` makes through the Python package."""
    driver()

    def run(build, target="cuda"):
        build(graph := Graph())
        context.compile(graph, target).save("model.kiln")
        return kiln.load("model.kiln")

    return run


def centring(g, dtype="float32"):
    """Two kernels, with a temporary between them."""
    x = g.input("x", dtype, ["n", "m"])
    g.output("y", g.op(Op.SUB, x, g.reduce(Op.MAX, x, [0, 1])))


def counting(g):
    total = g.input("total", "int32", ["n", 8], True)
    g.assign(total, g.op(Op.ADD, total, g.gather(g.input("table", "int32", [5, 8]), g.input("rows", "int64", ["n"]))))


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("kind", [OnGpu, OldOnGpu])
def test_results_stay_on_the_gpu(load, kind):
    module, x = load(centring), numbers(30, 40)
    y = module(kind(x))
    assert repr(y) == "<kiln.CudaArray float32[30, 40] on cuda:0>"
    np.testing.assert_array_equal(fetch(module(x=y)), x - x.max())
    assert fetch(module(kind(x[:0]))).shape == (0, 40)
    np.testing.assert_array_equal(module(x), x - x.max())  # Arrays on the host are copied there and back.


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
@pytest.mark.parametrize("view", [np.transpose, lambda x: x[1:], lambda x: x[::-2, 1:], lambda x: x[:, 2:3]])
def test_strided_and_unaligned_tensors_are_copied_on_the_gpu(load, dtype, view):
    module, x, y = load(lambda g: centring(g, dtype)), numbers(21, 13, dtype=dtype), np.ones((21, 13), dtype)
    out = OnGpu(y, view)
    assert module(OnGpu(x, view), out=out) is out
    view(y)[...] = view(x) - view(x).max()
    np.testing.assert_array_equal(out.fetch(), y)


def test_an_output_may_be_an_input(load):
    module = load(lambda g: g.output("y", g.transpose(g.input("x", "float32", [70, 70]), [1, 0])))
    x = OnGpu(numbers(70, 70))
    module(x, out=x)
    np.testing.assert_array_equal(x.fetch(), x.array.T)


def test_a_variable_changes_in_place_unless_an_index_is_wrong(load):
    module, table, total = load(counting), numbers(5, 8, dtype="int32"), numbers(3, 20, dtype="int32")
    variable = OnGpu(total, lambda x: x[:, 4:12])
    module(variable, OnGpu(table), OnGpu(np.array([4, 0, -2])))
    total[:, 4:12] += table[[4, 0, -2]]
    with pytest.raises(kiln.Error, match="out of range for an axis of size 5"):
        module(variable, OnGpu(table), OnGpu(np.array([1, 2**40, 1])))
    np.testing.assert_array_equal(variable.fetch(), total)


def test_an_index_into_an_empty_axis_reads_nothing(load):
    module = load(lambda g: g.output("y", g.gather(g.input("x", "int32", ["n", 8]), g.input("rows", "int64", [2]))))
    with pytest.raises(kiln.Error, match="out of range"):
        module(np.zeros((0, 8), np.int32), np.zeros(2, np.int64))


def test_work_is_queued_on_the_callers_stream(load):
    module, x, stream = load(centring), OnGpu(np.zeros((9, 8), np.float32)), new_stream()
    fresh = numbers(9, 8)
    x.memory.write(fresh, stream=stream, wait=False)
    with kiln.cuda_stream(stream):
        y = module(x)
    assert x.streams == [stream]
    z = module(y)  # It follows its input's stream.
    del y
    np.testing.assert_array_equal(fetch(z), fresh - fresh.max())


def test_a_result_from_a_threads_own_stream_is_ready_on_any_thread(load):
    module, x = load(centring), OnGpu(numbers(9, 8))
    with kiln.cuda_stream(2):
        y = module(x)
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(pool.submit(fetch, y).result(), x.array - x.array.max())


@only_emulated
def test_pytorchs_tensors_on_a_gpu_that_is_not_its_current_one(load, monkeypatch):
    current, streams = [0], [new_stream(0), new_stream(1)]

    class Tensor(OnGpu):
        def __dlpack__(self, stream, max_version=None):
            if self.device != current[-1]:
                raise BufferError("Can't export tensors on a different CUDA device index")
            return super().__dlpack__(stream, max_version)

    @contextlib.contextmanager
    def device(number):
        current.append(number)
        yield
        current.pop()

    functions = SimpleNamespace(device=device, current_stream=lambda i: SimpleNamespace(cuda_stream=streams[i]))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=functions))
    module, x = load(centring), Tensor(numbers(9, 8), device=1)
    np.testing.assert_array_equal(fetch(module(x)), x.array - x.array.max())
    assert (x.streams, current) == ([streams[1]], [0])


def test_a_result_may_be_overwritten_on_another_stream(load):
    module, x = load(centring), numbers(9, 8)
    y = module(OnGpu(np.zeros_like(x)))
    with kiln.cuda_stream(new_stream()):
        module(source := OnGpu(x), out=y)
    np.testing.assert_array_equal(fetch(y), source.array - x.max())


@only_emulated
def test_a_call_on_a_stream_does_not_wait(load):
    module, out, stream = load(centring), OnGpu(np.ones((2, 2), np.float32)), new_stream()
    with kiln.cuda_stream(stream):
        module(x := OnGpu(numbers(2, 2)), out=out)
    assert (out.fetch() == 1).all()
    np.testing.assert_array_equal(out.fetch(stream), x.array - x.array.max())


@only_emulated
def test_each_gpu_gets_the_weights_and_nothing_is_left_behind(load):
    def allocations():
        gc.collect()
        cuda("cuCtxSynchronize")
        return driver().mock_allocations()

    weights, x = numbers(6, 50), numbers(4, 6)
    before = allocations()
    module = load(lambda g: g.output("y", g.matmul(g.input("x", "float32", [4, 6]), g.constant(weights))))
    for device in (1, 0):
        np.testing.assert_array_equal(fetch(module(OnGpu(x, device=device))), x @ weights)
    np.testing.assert_array_equal(module(x), x @ weights)
    with pytest.raises(kiln.Error, match="output 'y': it is not on cuda:1"):
        module(OnGpu(x, device=1), out=OnGpu(numbers(4, 50)))
    del module
    assert allocations() == before


def test_threads_call_one_module_at_once(load):
    module, inputs = load(centring), [numbers(20, 30) * i for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(module, inputs), strict=True):
            np.testing.assert_array_equal(y, x - x.max())


def test_tensors_that_do_not_fit(load):
    module, table, rows = load(counting), OnGpu(numbers(5, 8, dtype="int32")), OnGpu(np.zeros(3, np.int64))
    frozen = numbers(3, 8, dtype="int32")
    frozen.flags.writeable = False
    for total, reason in [
        (OnGpu(numbers(3, 8)), "input 'total': expected int32, got float32"),
        (OnGpu(numbers(3, 9, dtype="int32")), r"input 'total': expected int32\[n, 8\]"),
        (OnGpu(frozen), "read-only"),
        (frozen, "input 'total': it is not on cuda:0"),
    ]:
        with pytest.raises(kiln.Error, match=reason):
            module(total, table, rows)
    with pytest.raises(kiln.Error, match=r'on a GPU.*target="cuda"'):
        load(centring, "host")(OnGpu(numbers(2, 2)))


def test_a_result_that_the_gpu_cannot_hold(load):
    module = load(lambda g: g.output("y", g.broadcast(g.input("x", "int8", [1]), [2**40])))
    with pytest.raises(kiln.Error, match="output 'y': the GPU has no memory") as raised:
        module(OnGpu(np.zeros(1, np.int8)))
    assert raised.value.status == "RESOURCE_EXHAUSTED"


# ---- HeTr ----


def test_hetrs_gpu_transformer():
    g = HetrGraph()
    x, total = g.placeholder("A:300"), g.variable("A:300", np.array(0, np.float32))
    add = g.op("AssignOp", g.read(total), g.op("Add", g.read(total), x, axes="A:300"))
    with Server(http="off", env=DRIVER_ENVIRONMENT | {"KILN_CACHE_DIR": "cache"}) as server:
        client = Client(server.channel()).build("gpu3")
        computation = client.compile(g.upload([g.read(total, [add])], [x]))
        for times in (1, 2):
            np.testing.assert_array_equal(client.run(computation, numbers(300))[0], times * numbers(300))
    assert any(b".entry" in entry.read_bytes() for entry in Path("cache").rglob("*") if entry.is_file())
