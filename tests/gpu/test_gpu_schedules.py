"""The values of each GPU schedule against NumPy, and what its kernels do to memory."""

import ctypes
import math
import random
import re

import numpy as np
import pytest

from gpu_support import DeviceMemory, assemble, last_blocks_only, only_emulated, traffic_of
from graph_check import Check
from kiln_ctypes import DTYPES, Explanation, Graph, Op, _checked, library, tensors
from random_graphs import random_program

SEEDS = range(1000, 1040)


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        asked = metafunc.config.getoption("seeds")
        metafunc.parametrize("seed", range(*map(int, asked.split(":"))) if asked else SEEDS)


def test_random_graph(seed, context, tmp_path):
    program = random_program(seed)
    check = Check(program.function(), program.bindings)
    check.run([context], "cuda", unfused=seed % 4 == 3)
    if seed % 8 == 0:
        assemble(context.explain(check.graph, Explanation.ASSEMBLY, "cuda"), tmp_path)


@pytest.fixture
def check(context, tmp_path):
    """Checks the values, that a second call repeats their bits, and that ptxas spills nothing. Returns the plan."""

    def run(build, bindings=({},)):
        prepared = Check(build, bindings)
        prepared.run([context, context], "cuda")  # The stand-in orders blocks and warps anew for each launch.
        said = assemble(context.explain(prepared.graph, Explanation.ASSEMBLY, "cuda"), tmp_path)
        assert set(re.findall(r"(\d+) bytes spill", said)) == {"0"}
        return context.explain(prepared.graph, target="cuda")

    return run


def adding(shape, other, dtype="float32"):
    return lambda g: g.output("y", g.op(Op.ADD, g.input("a", dtype, shape), g.input("b", dtype, other)))


def summing(shape, axes, op=Op.ADD, dtype="float32"):
    return lambda g: g.output("y", g.reduce(op, g.input("x", dtype, shape), axes))


def softmax(shape, axis=-1, dtype="float32"):
    return lambda g: g.output("y", g.softmax(g.input("x", dtype, shape), axis))


def transposing(shape, order, dtype="float32"):
    def build(g):
        x = g.transpose(g.input("x", dtype, shape), order)
        g.output("y", g.op(Op.MAX, x, g.input("b", dtype, [shape[axis] for axis in order])))

    return build


def product(equation, a, b, dtype="float32"):
    def build(g):
        y = g.einsum(equation, [g.input("a", dtype, a), g.input("b", dtype, b)])
        g.output("y", g.op(Op.MAX, y, g.scalar(dtype, 0)))

    return build


def scanning(shape, axis, op=Op.ADD, dtype="float32"):
    return lambda g: g.output("y", g.scan(op, g.input("x", dtype, shape), axis))


def sliced(g):
    x = g.input("x", "float32", [40, 68])
    g.output("y", g.op(Op.ADD, g.slice(x, 1, 1, 64), g.op(Op.MUL, g.slice(x, 1, 4, 64), g.slice(x, 1, 0, 64))))


def running_mean(g):
    x, mean = g.input("x", "float32", [9, 700]), g.input("mean", "float32", [9, 1])
    fresh = g.mean(x, [1], keep_dims=True)
    g.output("y", g.op(Op.MUL, g.op(Op.SUB, x, fresh), mean))
    g.assign(mean, g.op(Op.ADD, mean, fresh))


def gradients(g):
    dy, x = g.input("dy", "float32", [1200, 96]), g.input("x", "float32", [1200, 96])
    g.output("dx", g.op(Op.NEG, dy))
    g.output("gain", g.reduce(Op.ADD, g.op(Op.MUL, dy, x), [0]))
    g.output("bias", g.reduce(Op.ADD, dy, [0]))


