"""Each HeTr op against NumPy. A gradient's oracle is the transpose of its forward op's matrix."""

import itertools

import numpy as np
import pytest
from scipy import stats

from hetr_client import CONTAINER, DTYPES, OTHER, Axes, Axis, Client, Graph, RefusedError, shape_of
from hetr_support import assert_all_close, assert_close, floats
from serve_support import Server

UNARY = {
    "NegativeOp": np.negative,
    "AbsoluteOp": np.abs,
    "SignOp": np.sign,
    "SquareOp": np.square,
    "SqrtOp": np.sqrt,
    "ReciprocalOp": np.reciprocal,
    "ExpOp": np.exp,
    "LogOp": np.log,
    "SinOp": np.sin,
    "CosOp": np.cos,
    "TanhOp": np.tanh,
    "SigmoidAtomicOp": lambda x: 1 / (1 + np.exp(-x)),
    "StopGradient": np.copy,
    "ContiguousOp": np.copy,
    "ResultOp": np.copy,
}
BINARY = {
    "Add": np.add,
    "Subtract": np.subtract,
    "Multiply": np.multiply,
    "Divide": np.divide,
    "FloorDivide": np.floor_divide,
    "Mod": np.mod,
    "Power": np.power,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
}
SPECIAL = np.array([-7, -2, -0.5, 0, 0.5, 2, 7, np.inf, np.nan], np.float32)
ALL = slice(None)


@np.errstate(all="ignore")
def test_elementwise(client):
    g = Graph()
    x, y = g.placeholder("A:9 B:9"), g.placeholder("A:9 B:9")
    a, b = np.meshgrid(SPECIAL, SPECIAL)
    returns = [g.op(kind, x, axes="A:9 B:9") for kind in UNARY] + [g.op(kind, x, y, axes="A:9 B:9") for kind in BINARY]
    expected = [f(a) for f in UNARY.values()] + [f(a, b) for f in BINARY.values()]
    assert_all_close(client.evaluate(g, returns, [(x, a), (y, b)]), expected)


def test_integers_stay_exact(client):
    g = Graph()
    x, y = g.placeholder("A:2", "int64"), g.placeholder("A:2", "int64")
    a, b = np.array([2**60 + 1, -7]), np.array([2**60, 2])
    returns = [g.op(kind, x, y, axes="A:2", dtype="int64") for kind in ("Subtract", "Mod", "FloorDivide")]
    returns += [g.op("Equal", x, y, axes="A:2"), g.op("Divide", x, y, axes="A:2")]
    results = client.evaluate(g, returns, [(x, a), (y, b)])
    assert [r.tolist() for r in results] == [[1, -9], [1, 1], [1, -4], [0, 0], [1, -3.5]]
    assert [r.dtype for r in results] == ["int64"] * 3 + ["float32"] * 2


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(client, dtype):
    g = Graph()
    x, values = g.placeholder("A:2 B:3", dtype), np.arange(6).reshape(2, 3).astype(dtype)
    returns = [
        g.op("Transpose", x, axes="B:3 A:2", dtype=dtype),
        g.op("Multiply", x, x, axes="A:2 B:3", dtype=dtype),
        g.op("Sum", x, axes="B:3", reduction_axes=Axes("A:2")),
    ]
    view, product, total = client.evaluate(g, returns, [(x, values)])
    assert_close(view, values.T, dtype)
    assert_close(product, values * values, dtype)
    assert_close(total, values.sum(0))


def test_reductions(client):
    g = Graph()
    x, values = g.placeholder("A:2 B:3 C:4"), np.round(floats(2, 3, 4))  # With ties.
    kinds = {"Sum": np.sum, "Prod": np.prod, "Max": np.max, "Min": np.min}
    returns = [g.op(kind, x, axes="B:3", reduction_axes=Axes("C:4 A:2")) for kind in kinds]
    returns += [
        g.op("TensorSizeOp", x, axes="", reduction_axes=[Axis("A:2"), Axis("C:4")]),
        g.op("TensorSizeOp", x, axes="", reduction_axes=[]),
        g.op("Argmax", x, axes="A:2 C:4", dtype="int32", reduction_axes=Axes("B:3")),
        g.op("Argmin", x, axes="A:2", dtype="int32", reduction_axes=Axes("B:3 C:4")),
    ]
    *reals, largest, smallest = client.evaluate(g, returns, [(x, values)])
    assert_all_close(reals, [f(values, (0, 2)) for f in kinds.values()] + [8, 1])
    assert_close(largest, values.argmax(1), "int32")
    assert_close(smallest, values.reshape(2, 12).argmin(1), "int32")


