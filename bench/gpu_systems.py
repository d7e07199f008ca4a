"""As systems.py, for the systems that run on a GPU. Each is timed over a batch of calls and one wait for the GPU.

With KILN_BENCH_DEVICE=cpu the tensors stay on the host, which tries these scripts out where there is no GPU.
"""

import os
import statistics
import time
import timeit
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import systems

DEVICE = os.environ.get("KILN_BENCH_DEVICE", "cuda")
BATCH = 20 if DEVICE == "cuda" else 1


class OnGpu(systems.System):
    def wait(self, results: Any) -> None:
        raise NotImplementedError

    def fetch(self, result: Any) -> Any:
        return np.asarray(result)

    def make_function(self) -> Any:
        raise NotImplementedError

    def build(self) -> None:
        """Includes the first call, which is when the driver or the library compiles."""
        self.names["function"] = self.make_function()
        self.wait(eval(self.statement, self.names))

    def save_results(self, path: Path) -> None:
        results = eval(self.statement, self.names)
        np.savez(path, *map(self.fetch, results if isinstance(results, tuple | list) else [results]))

    def time_calls(self, seconds: float) -> tuple[float, float]:
        batch = f"for _ in range({BATCH}): results = {self.statement}\nwait(results)"
        timer = timeit.Timer(batch, globals=self.names | {"wait": self.wait})
        samples, end = [timer.timeit(1)], time.perf_counter() + seconds
        while len(samples) < 4 or time.perf_counter() < end:
            samples.append(timer.timeit(1))
        return statistics.median(samples[1:]) / BATCH, 0


class WithTorch(OnGpu):
    distribution = "torch"

    def __init__(self) -> None:
        import torch

        super().__init__()
        self.torch = torch
        torch.set_grad_enabled(False)

    def adopt(self, array: Any) -> Any:
        return self.torch.tensor(array, device=DEVICE)

    def wait(self, results: Any) -> None:
        if DEVICE == "cuda":
            self.torch.cuda.synchronize()

    def fetch(self, result: Any) -> Any:
        return (result if isinstance(result, self.torch.Tensor) else self.torch.from_dlpack(result)).cpu().numpy()


class Kiln(WithTorch):
    """Takes PyTorch's tensors, on PyTorch's stream."""

    def version(self) -> str:
        import kiln

        return kiln.__version__

    def make_function(self) -> Any:
        import kiln

        return kiln.load(self.model, target=os.environ.get("KILN_BENCH_TARGET", "cuda"))


class Inductor(WithTorch):
    def make_function(self) -> Any:
        return self.torch.compile(self.define("torch", self.torch, self.torch.special), fullgraph=True, dynamic=False)

    def forget(self) -> None:
        super().forget()
        self.torch.compiler.reset()


class Xla(OnGpu):
    distribution = "jax"

    def __init__(self) -> None:
        import jax
        import jax.scipy.special

        super().__init__()
        jax.config.update("jax_platforms", DEVICE)
        jax.config.update("jax_default_matmul_precision", "highest")  # As the others compute: with no TF32.
        self.jax = jax

    def adopt(self, array: Any) -> Any:
        return self.jax.device_put(array).block_until_ready()

    def wait(self, results: Any) -> None:
        self.jax.block_until_ready(results)

    def make_function(self) -> Any:
        special = self.jax.scipy.special
        functions = SimpleNamespace(erf=special.erf, expit=special.expit, softmax=self.jax.nn.softmax)
        return self.jax.jit(self.define("jax", self.jax.numpy, functions))


if __name__ == "__main__":
    systems.main({"kiln-cuda": Kiln, "inductor-cuda": Inductor, "xla-cuda": Xla})
