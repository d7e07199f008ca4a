"""Seeded random kernels at the shapes that the more special schedules serve."""

import random

import pytest

from graph_check import Builder, Check
from kiln_ctypes import Op
from targets import TESTED_TARGETS

FLOATS = ["float32", "float32", "float64", "float16", "bfloat16"]
NUMBERS = [*FLOATS, "int8", "uint16", "int32", "uint64"]
FEW = [2, 3, 4, 5, 7, 8, 9, 12]
SOME = [13, 16, 17, 31, 33, 64, 70, 131]
MANY = [257, 1024, 1031, 2100]


class Kernel:
    """Draws the same choices for Kiln's graph and for each oracle."""

    def __init__(self, g, seed, dtypes):
        self.g, self.rng = g, random.Random(seed)
        self.dtype = self.rng.choice(dtypes)
        self.typical, self.names = {}, 0

    def size(self, choices):
        size = self.rng.choice(choices)
        if self.rng.random() < 0.8:
            return size
        self.typical[symbol := f"n{len(self.typical)}"] = size
        return symbol

    def name(self):
        self.names += 1
        return f"x{self.names}"

    def input(self, shape, strided=False):
        values = self.rng.choice(["whole", "whole", "normal", "wild"])
        return self.g.input(self.name(), self.dtype, shape, strided, values)

    def operand(self, shape):
        """Reaches memory directly, or through a guard, an index, a cast or a stride."""
        g, rng = self.g, self.rng
        axis = rng.randrange(len(shape))
        length, none = shape[axis], [0] * len(shape)
        way = rng.randrange(14) if isinstance(length, int) and length > 1 else rng.randrange(4, 14)

        def part(size):
            return self.input([*shape[:axis], size, *shape[axis + 1 :]])

        match way:
            case 0:
                before = [int(i == axis) for i in range(len(shape))]
                return g.pad(part(length - 1), before, none, g.scalar(self.dtype, rng.randrange(2)))
            case 1:
                return g.concat([part(1), part(length - 1)], axis)
            case 2:
                return g.slice(part(length), axis, length - 1, length, -1)
            case 3 if all(isinstance(size, int) for size in shape):
                return g.weight(self.name(), self.dtype, shape, "whole")
            case 4:
                return g.gather(part(19), g.indices(self.name(), "int32", [length], [19]), axis)
            case 5:
                return self.input(shape, strided=True)
            case 6:
                narrow = g.input(self.name(), rng.choice(["bool", "int8", "float16"]), shape, values="whole")
                return g.cast(narrow, self.dtype)
        return self.input(shape)

    def reduction(self):
        bitwise = [] if self.dtype in FLOATS else [Op.OR, Op.AND, Op.XOR, Op.MUL]
        return self.rng.choice([Op.OR, Op.AND] if self.dtype == "bool" else [Op.ADD, Op.ADD, Op.MAX, Op.MIN, *bitwise])

    def mix(self, a, b):
        ops = [Op.XOR, Op.AND] if self.dtype == "bool" else [Op.MUL, Op.MUL, Op.SUB, Op.MAX]
        return self.g.op(self.rng.choice(ops), a, b)

    def finish(self, x, shape):
        g, rng = self.g, self.rng
        match rng.randrange(6):
            case 0:
                variable = self.input(shape, strided=rng.random() < 0.5)
                g.assign(variable, self.mix(variable, x))
                x = g.scalar(self.dtype, 0)
            case 1:
                x = g.transpose(x, list(range(len(shape)))[::-1])
            case 2:
                x = self.mix(x, self.operand([rng.choice([1, size]) for size in shape]))
            case 3:
                g.output(self.name(), g.op(Op.EQUAL, x, self.input(shape)))
        g.output(self.name(), x)


def thin(g, seed):
    """Reduces what two operands give, each of which lacks one kept axis."""
    k = Kernel(g, seed, [*NUMBERS, "bool"])
    kept = [k.size(FEW), k.size(k.rng.choice([FEW, SOME, SOME, MANY])), *([k.size([2, 3])] * k.rng.randrange(2))]
    is_wide = k.typical.get(kept[1], kept[1]) in MANY
    sizes = [*kept, k.size(SOME if is_wide else k.rng.choice([SOME, MANY]))]
    depth = len(kept)
    order = [*k.rng.sample(range(depth), depth), depth]

    def side(without):
        axes = [axis for axis in (*range(2, depth), 0, 1, depth) if axis != without]
        if k.rng.random() < 0.3:
            axes[-2:] = axes[:-3:-1]
        x = g.reshape(k.operand([sizes[axis] for axis in axes]), [1, *(sizes[axis] for axis in axes)])
        return g.transpose(x, [[without, *axes].index(axis) for axis in order])

    k.finish(g.reduce(k.reduction(), k.mix(side(1), side(0)), [depth]), [sizes[axis] for axis in order[:-1]])
    return k


def product(g, seed):
    """Mostly with a symbolic count of rows, so that there are variants."""
    k = Kernel(g, seed, NUMBERS)
    rows = k.size(k.rng.choice([FEW, SOME])) if k.rng.random() < 0.5 else "rows"
    k.typical |= {"rows": 4} if rows == "rows" else {}
    depth, columns = (k.size(k.rng.choice([SOME, [257, 300, 801]])) for _ in range(2))
    right = k.operand([depth, columns]) if k.rng.random() < 0.5 else g.transpose(k.operand([columns, depth]), [1, 0])
    if isinstance(depth, int) and isinstance(columns, int) and k.rng.random() < 0.4:
        right = g.weight("w", k.dtype, [depth, columns], "whole")
    k.finish(g.matmul(k.operand([rows, depth]), right), [rows, columns])
    return k


