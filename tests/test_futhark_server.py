"""The commands and the command line of kiln futhark-server."""

import json
import random
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from cli_support import copy_model, decay_model, difference_model, in_tmp_path, kiln, op, refusal, tensor, write_model  # noqa: F401
from futhark_support import DTYPES, Client, binary, example_client
from onnx_support import Builder

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
PAIR = '"([][]f32, i32)"'

REPLIES = {
    "types": [*DTYPES, "[]f32", "[][]f32", "([]f32, i64)"],
    "output difference": ["[]f32"],
    "attributes stats": [],
    "tuning_params stats": [],
    "kind bool": ["primitive"],
    "kind [][]u8": ["array"],
    f"kind {PAIR}": ["record"],
    "fields (i8,[]f16)": ["0 i8", "1 []f16"],
    "fields ()": [],
    "type pair": ["([][]f32, i32)"],
    '  shape\t"m" \r': ["2", "3"],
    "elemtype [][]f32": ["f32"],
    "rank [][]f32": ["2"],
    "free": [],
    "restore /dev/null": [],
}

FAILURES = {
    "": "Empty line",
    "bogus": "Unknown command: bogus",
    'free "m': "Unclosed quote",
    "free m\0": "zero byte",
    "inputs": "usage: inputs ENTRY",
    "clear m": "usage: clear",
    "outputs bogus": "Unknown entry point: bogus",
    "attributes bogus": "Unknown entry point: bogus",
    "call stats m": "Invalid argument count",
    "call stats new b c m": "Invalid argument count",
    "call stats new bogus": "Unknown variable: bogus",
    "call stats new i": "Wrong input type.  Expected [][]f32, got i32.",
    "call stats new pair": "got ([][]f32, i32).",
    "call stats new m m": "Variable already exists: m",
    "call stats new new m": "Variable already exists: new",
    "call difference new two three": "Failed to call difference: ",
    "restore missing new i32": "Failed to open missing: No such file or directory",
    "restore . new i32": "Failed to read .: Is a directory",
    "restore /dev/zero new i32": "the byte 0x00",
    "restore /dev/stdin new i32": "carries the commands",
    "restore numbers new": "new has no type",
    "restore numbers new i32 b bf16": "Unknown type bf16",
    "restore numbers new i32 m i32": "Variable already exists: m",
    "restore numbers new i32 b bool": "Failed to restore variable b from numbers: line 1: expected bool",
    "restore numbers new i32": "Expected EOF",
    "restore numbers new (i32,i32,i32)": "the file ends",
    "store numbers m bogus": "Unknown variable: bogus",
    "store /dev/full m": "Failed to write /dev/full: No space left on device",
    "store /dev/stdout m": "carries the commands or the replies",
    "store missing/file m": "Failed to open missing/file",
    "free bogus m": "Unknown variable: bogus",
    "rename bogus m": "Unknown variable: bogus",
    "rename m m": "Variable already exists: m",
    "set_tuning_param p 1": "Failed to set tuning parameter p to 1",
    "tuning_param_class p": "Unknown tuning parameter: p",
    "kind (i32)": "Unknown type",
    "kind (i32,)": "Unknown type",
    'kind ""': "Unknown type",
    f"kind {'[]' * 17}i32": "Unknown type",
    "fields []f32": "Not a record type",
    f"new new {PAIR} m": "2 fields expected but 1 values provided.",
    f"new new {PAIR} m m": "Field 1 mismatch: expected type i32, got [][]f32",
    "project new m 0": "Not a record type",
    "project new pair 2": "No such field",
    "project new pair +1": "No such field",
    "shape i": "Not an array type",
    "rank i32": "Not an array type",
    "index new m 0": "2 indices expected but 1 values provided.",
    "index new m 0 3": "Invalid index `3` on dimension 2.",
    "index new m -1 0": "Invalid index `-1` on dimension 1.",
    "new_array new [][]i32 1": "Expected 2 dimensions, but got 1.",
    "new_array new []i32 x": "Invalid size `x` of dimension 1.",
    "new_array new []i32 2 i": "Expected 2 values, but got 1.",
    "new_array new []i32 2 i m": "Value 1 mismatch: expected type i32, got [][]f32",
    "new_array new []i32 1 new": "Unknown variable: new",
    "new_array new [][]i32 4294967296 4294967296": "too large",
    "set m i 0 0": "Type mismatch: expected element of type f32, got i32",
    "zip new []f32 two": "Cannot zip this array type",
    "unzip two new": "Cannot unzip this array type",
    "variants i32": "Not a sum type",
    "variant i": "Not a sum type",
    "construct new i32 some i": "Not a sum type",
    "destruct i new": "Not a sum type",
}


