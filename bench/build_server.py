"""Times MindSpore with fusion off, with its own AKG and with Kiln, for docs/performance.md."""

import argparse
import ctypes
import hashlib
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("KILN_BUILD_DIR", HERE.parent / "build"))
CORPUS = HERE.parent.parent / "shared" / "corpus" / "akg"
TRAINING = HERE.parent / "tests" / "clients" / "mindspore_training.py"
KILN_SERVER = [str(BUILD / "kiln"), "build-server"]
KERNELS = "akg_kernel_meta"
STEPS = {"mlp": 1000, "transformer": 120, "encoder": 8}
COMPARED_LOSSES = 5
STEPS_PER_TURN, SHORTEST_TURN = 2, 0.02

# What each leaves out of the environment that Kiln's hook makes.
UNSET = {
    "fusion off": ["KILN_BUILD_SERVER", "OMP_WAIT_POLICY", "MS_DEV_GRAPH_KERNEL_FLAGS"],
    "AKG": ["KILN_BUILD_SERVER", "OMP_WAIT_POLICY"],
    "AKG, passive": ["KILN_BUILD_SERVER"],
    "Kiln": [],
}

Times = NDArray[np.float64]


@dataclass
class Kernel:
    name: str
    description: str
    libraries: list[Path]  # AKG's, then Kiln's.


