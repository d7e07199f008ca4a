"""Times MindSpore with fusion off, with its own AKG and with Kiln, for docs/performance.md."""

import argparse
import ctypes
import hashlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("KILN_BUILD_DIR", HERE.parent / "build"))
CORPUS = HERE.parent.parent / "shared" / "corpus" / "akg"
TRAINING = HERE.parent / "tests" / "clients" / "mindspore_training.py"
KILN_SERVER = [str(BUILD / "kiln"), "build-server"]
KERNELS = "akg_kernel_meta"
STEPS = {"mlp": 400, "transformer": 100, "encoder": 7}
COMPARED_LOSSES = 5

# What each leaves out of the environment that Kiln's hook makes.
UNSET = {
    "fusion off": ["KILN_BUILD_SERVER", "OMP_WAIT_POLICY", "MS_DEV_GRAPH_KERNEL_FLAGS"],
    "AKG": ["KILN_BUILD_SERVER", "OMP_WAIT_POLICY"],
    "AKG, passive": ["KILN_BUILD_SERVER"],
    "Kiln": [],
}


@dataclass
class Training:
    losses: list[float]
    seconds: list[float]

    @property
    def later_step(self) -> float:
        return statistics.median(self.seconds[len(self.seconds) // 4 :])


def train(python: str, model: str, system: str, steps: int, folder: Path) -> Training:
    hook = "import kiln.mindspore, os, sys; kiln.mindspore.enable(); os.execvp(sys.argv[1], sys.argv[1:])"
    unset = [f"--unset={name}" for name in UNSET[system]]
    command = [python, "-c", hook, "env", *unset, python, str(TRAINING), model, "--steps", str(steps)]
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


def put_stopwatches(libraries: list[Path], folder: Path) -> None:
    """MindSpore will take them for its compiled kernels."""
    (folder / KERNELS).mkdir(parents=True)
    for library in libraries:
        stopwatch, symbol = folder / KERNELS / library.name, f"{library.stem}_kernel"
        options = [f"-DKERNEL={symbol}", f'-DLIBRARY="{library}"', f'-DTIMES="{folder / library.stem}"']
        compile_c("build_server_stopwatch.c", stopwatch, *options)
        metadata = {"kernelName": symbol, "sha256": hashlib.sha256(stopwatch.read_bytes()).hexdigest()}
        stopwatch.with_suffix(".json").write_text(json.dumps(metadata))


def time_alone(launcher: ctypes.CDLL, description: str, libraries: list[Path]) -> list[float] | None:
    """The best of several turns for each library, or None if their results differ."""
    kernel = json.loads(description)
    inputs = [group[0] for group in kernel["input_desc"] or []]
    rng = np.random.default_rng(0)
    given = [rng.uniform(0.25, 0.75, port["shape"]).astype(port["data_type"]) for port in inputs]

    def call(library: Path, seconds: float) -> tuple[float, list[NDArray[np.float32]]]:
        arrays = [x.copy() for x in given] + [np.zeros(x["shape"], x["data_type"]) for x in kernel["output_desc"]]
        arguments = (ctypes.c_void_p * (1 + len(arrays)))(None, *(x.ctypes.data for x in arrays))
        function = ctypes.CDLL(str(library))[f"{kernel['op']}_kernel"]
        return launcher.time_kernel(function, arguments, ctypes.c_double(seconds)), arrays

    # Those outputs that only stand for a variable are AKG's to write or not.
    stand_ins = {op["output_desc"][0]["tensor_name"] for op in kernel["op_desc"] if op["name"] == "Assign"}
    results = zip(inputs + kernel["output_desc"], *(call(library, 0)[1] for library in libraries), strict=True)
    if not all(port["tensor_name"] in stand_ins or np.allclose(a, b, 1e-3, 1e-3) for port, a, b in results):
        return None
    return list(np.min([[call(library, 0.004)[0] for library in libraries] for _ in range(5)], axis=0))


def compare(what: str, akg: NDArray[np.float64], kiln: NDArray[np.float64], counts: NDArray[np.float64]) -> None:
    gains = akg / kiln
    print(
        f"  {what}: {1e6 * counts @ akg:.0f} us against Kiln's {1e6 * counts @ kiln:.0f} us,"
        f" {(counts @ akg) / (counts @ kiln):.2f}x; geometric mean {statistics.geometric_mean(gains):.2f}x,"
        f" from {gains.min():.2f}x to {gains.max():.2f}x"
    )


def compare_compilers(python: str, model: str, work: Path) -> tuple[list[str], dict[str, list[Path]]]:
    """Gives the descriptions that MindSpore sends, and each compiler's objects."""
    firsts = {name: train(python, model, name, 1, work / name).seconds[0] for name in ("AKG", "Kiln")}
    saved = sorted((work / "Kiln" / KERNELS).glob("*.info"))
    descriptions = [json.dumps(json.loads(path.read_text())) for path in saved]
    servers = {"AKG": [python, "-m", "mindspore._extends.remote.kernel_build_server_akg"], "Kiln": KILN_SERVER}
    for name, server in servers.items():
        seconds = build(server, descriptions, 16, work / "replayed" / name)
        print(f"  {name}: {len(saved)} kernels compile in {seconds:.3f} s; first step {firsts[name]:.2f} s")
    return descriptions, {name: [work / name / KERNELS / f"{path.stem}.so" for path in saved] for name in servers}


def compare_steps(
    python: str, model: str, libraries: dict[str, list[Path]], work: Path
) -> dict[str, list[NDArray[np.float64]]]:
    """Gives the seconds of each call of each kernel."""
    unfused = train(python, model, "fusion off", STEPS[model], work / "off")
    print(f"  fusion off: first step {unfused.seconds[0]:.2f} s; later steps {1e3 * unfused.later_step:.2f} ms")
    calls = {}
    for system, compiler in {"AKG": "AKG", "AKG, passive": "AKG", "Kiln": "Kiln"}.items():
        folder = work / "timed" / system
        put_stopwatches(libraries[compiler], folder)
        run = train(python, model, system, STEPS[model], folder)
        drift = abs(np.divide(run.losses, unfused.losses) - 1)[:COMPARED_LOSSES].max()
        print(f"  {system}: later steps {1e3 * run.later_step:.2f} ms; first losses within {drift:.0e} of fusion off")
        calls[system] = [np.fromfile(folder / library.stem) for library in libraries[compiler]]
    return calls


def compare_model(python: str, model: str, work: Path) -> None:
    print(model)
    descriptions, libraries = compare_compilers(python, model, work)
    calls = compare_steps(python, model, libraries, work)
    compile_c("build_server_launcher.c", work / "launcher.so", "-fopenmp")
    launcher = ctypes.CDLL(str(work / "launcher.so"))
    launcher.time_kernel.restype = ctypes.c_double
    alone = {}
    for i, description in enumerate(descriptions):
        if times := time_alone(launcher, description, [libraries["AKG"][i], libraries["Kiln"][i]]):
            alone[i] = times
        else:
            print(f"  left out, since the results differ: {libraries['Kiln'][i].stem}")
    in_step = {system: np.array([np.median(times[i]) for i in alone]) for system, times in calls.items()}
    counts = np.array([len(calls["Kiln"][i]) / STEPS[model] for i in alone])
    for system in ("AKG", "AKG, passive"):
        compare(f"kernels in a step, {system}", in_step[system], in_step["Kiln"], counts)
    akg, kiln = np.transpose(list(alone.values()))
    compare("each kernel alone, AKG", akg, kiln, np.ones(len(alone)))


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