CASES = {
    "vectors": (adding([50, 68], [68]), r"x 4 lanes"),
    "bytes": (adding([50, 48], [50, 1], "int8"), r"x 16 lanes"),
    "halves": (adding([50, 72], [72], "float16"), r"x 8 lanes"),
    "odd length": (adding([50, 67], [67]), r"x 1 lanes"),
    "several parts": (adding([885_004], [1]), r"2 x 4 lanes"),
    "one unaligned load": (sliced, r"(?s)as vectors.*\+ 1\]\n|\+ 1\]\n.*as vectors"),
    "transpose": (transposing([70, 45], [1, 0]), "tiles of 32 by 32"),
    "batched transpose": (transposing([3, 33, 2, 40], [0, 3, 2, 1], "int16"), "transposing"),
    "long tiles": (transposing([900, 1020], [1, 0], "int8"), "tiles of 32 by 64"),
    "rows of 3": (softmax([300, 3]), "teams of 4"),
    "a warp to a row": (softmax([50, 128], dtype="float16"), "teams of 16.*held"),
    "warps to a row": (softmax([5, 1000]), "teams of 256.*held"),
    "several held steps": (softmax([130, 4100]), "rows held in registers, 3 x 4"),
    "rows too long to hold": (softmax([130, 4101]), r"3 phases, (?!rows held)|rows held in registers, \d+ x 1"),
    "softmax across rows": (softmax([3, 50, 40], 1), "across rows.*held"),
    "a variable for each row": (running_mean, "2 phases"),
    "full sum": (summing([300_004], [0]), "in pieces"),
    "full maximum of bytes": (summing([70_001], [0], Op.MAX, "int8"), "in pieces"),
    "scattered sum": (summing([20, 6, 3000], [0, 2], dtype="float64"), "in pieces"),
    "any": (summing([70, 900], [1], Op.OR, "bool"), "row by row"),
    "columns": (summing([33, 1000], [0], Op.MIN), "across rows"),
    "three columns": (summing([20_000, 3], [0], dtype="int64"), "across rows.*in pieces"),
    "gradients": (gradients, "across rows.*in pieces"),
    "product": (product("ik,kj->ij", [500, 70], [70, 260]), "product in tiles of 64 by 64"),
    "both transposed": (product("ki,jk->ij", [90, 201], [259, 90], "int32"), "product in tiles"),
    "deep": (product("bik,bjk->bij", [20, 62, 1030], [20, 60, 1030]), "product in tiles"),
    "doubles": (product("ik,jk->ij", [400, 50], [390, 50], "float64"), "product in tiles"),
    "large tiles": (product("bik,bkj->bij", [32, 250, 20], [32, 20, 256], "float16"), "tiles of 128 by 128"),
    "several axes each way": (product("apbq,cqdp->abcd", [9, 5, 30, 7], [20, 7, 12, 5]), "product in tiles"),
    "one row": (product("ik,kj->ij", [1, 300], [300, 200]), "across rows"),
    "scan along rows": (scanning([7, 1000], 1), "teams of 32"),
    "scan of short rows": (scanning([70, 5], 1, Op.MAX, "int64"), "teams of 8"),
    "scan across rows": (scanning([21, 300], 0), "teams of 1,"),
    "sort": (lambda g: g.output("y", g.argsort(g.input("x", "float16", [3, 150, 2]), 1)), "sort by counting"),
}


@pytest.mark.parametrize("name", CASES)
def test_schedule(check, name):
    build, expected = CASES[name]
    assert re.search(expected, plan := check(build)), plan


