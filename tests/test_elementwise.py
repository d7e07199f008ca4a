"""Every elementwise operation and cast, on every type and target, against NumPy."""

import ctypes

import numpy as np
import pytest

import elementwise_oracle as oracle
from elementwise_oracle import BOOL, FLOAT32, FLOAT64, FLOATS, INTEGERS, assert_all, identical, special_values
from kiln_ctypes import DTYPES, Error, Explanation, Graph, Op, Status
from targets import TARGET_FLAGS, compile_to_run, runs_here


def ops_on(dtype, arity):
    return [op for op in Op if dtype in oracle.accepted_types(op) and oracle.arity(op) == arity]


def values_of(dtype, count):
    """The special values, then random ones. An odd length leaves a tail for every vector width."""
    x = np.concatenate([special_values(dtype), oracle.random_bits(np.random.default_rng(0), dtype, count)])
    return np.resize(x, len(x) | 1)


def check_cases(context, target, cases):
    """Each case is an op and its operands: vectors, which become inputs, or rank-0 arrays, which become constants."""
    graph, inputs = Graph(), {}

    def operand(x):
        if x.ndim == 0:
            return graph.scalar(x.dtype, float(x)) if x.dtype in FLOATS else graph.integer(x.dtype, int(x))
        if id(x) not in inputs:
            inputs[id(x)] = x, graph.input(f"x{len(inputs)}", x.dtype, x.shape)
        return inputs[id(x)][1]

    for i, (op, operands) in enumerate(cases):
        graph.output(f"y{i}", graph.op(op, *map(operand, operands)))
    results = compile_to_run(context, graph, target)(*(x for x, _ in inputs.values()))
    for (op, operands), got in zip(cases, results, strict=True):
        assert_all(oracle.is_right(op, operands, got), op.name, operands, got)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_op(context, target, dtype):
    rng = np.random.default_rng(1)
    x = values_of(dtype, 200)
    grid = np.meshgrid(special_values(dtype), special_values(dtype))
    a, b = (np.concatenate([side.ravel(), oracle.random_bits(rng, dtype, 1001)]) for side in grid)
    cases = [(op, [x]) for op in ops_on(dtype, 1)] + [(op, [a, b]) for op in ops_on(dtype, 2)]
    cases.append((Op.SELECT, [oracle.random_bits(rng, BOOL, len(a)), a, b]))
    if dtype in FLOATS:
        cases.append((Op.MULTIPLY_ADD, [a, b, rng.permutation(a)]))
    check_cases(context, target, cases)


@pytest.mark.parametrize("dtype", [FLOATS[0], FLOAT32, FLOAT64], ids=str)
def test_float_ops_that_shorten_for_a_constant(context, target, dtype):
    x = values_of(dtype, 1000)
    tiny, huge = np.finfo(dtype).smallest_subnormal, 2.0 ** (np.finfo(dtype).maxexp - 1)
    constants = {
        Op.POW: [0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.5, 2.5],
        Op.DIV: [8, -0.25, 3, -0.0, tiny, huge],
        Op.MAX: [0, np.nan],
        Op.MIN: [6, np.nan],
    }
    cases = [(op, [x, np.array(value, dtype)]) for op, values in constants.items() for value in values]
    cases += [(op, [np.array(value, dtype), x]) for op in (Op.MAX, Op.MIN) for value in constants[op]]
    check_cases(context, target, cases)


@pytest.mark.parametrize("dtype", [np.dtype(code) for code in ("i1", "u2", "i4", "u4", "i8")], ids=str)
def test_integer_ops_that_shorten_for_a_constant(context, target, dtype):
    x = values_of(dtype, 300)
    constants = np.array([0, -1, 8, -7, 8 * dtype.itemsize]).astype(dtype)
    ops = [Op.DIV, Op.FLOOR_DIV, Op.REM, Op.MOD, Op.POW, Op.SHIFT_LEFT, Op.SHIFT_RIGHT]
    check_cases(context, target, [(op, [x, np.array(value)]) for op in ops for value in constants])


@pytest.mark.parametrize("dtype", [dtype for dtype in INTEGERS if dtype.itemsize == 1], ids=str)
def test_every_8_bit_division(context, target, dtype):
    a, b = (side.ravel().astype(dtype) for side in np.meshgrid(range(256), range(256)))
    check_cases(context, target, [(op, [a, b]) for op in (Op.DIV, Op.FLOOR_DIV, Op.REM, Op.MOD)])


def check_casts(context, target, x, dtypes):
    graph = Graph()
    source = graph.input("x", x.dtype, x.shape)
    for dtype in dtypes:
        graph.output(dtype.name, graph.cast(source, dtype))
    for dtype, got in zip(dtypes, compile_to_run(context, graph, target)(x), strict=True):
        assert_all(identical(got, oracle.cast(x, dtype)), f"to {dtype}", [x], got)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_cast(context, target, dtype):
    is_small = dtype.itemsize == 2
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype) if is_small else values_of(dtype, 5000)
    check_casts(context, target, x, DTYPES)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("source", [FLOAT32, FLOAT64], ids=str)
