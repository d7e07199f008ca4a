"""Makes Kiln the compiler of MindSpore's fused CPU kernels, with no change to the installed package."""

import os
from pathlib import Path

from kiln import _native

__all__ = ["enable"]

_FLAGS = "MS_DEV_GRAPH_KERNEL_FLAGS"
_AVX512 = {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


def _default_flags() -> list[str]:
    """MindSpore detects no CPU features: unless told, it names AVX2."""
    has_avx512 = set(Path("/proc/cpuinfo").read_text().split()) >= _AVX512
    return ["--opt_level=2", *["--cpu_feature=avx512"] * has_avx512]


def enable() -> None:
    """Turns fusion on, with Kiln as the build server. Call it before importing MindSpore.

    It works through the environment, so child processes inherit it. Flags that MS_DEV_GRAPH_KERNEL_FLAGS has stay.
    Until the first graph is compiled it still takes effect, but OpenMP has by then chosen how its threads wait.
    """
    # After each kernel that uses them, OpenMP's threads would spin for milliseconds on cores that the next ops need.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    given = os.environ.get(_FLAGS, "").split()
    names = {flag.partition("=")[0] for flag in given}
    os.environ[_FLAGS] = " ".join(given + [flag for flag in _default_flags() if flag.partition("=")[0] not in names])
    os.environ["KILN_BUILD_SERVER"] = str(Path(_native.__file__).absolute().with_name("kiln"))
    startup = str(Path(__file__).absolute().with_name("startup"))
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", startup)]
    os.environ["PYTHONPATH"] = os.pathsep.join([startup, *others])
