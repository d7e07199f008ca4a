"""The rules of docs/numerics.md, and faults that other tensor compilers have had."""

import functools
import math

import numpy as np
import pytest
from numpy import float16, float32, inf, int8, int32, int64, nan, uint8

from elementwise_oracle import BFLOAT16, FLOAT32, FLOAT64, assert_all, identical, random_bits, ulp_error
from kiln_ctypes import Error, Explanation, Graph, Op, Status
from targets import compile_to_run

INT32_MIN = -(2**31)


@pytest.fixture(params=["inputs-fused", "inputs-unfused", "constants-fused", "constants-unfused"])
def evaluate(request, context, serial_context):
    """Gives the result of formula(graph, *values), having checked that it is the same wherever it is computed.

    Each operand gains a first and a last axis of copies, which put it in the vector body, in the tail and on both
    threads. So an operand's own first axis is axis 1.
    """
    are_constants, unfused = "constants" in request.param, "unfused" in request.param

    def constant(graph, x):
        if x.ndim:
            return graph.constant(x[..., None])
        return graph.integer(x.dtype, int(x)) if x.dtype.kind in "iu" else graph.scalar(x.dtype, float(x))

    def run(formula, operands, outer, inner):
        graph, values, inputs = Graph(), [], []
        for i, x in enumerate(operands):
            shape = (outer, *x.shape, inner)
            if are_constants:
                values.append(graph.broadcast(constant(graph, x), shape))
            else:
                values.append(graph.input(f"x{i}", x.dtype, shape))
                inputs.append(np.broadcast_to(x[..., None], shape).copy())
        graph.output("y", formula(graph, *values))
        parallel, serial = (each.compile(graph, unfused=unfused)(*inputs)[0] for each in (context, serial_context))
        assert_all(identical(parallel, serial), "one thread against two", [serial], parallel)
        first = parallel[:1, ..., :1]
        assert_all(identical(parallel, first), "one copy against another", [first], parallel)
        return parallel[0, ..., 0]

    def results(formula, *operands):
        operands = [np.asarray(x) for x in operands]
        many = 300_007 // max(1, *(x.size for x in operands)) | 1
        return np.array([run(formula, operands, *copies) for copies in ((1, 1), (1, min(many, 67)), (many, 1))])

    return results


def assert_exactly(got, expected):
    with np.errstate(all="ignore"):
        expected = np.array(expected, got.dtype)
    assert_all(identical(got, expected), "expected", [expected], got)


def op(kind):
    return lambda g, *values: g.op(kind, *values)


def reduction(kind):
    return lambda g, x: g.reduce(kind, x, [1])


# ---- NaN, infinities, signed zero and subnormals ----


@pytest.mark.parametrize("kind", [Op.MAX, Op.MIN])
@pytest.mark.parametrize("length", [3, 75])
def test_a_reduction_keeps_nan_from_any_place(evaluate, kind, length):
    rows = np.where(np.eye(length, dtype=bool), nan, np.arange(length)).astype(float32)
    assert_exactly(evaluate(lambda g, x: g.reduce(kind, x, [2]), rows), nan)


@pytest.mark.parametrize("kind", [Op.MAX, Op.MIN])
def test_max_and_min_keep_nan_from_either_side(evaluate, kind):
    assert_exactly(evaluate(op(kind), float32(5), float32(nan)), nan)
    assert_exactly(evaluate(op(kind), float32(nan), float32(5)), nan)


def test_comparisons_do_not_hide_nan(evaluate):
    assert_exactly(evaluate(lambda g, x: g.op(Op.MAX, x, g.scalar(float32, 0)), float32(nan)), nan)
    assert_exactly(evaluate(op(Op.SIGN), float32(nan)), nan)
    assert_exactly(evaluate(lambda g, x: g.op(Op.NOT_EQUAL, *[g.op(Op.DIV, x, x)] * 2), float32(0)), True)


def test_identities_of_real_numbers_are_not_applied(evaluate):
    def exp_product(g, x, y):
        return g.op(Op.MUL, g.op(Op.EXP, x), g.op(Op.EXP, y))

    assert_exactly(evaluate(lambda g, x: g.op(Op.LOG, g.op(Op.EXP, x)), float32(89)), inf)
    assert_exactly(evaluate(exp_product, float32(100), float32(-100)), inf)
    assert_exactly(evaluate(lambda g, x: g.op(Op.MUL, x, g.scalar(float32, 0)), float32([inf, -3])), [nan, -0.0])
    assert_exactly(evaluate(lambda g, x: g.op(Op.SUB, x, x), float32(inf)), nan)


def test_subnormals_are_kept_and_the_callers_mode_is_left_alone(evaluate):
    expected = float32(1e-38) * float32(0.1)
    assert_exactly(evaluate(op(Op.MUL), float32(1e-38), float32(0.1)), expected)
    assert (float32(1e-38) * float32(0.1)).view(int32) == expected.view(int32) > 0