@pytest.fixture
def server():
    with example_client() as client:
        yield client


def populate(server):
    Path("numbers").write_text("1 2")
    server.put("m", MATRIX)
    server.put("i", np.array(7, np.int32))
    server.put("two", np.ones(2, np.float32))
    server.put("three", np.ones(3, np.float32))
    server(f"new pair {PAIR} m i")


def test_replies(server):
    populate(server)
    assert {line: server(line) for line in REPLIES} == REPLIES


def test_a_failure_names_its_cause_and_changes_nothing(server):
    populate(server)
    before = server.get_bytes("m i two three pair")
    for line, cause in FAILURES.items():
        assert cause in server.failure(line), line
        assert not server.has("new"), line
    assert server.get_bytes("m i two three pair") == before
    assert Path("numbers").read_text() == "1 2"


def test_mutated_commands_each_get_one_reply(server):
    rng = random.Random(0)
    lines = [*REPLIES, *FAILURES, "call stats r m", "set m f 1 2", "index f m 0 1", "project p pair 0", "rename two r"]
    lines = [line.encode().split() for line in lines if "/" not in line]  # Any file is in this test's folder.
    words = [word for line in lines for word in line]
    words += [b"\xff\xfe", b'"%%% OK"', b"%s%n", b"9" * 30, "é".encode() * 600]
    for step in range(6000):
        if step % 200 == 0:
            server("clear")
            populate(server)
        line = list(rng.choice(lines))
        for _ in range(rng.randint(0, 2)):
            at = rng.randint(0, len(line))
            line[at : at + rng.randint(0, 1)] = rng.sample(words, rng.randint(0, 1))
        reply = server.send(b" ".join(line))
        assert "%%% FAILURE" not in reply[:-2] + reply[-1:]
    assert server("entry_points") == ["difference", "stats"]


def test_long_lines(server):
    server.put("i", np.array(7, np.int32))
    server("new_array many []i32 100000" + " i" * 100000)
    assert server.get("many").tolist() == [7] * 100000
    assert "Line too long" in server.failure("free " + "x" * (64 << 20))
    assert "Line too long" in server.failure("free" + " i" * (1 << 20))
    assert "Too many fields" in server.failure(f"kind ({'i8,' * (1 << 20)}i8)")
    assert server.has("i")


def test_the_memory_limit_is_a_refusal():
    b = Builder()
    onnx.save(b.model(b.Mul(b.input("x", ["n", 1]), b.input("y", ["m"]))), "outer.onnx")
    with Client("outer.onnx", "--memory", "4") as client:
        client.put("x", np.ones((1 << 18, 1), np.float32))
        client.put("y", np.ones(1 << 18, np.float32))
        assert f"{1 << 38} more bytes would pass the memory limit of 4 MiB" in client.failure("call outer new x y")
        client("restore put.data z []f32")
        assert "memory limit" in client.failure("restore put.data new []f32")
        assert "memory limit" in client.failure(f"restore put.data {'n' * (1 << 20)} []f32")
        for text, kind in [(str([1] * 200000), "[]f64"), (f'"{"a" * (1 << 20)}"', "[]u8")]:
            Path("text").write_text(text)
            assert "memory limit" in client.failure(f"restore text new {kind}")
        assert not client.has("new")
        client("free z")
        client("restore put.data new []f32")


