"""Kiln compiles tensor graphs to fused native code.

`load` compiles a model file, and `jit` a function that is written with NumPy. `generate` runs a decoder.
"""

from kiln._batch import compile_parallel
from kiln._cuda import CudaArray, cuda_stream
from kiln._errors import ArgumentError, BatchError, Error, TraceError
from kiln._generate import Decoder, Generator, Step, generate
from kiln._jit import Jitted, jit
from kiln._module import Module, Port, load
from kiln._native import VERSION
from kiln._queue import KvSignal, SignalQueue, TokenMessage, TokenQueue

__all__ = [
    "ArgumentError",
    "BatchError",
    "CudaArray",
    "Decoder",
    "Error",
    "Generator",
    "Jitted",
    "KvSignal",
    "Module",
    "Port",
    "SignalQueue",
    "Step",
    "TokenMessage",
    "TokenQueue",
    "TraceError",
    "compile_parallel",
    "cuda_stream",
    "generate",
    "jit",
    "load",
]
__version__ = VERSION
