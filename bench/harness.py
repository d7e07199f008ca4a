"""Runs a job on several systems, each in its own process: builds it, checks its results, and times it in turns."""

import argparse
import contextlib
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cases import Array, Case, normal
from lowering import MAKE_DENSE
from machine import BUILD, ROOT
from results import PEERS, Json
from timing import wait_until_idle

PEERS_PYTHON = Path(os.environ.get("KILN_BENCH_PYTHON") or ROOT / ".venv/peers/bin/python")
TOLERANCES = {"float32": 1e-4, "float16": 1e-2}
FIRST_GRAPH = Case("first", lambda x, y: np.tanh(x * y).sum(1), [normal(5, 40)] * 2)


class SystemFailure(Exception):
    pass


@dataclass(frozen=True)
class Job:
    model: Path
    sources: dict[str, str]
    inputs: list[Path]
    expected: list[Array]
    tolerance: float


def save_inputs(inputs: Sequence[Array], folder: Path) -> list[Path]:
    paths = [folder / f"x{i}.npy" for i in range(len(inputs))]
    for path, x in zip(paths, inputs, strict=True):
        np.save(path, x)
    return paths


def make_job(case: Case, folder: Path) -> Job:
    inputs = case.random_inputs(np.random.default_rng())
    types = {x.dtype.name for x in case.graph.values}
    return Job(
        case.write(folder),
        {library: case.source(library) for library in MAKE_DENSE},
        save_inputs(inputs, folder),
        case.reference(inputs),
        TOLERANCES["float16" if "float16" in types else "float32"],
    )


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, relative to the element's size plus the typical size. Integers are right or wrong."""
    if actual.shape != expected.shape or actual.dtype.kind != expected.dtype.kind:
        return np.inf
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(actual, expected) else np.inf
    typical = np.sqrt(np.mean(np.square(expected))) + 1e-30
    # A subnormal's rounding is not relative to its size, and a long float16 softmax gives nothing else.
    rounding = float(np.finfo(actual.dtype).smallest_subnormal) / 2
    return float(np.max((np.abs(actual - expected) - rounding) / (np.abs(expected) + typical), initial=0))


class Process:
    """A system, which starts with empty caches when it is first asked for something, and again after a crash."""

    script = "systems.py"

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, Path(tempfile.mkdtemp(prefix=name, dir=folder))
        self.child: subprocess.Popen[bytes] | None = None

    def _start(self) -> None:
        python = sys.executable if self.name in {"kiln", "numpy"} else PEERS_PYTHON
        if not Path(python).exists():
            sys.exit(f"{python} is missing: run make peers, or name an interpreter in KILN_BENCH_PYTHON")
        # OpenBLAS's variables can hold NumPy below its best.
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("OPENBLAS_", "OMP_"))}
        environment |= {
            "PYTHONPATH": str(BUILD / "python"),
            "KILN_CACHE_DIR": str(self.folder / "cache"),
            "OMP_PROC_BIND": "true",  # Inductor's threads spin at a barrier, so two on one CPU would cost a time slice.
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "cache"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # A pool of compilers would be starting while others are timed.
        }
        command = [python, Path(__file__).with_name(self.script), self.name]
        self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        try:
            first = make_job(FIRST_GRAPH, self.folder)
            self.ask("prepare", first.model, first.sources, first.inputs, 1)
        except SystemFailure as failure:
            sys.exit(f"{self.name} does not start: {failure}")

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of systems.System. The reply comes once the system's threads are idle."""
        if not self.child:
            self._start()
        assert self.child
        assert self.child.stdin
        assert self.child.stdout
        try:
            os.write(self.child.stdin.fileno(), pickle.dumps((method, arguments)))
            failure, result = pickle.load(self.child.stdout)
        except (EOFError, BrokenPipeError):
            raise SystemFailure(f"its process ended with status {self.close()}") from None
        if failure:
            raise SystemFailure(failure)
        return result

    def close(self) -> int | None:
        child, self.child = self.child, None
        if not child:
            return None
        child.communicate()
        return child.returncode