def test_clear_frees_every_variable_and_gives_the_memory_back(server):
    def resident_bytes():
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10

    server.put("big", np.ones(32 << 20, np.uint8))
    before = resident_bytes()
    server("clear")
    assert not server.has("big")
    assert resident_bytes() < before - (24 << 20)


def test_free_stops_at_the_first_unknown_name(server):
    populate(server)
    server("rename two renamed")
    assert server.failure("free m two i") == "Unknown variable: two"
    assert [server.has(name) for name in ("m", "i", "renamed")] == [False, True, True]


def test_a_fault_at_run_time_follows_the_runtime_and_creates_no_result():
    b = Builder()
    onnx.save(b.model(b.Gather(b.input("x", [3]), b.input("at", [1], np.int64))), "pick.onnx")
    with Client("pick.onnx") as client:
        client.put("x", np.ones(3, np.float32))
        client.put("at", np.int64([3]))
        assert re.fullmatch(r"runtime: \d+\n%%% FAILURE\n.*Gather.*", "\n".join(client.send("call pick y x at")))
        assert not client.has("y")


def test_the_server_ends_quietly_when_nobody_reads_its_replies():
    client = example_client()
    client.process.stdout.close()
    client.process.stdin.write(b"types\n")
    client.process.stdin.close()
    assert client.process.wait(60) == 0


def test_arrays_are_built_indexed_and_set(server):
    populate(server)
    server("index a m 1 0")
    server("index b m 0 2")
    server("new_array built [][]f32 2 3 a b a a a b")
    server("set built b 1 0")
    assert server.get("built").tolist() == [[3, 2, 3], [2, 3, 2]]
    server("new_array none [][]f32 0 5")
    assert server("shape none") == ["0", "5"]
    server("project shared pair 0")
    server("set shared a 0 1")
    assert server.get("shared")[0, 1] == 3
    assert server.get_bytes("m pair") == binary(MATRIX, MATRIX, np.array(7, np.int32))


def test_an_assignment_changes_only_the_variable_that_is_passed():
    w = np.float32([1, 2, 3, 4])
    with Client(decay_model(0.5)) as client:
        assert client("inputs decay") == ["*[]f32"]
        client.put("w", w)
        client("new both ([]f32,[]f32) w w")
        client("project other both 1")
        assert "already exists" in client.failure("call decay other w")
        for factor in (0.5, 0.25):
            assert re.fullmatch(r"runtime: \d+", *client("call decay fake w"))
            assert client.get_bytes("w other both fake") == binary(w * factor, w, w, w, 0 * w)
            client("free fake")


def test_one_variable_cannot_be_assigned_twice():
    a, b, total, first, second = (tensor(name, [2], "bfloat16") for name in ("a", "b", "total", "first", "second"))
    ops = [op("Add", [a, b], total)]
    ops += [op("InplaceAssign", [x, total, total], fake, fake_output=True) for x, fake in ((a, first), (b, second))]
    with Client(write_model("add.json", [a, b], [first, second], ops)) as client:
        client.put("a", np.float32([1, 2]))
        client.put("b", np.float32([10, 20.01]))
        assert "both assigned" in client.failure("call add r a a")
        client("call add r a b")
        assert client.get("a").tolist() == client.get("b").tolist() == [11, 22]


def test_bfloat16_travels_as_f32():
    x = np.random.default_rng(0).integers(0, 2**32, 5000, np.uint32)
    x[:1000] = x[:1000] & 0xFFFF0000 | 0x8000
    x = x.view(np.float32)
    with Client(copy_model([5000], "bfloat16")) as client, np.errstate(invalid="ignore"):
        assert client("inputs copy") == client("output copy") == ["[]f32"]
        client.put("x", x)
        client("call copy y x")
        np.testing.assert_array_equal(client.get("y"), x.astype(ml_dtypes.bfloat16).astype(np.float32), strict=True)
        assert client.get_bytes("x") == binary(x)