def test_zero_keeps_its_sign(evaluate):
    def reciprocal(g, x):
        return g.op(Op.DIV, g.scalar(float32, 1), x)

    assert_exactly(evaluate(lambda g, x: reciprocal(g, g.op(Op.NEG, x)), float32(0)), -inf)
    assert_exactly(evaluate(reciprocal, float32(-0.0)), -inf)
    assert_exactly(evaluate(lambda g, x: g.op(Op.ADD, x, g.scalar(float32, 0)), float32(-0.0)), 0.0)


def test_softplus_does_not_overflow_on_the_way(evaluate):
    assert_exactly(evaluate(lambda g, x: g.softplus(x), float32([200, 3e38, -200])), [200, 3e38, 0])


@pytest.mark.parametrize("masked", [2, 5000])
def test_softmax_of_a_row_that_starts_masked(evaluate, masked):
    row = float32([-inf] * masked + [0, 0])
    assert_exactly(evaluate(lambda g, x: g.softmax(x, 1), row), [0] * masked + [0.5, 0.5])


# ---- Rounding ----


def test_neither_of_two_products_is_contracted(evaluate):
    def difference(g, a, b, c, d):
        return g.op(Op.SUB, g.op(Op.MUL, a, b), g.op(Op.MUL, c, d))

    assert_exactly(evaluate(difference, *float32([2396747, 7, 2396747, 7])), 0)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_a_product_with_one_use_is_contracted_where_the_target_has_fma(context, target, dtype):
    eps = np.finfo(dtype).eps
    graph = Graph()
    a, b, c = (graph.input(name, dtype, [67]) for name in "abc")
    graph.output("contracted", graph.op(Op.SUB, graph.op(Op.MUL, a, b), c))
    graph.output("asked for", graph.op(Op.MULTIPLY_ADD, a, b, graph.op(Op.NEG, c)))
    shared = graph.op(Op.MUL, a, a)
    graph.output("shared", graph.op(Op.SUB, graph.op(Op.SUB, shared, c), graph.op(Op.SUB, shared, b)))
    results = compile_to_run(context, graph, target)(*(np.full(67, x, dtype) for x in (1 + eps, 1 - eps, 1)))
    residue = 0 if target in ("x86-64", "x86-64-v2") else -eps * eps
    for got, expected in zip(results, [residue, residue, -eps], strict=True):
        assert_exactly(got, expected)


def test_fusion_keeps_the_rounding_of_a_cast(evaluate):
    assert_exactly(evaluate(lambda g, x: g.cast(g.cast(x, float16), float32), float32(2049)), 2048)
    assert_exactly(evaluate(lambda g, x: g.cast(g.cast(x, float32), int32), int32(2**24 + 1)), 2**24)


@pytest.mark.parametrize(("dtype", "large"), [(float16, 2048), (BFLOAT16, 256)])
def test_16_bit_floats_round_after_each_op_but_not_inside_one(evaluate, dtype, large):
    def two_additions(g, x, one):
        return g.op(Op.ADD, g.op(Op.ADD, x, one), one)

    def dot(g, x, y):
        return g.matmul(g.transpose(g.slice(x, 2, 0, 1), [0, 2, 1]), y)

    terms = np.array([large, 1, 1], dtype)
    assert_exactly(evaluate(two_additions, terms[0], terms[1]), large)
    assert_exactly(evaluate(reduction(Op.ADD), terms), large + 2)
    assert_exactly(evaluate(lambda g, x: g.scan(Op.ADD, x, 1), terms), [large, large, large + 2])
    assert_exactly(evaluate(dot, terms, np.ones(3, dtype)), large + 2)


def test_a_float16_layer_norm_is_float32_inside(evaluate):
    def normalise(g, x):
        moved = g.transpose(x, [0, 2, 1])
        return g.transpose(g.layer_norm(moved, g.scalar(float16, 1), g.scalar(float16, 0), 2, 1e-5), [0, 2, 1])

    assert_exactly(evaluate(normalise, float16([60000, -60000])), [1, -1])


def test_variance_does_not_cancel(evaluate):
    def normalise(g, x):
        moved = g.transpose(x, [0, 2, 1])
        return g.transpose(g.layer_norm(moved, g.scalar(float32, 1), g.scalar(float32, 0), 2, 1e-5), [0, 2, 1])

    got = evaluate(normalise, float32([40000, 40001, 40002, 40003]))
    assert ulp_error(got, np.array([-1.5, -0.5, 0.5, 1.5]) / math.sqrt(1.25 + 1e-5)).max() <= 4