def add_options(parser: argparse.ArgumentParser, seconds: float) -> None:
    def peers(text: str) -> list[str]:
        names = [] if text == "none" else text.split(",")
        if not set(names) <= set(PEERS):
            raise argparse.ArgumentTypeError(f"expected none, or some of {','.join(PEERS)}")
        return names

    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("expected 1 or more")
        return int(text)

    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="only the cases whose names contain one of these")
    add("--peers", type=peers, default=list(PEERS), metavar="LIST", help=f"none, or some of {','.join(PEERS)}")
    add("--seconds", type=float, default=seconds, metavar="S", help="for a system in a round (default: %(default)s)")
    add("--rounds", type=count, default=3, metavar="N", help="in which the systems take turns (default: %(default)s)")
    add("--write", type=Path, metavar="DIR", help="write the cases to DIR/NAME.onnx, and time nothing")
    add("--publish", action="store_true", help="time every case and peer afresh, and write docs/performance.md")


class Harness:
    def __init__(self, folder: Path, seconds: float, rounds: int) -> None:
        self.folder, self.seconds, self.rounds = folder, seconds, rounds
        self.processes = {name: Process(name, folder) for name in ("kiln", *PEERS)}

    def stop_systems(self) -> None:
        for process in self.processes.values():
            process.close()

    def versions(self, systems: Sequence[str]) -> dict[str, str]:
        return {name: self.processes[name].ask("version") for name in systems}

    def _build_and_check(self, name: str, job: Job, builds: int) -> Json:
        process, path = self.processes[name], self.folder / "results.npz"
        # Inductor keeps what it has built on disk, so only its first build is cold.
        seconds = process.ask("prepare", job.model, job.sources, job.inputs, 1 if "inductor" in name else builds)
        process.ask("save_results", path)
        with np.load(path) as results:
            error = np.max([relative_error(*pair) for pair in zip(results.values(), job.expected, strict=True)])
        if not error <= job.tolerance:
            raise SystemFailure(f"wrong result: its error is {error:.2g}, above {job.tolerance:g}")
        return {"compile_seconds": seconds, "error": float(error), "rounds": []}

    def measure(self, job: Job, systems: Sequence[str], builds: int = 1, stretch: float = 1) -> dict[str, Json]:
        """A record for each system, which has either "seconds" or "failure". The systems keep the job afterwards."""
        records: dict[str, Json] = {}

        @contextlib.contextmanager
        def noting_failure(name: str) -> Iterator[None]:
            try:
                yield
            except SystemFailure as failure:
                records[name] = {"failure": str(failure).splitlines()[0]}

        wait_until_idle()
        for name in systems:
            with noting_failure(name):
                records[name] = self._build_and_check(name, job, builds)
        for turn in range(self.rounds):
            for name in systems[:: -1 if turn % 2 else 1]:
                record = records[name]
                if "failure" not in record:
                    with noting_failure(name):
                        seconds, record["page_faults"] = self.processes[name].ask("time_calls", self.seconds * stretch)
                        record["rounds"].append(seconds)
                        record["seconds"] = statistics.median(record["rounds"])
        return records

    def measure_case(self, case: Case, systems: Sequence[str], builds: int = 1) -> Json:
        return {
            "inputs": case.signature(),
            "bytes": case.graph.port_bytes(),
            "flops": case.graph.product_flops(),
            "systems": self.measure(make_job(case, self.folder), systems, builds),
        }


@contextlib.contextmanager
def open_harness(arguments: argparse.Namespace) -> Iterator[Harness]:
    with tempfile.TemporaryDirectory(prefix="kiln-bench-") as folder:
        harness = Harness(Path(folder), arguments.seconds, arguments.rounds)
        try:
            yield harness
        finally:
            harness.stop_systems()
