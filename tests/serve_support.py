"""Starts `kiln serve`, or another program on its network core, and watches it from outside."""

import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import grpc

from cli_support import KILN

PATIENCE = 120
ANY_PORT = "127.0.0.1:0"
NO_LIMITS = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]


def wait_until(condition):
    """Returns the first true result."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return result


class Server:
    """A context manager. On leaving it the server must stop cleanly, unless a test has waited for its end."""

    def __init__(self, *arguments, grpc=ANY_PORT, http=ANY_PORT, command=(KILN, "serve"), env=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._channels = []
        self.process = subprocess.Popen(
            [*command, "--grpc", grpc, "--http", http, *map(str, arguments)],
            stderr=self._log,
            env=os.environ | (env or {}),
        )
        self.grpc = None if grpc == "off" else self.await_log(r"serving gRPC on (.*)\n")[1]
        self.http = None if http == "off" else self.await_log(r"serving HTTP on (.*)\n")[1]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for channel in self._channels:
            channel.close()
        try:
            if self.process.returncode is None and not failure:
                assert self.stop() == 0, self.log
        finally:
            self.process.kill()
            self.process.wait()
            self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text(encoding="utf-8")

    def await_log(self, pattern):
        def look():
            running = self.process.poll() is None
            found = re.search(pattern, self.log)
            assert found or running, self.log
            return found

        return wait_until(look)

    def stop(self):
        """Returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def channel(self, credentials=None):
        """A connection of its own, with no limit on sizes."""
        options = [*NO_LIMITS, ("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        if credentials:
            self._channels.append(grpc.secure_channel(self.grpc, credentials, options))
        else:
            self._channels.append(grpc.insecure_channel(self.grpc, options))
        return self._channels[-1]

    def resident_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text(encoding="utf-8")
        return int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) << 10

    def descriptor_count(self):
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))
