"""The build server's GPU kernels, loaded and launched as MindSpore does it: on the corpus, and on its hard cases.

A sample of the corpus runs by default. With --whole-corpus every kernel is built and assembled, and all that are small
enough for the stand-in are launched; on a real GPU, all are.
"""

import hashlib
import json
import math
import os
import random
import zlib
from pathlib import Path

import numpy as np
import pytest

from akg_builder import Kernel, const
from akg_check import check_thoroughly
from cli_support import in_tmp_path  # noqa: F401
from gpu_support import (
    IS_REAL,
    DeviceMemory,
    assemble,
    cuda,
    last_blocks_only,
    launch,
    load_kernel,
    new_stream,
    only_emulated,
)
from mindspore_client import FOLDER, Server
from test_corpus import CORPUS, all_names, element_count, read

SAMPLE_SIZE, SAMPLE_ELEMENTS = 24, 150_000
MOST_EMULATED_ELEMENTS = int(os.environ.get("KILN_EMULATED_ELEMENTS", "5000000"))
MOST_EMULATED_PRODUCT = 2 * 10**8


class Launched:
    """A built kernel, which is called like a kiln_ctypes.Module."""

    def __init__(self, name, folder=FOLDER):
        self.metadata = json.loads((folder / f"{name}.json").read_text())
        self.ptx = (folder / f"{name}.ptx").read_bytes()
        assert self.metadata["sha256"] == hashlib.sha256(self.ptx).hexdigest()
        self.grid, self.block = (
            [self.metadata[f"{key}.{axis}"] for axis in "xyz"] for key in ("blockIdx", "threadIdx")
        )
        self.workspace_sizes = self.metadata.get("workspace", {"size": []})["size"]
        self.workspaces = self.module = self.function = None

    def __del__(self):
        if getattr(self, "module", None):
            cuda("cuModuleUnload", self.module)

    def launch(self, *buffers, stream=None):
        if not self.module:
            warps = math.ceil(math.prod(self.block) / 128) * 4
            self.module, self.function = load_kernel(self.ptx, self.metadata["kernelName"], 8 * (256 // warps))
        launch(self.function, self.grid, self.block, [memory.address for memory in buffers], stream)

    def __call__(self, *inputs, out):
        """The workspace holds garbage at first, and then whatever the last launch left."""
        self.workspaces = self.workspaces or [DeviceMemory(size) for size in self.workspace_sizes]
        arrays = [*inputs, *out]
        buffers = [DeviceMemory.of(x) for x in arrays]
        self.launch(*buffers, *self.workspaces)
        for x, memory in zip(arrays, buffers, strict=True):
            if (after := memory.read(x.shape, x.dtype)).tobytes() != x.tobytes():
                x[...] = after


def sample_names(names):
    """Random small kernels, and the smallest that has each op or hint."""
    kernels = {name: read(name) for name in names}
    small = sorted(
        (n for n in names if element_count(kernels[n]) < SAMPLE_ELEMENTS), key=lambda n: element_count(kernels[n])
    )
    smallest = {}
    for name in small:
        hints = {"parallel_fusion", "buffer_stitch"} & kernels[name].keys()
        for feature in hints | {op["name"] for op in kernels[name]["op_desc"]}:
            smallest.setdefault(feature, name)
    return sorted({*random.Random(0).sample(small, SAMPLE_SIZE), *smallest.values()})


def pytest_generate_tests(metafunc):
    if "name" not in metafunc.fixturenames:
        return
    if CORPUS.is_dir():
        names = [name for name in all_names() if name.startswith("gpu/")]
        metafunc.parametrize("name", names if metafunc.config.getoption("--whole-corpus") else sample_names(names))
    else:
        metafunc.parametrize("name", [pytest.param("", marks=pytest.mark.skip(reason=f"no corpus at {CORPUS}"))])


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running
    assert running.log == []


def build(server, kernel):
    server.build(kernel, compile_cache=f"{Path.cwd()}/")
    return Launched(kernel["op"])


def is_quick_to_emulate(kernel):
    products = [op for op in kernel["op_desc"] if op["name"] in ("MatMul", "BatchMatMul", "Conv2D")]
    sizes = [
        math.prod(math.prod(x["shape"]) for x in [*op["output_desc"], *op["input_desc"][0], *op["input_desc"][1]])
        for op in products
    ]
    return element_count(kernel) <= MOST_EMULATED_ELEMENTS and sum(map(math.isqrt, sizes)) <= MOST_EMULATED_PRODUCT


def test_corpus_kernel(name, server, tmp_path, record_property):
    kernel = read(name)
    built = build(server, kernel)
    record_property("ptxas", assemble(built.ptx.decode(), tmp_path))
    record_property("workspace", sum(built.workspace_sizes))
    record_property("launched", IS_REAL or is_quick_to_emulate(kernel))
    if IS_REAL or is_quick_to_emulate(kernel):
        check_thoroughly(built, kernel, zlib.crc32(name.encode()))


def new_kernel(name="Fused_test", **fields):
    return Kernel(op=name, process="cuda", **fields)


def test_independent_kernels_share_a_grid_with_no_workspace(server):
    k = new_kernel()
    sums = k.op("ReduceSum", k.input([40, 300]), shape=[40], axis=[1])
    kernel = k.description(k.op("Exp", k.input([1000])), sums, k.op("Neg", k.input([7, 3], "int32")))
    built = build(server, kernel)
    assert built.workspace_sizes == []
    check_thoroughly(built, kernel, 0)


def test_stages_wait_for_each_other_in_one_launch(server, tmp_path):
    k = new_kernel()
    x = k.input([900, 64])
    centred = k.op("Sub", x, k.op("ReduceSum", x, shape=[1, 64], axis=[0], keep_dims=True))
    total = k.op("ReduceMax", centred, shape=[1], axis=[])
    kernel = k.description(k.op("RealDiv", k.op("Transpose", centred, shape=[64, 900], perm=[1, 0]), total))
    built = build(server, kernel)
    assert b"membar" in built.ptx
    assemble(built.ptx.decode(), tmp_path)
    check_thoroughly(built, kernel, 0, least_draws=4)


def long_sum():
    k = new_kernel()
    return k.description(k.op("ReduceSum", k.input([40_000], "int32"), shape=[1], axis=[0]))


class Summing:
    """The buffers for one launch of long_sum(). Every workspace starts with the same contents."""

    def __init__(self, built, term):
        (size,) = built.workspace_sizes
        self.expected = 40_000 * term
        contents = np.full(40_000, term, np.int32), np.zeros(1, np.int32), np.full(size, 0xFF, np.uint8)
        self.buffers = [DeviceMemory.of(x) for x in contents]

    def is_right(self):
        cuda("cuCtxSynchronize")
        return self.buffers[1].read(1, np.int32)[0] == self.expected


def test_streams_run_one_kernel_at_once(server):
    built = build(server, long_sum())
    sums = {new_stream(): Summing(built, term) for term in range(1, 9)}
    for _ in range(200 if IS_REAL else 2):
        for stream, summing in sums.items():
            built.launch(*summing.buffers, stream=stream)
    assert all(summing.is_right() for summing in sums.values())


@only_emulated
def test_launches_that_overlap_keep_their_counters_apart(server):
    built = build(server, long_sum())
    sums = [Summing(built, term) for term in (1, 2, 3)]
    for blocks in (2, built.grid[0] - 2):
        with last_blocks_only(blocks):
            for summing in sums:
                built.launch(*summing.buffers)
    assert all(summing.is_right() for summing in sums)


@only_emulated
def test_what_an_aborted_launch_left_in_the_workspace_does_not_matter(server):
    aborted = build(server, long_sum())
    first, second, reloaded = Summing(aborted, 1), Summing(aborted, 5), Launched("Fused_test")
    with last_blocks_only(2):
        aborted.launch(*first.buffers)
    reloaded.launch(*second.buffers[:2], first.buffers[2])
    assert second.is_right()


def test_an_atomic_accumulator_gets_the_plain_sum(server):
    k = new_kernel()
    x, total = k.input([100_000]), k.input([1])
    summed = k.op("ReduceSum", x, shape=[1], axis=[0], enable_atomic_add=True)
    kernel = k.description(k.op("InplaceAssign", total, summed, summed, shape=[1], fake_output=True))
    check_thoroughly(build(server, kernel), kernel, 0)


def test_constant_tensors_and_odd_names(server, tmp_path):
    k = new_kernel("3-d")
    kernel = k.description(k.op("Mul", k.input([5, 4]), const([1.0, -2.0, 3.5, 4.0])))
    built = build(server, kernel)
    assemble(built.ptx.decode(), tmp_path)
    check_thoroughly(built, kernel, 0)


@pytest.mark.parametrize(
    ("fields", "target"),
    [
        ({}, "sm_75"),
        ({"compute_capability": "7.0"}, "sm_70"),
        ({"target_info": {"compute_capability": "8.6", "sm_count": 82}}, "sm_86"),
        ({"target_info": {"compute_capability": "8.8"}}, "sm_87"),
        ({"target_info": {"compute_capability": "13.0"}}, "sm_90"),
    ],
)
def test_the_target_follows_the_description(server, fields, target):
    k = new_kernel(**fields)
    assert f".target {target}\n".encode() in build(server, k.description(k.op("Neg", k.input([4])))).ptx


def test_the_folders_of_old_releases():
    k = new_kernel()
    kernel = k.description(k.op("Neg", k.input([4])))
    with Server() as own:
        for folder in (Path(f"cuda_meta_{own.ask('AKG/PID')}"), Path("cuda_meta")):
            folder.mkdir()
            (folder / "Fused_test.info").touch()
            own.tell("AKG/COMPILE", kernel)
            assert Launched("Fused_test", folder).metadata["kernelName"] == "Fused_test_kernel0"


def test_a_release_that_passes_no_workspace_gets_no_kernel_that_needs_one():
    with Server() as own:
        (folder := Path(f"cuda_meta_{own.ask('AKG/PID')}")).mkdir()
        (folder / "Fused_test.info").touch()
        own.build(long_sum())
    assert not list(Path().rglob("*.json"))
    assert "needs a workspace" in own.log[0]


def test_what_one_launch_cannot_do_is_declined():
    dynamic, gathers, old = new_kernel("a"), new_kernel("b"), new_kernel("c", compute_capability="3.5")
    dynamic.op("Neg", dynamic.input(["s0", 4]))
    gathers.op("Gather", gathers.input([9, 4]), gathers.input([3], "int32"), shape=[3, 4], axis=0)
    old.op("Neg", old.input([4]))
    with Server() as own:
        own.build(dynamic.description(), gathers.description(), old.description())
    assert not list(Path().rglob("*.json"))
    for line, reason in zip(own.log, ["sizes are dynamic", "index may be out of range", "needs 6.0"], strict=True):
        assert reason in line
