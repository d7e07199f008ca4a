"""Futhark's value files, through restore and kiln run."""

import csv
import decimal
import hashlib
import random
import re
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from cli_support import copy_model, difference_model, in_tmp_path, kiln, refusal  # noqa: F401
from futhark_support import DTYPES, arrays_in, binary, example_client, type_of
from kiln_ctypes import ROOT

CORPUS = ROOT.parent / "shared" / "corpus" / "futhark-values"

SPELLINGS = [
    (
        "[1_000, _1, +5, 010, 08, -0, 0x1F, 0X1f, -0x10i32, 0b101, 7i32,]",
        "[]i32",
        [1000, 1, 5, 10, 8, 0, 31, 31, -16, 5, 7],
    ),
    ("[0xFFFFFFFFFFFFFFFFu64, 18446744073709551615, 010]", "[]u64", [2**64 - 1, 2**64 - 1, 10]),
    ("[-9223372036854775808, 9223372036854775807i64]", "[]i64", [-(2**63), 2**63 - 1]),
    ("[-128, +127i8, -0x80i8]", "[]i8", [-128, 127, -128]),
    ("[32768i16, 0b1011011010010010i16]", "[]i16", [-32768, -18798]),
    (
        "[1, 1f32, 1e3, .5, 5., -0f32, 0x1.8p1f32, 0x10f32, 0b11, 1e-60]",
        "[]f32",
        [1, 1, 1e3, 0.5, 5, -0.0, 3, 0x10F32, 3, 0],
    ),
    ("[f32.nan, f32.inf, -f32.inf, nan, inf, -inf]", "[]f32", [np.nan, np.inf, -np.inf] * 2),
    ("[1.0009, 65519, f16.nan, -f16.inf]", "[]f16", [1.001, 65504, np.nan, -np.inf]),
    ("[3.402823e38f16, +1.5]", "[]f16", [np.inf, 1.5]),
    ("[true, false]", "[]bool", [True, False]),
    ("[]", "[]i32", []),
    ("[]", "[][]i32", np.zeros((0, 0))),
    ("[[],[]]", "[][]i32", [[], []]),
    ("[[1] [2]]", "[][]i32", [[1], [2]]),
    ("empty ( [ 2 ] [0] i32 )", "[][]i32", [[], []]),
    (r'"hé\n\65\&1\x20ac\"\SOH\^B"', "[]u8", list('hé\nA1€"\1\2'.encode())),
    ('["ab", "cd"]', "[][]u8", [list(b"ab"), list(b"cd")]),
    ("1--note", "i32", 1),
    ("\ufeff-- a\r\n[1,\u00a0-- b\r\n\t-2]\r\n", "[]i32", [1, -2]),
    (b"-- a comment\n" + binary(np.array(7, np.int32)) + b"\n", "i32", 7),
    ("[[1, 2]]", "any_f64", [[1, 2]]),
]