def test_ranks_that_the_call_decides():
    b = Builder()
    onnx.save(b.model(b.ReduceSum(b.input("x", None), b.input("axes", [None], np.int64), keepdims=0)), "sum.onnx")
    with Client("sum.onnx", "-P") as client:
        assert client("inputs sum") == ["any_f32", "[]i64"]
        assert client("output sum") == ["any_f32"]
        assert client("kind any_f32") == ["opaque"]
        client.put("x", MATRIX)
        for axes, kind in [((1,), "[]f32"), ((0, 1), "f32")]:
            client.put("axes", np.int64(axes))
            client("call sum y x axes")
            assert client("type y") == [kind]
            np.testing.assert_array_equal(client.get("y"), MATRIX.sum(axes))
            client("free axes y")
        client.put("axes", np.int64([5]))
        assert "Failed to call sum" in client.failure("call sum y x axes")
        assert len(json.loads(*client("report"))["events"]) == 2


def test_report():
    with Client(difference_model(["n"]), "--profile") as client:
        client.put("a", np.ones(1 << 20, np.float32))
        for line in ("unpause_profiling", "pause_profiling", "unpause_profiling"):
            client(line)
            client("call difference d a a")
            client("free d")
        report = json.loads(*client("report"))
        assert report["memory"]["process"] > report["memory"]["variables"] == 8 << 20
        assert len(report["events"]) == 2
        for event in report["events"]:
            assert event["name"]
            assert event["duration"] > 0
            assert (event["provenance"], event["details"]["bytes"]) == ("difference", 12 << 20)
        assert json.loads(*client("report"))["events"] == []


def test_names_stay_text():
    x, y = tensor("x\n%%% OK\n", [2]), tensor('y"\n%%% FAILURE', [2])
    model = write_model('%%% OK\n"é.json', [x], [y], [op("Neg", [x], y)])
    with Client(model, f"main={model}", copy_model([2], path="a=b.json"), "-P") as client:
        assert client("entry_points") == ["____OK__é", "main", "a_b"]
        client.put('"%%% OK"', np.ones(3, np.float32))
        assert "x?%%% OK?" in client.failure('call main y "%%% OK"')
        assert client.failure(b"free \xff\r") == "Unknown variable: ?"
        client.put("x", np.ones(2, np.float32))
        client("call ____OK__é y x")
        assert json.loads(*client("report"))["events"][0]["provenance"] == "____OK__é"


def test_the_options_that_clients_pass():
    Path("p.tuning").write_text("\ufeff-- Nothing\r\n\n")
    options = "-D -P --log --cache-file p.cache --tuning p.tuning --num-threads 0 --default-threshold 9 -d 0"
    out, err = kiln("futhark-server", copy_model([2]), *options.split(), input="\ufeffentry_points".encode())
    assert out == "%%% OK\ncopy\n%%% OK\n"
    assert re.fullmatch(r"entry_points \(\d+ us\): ok\n", err)
    assert kiln("futhark-server", "copy.json", "--print-params") == ("", "")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["missing.json"], 1, "missing.json"),
        (["--param", "p=1"], 1, "unknown tuning parameter 'p'"),
        (["--tuning", "p.tuning"], 1, "p.tuning: unknown tuning parameter 'main.size'"),
        (["other/copy.json"], 2, "NAME=MODEL"),
        (["--memory", "0"], 2, "positive number of MiB"),
        (["--bogus"], 2, "unknown option"),
    ],
)
def test_a_failed_start_prints_no_marker(arguments, status, cause):
    Path("p.tuning").write_text("-- Tuned\nmain.size=4\n")
    assert cause in refusal("futhark-server", copy_model([2]), *arguments, status=status, input=b"")
