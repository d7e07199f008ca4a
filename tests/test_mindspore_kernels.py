"""The objects that the build server writes, called as MindSpore calls them."""

import ctypes
import platform
import random
import subprocess
import zlib

import numpy as np
import pytest

import test_corpus as corpus
from akg_builder import Kernel, const, with_sizes
from akg_check import check_thoroughly
from cli_support import in_tmp_path  # noqa: F401
from kiln_ctypes import ROOT
from mindspore_client import FOLDER, V2_SCRIPT, Loaded, Server, metadata, misaligned

RNG = np.random.default_rng(0)
STATIC_ABIS = pytest.mark.parametrize("abi", ["akg", "static"])


def load(kernel, abi="akg", **options):
    with Server(*[V2_SCRIPT] * (abi != "akg")) as server:
        server.build(kernel)
    assert server.log == []
    return Loaded(kernel["op"], abi=abi, **options)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def centring(rows, columns):
    """Needs memory for the sums of the columns, or those of the rows."""
    k = Kernel()
    x = k.input([rows, columns])
    down = k.op("ReduceSum", x, shape=[1, columns], axis=[0], keep_dims=True)
    across = k.op("ReduceSum", x, shape=[rows, 1], axis=[1], keep_dims=True)
    return k.description(k.op("Sub", k.op("Sub", x, down, shape=[rows, columns]), across, shape=[rows, columns]))


def transposing(size):
    k = Kernel()
    return k.description(k.op("Transpose", k.input([size, size]), perm=[1, 0]))


@STATIC_ABIS
@pytest.mark.parametrize("threads", [1, 3, 1000])
def test_any_number_of_threads_and_no_alignment(abi, threads):
    k = Kernel()
    loaded = load(k.description(k.op("Neg", k.input([3001, 2048]))), abi, threads=threads)
    x = misaligned(normal(3001, 2048))
    y = misaligned(np.zeros_like(x))
    loaded(x, out=[y])
    assert np.array_equal(y, -x)
    assert loaded.launches == 1


def test_small_work_stays_on_the_calling_thread():
    loaded = load(transposing(64))
    check_thoroughly(loaded, transposing(64), 0)
    assert (loaded.launches, loaded.allocations) == (0, 0)


def test_a_large_kernel_is_shared_however_few_its_units():
    k = Kernel()
    kernel = k.description(k.op("MatMul", k.input([256, 512]), k.input([512, 256]), shape=[256, 256]))
    loaded = load(kernel)
    check_thoroughly(loaded, kernel, 0)
    assert loaded.launches > 0


@STATIC_ABIS
def test_scratch_memory(abi):
    loaded = load(centring(40, 30000), abi)
    check_thoroughly(loaded, centring(40, 30000), 0, 1)
    assert (loaded.allocations > 0) == (abi == "akg")


@STATIC_ABIS
@pytest.mark.parametrize("shift", [0, 5, -5])
def test_an_output_may_lie_over_an_input(abi, shift):
    room = normal(100 * 100 + 10)
    x, y = room[5:-5].reshape(100, 100), room[5 + shift :][: 100 * 100].reshape(100, 100)
    expected = x.T.copy()
    load(transposing(100), abi)(x, out=[y])
    assert np.array_equal(y, expected)


@pytest.mark.parametrize("shift", [-81, -80, -79, 0, 39, 40, 41])
def test_only_buffers_that_overlap_are_copied(shift):
    k = Kernel()
    loaded = load(k.description(k.op("Tile", k.input([40]), shape=[80], multiples=[2])))
    room = normal(300)
    x, y = room[100:140], room[100 + shift :][:80]
    expected = np.tile(x, 2)
    loaded(x, out=[y])
    assert np.array_equal(y, expected)
    assert loaded.allocations == (-80 < shift < 40)


def test_overlaps_are_found_among_many_ports():
    k = Kernel()
    loaded = load(k.description(*(k.op("Neg", k.input([50])) for _ in range(20))))
    x = normal(20, 50)
    expected = -x[::-1]
    loaded(*x, out=list(x[::-1]))
    assert np.array_equal(x, expected)


def test_a_variable_may_be_another_input_and_an_output_too():
    k = Kernel()
    w, v = k.input([40, 40]), k.input([40, 40])
    kernel = k.description(k.op("Assign", w, k.op("Add", w, k.op("Transpose", v, perm=[1, 0]))))
    x = normal(40, 40)
    expected = x + x.T
    load(kernel)(x, x, out=[x])
    assert np.array_equal(x, expected)


def test_an_assignment_declared_with_shape_1_leaves_its_output_alone():
    k = Kernel()
    w = k.input([10, 3])
    stand_in = k.op("Assign", w, k.op("Neg", w), shape=[1])
    x, untouched = normal(10, 3), np.full(30, 7, np.float32)
    expected = -x
    load(k.description(stand_in))(x, out=[untouched[:1]])
    assert np.array_equal(x, expected)
    assert (untouched == 7).all()
    with Server() as server:
        server.build(k.description(k.op("Neg", stand_in)))
    assert "stands for a whole variable" in server.log[0]


def test_round_takes_its_decimals_as_an_operand():
    def rounding(decimals):
        k = Kernel()
        return k.description(k.op("Round", k.input([50]), decimals(k), shape=[50], dtype="float32"))

    x, y = 3 * normal(50), normal(50)
    load(rounding(lambda _: const(0, "int64")))(x, out=[y])
    assert np.array_equal(y, x.round())
    with Server() as server:
        server.build(rounding(lambda _: const(2, "int64")), rounding(lambda k: k.input([1], "int64")))
    assert ["'decimals' must be" in line for line in server.log] == [True, True]