def test_random_shape(seed, context):
    """Random graphs are small. These sizes reach the ends of teams, steps, tiles and pieces."""
    rng, sizes = random.Random(seed), [2, 3, 4, 8, 17, 32, 33, 48, 64, 100, 129, 256, 260, 1023, 1024, 4100, 9000]
    while math.prod(shape := rng.choices(sizes, k=rng.randint(1, 4))) > 150_000:
        pass
    rank, dtype = len(shape), rng.choice(["int8", "float16", "float32", "int32", "float64"])
    a, b, c = rng.choices(sizes[4:13], k=3)
    builds = [
        summing(shape, rng.sample(range(rank), rng.randint(1, rank)), rng.choice([Op.ADD, Op.MAX]), dtype),
        softmax(shape, rng.randrange(rank), rng.choice(["float16", "float32", "float64"])),
        transposing(shape, rng.sample(range(rank), rank), dtype),
        adding(shape, [rng.choice([1, size]) for size in shape], dtype),
        scanning(shape, rng.randrange(rank), Op.ADD, rng.choice(["int32", "float32"])),
        product("nki,njk->nji", [3, c // 4, a], [3, b, c // 4], dtype),
    ]
    Check(builds[seed % len(builds)]).run([context], "cuda")


SYMBOLIC = {
    "sweep": adding(["n", "m", 8], ["m", 8]),
    "transpose": transposing(["n", "m"], [1, 0]),
    "softmax": softmax(["n", "m"]),
    "columns": summing(["n", "m"], [0]),
    "full sum": summing(["n", "m"], [0, 1]),
    "product": product("ik,kj->ij", ["n", "m"], ["m", 200]),
    "scan": scanning(["n", "m"], 1),
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_symbolic_sizes(check, name):
    check(SYMBOLIC[name], [{"n": n, "m": m} for n, m in [(0, 5), (5, 0), (1, 1), (3, 70), (67, 600)]])


def test_a_long_sum_is_blocked_within_a_thread(context):
    graph = Graph()
    graph.output("y", graph.reduce(Op.ADD, graph.input("x", "float32", ["n", "m"]), [1]))
    (y,) = context.compile(graph, "cuda")(np.full((1, 400_000), 0.1, np.float32))
    assert abs(y[0] / (4e5 * float(np.float32(0.1))) - 1) < 5e-7


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_kilns_own_code_neither_approximates_nor_flushes(context, dtype):
    """The stand-in computes approximate instructions exactly, so no value would show one."""
    graph = Graph()
    a, b = graph.input("a", dtype, [1]), graph.input("b", dtype, [1])
    for op in (Op.SQRT, Op.EXP, Op.LOG, Op.TANH, Op.ERF, Op.ROUND):
        graph.output(op.name, graph.op(op, a))
    for op in (Op.DIV, Op.POW, Op.MOD, Op.MAX):
        graph.output(op.name, graph.op(op, a, b))
    graph.output("softmax", graph.softmax(graph.input("x", dtype, [2, 8]), -1))
    ptx = context.explain(graph, Explanation.ASSEMBLY, "cuda:sm_90")
    assert "div.rn" in ptx
    assert not re.findall(r"\S+\.(?:approx|full|ftz)\S*", ptx)


# ---- Traffic ----

STREAMING = {
    "elementwise": adding([256, 256], [256, 256]),
    "bytes": adding([256, 256], [256, 256], "uint8"),
    "softmax": softmax([64, 1024]),
    "column sums": summing([256, 256], [0]),
}


def traffic(context, build):
    prepared = Check(build)
    module, (oracle,) = context.compile(prepared.graph, "cuda"), prepared.oracles
    least = sum(x.low.nbytes for x in oracle.inputs + oracle.outputs)
    return least, traffic_of(lambda: module(*(x.low for x in oracle.inputs)))


@only_emulated
@pytest.mark.parametrize("name", STREAMING)
def test_each_byte_moves_once_in_coalesced_vectors(context, name):
    least, moved = traffic(context, STREAMING[name])
    assert moved.sector_bytes <= 1.05 * least
    assert moved.vector_bytes >= 0.98 * moved.global_bytes


@only_emulated
def test_a_transpose_is_coalesced_on_both_sides_and_meets_every_bank(context):
    least, moved = traffic(context, transposing([256, 128], [1, 0]))
    assert (moved.sector_bytes, moved.bank_conflicts) == (least, 0)


# ---- 64 bits ----


def call_on_device(module, *ports):
    """Each port is a DeviceMemory, a type and a shape."""
    described = tensors([np.empty([0] * len(shape), dtype) for _, dtype, shape in ports])
    for tensor, (memory, dtype, shape) in zip(described, ports, strict=True):
        tensor.data, tensor.dtype, tensor.strides = memory.address, DTYPES.index(np.dtype(dtype)), None
        tensor.shape[: len(shape)] = shape

    class Stream(ctypes.Structure):
        _fields_ = (("device", ctypes.c_int), ("handle", ctypes.c_void_p))

    count = len(module.inputs)
    outputs = ctypes.byref(described[count])
    counts = ctypes.c_size_t(count), ctypes.c_size_t(len(ports) - count)
    _checked(library().kiln_cuda_call, module.handle, Stream(), described, counts[0], outputs, counts[1])


@pytest.mark.parametrize("rows", [2**20 + 3, "n"])
@pytest.mark.parametrize("kind", ["sweep", "rows"])
def test_offsets_and_thread_numbers_have_64_bits(context, rows, kind):
    shape, graph = [2**20 + 3, 4099], Graph()
    x = graph.input("x", "uint8", [rows, shape[1]])
    graph.output("y", graph.op(Op.NOT, x) if kind == "sweep" else graph.reduce(Op.XOR, x, [1]))
    result_shape = shape if kind == "sweep" else shape[:1]
    source, result = DeviceMemory(int(np.prod(shape))), DeviceMemory(int(np.prod(result_shape)))
    last_row = np.random.default_rng(0).integers(1, 255, shape[1], np.uint8)
    source.write(last_row, source.size - shape[1])
    with last_blocks_only(8):
        call_on_device(context.compile(graph, "cuda"), (source, "uint8", shape), (result, "uint8", result_shape))
    expected = ~last_row if kind == "sweep" else np.bitwise_xor.reduce(last_row, keepdims=True)
    np.testing.assert_array_equal(result.read(expected.shape, "uint8", result.size - expected.size), expected)


@pytest.mark.parametrize("model", ["sm_60", "sm_70", "sm_80", "sm_90", "sm_120"])
def test_each_target_assembles(context, tmp_path, model):
    graph = Graph()
    graph.output("y", graph.softmax(graph.op(Op.SIN, graph.input("x", "float16", [4, 512])), -1))
    ptx = context.explain(graph, Explanation.ASSEMBLY, f"cuda:{model}")
    assemble(ptx, tmp_path, "sm_75" if model in ("sm_60", "sm_70") else model)  # It has dropped the oldest GPUs.