def test_dot_matches_axes_by_name(client):
    g = Graph()
    x, y, z = g.placeholder("K:4 M:3 Q:2"), g.placeholder("Q:2 J:5 K:4"), g.placeholder("Z:2")
    a, b, c = floats(4, 3, 2), floats(2, 5, 4), floats(2)
    returns = [g.op("DotOp", x, y, axes="M:3 J:5", bias=None), g.op("DotOp", z, x, axes="Z:2 K:4 M:3 Q:2")]
    results = client.evaluate(g, returns, [(x, a), (y, b), (z, c)])
    assert_all_close(results, [np.einsum("kmq,qjk->mj", a, b), np.multiply.outer(c, a)])


def test_views(client):
    g = Graph()
    x, a = g.placeholder("H:3 W:4"), floats(3, 4)
    cases = [
        (g.op("BroadcastOp", x, axes="W:4 Z:2 H:3"), np.stack([a.T, a.T], 1)),
        (g.op("ExpandDims", x, axes="H:3 W:4 Z:0"), np.zeros((3, 4, 0))),
        (g.op("ReorderAxes", x, axes="W:4 H:3"), a.T),
        (g.op("Unflatten", g.op("Flatten", x, axes="F:12"), axes="A:2 B:6"), a.reshape(2, 6)),
        (g.op("TensorSliceOp", x, axes="W:2", slices=[-1, slice(-3, -1)]), a[-1, -3:-1]),
        (g.op("TensorSliceOp", x, axes="H:3 W:2", slices=[slice(None, None, -1), slice(0, 9, 2)]), a[::-1, ::2]),
        *((g.op(kind, x, axes="W:3 H:4"), a) for kind in ("AxesCastOp", "RoleCastOp", "MapRolesOp")),
        *((g.op(kind, links={"_tensor": x}), a) for kind in ("SoftmaxOp", "SigmoidOp", "CrossEntropyBinaryInnerOp")),
    ]
    assert_all_close(client.evaluate(g, [op for op, _ in cases], [(x, a)]), [expected for _, expected in cases])


def test_direct_concatenation_and_stack(client):
    g = Graph()
    x, y, z = g.placeholder("H:2 U:3"), g.placeholder("V:1 H:2"), g.placeholder("U:3 H:2")
    a, b, c = floats(2, 3), floats(1, 2), floats(3, 2)
    joined = g.op("ConcatOp", axes="H:2 W:4", axis_list=[Axis("U:3"), Axis("V:1")])
    stacked = g.op("StackOp", axes="H:2 S:2 U:3", pos=1)
    for owner, item in [(joined, x), (joined, y), (stacked, x), (stacked, z)]:
        g.edge(OTHER, owner, item, _ngraph_list_attribute="x_list")
    results = client.evaluate(g, [joined, stacked], [(x, a), (y, b), (z, c)])
    assert_all_close(results, [np.hstack([a, b.T]), np.stack([a, c.T], 1)])


def test_a_replaced_op_stands_for_its_successor(client):
    g = Graph()
    x = g.placeholder("A:3")
    first, second, third = (g.op(kind, x, axes="A:3") for kind in ("NoSuchOp", "ExpOp", "NegativeOp"))
    g.edge(CONTAINER, first, second, _ngraph_forward=True)
    g.edge(CONTAINER, second, third, _ngraph_forward=True)
    results = client.evaluate(g, [first, g.op("Add", second, first, axes="A:3")], [(x, floats(3))])
    assert_all_close(results, [-floats(3), -2 * floats(3)])


# ---- Writes ----


def random_subscript(rng, size):
    start, stop = sorted(int(bound) for bound in rng.choice(size + 1, 2, replace=False))
    options = [ALL, ALL, ALL, start, start - size, slice(start, stop), slice(start, None, 2), slice(stop, None, -1)]
    return options[rng.integers(len(options))]


