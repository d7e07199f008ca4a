"""The instruction sets that the tests cover, and how to run code for each."""

import functools
import platform
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from gpu_support import driver
from kiln_ctypes import ROOT, Array, Context, Graph, Module

# Each target, and the flags of /proc/cpuinfo that mark its level.
TARGET_FLAGS = {
    "x86-64": {"sse2"},
    "x86-64-v2": {"sse4_2", "popcnt"},
    "x86-64-v3": {"avx2", "fma", "f16c", "bmi2"},
    "x86-64-v4": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "aarch64": {"asimd"},
}
# One for each vector width, the widest last. Those that do not run here must still compile.
TESTED_TARGETS = ["x86-64", "x86-64-v3", "x86-64-v4"] if platform.machine() == "x86_64" else ["aarch64"]


@functools.cache
def runs_here(target: str | None) -> bool:
    if target == "cuda":
        return bool(driver())
    return target is None or TARGET_FLAGS[target] <= set(Path("/proc/cpuinfo").read_text().split())


@functools.cache
def aarch64_runner() -> tempfile.TemporaryDirectory[str]:
    """A folder that holds tests/c/run_module.c, built with the runtime for AArch64."""
    folder = tempfile.TemporaryDirectory()
    sources = ["tests/c/run_module.c", *ROOT.glob("src/base/*.c"), *ROOT.glob("src/runtime/*.c")]
    flags = ["-D_GNU_SOURCE", "-DXXH_INLINE_ALL", "-Iinclude", "-Isrc"]
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, *sources, "-lm", "-o", f"{folder.name}/run"], cwd=ROOT, check=True)
    return folder


def emulate(module: Module, *inputs: Array) -> list[Array]:
    """Calls an AArch64 module under qemu-user."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        module.save(folder / "module")
        for i, x in enumerate(inputs):
            (folder / f"input{i}").write_bytes(x.tobytes())
        command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", f"{aarch64_runner().name}/run", "module", "."]
        shapes = ["x".join(map(str, x.shape)) for x in inputs]
        ran = subprocess.run([*command, *shapes], cwd=folder, capture_output=True, text=True, check=False)
        assert ran.returncode == 0, f"status {ran.returncode}: {ran.stderr}"
        for i, (port, x) in enumerate(zip(module.inputs, inputs, strict=True)):
            if port.assigned:
                x[...] = np.fromfile(folder / f"input{i}", x.dtype).reshape(x.shape)
        return [
            np.fromfile(folder / f"output{i}", port.dtype).reshape([int(size) for size in line.split("x") if size])
            for i, (port, line) in enumerate(zip(module.outputs, ran.stdout.splitlines(), strict=True))
        ]


def compile_to_run(context: Context, graph: Graph, target: str) -> Callable[..., list[Array]]:
    module = context.compile(graph, target)
    if runs_here(target):
        return module
    if target != "aarch64":
        pytest.skip(f"{target} code compiles, but this CPU cannot run it")
    return functools.partial(emulate, module)