@dataclass
class Training:
    losses: list[float]
    seconds: list[float]

    @property
    def later_step(self) -> float:
        return statistics.median(self.seconds[len(self.seconds) // 4 :])


def train(python: str, model: str, system: str, folder: Path) -> Training:
    hook = "import kiln.mindspore, os, sys; kiln.mindspore.enable(); os.execvp(sys.argv[1], sys.argv[1:])"
    unset = [f"--unset={name}" for name in UNSET[system]]
    command = [python, "-c", hook, "env", *unset, python, str(TRAINING), model, "--steps", str(STEPS[model])]
    folder.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python"), "KILN_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    printed = json.loads(done.stdout.splitlines()[-1])
    return Training(printed["losses"], printed["seconds"])


def build(server: list[str], descriptions: list[str], workers: int, folder: Path) -> float:
    """The seconds from AKG/WAIT to its answer, which leave out the server's start."""
    (folder / KERNELS).mkdir(parents=True)
    environment = os.environ | {"KILN_CACHE_DIR": str(folder / "cache")}
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    our_end, their_end = os.pipe()
    with (
        subprocess.Popen(
            [*server, "0", str(their_end)],
            cwd=folder,
            env=environment,
            stdin=pipe,
            stdout=nowhere,
            stderr=nowhere,
            pass_fds=[their_end],
        ) as process,
        os.fdopen(our_end) as replies,
    ):
        os.close(their_end)
        assert process.stdin
        settings = ["AKG/START", str(workers), "300", "default", "AKG/ATTR", '{"compile_cache":"./"}']
        for line in [*settings, "AKG/DATA", *descriptions, "AKG/WAIT"]:
            start = time.perf_counter()
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
            reply = replies.readline()
        seconds = time.perf_counter() - start
    assert reply == "[~]True\n"
    assert len(list(folder.glob(f"{KERNELS}/*.so"))) == len(descriptions)
    return seconds


def compile_c(source: str, library: Path, *options: str) -> None:
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", *options, HERE / source, "-o", library], check=True)


def time_in_steps(python: str, model: str, system: str, kernels: list[Kernel], turn: float, folder: Path) -> Times:
    """For each kernel and compiler, its median call times its calls in a step."""
    (folder / KERNELS).mkdir(parents=True)
    for kernel in kernels:  # MindSpore takes these for kernels that it has already compiled.
        stopwatch, symbol = folder / KERNELS / f"{kernel.name}.so", f"{kernel.name}_kernel"
        paths = zip(["AKG", "KILN", "CALLS"], [*kernel.libraries, folder / kernel.name], strict=True)
        options = [f"-DKERNEL={symbol}", f"-DTURN={turn}", *(f'-D{name}="{path}"' for name, path in paths)]
        compile_c("build_server_stopwatch.c", stopwatch, *options)
        metadata = {"kernelName": symbol, "sha256": hashlib.sha256(stopwatch.read_bytes()).hexdigest()}
        stopwatch.with_suffix(".json").write_text(json.dumps(metadata))
    train(python, model, system, folder)
    calls = [np.fromfile(folder / kernel.name).reshape(-1, 2).T for kernel in kernels]
    return np.array([[np.median(t[who == i]) * len(t) / STEPS[model] for i in (0, 1)] for who, t in calls])


def call(launcher: ctypes.CDLL, kernel: Kernel, compiler: int, seconds: float) -> tuple[float, list[NDArray[Any]]]:
    """Calls it over and over. Gives the time of one call, and the tensors that have a meaning afterwards."""
    description, rng = json.loads(kernel.description), np.random.default_rng(0)
    ports = [group[0] for group in description["input_desc"] or []] + description["output_desc"]
    arrays = [rng.uniform(0.25, 0.75, port["shape"]).astype(port["data_type"]) for port in ports]
    arguments = (ctypes.c_void_p * (1 + len(arrays)))(None, *(x.ctypes.data for x in arrays))
    function = ctypes.CDLL(str(kernel.libraries[compiler]))[f"{kernel.name}_kernel"]
    each = launcher.time_kernel(function, arguments, ctypes.c_double(seconds))
    stand_ins = {op["output_desc"][0]["tensor_name"] for op in description["op_desc"] if op["name"] == "Assign"}
    return each, [x for port, x in zip(ports, arrays, strict=True) if port["tensor_name"] not in stand_ins]


def compilers_agree(launcher: ctypes.CDLL, kernel: Kernel) -> bool:
    results = zip(*(call(launcher, kernel, compiler, 0)[1] for compiler in (0, 1)), strict=True)
    return all(np.allclose(a, b, 1e-3, 1e-3) for a, b in results)


def time_alone(launcher: ctypes.CDLL, kernels: list[Kernel]) -> Times:
    """For each kernel and compiler, the best of several turns."""
    turns = [[[call(launcher, kernel, i, 0.004)[0] for i in (0, 1)] for kernel in kernels] for _ in range(3)]
    return np.array(np.min(turns, axis=0))


def print_gains(what: str, times: Times) -> None:
    (akg, kiln), gains = times.sum(axis=0), times[:, 0] / times[:, 1]
    print(
        f"  kernels {what}: {1e6 * akg:.0f} us with AKG and {1e6 * kiln:.0f} us with Kiln, {akg / kiln:.2f}x;"
        f" geometric mean {statistics.geometric_mean(gains):.2f}x, from {gains.min():.2f}x to {gains.max():.2f}x"
    )


def compare_steps(python: str, model: str, work: Path) -> dict[str, Training]:
    """The two runs of AKG share a folder, so only the first compiles."""
    runs = {system: train(python, model, system, work / system.partition(",")[0]) for system in UNSET}
    for system, run in runs.items():
        drift = abs(np.divide(run.losses, runs["fusion off"].losses) - 1)[:COMPARED_LOSSES].max()
        print(
            f"  {system}: first step {run.seconds[0]:.2f} s; later steps {1e3 * run.later_step:.2f} ms;"
            f" first losses within {drift:.0e} of fusion off"
        )
    return runs


def compare_compilers(python: str, kernels: list[Kernel], work: Path) -> None:
    servers = {"AKG": [python, "-m", "mindspore._extends.remote.kernel_build_server_akg"], "Kiln": KILN_SERVER}
    descriptions = [json.dumps(json.loads(kernel.description)) for kernel in kernels]
    akg, kiln = (build(servers[name], descriptions, 16, work / name) for name in servers)
    print(f"  {len(kernels)} kernels compile in {akg:.2f} s with AKG and {kiln:.3f} s with Kiln, {akg / kiln:.0f}x")


def compare_model(python: str, model: str, work: Path) -> None:
    print(model)
    runs = compare_steps(python, model, work)
    kernels = [
        Kernel(path.stem, path.read_text(), [work / name / KERNELS / f"{path.stem}.so" for name in ("AKG", "Kiln")])
        for path in sorted((work / "Kiln" / KERNELS).glob("*.info"))
    ]
    compare_compilers(python, kernels, work / "replayed")
    compile_c("build_server_launcher.c", work / "launcher.so", "-fopenmp")
    launcher = ctypes.CDLL(str(work / "launcher.so"))
    launcher.time_kernel.restype = ctypes.c_double
    agree = np.array([compilers_agree(launcher, kernel) for kernel in kernels])
    for kernel in itertools.compress(kernels, ~agree):
        print(f"  left out, since the results differ: {kernel.name}")
    for system, policy in {"AKG": "spinning", "AKG, passive": "passive"}.items():
        turn = max(SHORTEST_TURN, STEPS_PER_TURN * runs[system].later_step)
        print_gains(f"in a step, {policy}", time_in_steps(python, model, system, kernels, turn, work / policy)[agree])
    print_gains("alone", time_alone(launcher, kernels)[agree])


def compare_workers(work: Path) -> None:
    paths = sorted(path for path in CORPUS.rglob("*") if path.suffix in (".info", ".json"))[::7]
    if not paths:
        print(f"no kernels in {CORPUS}, so workers are not compared")
        return
    descriptions = [
        json.dumps(json.loads(path.read_text()) | {"process": "cpu", "op": f"k{i}"}) for i, path in enumerate(paths)
    ]
    turns = [[build(KILN_SERVER, descriptions, n, work / f"{n}-{turn}") for n in (1, 2)] for turn in range(3)]
    one, two = np.median(turns, axis=0)
    print(f"{len(paths)} corpus kernels: {one:.2f} s with one worker and {two:.2f} s with two: {one / two:.2f}x")


def main() -> None:
    all_parts = [*STEPS, "workers"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="an interpreter that has the mindspore package")
    parser.add_argument("parts", nargs="*", default=all_parts, help=f"some of: {', '.join(all_parts)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(all_parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as work:
        for part in arguments.parts:
            if part == "workers":
                compare_workers(Path(work, part))
            else:
                compare_model(str(arguments.python.absolute()), part, Path(work, part))


if __name__ == "__main__":
    main()
