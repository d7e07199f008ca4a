"""The build server's dialogues, and what it does with bad input."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from akg_builder import Kernel, const
from akg_check import check_thoroughly
from cli_support import in_tmp_path, refusal  # noqa: F401
from kiln_ctypes import BUILD_DIR
from mindspore_client import FOLDER, V2_SCRIPT, Loaded, Server, line_of, metadata
from targets import runs_here
from test_workers import is_running, wait_until


def scaling(name="Fused_Mul_1", factor=2.0, **fields):
    k = Kernel(op=name, **fields)
    return k.description(k.op("Mul", k.input([4, 8]), const(factor)))


def unknown_op(name, op="Mystery"):
    k = Kernel(op=name)
    return k.description(k.op(op, k.input([4])))


def files():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def script(text, name="stand-in"):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o700)
    return str(Path(name).absolute())


@pytest.mark.parametrize("platform", ["default", None])
def test_batches_in_both_forms_of_start(platform):
    with Server() as server:
        server.build(scaling("a"), scaling("b", 3.0), platform=platform)
        assert files() == [f"{FOLDER}/{name}" for name in ("a.json", "a.so", "b.json", "b.so")]
        server.build(platform=platform)
        server.build(scaling("c"), platform=platform, workers=0, compile_cache="./")
    assert (server.status, server.log) == (0, [])
    check_thoroughly(Loaded("b"), scaling("b", 3.0), 0)
    check_thoroughly(Loaded("c"), scaling("c"), 0)


def test_the_folder_follows_the_attribute_the_environment_and_the_saved_description():
    Path("old/kernel_meta").mkdir(parents=True)
    Path("old/kernel_meta/c.info").touch()
    with Server(MS_COMPILER_CACHE_PATH="from environment") as server:
        server.build(scaling("a"))
        server.build(scaling("b"), compile_cache="old/")
        server.build(scaling("c"))
    assert metadata("a", "from environment" / FOLDER)
    assert metadata("b", "old" / FOLDER)
    assert metadata("c", "old/kernel_meta")


def test_pid_and_compile():
    with Server() as server:
        assert server.ask("AKG/PID") == str(server.process.pid)
        server.tell("AKG/COMPILE", scaling("a"), "AKG/COMPILE")
        assert metadata("a")
        assert server.ask(unknown_op("b")) == "ERR"
        assert server.receive() == b""
    assert "declined b: unsupported op" in server.log[0]


def test_a_stray_line_ends_the_data_and_not_the_server():
    with Server() as server:
        server.tell("AKG/START", 2, 300, "default", "AKG/DATA", scaling("a"))
        assert server.ask("hello") == "ERR"
        server.build(scaling("b"))
    assert (metadata("a"), bool(metadata("b"))) == (None, True)


DIALOGUES = [
    ["AKG/START", 2, 300, "default", "AKG/ATTR", {}, "AKG/DATA", scaling()],
    ["AKG/COMPILE"],
    ["TBE/TUNE"],
    ["TBE/START"],
    ["TBE/WAIT", "CONTINUE", "CONTINUE"],
    ["FORMAT"],
    ["SUPPORT"],
]
PREFIXES = [[], *(lines[: n + 1] for lines in DIALOGUES for n in range(len(lines)))]


@pytest.mark.parametrize("ending", [b"", b'{"half a li', b"\n", b"FINISH\n"])
def test_the_client_may_leave_anywhere(ending):
    for prefix in PREFIXES:
        with Server() as server:
            for request in prefix:
                server.ask(request)
            server.send(ending)
            if ending.endswith(b"\n"):
                assert (server.receive(), server.receive()) == (b"[~]ACK\n", b"")
        assert (server.status, server.log, files()) == (0, [], [])


@pytest.mark.parametrize(
    ("requests", "cause"),
    [
        (["HELLO"], "unknown command 'HELLO'"),
        (["AKG/WAIT"], "unknown command"),
        (["x" * 86_000], "unknown command"),
        (["AKG/START", "many"], "a number of workers"),
        (["AKG/START", 2, -1], "a number of seconds"),
        (["AKG/ATTR", "{"], "malformed JSON"),
        (["TBE/WAIT", "STOP"], "expected CONTINUE"),
    ],
)
def test_a_broken_dialogue_gets_err_and_ends(requests, cause):
    with Server() as server:
        server.tell(*requests[:-1])
        assert server.ask(requests[-1]) == "ERR"
        assert server.receive() == b""
    assert server.status == 1
    assert cause in server.log[0]


def test_a_line_longer_than_a_pipe_holds():
    k = Kernel(op="long")
    kernel = k.description(k.op("AddN", *(k.input([33]) for _ in range(500))))
    assert len(line_of(kernel)) > 86_000
    with Server() as server:
        server.build(kernel)
    check_thoroughly(Loaded("long"), kernel, 0)


def dynamic():
    k = Kernel(op="dynamic")
    return k.description(k.op("Neg", k.input(["s1"])))


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ('{"op": "cut', "malformed JSON"),
        ("{}", "no kernel name"),
        (scaling("../outside"), "'../outside' is not"),
        (scaling("a/b"), "'a/b' is not"),
        (scaling("x" * 300), "is not 1 to"),
        (scaling(process="aicore"), "'aicore'"),
        (scaling(process="opencl"), "'opencl'"),
        (scaling(target_info={"arch": "arm"}), "32-bit"),
        (unknown_op("odd"), "declined odd: unsupported op: 'Mystery'"),
        (unknown_op("own", "Custom"), "'Custom'"),
        (dynamic(), "dynamic shapes"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_kernel_is_declined_with_one_line_and_no_file(kernel, cause):
    with Server() as server:
        server.build(kernel, scaling("good"))
    assert files() == [f"{FOLDER}/good.json", f"{FOLDER}/good.so"]
    assert (server.status, len(server.log)) == (0, 1)
    assert cause in server.log[0]


@pytest.mark.parametrize(("operands", "abi"), [([], "akg"), ([f"remote/{V2_SCRIPT}"], "static")])
@pytest.mark.parametrize("platform", ["AKG", "AKG_V2"])
def test_the_script_decides_the_convention(operands, abi, platform):
    with Server(*operands) as server:
        server.build(scaling("a", platform=platform))
    check_thoroughly(Loaded("a", abi=abi), scaling("a"), 0)


def test_a_kernel_cannot_take_the_name_of_a_function_that_it_calls():
    with Server(V2_SCRIPT) as server:
        server.build(scaling("free"))
    assert "a function that it calls" in server.log[0]


def test_a_link_in_the_folder_is_replaced_and_not_followed():
    FOLDER.mkdir()
    Path("precious").write_text("kept")
    (FOLDER / "a.so").symlink_to("../precious")
    with Server() as server:
        server.build(scaling("a"))
    assert metadata("a")
    assert Path("precious").read_text() == "kept"


def test_a_folder_that_cannot_be_made_is_named():
    Path("file").touch()
    with Server() as server:
        server.build(scaling("a"), compile_cache="file/")
    assert "cannot create the folder 'file/" in server.log[0]


@pytest.mark.parametrize(
    ("info", "level"),
    [
        ({"arch": "x86_64", "feature": "sse"}, "x86-64"),
        ({"arch": "x86_64", "feature": "sse", "cpu": "core-avx2"}, "x86-64-v2"),
        ({"arch": "x86_64", "feature": "avx"}, "x86-64-v2"),
        ({"arch": "x86_64", "feature": "avx", "cpu": "core-avx2"}, "x86-64-v3"),
        ({"arch": "x86_64", "feature": "avx", "cpu": "skylake-avx512"}, "x86-64-v3"),
        ({"arch": "x86_64", "feature": "avx512", "cpu": "skylake-avx512"}, "x86-64-v4"),
        ({"arch": "aarch64", "feature": "neon"}, "aarch64"),
    ],
)
def test_code_stays_within_target_info(info, level):
    if level != "aarch64" and not runs_here(level):
        pytest.skip(f"this CPU lacks {level}")
    with Server() as server:
        server.build(scaling("a", target_info=info))
    assert metadata("a")["target"] == level


@pytest.mark.parametrize("workers", [1, 2])
def test_the_worker_count_is_honoured(workers):
    with Server(KILN_LOG="info", KILN_CACHE_DIR="cache") as server:
        server.build(*(scaling(f"k{i}", i + 0.5) for i in range(12)), workers=workers)
    assert 1 <= sum("started worker" in line for line in server.log) <= workers


def test_the_deadline_fails_a_batch_and_not_the_next():
    worker = script(f"[ -e ready ] && exec {shlex.quote(str(BUILD_DIR / 'kiln-worker'))} $1\nexec sleep 1000")
    with Server(KILN_WORKER=worker) as server:
        server.build(scaling("a"), scaling("b", 3.0), workers=1, seconds=0.2)
        Path("ready").touch()
        server.build(scaling("c"), workers=1)
    assert ["deadline passed" in line for line in server.log] == [True, True]
    assert [bool(metadata(name)) for name in "abc"] == [False, False, True]


def test_no_worker_outlives_a_killed_server():
    with Server(KILN_LOG="info") as server:
        server.build(scaling("a"))
        server.process.kill()
    pids = [int(line.split()[-1]) for line in server.log if "started worker" in line]
    assert pids
    wait_until(lambda: not any(map(is_running, pids)))


def test_online_tuning_turns_the_tuner_on():
    k = Kernel(op="sums")
    kernel = k.description(k.op("ReduceSum", k.input([256, 512]), shape=[256], axis=[1]))
    with Server(KILN_LOG="info", KILN_CACHE_DIR="cache") as server:
        server.build(kernel, seconds=20, online_tuning=1)
    assert any("that took" in line for line in server.log)
    check_thoroughly(Loaded("sums"), kernel, 0)


RECORDER = """
import os, sys
open("heard", "ab").write(os.fdopen(int(sys.argv[1]), "rb").read())
os.write(int(sys.argv[2]), b"[~]ACK\\n[~]True\\n")
"""


def test_only_kernels_with_no_fallback_go_to_the_stock_server():
    custom, sparse = unknown_op("own", "Custom"), unknown_op("sparse", "CSRMul")
    with Server(script(RECORDER), sys.executable) as server:
        server.build(custom, scaling("a"), unknown_op("odd"), sparse, workers=2, compile_cache="./")
    start = ["AKG/START", 2, 300, "default", "AKG/ATTR", {"compile_cache": "./"}]
    assert Path("heard").read_text().splitlines() == list(
        map(line_of, [*start, "AKG/DATA", custom, sparse, "AKG/WAIT"])
    )
    assert ["declined odd" in line for line in server.log] == [True]


def test_a_batch_for_ascend_goes_whole_to_the_stock_server():
    with Server(script(RECORDER), sys.executable) as server:
        server.build(scaling("a", process="aicore"), platform="ASCEND")
    assert json.loads(Path("heard").read_text().splitlines()[-2])["op"] == "a"
    assert (server.log, files()) == ([], ["heard", "stand-in"])


@pytest.mark.parametrize(("command", "cause"), [("exit 1", "failed"), ("sleep 1000", "missed the deadline")])
def test_a_stock_server_that_fails_or_hangs_is_named(command, cause):
    with Server(script(command), "sh") as server:
        server.build(unknown_op("own", "Custom"), seconds=0.2 if "sleep" in command else 300)
    assert cause in server.log[0]


def test_wrong_usage():
    assert "missing FD_OUT" in refusal("build-server", "0", status=2)
    assert "number of a descriptor" in refusal("build-server", "in", "out", status=2)
    assert "unexpected argument 'more'" in refusal("build-server", "0", "1", "a.py", "python", "more", status=2)
    assert "cannot use descriptor 77" in refusal("build-server", "77", "78")