def rows(g, seed):
    """Up to four phases along short rows."""
    k = Kernel(g, seed, [*NUMBERS, "bool"])
    kept = [*([k.size([2, 3])] * k.rng.randrange(2)), k.size(FEW + SOME)]
    shape, axis = [*kept, k.size([33, 70, 100, 131, 197, 257, 384])], len(kept)
    x = k.operand(shape)
    for _ in range(k.rng.randint(1, 3)):
        result = g.reduce(k.reduction(), x, [axis], True)
        if k.rng.random() < 0.3:
            result = k.mix(result, k.operand([*kept, 1]))
        elif k.rng.random() < 0.3:
            positive = g.cast(g.op(Op.GREATER, g.cast(result, "float32"), g.scalar("float32", 0)), "int32")
            result = g.gather(k.input([2]), positive, 0) if k.dtype not in FLOATS else result
        if k.rng.random() < 0.4:
            k.finish(result, [*kept, 1])
        x = k.mix(k.rng.choice([x, x, k.operand(shape)]), result)
    if k.rng.random() >= 0.7:
        x, shape = g.reduce(k.reduction(), x, [axis]), kept
    k.finish(x, shape)
    return k


def sort(g, seed):
    k = Kernel(g, seed, [*NUMBERS, "bool"])
    shape = k.rng.sample([k.size(FEW), k.size(FEW + SOME + MANY)], 2)
    g.output("y", g.argsort(k.operand(shape), k.rng.randrange(2)))
    return k


def gathered(g, seed):
    """Large enough to prefetch."""
    k = Kernel(g, seed, ["float32", "float64", "int32"])
    count, width = k.rng.choice([(4099, 131), (4099, 131), (701, 801), (70_001, 8)])
    count, width = k.size([count]), k.size([width])
    table, indices = k.input([19, width]), g.indices("ids", "int64", [count], [19])
    if k.rng.random() < 0.4:
        indices = g.gather(g.indices("inner", "int32", [19], [19]), indices)
    x, shape = g.gather(table, indices), [count, width]
    if k.rng.random() < 0.4 and isinstance(count, int):
        x = g.pad(g.slice(x, 0, 0, count - 20), [3, 0], [17, 0], g.scalar(k.dtype, 1))
    axis = k.rng.randrange(2)
    match k.rng.randrange(4):
        case 0:
            x, shape = g.reduce(k.reduction(), x, [axis]), [shape[1 - axis]]
        case 1:
            x = k.mix(x, g.reduce(Op.MAX, x, [axis], True))
        case 2:
            shape = [count, k.size([3, 40])]
            x = g.matmul(x, k.input([width, shape[1]]))
    k.finish(x, shape)
    return k


def narrowed(g, seed):
    """A weight that is kept in 16 bits, and one or two of its uses."""
    k = Kernel(g, seed, ["float32"])
    height, width = k.rng.choice([(257, 259), (4099, 17), (3, 22_003)])
    weight = g.weight("w", k.dtype, [height, width], "whole")
    for _ in range(k.rng.randint(1, 2)):
        count = k.size([1, 2, 5, 13])
        match k.rng.randrange(7):
            case 0:
                y = g.matmul(k.input([count, height]), weight)
            case 1:
                y = g.matmul(k.input([count, width]), g.transpose(weight, [1, 0]))
            case 2:
                y = g.matmul(weight, k.input([width, count]))
            case 3:
                y = g.gather(weight, g.indices(k.name(), "int64", [count], [height]))
            case 4:
                y = g.matmul(k.input([count, height + 1]), g.pad(weight, [1, 0], [0, 2], g.scalar(k.dtype, 3)))
            case 5:
                y = g.matmul(k.input([count, height]), g.slice(weight, 1, width - 1, width // 2, -2))
            case _:
                y = g.reshape(weight, [width, height])
        g.output(k.name(), y)
    return k


def banded(g, seed):
    k = Kernel(g, seed, ["float32", "float32", "float16", "float64"])
    batch, keys, width = k.size([4, 6]), k.size([33, 131, 300]), k.size([3, 24, 70])
    queries = k.size([5, 70, 259]) if k.rng.random() < 0.4 else "queries"
    k.typical |= {"queries": k.rng.choice([3, 4, 257])} if queries == "queries" else {}
    scores = g.matmul(k.operand([batch, queries, 24]), g.transpose(k.operand([batch, keys, 24]), [0, 2, 1]))
    k.finish(g.matmul(g.softmax(scores), k.operand([batch, keys, width])), [batch, queries, width])
    return k


def check_seed(make, seed, contexts, target):
    typical, rng = make(Builder(), seed).typical, random.Random(seed)
    others = [{symbol: rng.choice([0, 1, 1, 2, size + 1]) for symbol, size in typical.items()} for _ in range(3)]
    Check(lambda g: make(g, seed), [typical, *others] if typical else [{}]).run(contexts, target)


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("make", [thin, product, rows, sort, gathered, narrowed, banded])
def test_random_kernel(context, serial_context, make, seed):
    check_seed(make, seed, [context, serial_context], TESTED_TARGETS[seed % len(TESTED_TARGETS)])