@pytest.mark.parametrize("divisor_shape", [(), (64, 1), (1, 67)])
def test_division_by_a_repeated_divisor_stays_within_2_ulp(context, divisor_shape):
    """The reciprocal of the smallest divisors overflows, and that of the largest loses bits."""
    rng = np.random.default_rng(0)
    graph = Graph()
    graph.output("y", graph.op(Op.DIV, graph.input("x", float32, [64, 67]), graph.input("d", float32, divisor_shape)))
    module = context.compile(graph)
    x = random_bits(rng, FLOAT32, 64 * 67).reshape(64, 67)
    for divisor in float32([3, 1e-39, 1e-45, 3e38, -1.1e38, 0, inf]):
        with np.errstate(all="ignore"):
            exact = x.astype(FLOAT64) / divisor
        assert ulp_error(module(x, np.full(divisor_shape, divisor))[0], exact).max() <= 2, divisor


# ---- Sums ----


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_division_by_a_repeated_root_stays_within_2_ulp(context, dtype):
    rng = np.random.default_rng(0)
    squares = np.concatenate(
        [
            abs(random_bits(rng, dtype, 500)),
            np.array([0, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max, inf, nan], dtype),
        ]
    )
    x = random_bits(rng, dtype, 67 * squares.size).reshape(-1, 67)
    graph = Graph()
    root = graph.op(Op.SQRT, graph.input("squares", dtype, [squares.size, 1]))
    graph.output("y", graph.op(Op.DIV, graph.input("x", dtype, x.shape), root))
    assert "mul" in context.explain(graph)
    (y,) = context.compile(graph)(squares[:, None], x)
    with np.errstate(all="ignore"):
        exact = x.astype(np.longdouble) / np.sqrt(squares)[:, None]
    assert_all(ulp_error(y, exact) <= 2, "the quotient", [x], y)


def test_a_long_sum_neither_drifts_nor_stalls(evaluate):
    assert abs(evaluate(reduction(Op.ADD), np.full(10**6, 0.1, float32)) - 100_000).max() <= 1
    assert_exactly(evaluate(reduction(Op.ADD), np.ones(4096, float16)), 4096)


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2**21,), [0]), ((3, 2**19), [1]), ((2**19, 3), [0]), ((2**16, 35), [0]), ((1000, 3, 700), [0, 2])],
)
def test_a_long_sum_along_any_axes_is_as_good_as_a_pairwise_one(context, serial_context, shape, axes, is_symbolic):
    """Equal terms are the hard case, since their rounding errors all point one way."""
    graph = Graph()
    sizes = [f"n{axis}" for axis in range(len(shape))] if is_symbolic else shape
    graph.output("y", graph.reduce(Op.ADD, graph.input("x", float32, sizes), axes))
    x = np.full(shape, 0.1, float32)
    parallel, serial = (each.compile(graph)(x)[0] for each in (context, serial_context))
    assert_exactly(parallel, serial)
    # Pairwise summation with NumPy's blocks of 128 is bounded by some 32 roundings here. A plain loop is 10,000 off.
    assert ulp_error(parallel, x.sum(tuple(axes), FLOAT64)).max() <= 64


def test_a_long_dot_product_does_not_drift(context):
    graph = Graph()
    graph.output("y", graph.matmul(graph.input("a", float32, [5, 200_000]), graph.input("b", float32, [200_000, 19])))
    (y,) = context.compile(graph)(np.full((5, 200_000), 0.1, float32), np.ones((200_000, 19), float32))
    assert abs(y - 20_000).max() <= 1  # A plain loop is 40 off.


def test_reductions_over_nothing_give_identities(evaluate):
    for kind, identity in {Op.ADD: 0, Op.MUL: 1, Op.MAX: -inf, Op.MIN: inf}.items():
        got = evaluate(functools.partial(lambda kind, g, x: g.reduce(kind, x, [2]), kind), np.zeros((2, 0), float32))
        assert got.shape[1:] == (2,)
        assert_exactly(got, identity)


# ---- Integers ----


def test_narrow_integers_wrap_inside_a_kernel(evaluate):
    assert_exactly(evaluate(lambda g, x: g.cast(g.op(Op.ADD, x, x), np.int16), uint8(128)), 0)


@pytest.mark.parametrize("length", [18, 200])
def test_8_bit_reductions_ignore_lanes_past_the_end(evaluate, length):
    assert_exactly(evaluate(reduction(Op.MIN), np.full(length, 5, uint8)), 5)
    assert_exactly(evaluate(reduction(Op.MAX), np.full(length, -5, int8)), -5)


def test_integer_powers_are_exact(evaluate):
    assert_exactly(evaluate(op(Op.POW), int64(13), int64(8)), 815_730_721)
    assert_exactly(evaluate(op(Op.POW), int64(13), int64(17)), 13**17)