@pytest.mark.parametrize("seed", range(8))
def test_writes_through_views(client, seed):
    rng, g = np.random.default_rng(seed), Graph()
    expected = floats(4, 5, 3)
    variable, last = g.variable("A:4 B:5 C:3", expected), []
    for step in range(5):
        op, view, names = g.read(variable, last), expected, "ABC"
        for _ in range(rng.integers(1, 3)):
            if rng.random() < 0.25:
                kind, attributes, view, names = rng.choice(["Transpose", "ReorderAxes"]), {}, view.T, names[::-1]
            else:
                slices = [random_subscript(rng, size) for size in view.shape]
                kind, attributes, view = "TensorSliceOp", {"slices": slices}, view[(*slices, ...)]
                names = [name for name, entry in zip(names, slices, strict=True) if isinstance(entry, slice)]
            axes = " ".join(f"{name}:{size}" for name, size in zip(names, view.shape, strict=True))
            op = g.op(str(kind), op, axes=axes, **attributes)
        view[...] = step if step == 2 else floats(*view.shape, seed=step)
        write = (
            g.op("Fill", op, scalar=2.0)
            if step == 2
            else g.op("AssignOp", op, g.constant(axes, view.copy()), after=last)
        )
        last = [write]
    assert_all_close(client.evaluate(g, [g.read(variable, last)]), [expected])
    assert_all_close(client.evaluate(g, [g.read(variable)]), [expected])


def test_overlapping_and_flattened_writes(client):
    g = Graph()
    temporary = g.storage("A:3 B:2")
    whole = g.read(temporary)
    flat = g.op("Flatten", whole, axes="F:6")
    first = g.op("Fill", g.op("TensorSliceOp", whole, axes="A:2 B:2", slices=[slice(1, 3), ALL]), scalar=1)
    second = g.op("Fill", g.op("TensorSliceOp", whole, axes="A:2 B:2", slices=[slice(2), ALL]), scalar=2, after=[first])
    third = g.op("Fill", g.op("TensorSliceOp", flat, axes="F:2", slices=[slice(1, 3)]), scalar=3, after=[second])
    assert client.evaluate(g, [g.read(temporary, [third])])[0].tolist() == [[2, 3], [3, 2], [1, 1]]


@pytest.mark.parametrize("order", [1, -1])
def test_reads_see_old_values_unless_they_wait(client, order):
    g = Graph()
    v, w = g.variable("", np.array(1, np.float32)), g.variable("", 2.0)
    swap = g.op("ParallelOp", after=[g.op("AssignOp", g.read(a), g.read(b)) for a, b in [(v, w), (w, v)]])
    computation = client.compile(g.upload([swap, g.read(v), g.read(v, [swap])][::order]))
    assert client.run(computation)[::order] == [None, 1, 2]
    assert client.run(computation)[::order] == [None, 2, 1]


# ---- Layers and their gradients ----


def adjoint(linear, shape, delta):
    units = np.eye(int(np.prod(shape))).reshape(-1, *shape)
    return np.array([np.sum(linear(unit) * delta) for unit in units]).reshape(shape)


@pytest.mark.parametrize(("axis", "padding"), [(0, None), (0, 3), (1, 0)])
def test_lookups(client, axis, padding):
    g = Graph()
    table_axes, result_axes = ("V:5 E:2", "N:4 E:2") if axis == 0 else ("E:2 V:5", "E:2 N:4")
    table, indices, delta = g.placeholder(table_axes), g.placeholder("N:4"), g.placeholder(result_axes)
    t, i, d = floats(*shape_of(table_axes)), np.array([3, 0, 3, 4]), floats(*shape_of(result_axes))
    lookup = g.op("LookupTableOp", table, indices, axes=result_axes, lut_axis=axis, pad_idx=padding)
    gradient = g.op("update_lut", delta, indices, axes=table_axes, links={"fprop": lookup})
    one_hot = g.op("OneHotOp", indices, axes="V:5 N:4", axis=Axis("V:5"))
    computation = client.compile(g.upload([lookup, gradient, one_hot], [table, indices, delta]))
    kept = d * np.expand_dims(i != padding, 1 - axis)
    expected = [t.take(i, axis), adjoint(lambda unit: unit.take(i, axis), t.shape, kept), np.eye(5)[i].T]
    assert_all_close(client.run(computation, t, i, d), expected)
    with pytest.raises(RefusedError, match=r"op '\w+' \(\w+\).*index"):
        client.run(computation, t, 5, d)


def test_a_frozen_table_has_no_gradient(client):
    g = Graph()
    table, indices, delta = g.constant("V:2 E:1", 5), g.constant("N:3", 1), g.constant("N:3 E:1", 1)
    lookups = [g.op("LookupTableOp", table, indices, axes="N:3 E:1", lut_axis=0, update=on) for on in (True, False)]
    gradients = [g.op("update_lut", delta, indices, axes="V:2 E:1", links={"fprop": each}) for each in lookups]
    assert_all_close(client.evaluate(g, gradients), [[[0], [3]], [[0], [0]]])


