"""kiln run reads what NumPy saves, and NumPy reads what it writes."""

import io
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from cli_support import copy_model, kiln, refusal
from cli_support import in_tmp_path as in_tmp_path
from kiln_ctypes import DTYPES


def sample(shape, dtype):
    rng = np.random.default_rng(0)
    x = rng.uniform(-100, 100, shape)
    if np.dtype(dtype).kind == "c":
        return (x + 1j * rng.uniform(-100, 100, shape)).astype(dtype)
    return x > 0 if dtype == np.bool_ else x.astype(np.int64 if np.dtype(dtype).kind == "u" else dtype).astype(dtype)


def saved(x):
    file = io.BytesIO()
    np.save(file, x)
    return file.getvalue()


def assert_copied(x, *arguments, **options):
    kiln("run", copy_model(x.shape, x.dtype.name), *arguments, "-o", "out", **options)
    y = np.load("out/y.npy")
    np.testing.assert_array_equal(y.view(x.dtype) if x.dtype == ml_dtypes.bfloat16 else y, x, strict=True)


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(np.complex64)], ids=str)
def test_every_type_in_every_order(dtype):
    x = sample((3, 4, 5), dtype)
    orders = [x] if dtype == ml_dtypes.bfloat16 else [x, x.astype(dtype.newbyteorder(">"))]
    for stored in orders + [np.asfortranarray(ordered) for ordered in orders]:
        np.save("x.npy", stored)
        assert_copied(x, "x.npy")


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3), (1,) * 14 + (2, 3)], ids=str)
def test_odd_shapes(shape):
    x = np.asarray(sample(shape, np.float32))
    np.save("x.npy", x.copy(order="F"))
    assert_copied(x, "x.npy")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_format_versions(version):
    x = sample((2, 3), np.float32)
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version=version)
    assert_copied(x, "x.npy")


def test_written_bytes_are_numpys():
    x = sample((2, 3), np.float32)
    assert_copied(x, "-", input=saved(x))
    assert Path("out/y.npy").read_bytes() == saved(x)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_from_files_and_pipes(save):
    x = sample((300, 301), np.float32)
    save("x.npz", x=np.asfortranarray(x.astype(">f4")))
    assert_copied(x, "x.npz")
    assert_copied(x, "/dev/stdin", input=Path("x.npz").read_bytes())


def test_an_archive_of_zeros_is_no_bomb():
    x = np.zeros((2000, 2000), np.float32)
    np.savez_compressed("x.npz", x=x)
    assert_copied(x, "x.npz")


def test_zip64(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    x = sample((2, 3), np.float32)
    np.savez("x.npz", x=x)
    assert b"PK\6\6" in Path("x.npz").read_bytes()
    assert_copied(x, "x.npz")


def test_content_decides_the_format_and_any_file_name_works():
    x = sample((2, 3), np.float32)
    Path("-données 1=2.DAT").write_bytes(saved(x))
    assert_copied(x, "./-données 1=2.DAT")
    assert_copied(x, "x=-données 1=2.DAT")


def test_complex_numbers_may_come_as_pairs_but_pairs_not_as_complex_numbers():
    z = sample((3,), np.complex64)
    np.save("pairs.npy", z.view(np.float32).reshape(3, 2))
    assert_copied(z, "pairs.npy")
    np.save("z.npy", z)
    assert "expected float32[3, 2], got complex64[3]" in refusal("run", copy_model([3, 2]), "z.npy")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (saved(np.array([{}, 1], object)), "Python objects"),
        (saved(np.array(["a", "b"])), "strings"),
        (saved(np.zeros(2, [("a", "f4")])), "structured arrays"),
        (saved(np.zeros(2, np.float32))[:-1], "truncated"),
        (saved(np.zeros(2, np.float32)) + b"\n", "more bytes follow"),
        (b"x,y\n1.0,2.0\n", "not a .npy or .npz file"),
        (b"1.0,2.0\n", "read as Futhark values: line 1: expected a value, got ','"),
        (b"PK\3\4" + bytes(100), "truncated"),
        (b"", "empty"),
        (saved(np.zeros(3, np.float32)), "input 'x': expected float32[2], got float32[3]"),
        (saved(np.zeros((2, 1), np.float32)), "input 'x': expected float32[2], got float32[2, 1]"),
        (saved(np.zeros(2)), "input 'x': expected float32[2], got float64[2]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_by_name(contents, cause):
    Path("bad.npy").write_bytes(contents)
    message = refusal("run", copy_model([2]), "bad.npy", "-o", "out")
    assert "bad.npy" in message
    assert cause in message
    assert not Path("out").exists()


def test_absent_files_folders_and_endless_streams_are_refused():
    assert "absent.npy" in refusal("run", copy_model([2]), "absent.npy")
    assert "Is a directory" in refusal("run", copy_model([2]), ".")
    assert "/dev/zero" in refusal("run", copy_model([2]), "/dev/zero")