def test_rounding_at_and_beside_every_16_bit_tie(context, target, source, dtype):
    with np.errstate(all="ignore"):
        below = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(FLOAT64)
        below = below[np.isfinite(below)]
        ties = (below + np.copysign(oracle.ulp(below, dtype) / 2, below)).astype(source)
    check_casts(
        context, target, np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)]), [dtype]
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_constants_convert_as_casts_do(context, dtype):
    values = special_values(FLOAT64)
    graph = Graph()
    graph.output("y", graph.concat([graph.reshape(graph.scalar(dtype, value), [1]) for value in values], 0))
    (got,) = context.compile(graph)()
    assert_all(identical(got, oracle.cast(values, dtype)), "scalar", [values], got)


def test_any_nonzero_byte_is_true(context, target):
    x = np.arange(259).astype(np.uint8)
    graph = Graph()
    flags = graph.input("x", BOOL, x.shape)
    graph.output("not", graph.op(Op.NOT, flags))
    graph.output("equal", graph.op(Op.EQUAL, flags, graph.scalar(BOOL, 1)))
    graph.output("number", graph.cast(flags, np.uint8))
    results = compile_to_run(context, graph, target)(x.view(BOOL))
    assert [y.view(np.uint8).tolist() for y in results] == [(x == 0).tolist(), (x != 0).tolist(), (x != 0).tolist()]


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_a_scalar_gives_the_bits_of_a_vector_lane(context, target, dtype):
    x = np.random.default_rng(2).uniform(0.1, 3, 131).astype(dtype)
    ops = [Op.EXP, Op.LOG, Op.TANH, Op.ERF, Op.SIN, Op.ASINH]
    graph = Graph()
    # Kernels with one lane, with a few, and with many. Each has an input of its own, so none can share a result.
    sources = [graph.input(f"x{count}", dtype, [count]) for count in (1, 3, len(x))]
    for op in ops:
        for i, source in enumerate(sources):
            graph.output(f"{op.name}{i}", graph.op(op, source))
    module = compile_to_run(context, graph, target)
    for first in range(0, len(x) - 2, 8 if runs_here(target) else 64):
        results = iter(module(x[first : first + 1], x[first : first + 3], x))
        for op, one, few, many in zip(ops, results, results, results, strict=True):
            assert [*one, *few] == [many[first], *many[first : first + 3]], op


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_an_op_refuses_a_type_that_it_does_not_take(dtype):
    for op in Op:
        if dtype not in oracle.accepted_types(op):
            graph = Graph()
            with pytest.raises(Error, match=dtype.name) as caught:
                graph.op(op, *[graph.input("x", dtype, [3])] * oracle.arity(op))
            assert caught.value.status == Status.INVALID_ARGUMENT


def test_the_hot_functions_and_short_powers_are_inline(context, target):
    graph = Graph()
    x = graph.input("x", FLOAT32, [1000])
    for op in (Op.EXP, Op.LOG, Op.TANH, Op.ERF, Op.FLOOR):
        x = graph.op(op, x)
    graph.output("y", graph.op(Op.POW, graph.op(Op.POW, x, graph.scalar(FLOAT32, 3)), graph.scalar(FLOAT32, -0.5)))
    lines = context.explain(graph, Explanation.LLVM, target).splitlines()
    assert any("x float>" in line for line in lines)
    assert not [line for line in lines if line.startswith("declare") and "float" in line and "@llvm." not in line]


@pytest.mark.parametrize("target", list(filter(runs_here, TARGET_FLAGS)))
def test_exp_of_a_masked_score_does_not_underflow(serial_context, target):
    """An underflow costs many CPUs a hundred cycles, and it leaves a flag to show for it."""
    graph = Graph()
    graph.output("y", graph.op(Op.EXP, graph.input("x", FLOAT32, [67])))
    module = serial_context.compile(graph, target)
    libm, fe_underflow = ctypes.CDLL("libm.so.6"), 8 if target == "aarch64" else 16

    def underflows(value):
        x = np.full(67, value, FLOAT32)
        libm.feclearexcept(fe_underflow)
        module(x)
        return libm.fetestexcept(fe_underflow) != 0

    assert underflows(-100)
    assert not any(map(underflows, [-104, -200, -1e4, -1e9, -3e38, -np.inf]))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_64_bit_quotients_are_exact_beside_multiples_of_the_divisor(context, target, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    divisors, near = (oracle.random_bits(rng, dtype, 20_000) for _ in range(2))
    divisors[(divisors == 0) | (divisors + 1 == 0)] = 3
    dividends = near - np.fmod(near, divisors) + rng.integers(-1, 2, near.size).astype(dtype)
    graph = Graph()
    a, b = (graph.input(name, dtype, near.shape) for name in "ab")
    graph.output("by_tensor", graph.op(Op.FLOOR_DIV, a, b))
    graph.output("by_constant", graph.op(Op.MOD, a, graph.integer(dtype, 1009)))
    by_tensor, by_constant = compile_to_run(context, graph, target)(dividends, divisors)
    np.testing.assert_array_equal(by_tensor, dividends // divisors)
    np.testing.assert_array_equal(by_constant, dividends % 1009)