def convolve(image, filters, size, pad, stride, dilation):
    result = np.zeros((filters.shape[4], *size, image.shape[4]))
    for out, tap in itertools.product(np.ndindex(*size), np.ndindex(*filters.shape[1:4])):
        at = np.array(out) * stride - pad + np.array(tap) * dilation
        if all(at >= 0) and all(at < image.shape[1:4]):
            result[:, *out] += filters[:, *tap].T @ image[:, *at]
    return result


def named(letters, sizes):
    return " ".join(f"{letter}:{size}" for letter, size in zip(letters, sizes, strict=True))


@pytest.mark.parametrize(
    ("space", "taps", "size", "pad", "stride", "dilation"),
    [
        ((1, 4, 4), (1, 3, 3), (1, 4, 4), (0, 1, 1), (1, 1, 1), (1, 1, 1)),
        ((2, 5, 4), (2, 2, 3), (1, 2, 2), (0, 0, 1), (1, 2, 2), (1, 1, 1)),  # The last row is in no window.
        ((1, 6, 3), (1, 2, 2), (1, 3, 3), (0, 2, 0), (1, 3, 1), (1, 2, 1)),  # The last window overhangs.
    ],
)
def test_convolutions(client, space, taps, size, pad, stride, dilation):
    g = Graph()
    axes = [named("CDHWN", (2, *space, 2)), named("CTRSK", (2, *taps, 3)), named("KMPQN", (3, *size, 2))]
    image, filters, delta = ops = [g.placeholder(each) for each in axes]
    x, f, d = values = [floats(*shape_of(each)) for each in axes]
    groups = {"pad": pad, "str": stride, "dil": dilation}
    params = {f"{key}_{letter}": n for key, group in groups.items() for letter, n in zip("dhw", group, strict=True)}
    forward = g.op("ConvolutionOp", image, filters, axes=axes[2], conv_params=params)
    transposed = g.op("DeconvolutionOp", delta, filters, axes=axes[0], conv_params=params)
    returns = [
        forward,
        g.op("DeconvDerivOp", image, filters, axes=axes[2], links={"fprop": transposed}),
        transposed,
        g.op("bprop_conv", delta, filters, axes=axes[0], links={"fprop": forward}, after=[forward]),
        g.op("update_conv", delta, image, axes=axes[1], links={"fprop": forward}, after=[forward]),
    ]
    y = convolve(x, f, size, pad, stride, dilation)
    dx = adjoint(lambda unit: convolve(unit, f, size, pad, stride, dilation), x.shape, d)
    df = adjoint(lambda unit: convolve(x, unit, size, pad, stride, dilation), f.shape, d)
    assert_all_close(client.evaluate(g, returns, list(zip(ops, values, strict=True))), [y, y, dx, dx, df])


def pool(image, chooser, kind, size, taps, pad, stride):
    """Max pooling takes from `image` the first place in each window where `chooser` is largest."""
    result = np.zeros((*size, image.shape[4]))
    for *out, n in np.ndindex(*result.shape):
        starts = np.array(out) * stride - pad
        window = (*(slice(max(start, 0), start + count) for start, count in zip(starts, taps, strict=True)), n)
        result[*out, n] = image[window].mean() if kind == "avg" else image[window].flat[chooser[window].argmax()]
    return result


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    ("space", "size", "taps", "pad", "stride"),
    [
        ((2, 1, 5, 4), (2, 1, 2, 2), (1, 1, 2, 2), (0, 0, 0, 0), (1, 1, 2, 2)),
        ((3, 2, 4, 3), (2, 1, 3, 3), (2, 2, 3, 3), (0, 0, 1, 1), (1, 1, 2, 1)),
    ],
)
def test_pooling(client, kind, space, size, taps, pad, stride):
    g = Graph()
    image_axes, pooled_axes = named("CDHWN", (*space, 2)), named("KMPQN", (*size, 2))
    image, delta = g.placeholder(image_axes), g.placeholder(pooled_axes)
    x, d = np.round(floats(*space, 2)) - 5, floats(*size, 2)  # With ties, and below the padding if that were 0.
    params = {"op": kind} | dict(zip("JTRS", taps, strict=True))
    for key, group in {"pad": pad, "str": stride}.items():
        params |= {f"{key}_{letter}": n for letter, n in zip("cdhw", group, strict=True)}
    forward = g.op("PoolingOp", image, axes=pooled_axes, pool_params=params)
    gradient = g.op("BpropPoolOp", delta, axes=image_axes, links={"fprop": forward})
    dx = adjoint(lambda unit: pool(unit, x, kind, size, taps, pad, stride), x.shape, d)
    results = client.evaluate(g, [gradient, forward], [(image, x), (delta, d)])
    assert_all_close(results, [dx, pool(x, x, kind, size, taps, pad, stride)])


