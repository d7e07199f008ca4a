"""Starts ranks under MPICH's mpirun."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import grpc
import pytest

from cli_support import KILN
from hetr_client import Client, RefusedError, checked, feed_request
from serve_support import NO_LIMITS, PATIENCE, wait_until

MPIRUN = shutil.which("mpirun.mpich")
needs_mpi = pytest.mark.skipif(
    not (MPIRUN and KILN.with_name("libkiln-mpi.so").exists()), reason="Kiln was built without MPI, or MPICH is absent"
)
# The ranks of a test talk through shared memory alone, and so open no port of their own.
ONE_HOST = {"UCX_TLS": "self,sm"}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Ranks:
    """A context manager. `command` takes the port file's path. If it is still running, Close must end it."""

    def __init__(self, count, *options, command=None, env=ONE_HOST, hosts=None):
        self._folder = tempfile.TemporaryDirectory()
        ports = Path(self._folder.name, "port file")
        ports.touch()
        words = command(ports) if command else [MPIRUN, "-n", count, *options, KILN, "serve", "-tf", ports]
        self.process = subprocess.Popen(
            list(map(str, words)), stdin=subprocess.DEVNULL, env=os.environ | env, start_new_session=True
        )
        try:
            wait_until(lambda: ports.read_text().count("\n") == count or self.process.poll() is not None)
            assert self.process.poll() is None
        except AssertionError:
            self.process.kill()
            raise
        lines = sorted(line.split(":") for line in ports.read_text().splitlines())
        assert [(line[0], line[1], line[4]) for line in lines] == [
            ("token", str(rank), "token") for rank in range(count)
        ]
        self.pids, self.ports = ([int(line[column]) for line in lines] for column in (2, 3))
        addresses = [f"{host}:{port}" for host, port in zip(hosts or ["127.0.0.1"] * count, self.ports, strict=True)]
        self.channels = [grpc.insecure_channel(at, [*NO_LIMITS, ("grpc.enable_http_proxy", 0)]) for at in addresses]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure and self.process.returncode is None:
                for channel in self.channels:
                    assert Client(channel).call("Close") == b""
                assert self.process.wait(PATIENCE) == 0
        finally:
            self.kill()
            for channel in self.channels:
                channel.close()
            self._folder.cleanup()

    def kill(self):
        """As the stock client does."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGTERM)
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def clients(self, session=None):
        return [Client(channel, session).build(f"cpu{rank}") for rank, channel in enumerate(self.channels)]


def feed_all(clients, computation, *feeds):
    """Feeds every rank before it waits for any. Returns each one's error, or None."""
    calls = [
        client.start("FeedInput", feed_request(computation, *values))
        for client, values in zip(clients, feeds, strict=True)
    ]
    return [error_of(call) for call in calls]


def error_of(call):
    try:
        checked(call.result())
    except RefusedError as refusal:
        return str(refusal)
    return None
