"""What store leaves in a file, when it succeeds and when it cannot."""

import contextlib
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


def test_a_replaced_file_keeps_its_mode_links_and_attributes(server):
    OUT.write_bytes(b"old")
    OUT.chmod(0o640)
    Path("link").symlink_to(OUT)
    files = sorted(Path().iterdir())
    server("store link small")
    assert (OUT.read_bytes(), OUT.stat().st_mode & 0o777) == (binary(SMALL), 0o640)
    assert Path("link").is_symlink()
    assert sorted(Path().iterdir()) == files
    Path("twin").hardlink_to(OUT)
    server("store out small small")
    assert Path("twin").read_bytes() == binary(SMALL, SMALL)
    Path("twin").unlink()
    try:
        os.setxattr(OUT, "user.note", b"kept")
    except OSError:
        pytest.skip("the file system has no extended attributes")
    server("store out small")
    assert os.getxattr(OUT, "user.note") == b"kept"


def test_a_file_is_stored_in_a_folder_that_cannot_be_changed(server):
    path = Path("folder/out")
    path.parent.mkdir()
    path.write_bytes(b"old")
    path.parent.chmod(0o500)
    server(f"store {path} small")
    path.parent.chmod(0o700)
    assert path.read_bytes() == binary(SMALL)


@pytest.mark.parametrize(("old", "is_held"), [(None, False), (b"", False), (b"[1, 2]", False), (b"[1, 2]", True)])
def test_a_store_that_has_no_room_changes_nothing(server, old, is_held):
    if old is not None:
        OUT.write_bytes(old)
    files = sorted(Path().iterdir())
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    with OUT.open("rb") if is_held else contextlib.nullcontext():
        assert server.failure("store out small large") == "Failed to write out: File too large"
    assert sorted(Path().iterdir()) == files
    assert old is None or OUT.read_bytes() == old


def interrupt_a_store(number):
    """Returns what is left in the file."""
    victim = start_client().process
    files, size = set(Path().iterdir()), OUT.stat().st_size
    victim.stdin.write(b"store out large large large\n")
    victim.stdin.flush()
    while OUT.stat().st_size == size and set(Path().iterdir()) == files:
        assert victim.poll() is None
    victim.send_signal(number)
    victim.communicate()
    return OUT.read_bytes()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_store_leaves_the_old_contents_or_the_new(number):
    OUT.write_bytes(b"old")
    left = interrupt_a_store(number)
    assert left == binary(LARGE, LARGE, LARGE) or (left, number) == (b"old", signal.SIGKILL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_store_into_an_open_file_is_whole_or_refused(server, number):
    OUT.write_bytes(b"old")
    with OUT.open("rb"):
        left = interrupt_a_store(number)
    if left != binary(LARGE, LARGE, LARGE):
        assert number == signal.SIGKILL
        assert "unfinished" in server.failure("restore out v []i64")


def test_storing_over_a_served_module_leaves_it_callable():
    kiln("build", copy_model([2]), "-o", ".")
    with Client("copy.kiln") as client:
        client.put("x", np.float32([1, 2]))
        client("store copy.kiln x")
        client("call copy y x")
        assert client.get("y").tolist() == [1, 2]
