"""What store leaves in a file, when it succeeds and when it cannot."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cli_support import copy_model, in_tmp_path, kiln  # noqa: F401
from futhark_support import Client, binary

SMALL, LARGE = np.arange(5, dtype=np.int16), np.arange(1 << 22)
OUT = Path("out")


def start_client():
    client = Client(copy_model([2]))
    client.put("small", SMALL)
    client.put("large", LARGE)
    return client


@pytest.fixture
def server():
    with start_client() as client:
        yield client


def test_an_open_descriptor_sees_each_store(server):
    OUT.touch()
    with OUT.open("rb", buffering=0) as file:
        for names, arrays in [("small", [SMALL]), ("large small", [LARGE, SMALL]), ("small", [SMALL]), ("", [])]:
            server(f"store out {names}")
            file.seek(0)
            assert file.readall() == binary(*arrays)


def test_links_are_followed_and_pipes_are_written_to(server):
    Path("link").symlink_to(OUT)
    server("store link small")
    assert Path("link").is_symlink()
    assert OUT.read_bytes() == binary(SMALL)
    os.mkfifo("pipe")
    with subprocess.Popen(["cp", "pipe", "pipe-copy"]):
        server("store pipe large")
    assert Path("pipe-copy").read_bytes() == binary(LARGE)
    with subprocess.Popen(["cp", "pipe-copy", "pipe"]):
        server("restore pipe again []i64")
    assert server.get_bytes("again") == binary(LARGE)


@pytest.mark.parametrize("old", [None, b"", b"[1, 2, 3]"])
def test_a_store_that_has_no_room_changes_nothing(server, old):
    if old is not None:
        OUT.write_bytes(old)
    files = sorted(Path().iterdir())
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    assert server.failure("store out small large") == "Failed to write out: File too large"
    assert sorted(Path().iterdir()) == files
    assert old is None or OUT.read_bytes() == old


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_store_that_is_interrupted_is_whole_or_refused(server, number):
    OUT.write_bytes(b"old")
    victim = start_client().process
    victim.stdin.write(b"store out large large large\n")
    victim.stdin.flush()
    while OUT.stat().st_size == len(b"old"):
        assert victim.poll() is None
    victim.send_signal(number)
    victim.communicate()
    if OUT.read_bytes() != binary(LARGE, LARGE, LARGE):
        assert number == signal.SIGKILL
        assert "unfinished" in server.failure("restore out v []i64")


def test_storing_over_a_served_module_leaves_it_callable():
    kiln("build", copy_model([2]), "-o", ".")
    with Client("copy.kiln") as client:
        client.put("x", np.float32([1, 2]))
        client("store copy.kiln x")
        client("call copy y x")
        assert client.get("y").tolist() == [1, 2]