@pytest.mark.parametrize(("kind", "overflowed"), [(Op.DIV, INT32_MIN), (Op.MOD, 0)])
def test_integer_division_never_traps(evaluate, kind, overflowed):
    assert_exactly(evaluate(op(kind), int32(7), int32(0)), 0)
    assert_exactly(evaluate(op(kind), int32(INT32_MIN), int32(-1)), overflowed)


# ---- Indices and sizes ----


def take(g, indices):
    g.label("node 'pick'")
    return g.gather(g.constant(float32([1, 2, 3, 4, 5])), indices)


def test_negative_indices_count_from_the_end(evaluate):
    assert_exactly(evaluate(take, int64([-1, -3])), [5, 3])


@pytest.mark.parametrize("index", [int64(5), int64(-6), int64(2**40), int32(INT32_MIN), np.uint64(2**64 - 1)], ids=str)
def test_an_index_out_of_range_is_an_error_that_names_the_node(evaluate, index):
    with pytest.raises(Error, match="node 'pick'") as caught:
        evaluate(take, np.array([index]))
    assert caught.value.status == Status.OUT_OF_RANGE


@pytest.mark.parametrize("place", [0, 100_000, 200_002])
@pytest.mark.parametrize("is_scatter", [False, True])
def test_one_bad_index_among_many_is_found(context, place, is_scatter):
    indices, table = np.zeros((200_003, 1), int32), np.zeros(5, float32)
    graph = Graph()
    x, at = graph.input("x", float32, [5]), graph.input("at", int32, indices.shape)
    ones = graph.broadcast(graph.scalar(float32, 1), [len(indices)])
    graph.output("y", graph.scatter_nd(Op.ADD, x, at, ones) if is_scatter else graph.gather_nd(x, at))
    module = context.compile(graph)
    assert module(table, indices)[0].sum() == (len(indices) if is_scatter else 0)
    indices[place] = 2**30
    with pytest.raises(Error) as caught:
        module(table, indices)
    assert caught.value.status == Status.OUT_OF_RANGE


def test_offsets_have_64_bits(context):
    x = np.zeros(2**31 + 8, int8)  # Its pages are never written, so they take no memory.
    x[-1] = 5
    graph = Graph()
    graph.output("y", graph.op(Op.ADD, graph.input("x", int8, x.shape), graph.scalar(int8, 1)))
    y = np.zeros(x.shape, int8)
    context.compile(graph)(x, out=[y])
    assert (y[:-1].min(), y[:-1].max(), y[-1]) == (1, 1, 6)


def test_a_size_that_overflows_is_refused_when_built_or_when_called(context):
    with pytest.raises(Error, match="4294967296"):
        Graph().input("x", float32, [2**32, 2**32])
    graph = Graph()
    graph.input("x", int8, ["n", 0])
    graph.output("y", graph.broadcast(graph.scalar(float32, 1), ["n", "n"]))
    with pytest.raises(Error) as caught:
        context.compile(graph)(np.zeros((2**32, 0), int8))
    assert caught.value.status in (Status.INVALID_ARGUMENT, Status.RESOURCE_EXHAUSTED)


@pytest.mark.parametrize("unfused", [False, True])
@pytest.mark.parametrize("length", [4, 300_007])
def test_an_assignment_reads_only_old_values(context, serial_context, length, unfused):
    graph = Graph()
    x = graph.input("x", float32, [length])
    graph.assign(x, graph.op(Op.ADD, x, graph.slice(x, 0, length - 1, length, -1)))
    for each in (context, serial_context):
        variable = np.arange(1, length + 1, dtype=float32)
        each.compile(graph, unfused=unfused)(variable)
        assert_exactly(variable, length + 1)


# ---- The cost of compiling ----


def test_code_grows_with_nodes_and_not_with_paths(context):
    def chain(steps):
        graph = Graph()
        x = graph.input("x", int32, [1000])
        for _ in range(steps):
            x = graph.op(Op.ADD, graph.op(Op.MUL, x, x), x)
        graph.output("y", x)
        return graph

    short, long = (context.explain(chain(steps), Explanation.LLVM).count("\n") for steps in (50, 200))
    assert long <= 4 * short
    x = expected = np.arange(1000, dtype=int32)
    for _ in range(200):
        expected = expected * expected + expected
    assert_exactly(context.compile(chain(200))(x)[0], expected)


def test_a_broadcast_constant_is_never_spelt_out(context, tmp_path):
    graph = Graph()
    many = graph.broadcast(graph.constant(np.full((10, 10), 0.5, float32)), [200_000, 10, 10])
    graph.output("y", graph.reduce(Op.ADD, many, [0, 1, 2]))
    module = context.compile(graph)
    module.save(tmp_path / "sum.kiln")
    assert (tmp_path / "sum.kiln").stat().st_size < 100_000
    assert_exactly(module()[0], 10_000_000)
