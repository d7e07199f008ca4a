"""The process that runs one system. harness.py starts it, and calls its methods by pickles on stdin and stdout.

A system imports its library when it starts, so that no process holds another's.
"""

import ctypes
import importlib.metadata
import os
import pickle
import re
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from timing import time_statement, wait_until_idle

THREADS = len(os.sched_getaffinity(0))
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class System:
    """Holds one case at a time: `names` has its inputs x0, x1 and so on, and whatever `statement` needs to call it."""

    distribution: str

    def __init__(self) -> None:
        self.names: dict[str, Any] = {}

    def version(self) -> str:
        return importlib.metadata.version(self.distribution)

    def adopt(self, array: Any) -> Any:
        return array

    def build(self) -> None:
        """Sets `names["function"]`."""
        raise NotImplementedError

    def forget(self) -> None:
        """Makes the next build a cold one."""
        self.names.pop("function", None)

    def define(self, library: str, xp: object, special: object) -> Any:
        scope = {"xp": xp, "special": special}
        exec(self.sources[library], scope)
        return scope["function"]

    def prepare(self, model: Path, sources: dict[str, str], inputs: list[Path], builds: int) -> float:
        """Returns the median time of that many cold builds."""
        self.names.clear()
        self.model, self.sources = model, sources
        self.inputs = [self.adopt(np.load(path)) for path in inputs]
        self.names = {f"x{i}": x for i, x in enumerate(self.inputs)}
        self.statement = f"function({', '.join(self.names)})"
        times = []
        for _ in range(builds):
            self.forget()
            times.append(_seconds(self.build))
        return statistics.median(times)

    def save_results(self, path: Path) -> None:
        results = eval(self.statement, self.names)
        np.savez(path, *map(np.asarray, results if isinstance(results, tuple | list) else [results]))

    def time_calls(self, seconds: float) -> tuple[float, float]:
        return time_statement(self.statement, self.names, seconds)

    def peak_memory(self) -> int:
        # Not ru_maxrss, which starts from the parent's.
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    def keep_freed_memory(self) -> None:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


class Kiln(System):
    def __init__(self) -> None:
        import kiln

        super().__init__()
        self.kiln = kiln

    def version(self) -> str:
        return self.kiln.__version__

    def forget(self) -> None:
        super().forget()
        shutil.rmtree(os.environ["KILN_CACHE_DIR"], ignore_errors=True)

    def build(self) -> None:
        self.names["function"] = self.kiln.load(self.model, threads=THREADS)

    def time_warm_load(self, repeats: int) -> float:
        times = []
        for _ in range(repeats):
            super().forget()
            times.append(_seconds(self.build))
        return statistics.median(times)

    def time_ways_to_call(self, seconds: float) -> dict[str, float]:
        """The prepared case must be 2 * x + y."""
        x, y = self.inputs
        names = {"x": x, "y": y, "z": np.empty_like(x), "module": self.names["function"]}
        names |= {name: self.kiln.jit(lambda x, y, a=2: a * x + y) for name in ("jitted", "with_number", "symbolic")}
        names["symbolic"](x[:5], y[:5])
        calls = ["2 * x + y", "module(x, y)", "module(x, y, out=z)"]
        calls += ["jitted(x, y)", "with_number(x, y, 2.0)", "symbolic(x, y)"]
        for call in calls:
            np.testing.assert_allclose(eval(call, names), 2 * x.astype(np.float64) + y, rtol=1e-7)
        rounds = [{call: time_statement(call, names, seconds / 9)[0] for call in calls} for _ in range(9)]
        return {call: statistics.median(times[call] for times in rounds) for call in calls}


class OnnxRuntime(System):
    distribution = "onnxruntime"

    def __init__(self) -> None:
        import onnxruntime

        super().__init__()
        self.runtime = onnxruntime

    def build(self) -> None:
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.graph_optimization_level = self.runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.log_severity_level = 3
        session = self.runtime.InferenceSession(self.model, options, providers=["CPUExecutionProvider"])
        feed = {port.name: x for port, x in zip(session.get_inputs(), self.inputs, strict=True)}
        self.names |= {"function": session.run, "outputs": [port.name for port in session.get_outputs()], "feed": feed}
        self.statement = "function(outputs, feed)"


class Xla(System):
    distribution = "jax"

    def __init__(self) -> None:
        import jax
        import jax.scipy.special

        super().__init__()
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # Saves a hand-over between threads at each call.
        self.jax = jax

    def adopt(self, array: Any) -> Any:
        return self.jax.device_put(array).block_until_ready()

    def build(self) -> None:
        special = self.jax.scipy.special
        functions = SimpleNamespace(erf=special.erf, expit=special.expit, softmax=self.jax.nn.softmax)
        self.names["function"] = self.jax.jit(self.define("jax", self.jax.numpy, functions))
        compiled = self.names["function"].lower(*self.inputs).compile()
        first = "[0]" if isinstance(compiled.out_info, tuple) else ""  # A call's results become ready together.
        arguments = ", ".join(f"x{i}" for i in range(len(self.inputs)))
        self.awaited = f"function({arguments}){first}.block_until_ready()"

    def time_calls(self, seconds: float) -> tuple[float, float]:
        return time_statement(self.awaited, self.names, seconds)


class Inductor(System):
    distribution = "torch"

    def __init__(self) -> None:
        import torch
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        super().__init__()
        self.torch, self.vectors = torch, pick_vec_isa()
        if not self.vectors:
            raise RuntimeError("Inductor finds no vector instructions, and would write scalar code: is g++ installed?")
        torch.set_num_threads(THREADS)
        torch.set_grad_enabled(False)

    def version(self) -> str:
        return f"{super().version()} with {str(self.vectors).split()[0]}"

    def adopt(self, array: Any) -> Any:
        return self.torch.tensor(array)

    def build(self) -> None:
        """Includes the first call, which is what compiles."""
        function = self.define("torch", self.torch, self.torch.special)
        self.names["function"] = self.torch.compile(function, fullgraph=True, dynamic=False)
        self.names["function"](*self.inputs)

    def forget(self) -> None:
        super().forget()
        self.torch.compiler.reset()  # Or it would take the next case for this one with new shapes.


class NumPy(System):
    distribution = "numpy"

    def build(self) -> None:
        import scipy.special

        self.names["function"] = self.define("numpy", np, scipy.special)


SYSTEMS = {"kiln": Kiln, "onnxruntime": OnnxRuntime, "xla": Xla, "inductor": Inductor, "numpy": NumPy}


def main(systems: dict[str, Any]) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not land among the replies.
    system = systems[sys.argv[1]]()
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        reply: tuple[str | None, Any]
        try:
            reply = (None, getattr(system, method)(*arguments))
        except Exception as error:
            reply = (f"{type(error).__name__}: {error}", None)
        wait_until_idle()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main(SYSTEMS)
