"""What the planner fuses, folds, packs and reorders: that it does so, and that the values stay right."""

import random
import re

import ml_dtypes
import numpy as np
import pytest

from elementwise_oracle import BFLOAT16, random_bits, special_values
from graph_check import Builder, Check
from kiln_ctypes import Context, Error, Graph, Op, Status
from targets import TESTED_TARGETS, compile_to_run


@pytest.fixture
def check(context, serial_context):
    """Checks the values on each target, and returns the plan for the widest."""

    def run(build, bindings=({},), targets=TESTED_TARGETS):
        prepared = Check(build, bindings)
        for target in targets:
            prepared.run([context, serial_context], target)
        return context.explain(prepared.graph, target=targets[-1])

    return run


def kernel_count(plan):
    return len(re.findall(r"^kernel \d+:", plan, re.MULTILINE))


def attention(g, batch, queries, keys, groups=2, share=3, width=24):
    """As exporters write it: heads split off by reshapes, shared keys and values, a mask and a NaN guard."""
    heads = groups * share

    def split(name, length, count):
        x = g.input(name, "float32", [batch, length, count * width])
        return g.transpose(g.reshape(x, [batch, length, count, width]), [0, 2, 1, 3])

    def repeated(x):
        x = g.broadcast(g.reshape(x, [batch, groups, 1, keys, width]), [batch, groups, share, keys, width])
        return g.reshape(x, [batch, heads, keys, width])

    q, k, v = split("q", queries, heads), repeated(split("k", keys, groups)), repeated(split("v", keys, groups))
    scores = g.op(Op.MUL, g.matmul(q, g.transpose(k, [0, 1, 3, 2])), g.scalar("float32", 0.125))
    p = g.softmax(g.op(Op.ADD, scores, g.input("mask", "float32", [batch, 1, 1, keys])), -1)
    p = g.op(Op.SELECT, g.op(Op.NOT_EQUAL, p, p), g.scalar("float32", 0), p)
    g.output("y", g.matmul(p, v))


@pytest.mark.parametrize(("queries", "keys"), [(64, 64), (201, 77), (50, 1500)])
def test_attention_runs_block_by_block_with_no_temporaries(check, queries, keys):
    plan = check(lambda g: attention(g, 2, queries, keys))
    assert "the next 3 kernels run together" in plan
    assert kernel_count(plan) == 3
    assert "temporaries" not in plan


def test_one_attention_band_serves_every_size(check):
    sizes = [(1, 1, 1), (2, 130, 17), (1, 257, 300), (0, 5, 5), (2, 0, 5), (1, 3, 0)]
    plan = check(lambda g: attention(g, "b", "q", "k"), [dict(zip("bqk", size, strict=True)) for size in sizes])
    assert "run together" in plan


def test_scores_that_are_also_an_output_stay_out_of_the_band(check):
    def build(g):
        q, k, v = (g.input(name, "float32", [6, 70, 32]) for name in "qkv")
        p = g.softmax(g.matmul(q, g.transpose(k, [0, 2, 1])), -1)
        g.output("p", p)
        g.output("y", g.matmul(p, v))

    assert "the next 2 kernels run together" in check(build)


