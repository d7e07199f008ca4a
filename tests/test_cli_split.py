"""`kiln run --split`, against ONNX Runtime or NumPy on the whole inputs."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from cli_support import EXAMPLE, KILN, decay_model, in_tmp_path, kiln, refusal  # noqa: F401
from kiln_ctypes import ROOT
from mpi_support import MPIRUN, ONE_HOST, needs_mpi
from onnx_support import Builder, assert_same, floats, runtime_session


def on_ranks(count, *arguments, status=0):
    """Returns (stdout, stderr)."""
    command = [MPIRUN, "-n", str(count), KILN, "run", *arguments]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "env": os.environ | ONE_HOST}
    done = subprocess.run(command, check=False, timeout=300, **options)
    assert done.returncode == status, done.stderr
    return done.stdout, done.stderr


def check(count, model, split, **inputs):
    onnx.save(model, "model.onnx")
    np.savez("inputs.npz", **inputs)
    printed, _ = on_ranks(count, *(f"--split={name}" for name in split), "model.onnx", "inputs.npz", "-o", "out")
    assert len(printed.splitlines()) == len(model.graph.output)
    for output, expected in zip(model.graph.output, runtime_session(model).run(None, inputs), strict=True):
        assert_same(np.load(f"out/{output.name}.npy"), expected)


@needs_mpi
@pytest.mark.parametrize(("count", "rows"), [(2, 5), (3, 7), (3, 2), (2, 1), (2, 0)])
def test_an_encoder(count, rows):
    rng = np.random.default_rng(rows)
    inputs = {"input_ids": rng.integers(16, size=(rows, 6)), "attention_mask": rng.integers(2, size=(rows, 6))}
    if rows:
        check(count, onnx.load(ROOT / "examples" / "encoder.onnx"), inputs, **inputs)
    else:
        m = Builder()
        check(count, m.model(m.Relu(m.input("x", ["n", 2]))), "x", x=floats(0, 2))


@needs_mpi
@pytest.mark.parametrize("rows", ["n", 5])
def test_rows_are_followed_through_every_kind_of_node(rows):
    m = Builder()
    x, whole = m.input("x", [rows, 4, 6]), m.input("whole", [rows, 1, 1])
    second = m.Transpose(x, perm=[1, 0, 2])
    merged = m.Reshape(second, [-1, 6])  # The rows are in the middle of an axis.
    positions = m.Cast(m.Range(0, m.size(merged, 0), 1), to=onnx.TensorProto.FLOAT)
    results = [
        m.Add(x, whole),
        m.Neg(whole),
        m.Div(x, m.Cast(m.size(x, 0), to=onnx.TensorProto.FLOAT)),
        m.Add(m.MatMul(merged, floats(6)), positions),
        m.Reshape(m.Softmax(merged), [4, -1, 2, 3]),
        m.Reshape(x, [-1, 3]),
        m.ReduceMax(second, [0], keepdims=0),
        m.Conv(x, floats(2, 4, 3), pads=[1, 1]),
        m.CumSum(m.Concat(second, m.Neg(second), axis=0), 0),
        m.Gather(second, [3, 0, 1], axis=0),
        m.Gather(floats(6, 2), m.ArgMax(x, axis=2)),
        m.ScatterElements(x, m.ArgMin(x, axis=1), m.ReduceSum(x, [1]), axis=1),
        m.TopK(x, [2], outputs=2)[0],
    ]
    check(3, m.model(*results), "x", x=floats(5, 4, 6), whole=floats(5, 1, 1))


@needs_mpi
def test_a_model_that_specialises():
    m = Builder()
    total = m.ReduceSum(m.input("x", ["n", 2, 3]), m.input("axes", [1], np.int64), keepdims=0)
    check(2, m.model(total), "x", x=floats(3, 2, 3), axes=np.array([1]))


@needs_mpi
def test_fixed_sizes_and_assigned_inputs():
    np.save("w.npy", floats(4))
    on_ranks(3, decay_model(0.5), "w.npy", "--split", "w", "-o", "out")
    np.testing.assert_array_equal(np.load("out/w.npy"), floats(4) / 2)
    on_ranks(3, EXAMPLE, "--random", "--split", "x", "-o", "split")
    kiln("run", EXAMPLE, "--random", "-o", "whole")
    assert_same(np.load("split/y.npy"), np.load("whole/y.npy"))


@needs_mpi
def test_errors_on_any_rank_are_reported_once():
    m = Builder()
    onnx.save(m.model(m.Gather(floats(3), m.input("i", [4], np.int64))), "model.onnx")
    np.save("i.npy", np.array([0, 1, 2, 3]))
    for argument, complaint in [("i.npy", "kiln: rank 1: node"), ("absent.npy", "absent.npy")]:
        printed, errors = on_ranks(2, "model.onnx", argument, "--split", "i", "-o", "out", status=1)
        assert (printed, errors.count("\n")) == ("", 1)
        assert complaint in errors
    assert not Path("out").exists()
    on_ranks(2, "model.onnx", "--random", "--split", "i")  # Made-up indices shrink until they fit.


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda m, x: m.Softmax(x, axis=0), "it reduces over them"),
        (lambda m, x: m.MatMul(floats(4, 4), x), "it reduces over them"),
        (lambda m, x: m.MatMul(x, m.Transpose(x)), "it pairs each with the others"),
        (lambda m, x: m.CumSum(x, 0), "it works along their axis"),
        (lambda m, x: m.Concat(x, x, axis=0), "it works along their axis"),
        (lambda m, x: m.Slice(x, [-1], [-9], [0], [-1]), "it selects, shifts or reorders them"),
        (lambda m, x: m.Pad(x, [1, 0, -1, 0]), "it selects, shifts or reorders them"),
        (lambda m, x: m.Gather(x, [3, 0, 1, 1]), "it picks among them by index"),
        (lambda m, x: m.Reshape(x, [2, 8]), "its new shape cuts across them"),
    ],
)
def test_a_model_that_mixes_rows_is_refused(build, reason):
    m = Builder()
    onnx.save(m.model(build(m, m.input("x", [4, 4]))), "model.onnx")
    complaint = refusal("run", "model.onnx", "--random", "--split", "x")
    assert "the model cannot be split: node " in complaint
    assert reason in complaint


def test_what_cannot_be_split():
    m = Builder()
    onnx.save(m.model(m.Sum(m.input("a", [2, 3]), m.input("b", [3]), m.input("c", []))), "model.onnx")
    kiln("build", "model.onnx", "-o", ".")
    for model, names, complaint in [
        ("model.onnx", "d", "no input is named 'd'"),
        ("model.onnx", "c", "input 'c' has no axes"),
        ("model.onnx", "ab", "input 'b' has 3 rows, but another has 2"),
        ("model.kiln", "a", "a .kiln module cannot be split"),
    ]:
        assert complaint in refusal("run", model, "--random", *(f"--split={name}" for name in names))