# ---- Effects ----


def test_random_numbers_and_printing():
    g = Graph()
    like = g.constant("A:100 B:100", 0)
    uniform = {"distribution": "uniform", "params": {"low": -1, "high": 3.0}}
    normal = {"distribution": "normal", "params": {"loc": 5.0, "scale": 2.0}}
    returns = [g.op("RngOp", like, axes="A:100 B:100", **kind) for kind in (uniform, uniform, normal)]
    returns.append(g.op("PrintOp", g.constant("A:2", np.array([1.5, -2], np.float32)), prefix="100%s"))
    with Server("-r", 5, http="off") as seeded:
        one, other = (Client(seeded.channel(), name).build() for name in ("one", "other"))
        computation = one.compile(g.upload(returns))
        first, second = one.run(computation), one.run(computation)
        np.testing.assert_equal(other.evaluate(g, returns), first)
        assert "100%s float32[2] 1.5 -2\n" in seeded.log
    assert first[3].tolist() == [1.5, -2]
    assert stats.kstest(first[0].ravel(), stats.uniform(-1, 4).cdf).pvalue > 0.01
    assert stats.kstest(first[2].ravel(), stats.norm(5, 2).cdf).pvalue > 0.01
    samples = [draw.ravel() for draw in (*first[:3], *second[:3], np.roll(first[0], 1))]
    assert np.abs(np.corrcoef(samples) - np.eye(7)).max() < 0.04


# ---- Refusals ----


def deep_write(g, x):
    for _ in range(65):
        x = g.op("AxesCastOp", x, axes="A:3")
    return g.op("Fill", x, scalar=1)


def cycle(g, x):
    op = g.op("Add", x, axes="A:3")
    g.edge(0, op, op)
    return op


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda g, x: g.op("CTCOp", x, axes="A:3"), r"op 'CTCOp_2' \(CTCOp\): Kiln does not have this op"),
        (lambda g, x: g.op("Add", x, axes="A:3"), "takes 2 operands, but has 1"),
        (lambda g, x: g.op("ExpOp", x), "it has no '_axes'"),
        (lambda g, x: g.op("ExpOp", x, axes="A:4"), "axis 'A' has length 4, but 3 in an operand"),
        (lambda g, x: g.op("ExpOp", x, axes="A:3 A:3"), "two axes named 'A'"),
        (lambda g, x: g.op("ExpOp", Graph().placeholder("A:3"), axes="A:3"), "an op that was not uploaded"),
        (lambda g, x: g.op("ExpOp", g.op("ParallelOp"), axes="A:3"), "operand 0 has no value"),
        (lambda g, x: g.op("BroadcastOp", x, axes=named("ABCD", [3, *[2**31 - 1] * 3])), "too many elements"),
        (lambda g, x: g.op("AssignOp", g.constant("A:3", floats(3)), x), "its destination is a constant"),
        (lambda g, x: g.op("AssignOp", g.op("ExpOp", x, axes="A:3"), x), "not storage or a view of it"),
        (lambda g, x: g.op("Fill", g.op("Flatten", x, axes="A:3", links={"_tensor": x}), scalar=""), "be a number"),
        (lambda g, x: g.op("AssignOp", g.op("ExpOp", x, axes="A:3", links={"_tensor": x}), x), "not storage or a view"),
        (lambda g, x: g.read(g.variable("A:3", floats(4))), r"cannot broadcast float32\[4\] to float32\[3\]"),
        (lambda g, x: g.op("CPUMlslSendOp", x, axes="A:3", _ngraph_metadata_peer_id=1), "it needs rank 1"),
        (deep_write, "past the limit of 64 views"),
        (cycle, "it depends on itself"),
    ],
)
def test_refusals(client, build, complaint):
    g = Graph()
    x = g.placeholder("A:3")
    with pytest.raises(RefusedError, match=complaint):
        client.compile(g.upload([build(g, x)], [x]))
    assert client.compile(g.upload([x], [x])) == 1  # The failed upload used an id, and its ops are not reached.


def test_a_long_chain_needs_no_deep_stack(client):
    g = Graph()
    op = x = g.placeholder("A:2")
    for _ in range(30_001):
        op = g.op("AxesCastOp", op, axes="A:2")
    assert_all_close(client.evaluate(g, [op], [(x, floats(2))]), [floats(2)])
