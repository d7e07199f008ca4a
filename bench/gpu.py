"""On a machine with an NVIDIA GPU: checks the tests and the corpus there, runs compute-sanitizer, and times the
workloads beside torch.compile and XLA. A part that fails does not stop the others.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import results
from cases import select
from harness import PEERS_PYTHON, Harness, Process
from machine import BUILD, ROOT
from results import Json
from workloads import FUSED, WORKLOADS

KILN, INDUCTOR, XLA = SYSTEMS = ("kiln-cuda", "inductor-cuda", "xla-cuda")
PARTS = ("tests", "sanitizer", "speed")
LARGE_BYTES = 96 << 20  # More than any GPU's cache holds for long.
SHARE_OF_COPY, COMPILE_SPEEDUP = 0.85, 10
PYTEST = [sys.executable, "-m", "pytest", "-q"]
SCHEDULE_TESTS, SERVER_TESTS = "tests/gpu/test_gpu_schedules.py", "tests/gpu/test_gpu_server.py"

Verdicts = dict[str, bool]


class GpuProcess(Process):
    script = "gpu_systems.py"


def passes(*command: str | Path) -> bool:
    print("$", *command, flush=True)
    return subprocess.run(command, cwd=ROOT, env={"KILN_TEST_GPU": "1"} | os.environ, check=False).returncode == 0


def run_tests() -> Verdicts:
    corpus = ROOT.parent / "shared/corpus/akg/gpu"
    return {
        "every op and the numeric rules": passes(
            *PYTEST, "tests/test_elementwise.py", "tests/test_numerics.py", "-k", "cuda"
        ),
        "tensors of more than 4 GiB": passes(*PYTEST, SCHEDULE_TESTS, "-k", "64_bits"),
        "schedules, random graphs, the corpus and the runtime": passes(
            *PYTEST, "-n", "4", "tests/gpu", "--whole-corpus", "--seeds", "0:500", "-k", "not 64_bits"
        ),
        f"the corpus is at {corpus}": corpus.is_dir(),
    }


def run_sanitizer() -> Verdicts:
    folders = [*PEERS_PYTHON.parent.parent.glob("lib/*/site-packages/nvidia/cu13/bin"), "/usr/local/cuda/bin"]
    sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if not sanitizer:
        return {"compute-sanitizer is installed": False}
    verdicts = {}
    for tool in ("memcheck", "racecheck", "synccheck", "initcheck"):
        # Stages read one word of their workspace unwritten. The 64-bit tests fill only part of their input.
        tests = [SCHEDULE_TESTS, *[SERVER_TESTS] * (tool != "initcheck"), "-k", "not 64_bits"]
        options = ["--tool", tool, "--error-exitcode", "1", "--target-processes", "application-only"]
        options += ["--launch-timeout", "0"]  # Collecting the tests may take longer than the usual 10 seconds.
        options += ["--padding", "256"] * (tool == "memcheck")  # Or an overrun may land in the next allocation.
        verdicts[f"compute-sanitizer's {tool}"] = passes(sanitizer, *options, *PYTEST, *tests)
    return verdicts


def share_of_copy(model: Path) -> float | None:
    """The kernels alone, by the GPU's own clock."""
    command: list[str | Path] = [BUILD / "kiln", "bench", model, "--device", "cuda", "--json", "--seconds", "0.3"]
    ran = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if ran.returncode:
        return None
    kernels = json.loads(ran.stdout)["models"][0]["kernels"]
    copying = sum(kernel["bytes"] / 1e9 / kernel["copy_gb_per_second"] for kernel in kernels)
    return float(copying / sum(kernel["seconds"] for kernel in kernels))


def measure(names: list[str], seconds: float, folder: Path) -> Json:
    # The driver must compile anew, and XLA must leave memory for the others.
    os.environ.update(CUDA_CACHE_DISABLE="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    harness = Harness(folder, seconds, rounds=3)
    harness.processes = {name: GpuProcess(name, folder) for name in SYSTEMS}
    rows: Json = {}
    try:
        print(harness.versions(SYSTEMS))
        print(f"{'':24}{'microseconds a call':^42}{'milliseconds to compile':^42}")
        print(f"{'':24}{''.join(f'{name:>14}' for name in SYSTEMS) * 2}{'of copy':>10}")
        for name in names:
            row = rows[name] = harness.measure_case(WORKLOADS[name], SYSTEMS)
            row["share_of_copy"] = share_of_copy(WORKLOADS[name].write(folder))
            records = [row["systems"][system] for system in SYSTEMS]
            figures = [
                r.get(key, float("nan")) * scale
                for key, scale in (("seconds", 1e6), ("compile_seconds", 1e3))
                for r in records
            ]
            print(f"{name:24}{''.join(f'{x:14.1f}' for x in figures)}{row['share_of_copy'] or 0:10.0%}", flush=True)
            for system, record in row["systems"].items():
                if "failure" in record:
                    print(f"  {system}: {record['failure']}")
    finally:
        harness.stop_systems()
    return rows


def judge(rows: Json) -> Verdicts:
    timed = {name: row for name, row in rows.items() if all("seconds" in record for record in row["systems"].values())}
    verdicts = {"every system gives right values on every workload": len(timed) == len(rows)}
    for name in (case.name for case in FUSED if case.name in timed):
        row = timed[name]
        speed = min(row["systems"][peer]["seconds"] for peer in (INDUCTOR, XLA)) / row["systems"][KILN]["seconds"]
        verdicts[f"{name} runs at {speed:.2f} times the best peer's speed (target: 1)"] = speed >= 1
        if row["bytes"] >= LARGE_BYTES:
            share = row["share_of_copy"] or 0
            verdicts[f"{name} reaches {share:.0%} of a copy's bandwidth (target: {SHARE_OF_COPY:.0%})"] = (
                share >= SHARE_OF_COPY
            )
    if timed:
        speed = statistics.geometric_mean(
            row["systems"][INDUCTOR]["compile_seconds"] / row["systems"][KILN]["compile_seconds"]
            for row in timed.values()
        )
        verdicts[f"compiling runs at {speed:.1f} times Inductor's speed (target: {COMPILE_SPEEDUP})"] = (
            speed >= COMPILE_SPEEDUP
        )
    return verdicts


def run_speed(names: list[str], seconds: float) -> Verdicts:
    with tempfile.TemporaryDirectory(prefix="kiln-bench-") as folder:
        try:
            rows = measure(names, seconds, Path(folder))
        except SystemExit as refusal:
            return {str(refusal): False}
    results.save({"workloads": rows}, path := BUILD / "bench" / "gpu.json")
    print(f"The raw results are in {path}.")
    return judge(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="time only the workloads whose names contain one of these"
    )
    parser.add_argument("--part", action="append", choices=PARTS, help="may repeat (default: all)")
    parser.add_argument("--seconds", type=float, default=0.3, metavar="S", help="for a system in a round")
    arguments = parser.parse_args()
    names, parts = select(WORKLOADS, arguments.names), arguments.part or PARTS
    if not passes(BUILD / "kiln", "run", "examples/layer_norm.json", "--random", "--device", "cuda"):
        sys.exit(1)
    verdicts = (run_tests() if "tests" in parts else {}) | (run_sanitizer() if "sanitizer" in parts else {})
    verdicts |= run_speed(names, arguments.seconds) if "speed" in parts else {}
    print("", *(f"{'ok' if holds else 'FAILED':8}{claim}" for claim, holds in verdicts.items()), sep="\n")
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()
