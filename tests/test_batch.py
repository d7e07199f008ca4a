"""Mixed batches, through kiln.compile_parallel and `kiln build`; and the hook for MindSpore, with a stand-in for it."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cli_support
import kiln
from cli_support import in_tmp_path  # noqa: F401
from kiln_ctypes import BUILD_DIR
from mindspore_client import Loaded, Server, line_of, metadata, tbe_single
from test_mindspore_server import scaling, script, unknown_op

X = np.linspace(-1, 1, 32, dtype=np.float32).reshape(4, 8)
MIXED = [scaling("twice"), unknown_op("odd"), tbe_single("abs", [X], X, name="size"), scaling("twice")]
WORKER = shlex.quote(str(BUILD_DIR / "kiln-worker"))


def result_of(name):
    y = np.zeros_like(X)
    Loaded(name, "kernel_meta")(X, out=[y])
    return y


def failures(kernels, *arguments):
    with pytest.raises(kiln.BatchError) as caught:
        kiln.compile_parallel(map(line_of, kernels), *arguments)
    return caught.value


def test_a_bad_kernel_fails_alone():
    error = failures([*MIXED, "{"], 2, 60)
    assert {i: failure.status for i, failure in error.failures.items()} == {1: "UNIMPLEMENTED", 4: "INVALID_ARGUMENT"}
    assert "2 of 5 kernels failed:\n  1 (odd): unsupported op" in str(error)
    assert np.array_equal(result_of("twice"), 2 * X)
    assert np.array_equal(result_of("size"), abs(X))


def test_a_good_batch_gives_its_names():
    assert kiln.compile_parallel([line_of(scaling("a")), line_of(MIXED[2]).encode()], folder=Path("x/y")) == [
        "a",
        "size",
    ]
    assert metadata("size", "x/y")
    assert kiln.compile_parallel([]) == []


def test_a_description_may_be_as_an_editor_saved_it():
    text = json.dumps(scaling("a"), indent=2).replace("\n", "\r\n")
    assert kiln.compile_parallel([text.encode("utf-8-sig")]) == ["a"]
    with pytest.raises(kiln.BatchError, match="UTF-16"):
        kiln.compile_parallel([text.encode("utf-16")])


def test_the_platform_decides_the_convention():
    kiln.compile_parallel([line_of(scaling("a", platform="AKG_V2"))])
    y = np.zeros_like(X)
    Loaded("a", "kernel_meta", "static")(X, out=[y])
    assert np.array_equal(y, 2 * X)


def test_one_name_cannot_stand_for_two_kernels():
    assert "same name" in str(failures([scaling("a", 2.0), scaling("a", 3.0)], 1).failures[1])
    assert np.array_equal(result_of("a"), 2 * X)


def test_duplicates_compile_once():
    def compiled(count):
        with Server(KILN_LOG="info", KILN_CACHE_DIR=f"cache{count}") as server:
            server.build(*(scaling(f"k{i}") for i in range(count)))
        return int(server.log[-1].split("compiling ")[1].split()[0])

    assert compiled(8) == compiled(1)


def test_a_crashing_worker_fails_only_its_kernel(monkeypatch):
    monkeypatch.setenv("KILN_WORKER", script(f"echo >> log; [ $(wc -l < log) -gt 2 ] && exec {WORKER} $1; kill $$"))
    monkeypatch.setenv("KILN_CACHE_DIR", "cache")
    error = failures([scaling("a"), scaling("b", 3.0)], 1)
    assert list(error.failures) == [0]
    assert "killed by SIGTERM" in str(error)
    assert np.array_equal(result_of("b"), 3 * X)


def test_the_deadline_keeps_what_is_finished(monkeypatch):
    """The first worker to start hangs, and the other one does the rest."""
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    monkeypatch.setenv("KILN_WORKER", script(f"mkdir first 2>&- && exec sleep 1000; exec {WORKER} $1"))
    monkeypatch.setenv("KILN_CACHE_DIR", "cache")
    error = failures([scaling(f"k{i}", i + 0.5) for i in range(4)], 2, 3)
    assert [failure.status for failure in error.failures.values()] == ["DEADLINE_EXCEEDED"]
    assert [not metadata(f"k{i}", "kernel_meta") for i in range(4)] == [i in error.failures for i in range(4)]


@pytest.mark.parametrize("arguments", [("{}",), ([{}],), ([], 0), ([], 1, 0)])
def test_wrong_arguments(arguments):
    with pytest.raises(kiln.Error, match=r"must be|cannot be"):
        kiln.compile_parallel(*arguments)


def test_kiln_build_takes_a_mixed_batch():
    for i, kernel in enumerate(MIXED):
        Path(f"{i}.json").write_text(json.dumps(kernel))
    out, err = cli_support.kiln("build", *(f"{i}.json" for i in range(4)), "-o", "out", "-j", "2", status=1)
    assert sorted(out.split()) == ["out/0.kiln", "out/2.kiln", "out/3.kiln"]
    assert "1.json: unsupported op" in err
    assert np.array_equal(kiln.load("out/2.kiln")(X), abs(X))


STAND_IN = """
import os, subprocess, sys
print(sys.argv[1:], os.environ["MS_DEV_GRAPH_KERNEL_FLAGS"].split()[:2], sys.chained, flush=True)
for kind in "akg", "akg_v2", "ascend":
    open(f"kernel_build_server_{kind}.py", "w").write("print('stock')")
    subprocess.run([sys.executable, f"kernel_build_server_{kind}.py", "0", "1"], input=b"FINISH\\n")
"""


def test_the_hook_replaces_the_akg_servers_and_nothing_else():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("import sys; sys.chained = True")
    Path("train.py").write_text(STAND_IN)
    environment = {"PYTHONPATH": f"{BUILD_DIR / 'python'}:own", "MS_DEV_GRAPH_KERNEL_FLAGS": "--dump_as_text"}
    command = [sys.executable, "-m", "kiln.mindspore", "train.py", "--help"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    assert done.stdout == "['--help'] ['--dump_as_text', '--opt_level=2'] True\n[~]ACK\n[~]ACK\nstock\n"


@pytest.mark.parametrize("options", ["-u -m kiln.mindspore", "-um kiln.mindspore", "-u -mkiln.mindspore"])
@pytest.mark.parametrize("policy", [None, "active"])
def test_the_hook_keeps_the_interpreters_options_and_the_users_wait_policy(options, policy, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BUILD_DIR / "python"))
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if policy:
        monkeypatch.setenv("OMP_WAIT_POLICY", policy)
    Path("train.py").write_text("import os, sys; print(*sys.orig_argv[1:], os.environ['OMP_WAIT_POLICY'])")
    printed = subprocess.check_output([sys.executable, *options.split(), "train.py", "-m"], text=True)
    assert printed == f"-u train.py -m {policy or 'passive'}\n"


def test_the_hook_can_run_another_interpreter(monkeypatch):
    def hook(*arguments):
        command = [sys.executable, "-m", "kiln.mindspore", "--python", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return done.returncode, (done.stdout + done.stderr).splitlines()[0]

    monkeypatch.setenv("PYTHONPATH", str(BUILD_DIR / "python"))
    assert hook(script('echo "$@" "${KILN_BUILD_SERVER##*/}"'), "train.py", "-x") == (0, "train.py -x kiln")
    assert hook("./absent", "train.py") == (1, "kiln.mindspore: cannot run './absent': No such file or directory")
    assert hook("python3")[0] == hook()[0] == 2
