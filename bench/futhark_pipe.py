"""Times kiln futhark-server beside plain pipes and files, and prints the tables of docs/performance.md.

Each figure is the median of rounds in which Kiln and its yardstick take turns. The files are in TMPDIR.
"""

import argparse
import json
import os
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from machine import BUILD

ROUNDS, TRIPS = 21, 1000


class Peer:
    """A process that answers each line, ending with the protocol's marker."""

    def __init__(self, *command: str | Path) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin
        assert self.process.stdout
        self.commands, self.replies = self.process.stdin.fileno(), self.process.stdout.fileno()

    def ask(self, line: bytes) -> None:
        os.write(self.commands, line)
        reply = os.read(self.replies, 4096)
        if not reply.endswith(b"%%% OK\n") or b"FAILURE" in reply:
            raise RuntimeError(reply)

    def seconds(self, *lines: bytes) -> float:
        """For each line, on average."""
        start = time.perf_counter()
        for line in lines:
            self.ask(line)
        return (time.perf_counter() - start) / len(lines)

    def seconds_then_free(self, line: bytes) -> float:
        seconds = self.seconds(line)
        self.ask(b"free v\n")
        return seconds


def medians(*measures: Callable[[], float]) -> list[float]:
    """The order is shuffled, since what one leaves in the caches helps or hinders the next."""
    times: list[list[float]] = [[] for _ in measures]
    rng = np.random.default_rng(0)
    for _ in range(1 + ROUNDS):
        for i in rng.permutation(len(measures)):
            times[i].append(measures[i]())
    return [statistics.median(each[1:]) for each in times]


def write_model() -> str:
    a, b, c = ({"tensor_name": name, "data_type": "float32", "shape": [16]} for name in "abc")
    add = {"name": "Add", "attr": None, "input_desc": [[a], [b]], "output_desc": [c]}
    ports = {"input_desc": [[a], [b]], "output_desc": [c], "op_desc": [add]}
    Path("add.json").write_text(json.dumps({"op": "Add", "composite": True, "process": "cpu"} | ports))
    return "add.json"


def time_calls(server: Peer) -> None:
    Path("small").write_text(str(list(range(16))))
    server.ask(b"restore small x []f32\n")
    echo = Peer("cat")
    calls = [b"call add r%d x x\n" % i for i in range(TRIPS)]
    free = b"free %s\n" % b" ".join(line.split()[2] for line in calls)

    def call() -> float:
        seconds = server.seconds(*calls)
        server.ask(free)
        return seconds

    print("| Client and server on | `call`, µs | Round trip through `cat`, µs | Ratio |\n|---|--:|--:|--:|")
    cpus = sorted(os.sched_getaffinity(0))
    for place, cpu in (("One core", cpus[0]), ("Two cores", cpus[-1])):
        for pid, chosen in ((0, cpus[0]), (server.process.pid, cpu), (echo.process.pid, cpu)):
            os.sched_setaffinity(pid, [chosen])
        ours, bare = medians(call, lambda: echo.seconds(*[b"runtime: 1\n%%% OK\n"] * TRIPS))
        print(f"| {place} | {ours * 1e6:.1f} | {bare * 1e6:.1f} | {ours / bare:.2f} |")
    for pid in (0, server.process.pid):
        os.sched_setaffinity(pid, cpus)
    echo.process.communicate()


def seconds_of(action: Callable[[], object], prepare: Callable[[], object] = lambda: None) -> float:
    prepare()
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_binary(server: Peer, size: int) -> None:
    data = np.frombuffer(struct.pack("<cBB4sq", b"b", 2, 1, b" f32", size // 4) + os.urandom(size), np.uint8).copy()
    path = Path("binary")

    def read() -> None:
        with path.open("rb", buffering=0) as file:
            file.readinto(data.data)

    def make_empty() -> None:
        path.unlink()
        path.touch()

    def make_full() -> None:
        path.unlink(missing_ok=True)
        path.write_bytes(data.data)

    def time_store(prepare: Callable[[], object]) -> list[float]:
        return medians(
            lambda: seconds_of(lambda: server.ask(b"store binary kept\n"), prepare),
            lambda: seconds_of(lambda: path.write_bytes(data.data), prepare),
        )

    make_full()
    server.ask(b"restore binary kept []f32\n")
    times = [medians(lambda: server.seconds_then_free(b"restore binary v []f32\n"), lambda: seconds_of(read))]
    time_store(path.unlink)  # In a virtual machine, the first use of a page can cost several times the write.
    times += [time_store(prepare) for prepare in (path.unlink, make_empty, make_full)]
    print(f"| {size >> 20} |", *(f"{size / ours / 1e9:.1f} ({plain / ours:.0%}) |" for ours, plain in times))
    server.ask(b"free kept\n")


def time_text(server: Peer, kind: str, dtype: str, words: list[str]) -> None:
    size = Path("text").write_text(f"[{', '.join(words)}]")
    line, bare = f"restore text v []{kind}\n".encode(), ", ".join(words).replace(kind, "")
    ours, numpy = medians(
        lambda: server.seconds_then_free(line), lambda: seconds_of(lambda: np.fromstring(bare, dtype, sep=","))
    )
    print(f"| {kind}, such as `{words[0]}` | {size / ours / 1e6:.0f} | {numpy / ours:.1f} |")


def time_texts(server: Peer) -> None:
    rng = np.random.default_rng(0)
    reals, digits = rng.standard_normal(300_000).tolist(), rng.integers(0, 10, 1_000_000).tolist()
    print("\n| Text | `restore`, MB/s | Speed over `numpy.fromstring` |\n|---|--:|--:|")
    time_text(server, "f64", "f8", [f"{x:.17g}f64" for x in reals])
    time_text(server, "f32", "f4", [f"{x:.9g}f32" for x in reals])
    time_text(server, "f32", "f4", [f"{x:.2f}" for x in reals])
    time_text(server, "f16", "f2", [f"{x:.4g}" for x in reals])
    time_text(server, "i32", "i4", [f"{int(x * 1e6)}i32" for x in reals])
    time_text(server, "i64", "i8", [str(x) for x in digits])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", metavar="MIB", type=int, nargs="*", default=[1, 4, 16, 64], help="of binary files")
    sizes = parser.parse_args().sizes
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        server = Peer(BUILD / "kiln", "futhark-server", write_model())
        server.ask(b"")
        time_calls(server)
        print("\n| MiB | `restore` | `store`, new file | `store`, empty file | `store`, full file |")
        print("|--:|--:|--:|--:|--:|")
        for size in sizes:
            time_binary(server, size << 20)
        time_texts(server)
        server.process.communicate()


if __name__ == "__main__":
    main()