FAULTS = [
    ("300", "i8", "300 does not fit i8"),
    ("-129", "i8", "does not fit"),
    ("0x100", "i8", "does not fit"),
    ("128", "i8", "does not fit"),
    *((f"{2 ** (n - 1)}i{n}", f"i{n}", "does not fit") for n in (8, 32, 64)),
    *((f"{2**n - 1:#b}i{n}", f"i{n}", "does not fit") for n in (8, 32, 64)),
    *((f"{2**n - 1:#x}i{n}", f"i{n}", "does not fit") for n in (8, 16, 32, 64)),
    *((word, "i16", "does not fit") for word in ("32768", "32769i16", "0x8000i16", f"{2**15:#b}", f"{2**16:#b}i16")),
    (f"-{2**15 + 1:#b}i16", "i16", "does not fit"),
    ("255i8", "i8", "does not fit"),
    ("0xFF", "i8", "does not fit"),
    ("0x1FFi8", "i8", "does not fit"),
    ("-0xFFi8", "i8", "does not fit"),
    ("256u8", "u8", "does not fit"),
    ("65520f16", "f16", "does not fit"),
    ("3.4e38f16", "f16", "does not fit"),
    ("-3.402823e38f16", "f16", "does not fit"),
    ("3.4028235e38f16", "f16", "does not fit"),
    ("3.5e38f16", "f16", "does not fit"),
    ("3.402823e38", "f16", "does not fit"),
    ("1e50f32", "f32", "does not fit"),
    ("1e999f64", "f64", "does not fit"),
    ("-1", "u8", "does not fit"),
    ("0x100", "u8", "does not fit"),
    ("9223372036854775808", "i64", "does not fit"),
    ("18446744073709551616", "u64", "does not fit"),
    ("1e50", "f32", "does not fit"),
    ("65520", "f16", "does not fit"),
    ("-1e999", "f64", "does not fit"),
    ("1.0", "i32", "expected i32, got '1.0'"),
    ("1i32", "f32", "expected f32, got '1i32'"),
    ("f64.nan", "f32", "expected f32"),
    ("+-1", "f32", "expected f32"),
    ("1e", "f32", "expected f32"),
    ("True", "bool", "expected bool"),
    ("1", "bool", "expected bool"),
    ("[,]", "[]i32", "expected a value, got ','"),
    ("[1,\n2 3]", "[]i32", "line 2: expected ',' or ']', got '3'"),
    ("[1,\r\n2,\r3 4]", "[]i32", "line 3: expected ',' or ']', got '4'"),
    ("[1, 2", "[]i32", "the file ends"),
    ("", "i32", "the file ends"),
    ("[[1],[2,3]]", "[][]i32", "irregular"),
    ("[[1],2]", "[][]i32", "irregular"),
    ("[[],[1]]", "[][]i32", "irregular"),
    ("[1]", "[][]i32", "expected [][]i32, got []i32"),
    ("[" * 100000, "[]i32", "limit of 16 dimensions"),
    ("1" * 100000, "f64", "longer than the limit"),
    ("empty(i32)", "[]i32", "needs a size of 0"),
    ("empty([1]i32)", "[]i32", "needs a size of 0"),
    ("empty([0]f32)", "[]i32", "expected i32"),
    ("empty([0][4294967296][4294967296]i32)", "[][][]i32", "too large"),
    ('"hi"', "[]i32", "a string"),
    ('"hi', "[]u8", "closing quote"),
    (r'"\q"', "[]u8", "unknown escape"),
    ("1 2", "i32", "Expected EOF after reading 1 values"),
    ("[1]".encode("utf-16"), "[]i32", "must be UTF-8"),
    (b"b\1\0 i32\0\0\0\0", "i32", "version is 1"),
    (b"b\0", "i32", "the file is unfinished"),
    (b"b\2\0 u32\0\0\0\0", "i32", "expected i32, got u32"),
    (b"b\2\0bf16\0\0", "f16", "unknown element type 'bf16'"),
    (b"b\2\xff i32", "i32", "rank 255"),
    (b"b\2\0 i32\0\0\0", "i32", "ends inside"),
    (b"b\2\1  u8" + (2**40).to_bytes(8, "little"), "[]u8", "ends inside"),
    (b"b\2\1  u8" + b"\xff" * 8, "[]u8", "too large"),
    (b"b\2\2  u8" + 2 * (2**32).to_bytes(8, "little"), "[][]u8", "too large"),
]


@pytest.fixture
def server():
    with example_client() as client:
        yield client


def encoded(text):
    return text.encode() if isinstance(text, str) else text


def test_spellings(server):
    for text, kind, values in SPELLINGS:
        expected = np.array(values, DTYPES[kind.removeprefix("any_").strip("[]")])
        for padding in (b"", b" " * 100):  # Numbers far from the end take a faster path.
            assert binary(server.parse(encoded(text) + padding, kind)) == binary(expected), text


def test_faults(server):
    for text, kind, cause in FAULTS:
        Path("bad").write_bytes(encoded(text))
        assert cause in server.failure(f"restore bad v {kind}"), text
        assert not server.has("v")


def test_a_fault_deep_in_an_array_names_its_line(server):
    for word in ("256", "1u16", "1u88", "1.5", "-1", "1-1"):
        Path("bad").write_text("[" + "1,\n" * 50000 + word + ", 1" * 100 + "]")
        assert re.search(f"line 50001: .*{word}", server.failure("restore bad v []u8"))


@pytest.mark.parametrize("name", DTYPES)
def test_random_bits_survive_text(server, name):
    dtype = DTYPES[name]
    array = (
        np.random.default_rng(0).integers(0, 2 if name == "bool" else 256, 20000 * dtype.itemsize, np.uint8).view(dtype)
    )
    array = array[np.isfinite(array)]
    suffix = "" if name == "bool" else name
    for words in ([str(x).lower() for x in array], [f"{x!r}{suffix}".lower() for x in array.tolist()]):
        assert binary(server.parse(f"[{', '.join(words)}]", type_of(array))) == binary(array)


@pytest.mark.parametrize("name", ["f16", "f32", "f64"])
def test_numbers_near_a_tie_are_rounded_once(server, name):
    dtype, unsigned = DTYPES[name], DTYPES["u" + name[1:]]
    lows = np.random.default_rng(1).integers(0, np.finfo(dtype).max.view(unsigned), 1500, unsigned)
    lows[:500] = np.random.default_rng(1).uniform(0, 100, 500).astype(dtype).view(unsigned)
    words, expected = [], []
    for bits, low, high in zip(lows.tolist(), lows.view(dtype).tolist(), (lows + 1).view(dtype).tolist(), strict=True):
        tie = (Fraction(low) + Fraction(high)) / 2
        for digits in (15, 16, 18, 19, 25, 800):
            for rounding in (decimal.ROUND_DOWN, decimal.ROUND_UP):
                number = decimal.Context(digits, rounding).divide(tie.numerator, tie.denominator)
                if low <= number <= high:
                    words.append(str(number))
                    expected.append(bits + (Fraction(number) > tie or (Fraction(number) == tie and bits % 2)))
    assert server.parse(f"[{','.join(words)}]", f"[]{name}").view(unsigned).tolist() == expected