def test_constants_are_in_the_object():
    k = Kernel()
    kernel = k.description(k.op("Add", k.input([5, 40]), k.op("Exp", const([i / 10 for i in range(40)]))))
    check_thoroughly(load(kernel), kernel, 0)


def test_the_object_needs_nothing_of_kilns_and_exports_one_name():
    load(centring(40, 30000))
    path = FOLDER / "Fused_test.so"
    dynamic = subprocess.run(["readelf", "-d", path], capture_output=True, text=True, check=True).stdout
    assert not any(word in dynamic for word in ("NEEDED", "RPATH", "RUNPATH"))
    names = subprocess.run(["nm", "-Dj", "--defined-only", path], capture_output=True, text=True, check=True).stdout
    assert names.split() == ["Fused_test_kernel"]


def test_the_callers_rounding_mode_is_neither_used_nor_lost():
    k = Kernel()
    loaded = load(k.description(k.op("RealDiv", k.input([1 << 22]), k.input([1 << 22]))))
    a, b, y = normal(1 << 22), normal(1 << 22), normal(1 << 22)
    one, three, third = np.ones(8, np.float32), np.full(8, 3, np.float32), np.float32(1 / 3)
    libm, toward_zero = ctypes.CDLL("libm.so.6"), {"x86_64": 0xC00, "aarch64": 0xC00000}[platform.machine()]
    run_tasks = loaded.run_tasks

    def run_tasks_in_another_mode(*arguments):
        libm.fesetround(toward_zero)
        run_tasks(*arguments)
        return libm.fesetround(0)

    loaded.run_tasks = run_tasks_in_another_mode
    libm.fesetround(toward_zero)
    try:
        loaded(a, b, out=[y])
        afterwards = one / three
    finally:
        libm.fesetround(0)
    assert loaded.launches == 1
    assert np.array_equal(y, a / b)
    assert (afterwards < third).all()


def test_aarch64_under_emulation():
    with Server() as server:
        server.build(transposing(1500) | {"target_info": {"arch": "aarch64", "feature": "neon"}})
    subprocess.run(["aarch64-linux-gnu-gcc", ROOT / "tests/c/call_kernel.c", "-o", "call"], check=True)
    x = normal(1500, 1500)
    arguments = [FOLDER / "Fused_test.so", "Fused_test_kernel", str(x.size)]
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "call", *arguments]
    assert subprocess.run(command, input=x.tobytes(), capture_output=True, check=True).stdout == x.T.tobytes()


def test_dynamic_shapes():
    kernel = centring("s1", "s2")
    loaded = load(kernel, "dynamic")
    for rows, columns in [(1, 1), (7, 33), (300, 5000)]:
        check_thoroughly(loaded, with_sizes(kernel, s1=rows, s2=columns), 0, 1)


@pytest.mark.parametrize(
    ("rows", "fits"), [((4, 4, 4), True), ((1, 4, 4), True), ((3, 4, 4), False), ((4, 4, 2), False)]
)
def test_dynamic_shapes_must_fit(rows, fits, capfd):
    k = Kernel()
    loaded = load(k.description(k.op("Sub", k.input(["s1", 5]), k.input(["s2", 5]), shape=["s3", 5])), "dynamic")
    a, b, y = (normal(count, 5) for count in rows)
    loaded(a, b, out=[y])
    assert np.array_equal(y, a - b) if fits else np.isnan(y).all()
    assert ("shapes do not fit" in capfd.readouterr().err) != fits


def test_an_index_out_of_range_on_another_thread_is_reported(capfd):
    k = Kernel()
    loaded = load(k.description(k.op("Gather", k.input([9, 64]), k.input([90000], "int32"), shape=[90000, 64], axis=0)))
    x, indices, y = normal(9, 64), np.zeros(90000, np.int32), normal(90000, 64)
    indices[50000] = 9
    loaded(x, indices, out=[y])
    assert np.isnan(y).all()
    assert "Fused_test_kernel failed, and its float outputs are NaN: an index" in capfd.readouterr().err


def test_a_lack_of_memory_is_reported(capfd):
    loaded, y = load(centring(40, 30000)), normal(40, 30000)
    loaded.has_memory = False
    loaded(normal(40, 30000), out=[y])
    assert np.isnan(y).all()
    assert "out of memory" in capfd.readouterr().err


@pytest.mark.skipif(not corpus.CORPUS.is_dir(), reason=f"no corpus at {corpus.CORPUS}")
def test_the_corpus_builds_and_a_sample_is_right(pytestconfig):
    """Names repeat in the corpus, so each kernel gets a new one."""
    is_whole = pytestconfig.getoption("--whole-corpus")
    names = corpus.all_names() if is_whole else random.Random(1).sample(corpus.all_names(), 100)
    kernels = [corpus.read(name) | {"process": "cpu", "op": f"k{zlib.crc32(name.encode())}"} for name in names]
    with Server() as server:
        for start in range(0, len(kernels), 1000):
            server.build(*kernels[start : start + 1000])
    assert server.log == []
    assert all(metadata(kernel["op"]) for kernel in kernels)
    small = [kernel for kernel in kernels if corpus.element_count(kernel) < corpus.SMALL]
    for kernel in random.Random(2).sample(small, 200 if is_whole else 20):
        check_thoroughly(Loaded(kernel["op"]), kernel, 0, 1)