@pytest.mark.parametrize(("depth", "columns"), [(5, 9), (130, 70), (1100, 200)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int32"])
def test_weights_are_folded_and_packed_once(check, dtype, depth, columns):
    def build(g):
        weight = g.op(Op.NEG, g.transpose(g.weight("w", dtype, [columns, depth]), [1, 0]))
        y = g.matmul(g.input("x", dtype, ["rows", depth]), weight)
        g.output("y", g.op(Op.ADD, y, g.op(Op.ABS, g.weight("b", dtype, [columns]))))

    plan = check(build, [{"rows": rows} for rows in (0, 1, 7, 200)])
    assert kernel_count(plan) == 1
    assert "weights packed beforehand" in plan
    assert "neg" not in plan
    assert "abs" not in plan


def test_batched_weights_are_packed(check):
    def build(g):
        g.output("y", g.matmul(g.input("x", "float32", [3, 40, 33]), g.weight("w", "float32", [3, 33, 70])))

    assert "weights packed beforehand" in check(build)


def test_folding_does_not_expand_a_broadcast(context):
    g = Builder()
    table = g.op(Op.MUL, g.weight("rows", "float32", [3000, 1]), g.weight("columns", "float32", [3000]))
    g.output("y", g.op(Op.ADD, g.input("x", "float32", [3000, 3000]), g.op(Op.EXP, table)))
    assert int(re.search(r"weights: (\d+) bytes", context.explain(g))[1]) < 30_000


def mix_channels(g, x, name, channels):
    return g.einsum("nchw,oc->nohw", [x, g.weight(name, "float32", [channels[1], channels[0]])])


def test_channels_lie_last_between_products_with_weights(check):
    def build(g):
        x = mix_channels(g, g.input("x", "float32", ["n", 5, 7, 7]), "first", (5, 32))
        x = g.op(Op.MAX, g.op(Op.ADD, x, g.weight("bias", "float32", [32, 1, 1])), g.scalar("float32", 0))
        g.output("y", g.mean(mix_channels(g, x, "second", (32, 16)), [2, 3]))

    plan = check(build, [{"n": 1}, {"n": 3}])
    assert plan.count("weights packed beforehand") == 2
    assert kernel_count(plan) == 3


@pytest.mark.parametrize("seed", range(24))
def test_anything_may_follow_a_value_whose_channels_lie_last(check, seed):
    def build(g):
        rng = random.Random(seed)
        shape = [2, 12, 6, 10]
        x = mix_channels(g, g.input("x", "float32", [2, 3, 6, 10]), "w", (3, 12))
        for number in range(4):
            axis = rng.randrange(4)
            kind = rng.choice(["pad", "slice", "transpose", "reshape", "concat", "softmax", "max", "mix", "assign"])
            if kind == "pad":
                x = g.pad(x, [int(i == axis) for i in range(4)], [0, 0, 1, 0], g.scalar("float32", seed % 2))
                shape = [n + (i == axis) + (i == 2) for i, n in enumerate(shape)]
            elif kind == "slice":
                x = g.slice(x, axis, shape[axis] - 1, (shape[axis] + 1) // 2, -2)
                shape[axis] = (shape[axis] + 1) // 2
            elif kind == "transpose":
                order = rng.sample(range(4), 4)
                x, shape = g.transpose(x, order), [shape[i] for i in order]
            elif kind == "reshape":
                rng.shuffle(shape)
                x = g.reshape(x, shape)
            elif kind == "concat":
                count = rng.choice([2, 5])
                x = g.concat([x, *[g.op(Op.ABS, x)] * (count - 1)], axis)
                shape[axis] *= count
            elif kind == "softmax":
                x = g.softmax(x, axis)
            elif kind == "max":
                x = g.reduce(Op.MAX, x, [axis], True)
                shape[axis] = 1
            elif kind == "mix":
                x = mix_channels(g, x, f"w{number}", (shape[1], 9))
                shape[1] = 9
            else:
                g.assign(g.input(f"v{number}", "float32", shape, strided=rng.random() < 0.5), x)
        g.output("y", x)

    check(build, targets=TESTED_TARGETS[-1:])


@pytest.mark.parametrize("depth", [8192, 10_007])
def test_a_deep_product_with_few_results_is_shared_out(check, depth):
    def build(g):
        x, dy = g.input("x", "float32", [depth, 20]), g.input("dy", "float32", [depth, 17])
        g.output("dw", g.matmul(g.transpose(x, [1, 0]), dy))

    assert "register-tiled" in check(build)


@pytest.mark.parametrize("rows", [5, 50, 131])
def test_a_transposed_left_operand(check, rows):
    def build(g):
        a = g.op(Op.ABS, g.input("a", "float32", [70, rows]))
        g.output("y", g.matmul(g.transpose(a, [1, 0]), g.input("b", "float32", [70, 40])))

    assert kernel_count(check(build)) == 1


@pytest.mark.parametrize("op", [Op.ADD, Op.MAX])
def test_reductions_over_many_short_runs(check, op):
    def build(g):
        x = g.input("x", "float32", [40, 90, 7, 7])
        centred = g.op(Op.SUB, x, g.reduce(Op.MIN, x, [0, 2, 3], True))
        g.output("y", g.reduce(op, centred, [0, 2, 3]))

    assert "across rows" in check(build)


@pytest.mark.parametrize("length", [2, 3, 4, 6, 8, 12, 16, 17, 30, 64, 100, 128])
def test_short_rows_share_a_step(check, length):
    def build(g):
        x = g.op(Op.ADD, g.input("x", "float32", ["rows", length]), g.input("bias", "float32", [length]))
        largest = g.reduce(Op.MAX, x, [1], True)
        g.output("largest", largest)
        g.output("y", g.op(Op.SUB, x, g.reduce(Op.ADD, g.op(Op.SUB, x, largest), [1], True)))

    assert kernel_count(check(build, [{"rows": rows} for rows in (1, 37, 5003)])) == 1


def test_several_short_axes_share_a_step(check):
    def build(g):
        x, offsets = g.input("x", "float32", [5, 1003, 3, 2]), g.input("offsets", "float32", [1003, 1, 2])
        g.output("y", g.op(Op.SUB, x, offsets))

    assert "along i1 and i2 and i3" in check(build)


def test_a_sum_of_transposed_inputs_is_transposed_once(check):
    def build(g):
        a, b, c = (g.input(name, "float32", [150, 201]) for name in "abc")
        total = g.op(Op.ADD, g.op(Op.ADD, g.transpose(a, [1, 0]), g.transpose(b, [1, 0])), g.transpose(c, [1, 0]))
        g.output("y", g.op(Op.SUB, total, g.input("d", "float32", [201, 150])))

    assert check(build).count("transposed in blocks") == 1


def test_an_optimiser_step_is_one_kernel_that_writes_in_place(check):
    def build(g):
        weight, moment, gradient = (g.input(name, "float32", [300, 70]) for name in ("weight", "moment", "gradient"))
        new_moment = g.op(Op.ADD, g.op(Op.MUL, moment, g.scalar("float32", 0.5)), gradient)
        g.assign(moment, new_moment)
        g.assign(weight, g.op(Op.SUB, weight, new_moment))

    plan = check(build)
    assert kernel_count(plan) == 1
    assert "temporar" not in plan


@pytest.mark.parametrize("table", [(1,), (1, 2), (4,)], ids=str)
def test_an_index_is_checked_even_if_the_value_does_not_depend_on_it(context, table):
    g = Builder()
    source = g.broadcast(g.input("x", "float64", [1]), table)
    g.output("y", g.gather(source, g.input("i", "int64", []), 0))
    module = context.compile(g)
    assert (module(np.array([7.0]), np.array(-1))[0] == 7).all()
    with pytest.raises(Error) as failure:
        module(np.array([7.0]), np.array(4))
    assert failure.value.status == Status.OUT_OF_RANGE


def test_ragged_rows_of_a_large_stencil(check):
    def build(g):
        x = g.input("x", "int32", [20, 170_003], values="whole")
        above, below = (g.slice(g.slice(x, 0, row, 19), 1, row, 170_001) for row in (0, 1))
        g.output("y", g.op(Op.SUB, above, below))

    plan = check(build)
    assert "tiles: [10, " in plan
    assert "streaming stores" in plan


@pytest.mark.parametrize("columns", [2, 7])
def test_a_thin_right_operand_is_transposed_first(check, columns):
    def build(g):
        g.output("y", g.matmul(g.input("a", "float32", [3, 40, 301]), g.input("b", "float32", [3, 301, columns])))

    assert "thin tiles" in check(build)


def test_an_index_at_two_widths(check):
    def build(g):
        index = g.broadcast(g.iota(50), [3, 4, 50])
        g.output("wide", g.op(Op.ADD, index, g.input("a", "int64", [3, 4, 50])))
        g.output("narrow", g.op(Op.ADD, g.cast(index, "int32"), g.cast(g.input("b", "int8", [3, 4, 50]), "int32")))

    check(build)


def test_an_index_that_is_used_in_two_widths_survives_the_joining_of_axes(check):
    def build(g):
        index = g.broadcast(g.iota(5), [3, 4, 5])
        g.output("y", g.op(Op.ADD, index, g.cast(g.cast(index, "int32"), "int64")))

    check(build)


@pytest.mark.parametrize("length", [2, 9, 16, 17])
def test_softmax_over_a_short_outer_axis(check, length):
    def build(g):
        x = g.input("x", "float32", [2, length, "n"])
        g.output("y", g.softmax(x, 1))
        g.output("largest", g.reduce(Op.MAX, x, [1]))

    assert kernel_count(check(build, [{"n": n} for n in (1, 67, 3001)])) == 1


@pytest.mark.parametrize("rows", [2, 3])
def test_a_product_with_very_few_rows_packs_nothing(check, rows):
    def build(g):
        g.output("y", g.matmul(g.input("a", "float32", [5, rows, 300]), g.input("b", "float32", [5, 300, 1301])))

    assert "thin tiles" in check(build)


THIN_PRODUCTS = [
    (2, 70, 131),
    (3, 2100, 37),
    (7, 40_000, 5),
    (11, 1030, 1),
    (131, 1030, 3),
    (12, 17, 1100),
    (5, 33, 70),
]


@pytest.mark.parametrize("sizes", THIN_PRODUCTS, ids=str)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_thin_products(check, sizes, transposed, dtype):
    rows, depth, columns = sizes

    def build(g):
        a = g.input("a", dtype, [2, rows, depth], values="whole")
        b = g.input("b", dtype, [2, columns, depth] if transposed else [2, depth, columns], values="whole")
        product = g.matmul(a, g.transpose(b, [0, 2, 1]) if transposed else b)
        g.output("y", g.op(Op.SUB, product, g.input("bias", dtype, [rows, 1], values="whole")))

    plan = check(build)
    assert "thin tiles" in plan or depth < 64 or columns == 1


@pytest.mark.parametrize("transposed", [False, True])
def test_one_thin_product_serves_every_size(check, transposed):
    def build(g):
        b = g.input("b", "float32", ["n", "k"] if transposed else ["k", "n"], values="whole")
        a = g.input("a", "float32", [3, "k"], values="whole")
        g.output("y", g.matmul(a, g.transpose(b, [1, 0]) if transposed else b))

    sizes = [(0, 5), (5, 0), (1, 1), (17, 2100), (2100, 19), (40_000, 3)]
    assert "thin tiles" in check(build, [{"k": k, "n": n} for k, n in sizes])


@pytest.mark.parametrize("op", [Op.ADD, Op.MAX])
def test_pairwise_distances_share_their_loads(check, op):
    def build(g):
        gaps = g.op(Op.SUB, g.input("a", "float32", [37, 1, 203]), g.input("b", "float32", [1, 21, 203]))
        g.output("y", g.op(Op.SQRT, g.reduce(op, g.op(Op.ABS, gaps), [2])))

    assert "thin tiles" in check(build)


@pytest.mark.parametrize(("rows", "length"), [(37, 100), (5, 197), (64, 384), ("rows", "length")])
def test_blocks_of_rows_pass_through_each_phase_together(check, rows, length):
    def build(g):
        x = g.input("x", "float32", [rows, length])
        largest = g.reduce(Op.MAX, x, [1], True)
        weights = g.op(Op.EXP, g.op(Op.SUB, x, largest))
        total = g.reduce(Op.ADD, weights, [1], True)
        g.output("y", g.op(Op.MUL, g.op(Op.DIV, weights, total), g.input("scale", "float32", [rows, 1])))
        g.output("log_total", g.op(Op.ADD, g.op(Op.LOG, total), largest))

    bindings = [{"rows": count, "length": size} for count, size in [(1, 1), (9, 3), (0, 4), (19, 5000)]]
    assert "rows at once" in check(build, bindings if rows == "rows" else [{}])


def weight_bytes(plan):
    return int(re.search(r"^weights: (\d+) bytes", plan, re.MULTILINE)[1])


@pytest.mark.parametrize("narrow", [np.float16, BFLOAT16], ids=["float16", "bfloat16"])
def test_weights_that_are_exact_in_16_bits_are_kept_so(context, target, narrow):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((384, 192)).astype(narrow).astype(np.float32)
    tiny = ml_dtypes.finfo(narrow).smallest_subnormal
    table[0, :4] = [tiny, -3 * tiny, -0.0, ml_dtypes.finfo(narrow).max]

    def model(weights):
        g = Graph()
        w = g.constant(weights)
        g.output("y", g.matmul(g.input("x", "float32", ["rows", 384]), w))
        g.output("rows", g.gather(w, g.input("ids", "int64", [384])))
        return g

    inexact = table.copy()
    inexact[-1, -1] = np.nextafter(inexact[-1, -1], np.float32(9))
    narrowed, whole = (weight_bytes(context.explain(model(w), target=target)) for w in (table, inexact))
    can_widen = narrow is BFLOAT16 or target not in ("x86-64", "x86-64-v2")
    assert whole == (2 if can_widen else 1) * narrowed
    modules = [compile_to_run(context, model(w), target) for w in (table, inexact)]
    for count in (1, 3, 4, 9, 13):
        x = rng.standard_normal((count, 384), np.float32)
        x[:, 0], x[:, -1] = 0.25, 0  # The last hides the one element in which the weights differ.
        (y, rows), (expected, inexact_rows) = (module(x, np.arange(384)) for module in modules)
        assert y.tobytes() == expected.tobytes()
        assert (rows.tobytes(), inexact_rows.tobytes()) == (table.tobytes(), inexact.tobytes())


@pytest.mark.parametrize("misfit", [2.0**-25, 3 * 2.0**-25, 2.0**-15 + 2.0**-25, 1e-45, 65536 + 64, 1 + 2.0**-11])
def test_one_element_that_float16_lacks_keeps_a_weight_whole(context, misfit):
    table = np.full((257, 256), 1 + 2.0**-10, np.float32)
    table[-1, -1] = misfit
    g = Graph()
    g.output("y", g.op(Op.MUL, g.constant(table), g.input("x", "float32", [1])))
    assert context.compile(g)(np.ones(1, np.float32))[0].tobytes() == table.tobytes()


@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_has_variants_for_few_rows(check, transposed):
    def build(g):
        b = g.input("b", "float32", [300, 2100][:: 1 if transposed else -1], values="whole")
        a = g.input("a", "float32", ["rows", 2100], values="whole")
        g.output("y", g.matmul(a, g.transpose(b, [1, 0]) if transposed else b))

    plan = check(build, [{"rows": rows} for rows in range(7)])
    assert "where -rows + 1 >= 0" in plan
    assert "where -rows + 4 >= 0" in plan


def test_a_transposed_left_operand_with_few_columns_is_read_once(check):
    def build(g):
        a = g.input("a", "float32", [700, 333], values="whole")
        g.output("y", g.matmul(g.transpose(a, [1, 0]), g.input("b", "float32", [700, 3], values="whole")))

    assert "thin tiles" in check(build)


@pytest.mark.parametrize("width", [40, "width"])
def test_gathered_rows_are_prefetched_only_at_checked_indices(context, width):
    g = Graph()
    rows = g.gather(g.input("table", "float32", [999, width]), g.input("ids", "int64", [30_000]))
    g.output("y", g.softmax(rows))
    module, rng = context.compile(g), np.random.default_rng(0)
    table, ids = rng.standard_normal((999, 40), np.float32), rng.integers(-999, 999, 30_000)
    weights = np.exp(table[ids].astype(np.float64))
    np.testing.assert_allclose(module(table, ids)[0], weights / weights.sum(1, keepdims=True), rtol=1e-5)
    ids[-1] = 999
    with pytest.raises(Error, match="out of range"):
        module(table, ids)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int32", "uint64", "float16", "float32", "float64"])
@pytest.mark.parametrize("length", [2, 7, 16, 43, 1100, "length"])
def test_a_sorting_network_is_stable_and_puts_nan_last(context, target, dtype, length):
    g, rng = Graph(), np.random.default_rng(0)
    x = g.input("x", dtype, [3, length, 2])
    g.output("y", g.argsort(x, 1))
    module = compile_to_run(context, g, target)
    for size in (0, 1, 9, 24, 515) if length == "length" else [length]:
        pool = np.concatenate([special_values(np.dtype(dtype)), random_bits(rng, np.dtype(dtype), 40)])
        values = rng.choice(pool, (3, size, 2))
        np.testing.assert_array_equal(module(values)[0], np.argsort(values, 1, kind="stable"))


@pytest.mark.parametrize("normalised", [False, True])
def test_a_symbolic_kernel_is_shared_among_threads_once_it_is_long(normalised):
    g = Graph()
    x = g.input("x", "float32", ["count"])
    g.output("y", g.op(Op.SUB, x, g.reduce(Op.MAX, x, [0], True)) if normalised else g.op(Op.NEG, x))
    with Context(threads=2) as context:
        module = context.compile(g)
        for count, is_shared in [(100, False), (1 << 20, True)]:
            values = np.arange(count, dtype=np.float32)
            np.testing.assert_array_equal(module(values)[0], values - (count - 1) if normalised else -values)
            assert (context.counters().parallel_launches > 0) == is_shared


@pytest.mark.parametrize("shape", [(2**58, 0), (0, 2**58)], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_empty_results_take_no_time_however_long_their_other_axis(context, shape, axis):
    g = Graph()
    g.output("y", g.softmax(g.input("x", "float32", ["rows", "columns"]), axis))
    assert context.compile(g)(np.empty(shape, np.float32))[0].shape == shape