def test_every_f16_survives_its_shortest_text(server):
    array = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    array = array[np.isfinite(array)]
    assert binary(server.parse(f"[{', '.join(map(str, array))}]", "[]f16")) == binary(array)


def test_text_and_binary_mix_across_reads(server):
    rng = np.random.default_rng(2)
    arrays = [rng.integers(-99, 99, size, np.int16) for size in rng.integers(1, 40000, 12)]
    Path("mixed").write_bytes(b"".join(binary(x) if i % 3 else str(x.tolist()).encode() for i, x in enumerate(arrays)))
    server("restore mixed " + " ".join(f"v{i} []i16" for i in range(12)))
    assert server.get_bytes(" ".join(f"v{i}" for i in range(12))) == binary(*arrays)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_large_binary_values_follow_one_another(threads):
    rng = np.random.default_rng(4)
    arrays = [rng.integers(0, 256, size, np.uint8) for size in (5 << 20, 3, (1 << 20) + 12345, 1000)]
    Path("large").write_bytes(binary(*arrays))
    with example_client("--threads", threads) as client:
        client("restore large a []u8 b []u8 c []u8 d []u8")
        assert client.get_bytes("a b c d") == binary(*arrays)


@pytest.mark.skipif(not CORPUS.exists(), reason="no corpus")
def test_corpus(server):
    rows = list(csv.DictReader((CORPUS / "INDEX.tsv").read_text().splitlines(), delimiter="\t"))
    assert rows
    for row in rows:
        values, path = row["values"].split(), CORPUS / row["file"]
        server("clear")
        server(f'restore "{path}" ' + " ".join(f"v{i} {re.sub(r'[0-9]+]', ']', x)}" for i, x in enumerate(values)))
        stored = server.get_bytes(" ".join(f"v{i}" for i in range(len(values))))
        arrays = arrays_in(stored)
        assert ["".join(f"[{n}]" for n in x.shape) + type_of(x).strip("[]") for x in arrays] == values
        if row["sha256_of_binary"] != "-":
            assert hashlib.sha256(stored).hexdigest() == row["sha256_of_binary"], path
        else:
            assert stored == binary(*reread(path.read_text(), arrays)), path


def reread(text, arrays):
    """Python's reading of the flat arrays for which the corpus has no hash."""
    if '"' in text:
        return [np.frombuffer(text.strip().strip('"').encode(), np.uint8)]
    words = iter(re.findall(r"[-\w.]+", re.sub(r"--.*|f16\.|[iuf](8|16|32|64)\b", "", text)))

    def element(dtype):
        return float(next(words)) if dtype.kind == "f" else np.uint64(int(next(words), 0) % 2**64)

    with np.errstate(over="ignore"):
        return [np.array([element(x.dtype) for _ in x]).astype(x.dtype) for x in arrays]


def test_mutated_files_are_read_or_refused(server):
    rng = random.Random(0)
    seeds = [(encoded(text), kind) for text, kind, _ in SPELLINGS + FAULTS if len(text) < 200]
    outcomes = set()
    for _ in range(3000):
        data, kind = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            at, other = rng.randint(0, len(data)), rng.choice(seeds)[0]
            piece = rng.choice([rng.randbytes(1), b"", other[rng.randint(0, len(other)) :][:8], b" " * 70])
            data = data[:at] + piece + data[at + rng.randint(0, 2) :]
        Path("mutant").write_bytes(data)
        is_read = not server.send(f"restore mutant v {kind}")
        assert is_read == (not server.send("free v"))
        outcomes.add(is_read)
    assert outcomes == {False, True}


def test_run_takes_text_in_the_types_of_the_inputs():
    b = np.ones((2, 3), np.float32)
    Path("both").write_bytes(b"-- a, then b\n[[1, 2, 3], [4, 5, 6.5]]\n" + binary(b))
    kiln("run", difference_model(), "both", "-o", "out")
    np.testing.assert_array_equal(np.load("out/d.npy"), np.float32([[0, 1, 2], [3, 4, 5.5]]), strict=True)
    kiln("run", copy_model([2], "bfloat16"), "x=-", "-o", "out", input=b"[1.001, -3f32]")
    assert np.load("out/y.npy").view(ml_dtypes.bfloat16).tolist() == [1, -3]


def test_run_reads_a_long_array_of_text():
    x = np.random.default_rng(3).standard_normal((300, 7), np.float32)
    Path("x").write_text(str(x.tolist()))
    kiln("run", copy_model(x.shape), "x", "-o", "out")
    np.testing.assert_array_equal(np.load("out/y.npy"), x, strict=True)


def test_run_names_the_fault():
    for text, cause in [
        ("[1i32, 2]", "line 1: expected f32, got '1i32'"),
        ("[1]", "got float32[1]"),
        ("-- a", "no value"),
        ("b\0", "unfinished"),
        ("1 " * (1 + (1 << 20)), "an array is written [1, 2, 3]"),
    ]:
        Path("x").write_text(text)
        assert cause in refusal("run", copy_model([2]), "x")
