"""Graphs at the edges of what is allowed: very deep, very wide, of the highest rank, or with huge steps."""

import re
import threading

import numpy as np
import pytest

from graph_check import Builder, Check
from kiln_ctypes import MAX_RANK, Error, Op, Status


def test_hundreds_of_temporaries_of_different_symbolic_sizes_are_alive_at_once(context):
    g = Builder()
    x = g.input("x", "float32", ["n", 400])
    parts = [g.scan(Op.MAX, g.slice(x, 1, 0, width), 0) for width in range(2, 330)]
    largest = g.reduce(Op.MAX, g.concat(parts, 1), [0, 1])
    g.output("y", g.concat([g.op(Op.SUB, part, largest) for part in parts], 1))
    assert len(re.findall(r"^kernel \d+:", context.explain(g), re.MULTILINE)) > len(parts)


def test_temporaries_of_many_symbolic_sizes_do_not_overlap(context):
    def build(g):
        parts = [g.scan(Op.ADD, g.input(f"x{i}", "int32", [f"n{i}"]), 0) for i in range(40)]
        total = g.reduce(Op.ADD, g.concat(parts, 0), [0])
        for i, part in enumerate(parts):
            g.output(f"y{i}", g.op(Op.SUB, part, total))

    Check(build, [{f"n{i}": (i * scale) % 53 for i in range(40)} for scale in (1, 17)]).run([context])


@pytest.mark.parametrize("unfused", [False, True])
def test_readers_of_a_long_concatenation_wait_for_every_part(context, unfused):
    """The first part is the last to be ready."""

    def build(g):
        x = g.input("x", "int32", [3, 8])
        late = g.scan(Op.ADD, g.scan(Op.ADD, x, 0), 1)
        whole = g.concat([late, *[x] * 199, late], 0)
        g.output("y", g.op(Op.ADD, x, g.slice(whole, 0, 0, 3)))
        g.output("z", g.reduce(Op.ADD, whole, [0]))

    Check(build).run([context], unfused=unfused)


@pytest.mark.parametrize("bad", [0, 63, 64, 149])
def test_a_variable_waits_for_every_one_of_many_checks(context, bad):
    g = Builder()
    variable = g.input("v", "int32", [4])
    for i in range(150):
        g.output(f"y{i}", g.gather(variable, g.input(f"i{i}", "int64", [])))
    g.assign(variable, g.op(Op.NEG, variable))
    values = np.arange(4, dtype=np.int32)
    with pytest.raises(Error) as failure:
        context.compile(g)(values, *(np.array(4 if i == bad else 1) for i in range(150)))
    assert failure.value.status == Status.OUT_OF_RANGE
    assert values.tolist() == [0, 1, 2, 3]


def on_a_small_stack(action):
    results = []
    usual = threading.stack_size(256 << 10)
    thread = threading.Thread(target=lambda: results.append(action()))
    thread.start()
    threading.stack_size(usual)
    thread.join()
    (result,) = results
    return result


def test_a_deep_graph_compiles_and_runs_on_a_small_stack(context):
    def build(g):
        x = g.input("x", "int32", [6, 6])
        for _ in range(400):
            x = g.op(Op.NEG, g.pad(g.transpose(x, [1, 0]), [0, 0], [0, 0], g.scalar("int32", 0)))
        g.output("y", x)

    on_a_small_stack(lambda: Check(build).run([context]))


def test_a_divisor_may_pass_through_thousands_of_moves(context):
    def build(g):
        divisor = g.op(Op.SQRT, g.input("squares", "float32", [2, 3], values="near one"))
        for _ in range(2000):
            divisor = g.reshape(g.transpose(divisor, [1, 0]), [2, 3])
        g.output("y", g.op(Op.DIV, g.input("x", "float32", [4, 2, 3]), divisor))

    on_a_small_stack(lambda: Check(build).run([context]))


def test_the_highest_rank_with_every_size_symbolic_and_broadcast_by_the_call(context):
    def build(g):
        x = g.input("x", "float32", [f"s{i}" for i in range(MAX_RANK)], strided=True)
        total = g.op(Op.ADD, x, g.input("y", "float32", [f"t{i}" for i in range(MAX_RANK)]))
        g.output("z", g.reduce(Op.MAX, g.transpose(total, range(MAX_RANK)[::-1]), [1, 5, 7]))

    sizes = {f"{name}{i}": 1 + (i % period > 0) for name, period in (("s", 3), ("t", 2)) for i in range(MAX_RANK)}
    Check(build, [sizes]).run([context])


@pytest.mark.parametrize("step", [2**31, 2**62, -(2**63) + 1])
def test_a_slice_whose_step_is_so_long_that_it_takes_one_element(context, step):
    def build(g):
        g.output("y", g.slice(g.input("x", "float32", [3]), 0, 0, "k", step))

    Check(build, [{"k": 0}, {"k": 1}]).run([context])


def test_a_slice_that_repeats_one_element_needs_it_even_for_no_repeats(context):
    g = Builder()
    repeats = g.slice(g.input("x", "float32", ["n"]), 0, 1000, "k", 0)
    g.output("y", g.scan(Op.ADD, repeats, 0))
    g.input("size", "int8", ["k"])
    module = context.compile(g)
    assert module(np.arange(1001, dtype=np.float32), np.zeros(3, np.int8))[0].tolist() == [1000, 2000, 3000]
    with pytest.raises(Error, match="runs outside an axis"):
        module(np.zeros(5, np.float32), np.zeros(0, np.int8))


def test_free_operations_are_not_repeated_along_every_path(context):
    g = Builder()
    count = 2**20
    x = g.iota(count)
    for shift in (2**k for k in range(12)):
        count -= shift
        x = g.op(Op.REPLACE, g.slice(x, 0, 0, count), g.slice(x, 0, shift, count))
    g.output("y", x)
    assert context.explain(g).count("\n") < 1000
    assert np.array_equal(context.compile(g)()[0], np.arange(2**12 - 1, 2**20))
