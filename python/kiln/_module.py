"""Compiled models."""

from __future__ import annotations

import inspect
import keyword
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kiln import _native
from kiln._context import Explanation, context_for, explanation_number
from kiln._cuda import try_on_device


class Port(NamedTuple):
    """An input or an output of a module."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    """Text, such as "batch", stands for a size that each call decides. None if each call decides the rank."""
    assigned: bool
    """An input that a call updates in place."""
    fake: bool
    """An output that only keeps its place."""

    def type_text(self) -> str:
        sizes = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.dtype}[{sizes}]{' assigned' * self.assigned}{' fake' * self.fake}"

    def __str__(self) -> str:
        return f"{self.name if self.name.isprintable() else repr(self.name)}: {self.type_text()}"


class _Text(str):
    """An annotation that is shown without quotes."""

    __slots__ = ()
    __repr__ = str.__str__


class _OfInstances:
    """Gives `inspect.signature` a module's inputs, and leaves the class its own signature."""

    def __get__(self, module: Module | None, owner: type) -> inspect.Signature | None:
        return None if module is None else module.signature


class Module(_native.Module):
    """A compiled model. Call it with its inputs, by position or by name.

    A call returns one array, or a tuple in the order of `outputs`. `out=` takes the caller's array, or a tuple with an
    array or None for each output. Any number of threads may call a module at once.
    """

    __module__ = "kiln"
    __signature__ = _OfInstances()
    _try_on_device = try_on_device

    def __init__(self, context: _native.Context, source: str | bytes, target: str, tune: bool) -> None:
        self._context = context
        self._source = source if isinstance(source, bytes) else str(Path(source).absolute())
        self._wanted_target = target
        self._tune = tune
        self.inputs = tuple(Port(*fields) for fields in self._ports(False))
        self.outputs = tuple(Port(*fields) for fields in self._ports(True))

    @property
    def threads(self) -> int:
        """How many threads run its kernels, the caller's included."""
        return self._context.threads()

    @property
    def target(self) -> str:
        """The CPU or GPU that it is compiled for."""
        return self._target()

    @property
    def signature(self) -> inspect.Signature:
        """An input whose name Python cannot spell is shown as positional, as are those before it."""
        names = [port.name for port in self.inputs]
        odd = [i for i, name in enumerate(names) if not name.isidentifier() or keyword.iskeyword(name)]
        for i in odd:
            stand_in = f"input_{i}"
            while stand_in in names:
                stand_in += "_"
            names[i] = stand_in
        parameter = inspect.Parameter
        parameters = [
            parameter(
                name,
                parameter.POSITIONAL_ONLY if odd and i <= odd[-1] else parameter.POSITIONAL_OR_KEYWORD,
                annotation=_Text(port.type_text()),
            )
            for i, (name, port) in enumerate(zip(names, self.inputs, strict=True))
        ]
        if "out" not in names:
            parameters.append(parameter("out", parameter.KEYWORD_ONLY, default=None))
        results = ", ".join(port.type_text() for port in self.outputs)
        return inspect.Signature(
            parameters, return_annotation=_Text(results if len(self.outputs) == 1 else f"({results})")
        )

    def explain(self, what: Explanation = "plan") -> str:
        """Says how the model is compiled: its kernels and their schedules, a Graphviz graph, LLVM IR or assembly."""
        return self._context.explain(self._source, self._wanted_target, explanation_number(what), self._tune)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .kiln file, which `load` runs with no compilation."""
        self._save(path)

    def __repr__(self) -> str:
        name = "" if isinstance(self._source, bytes) else Path(self._source).stem
        return f"<kiln.Module {name}({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"


def load(
    model: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    threads: int | None = None,
    target: str = "host",
    tune: bool = False,
) -> Module:
    """Compiles a model, or finds it in the cache.

    Args:
        model: The path of an ONNX model, an AKG description or a .kiln module; or the bytes of one of the first two.
            A .kiln file holds native code, so load only those that you trust.
        threads: How many threads run kernels. The default is KILN_NUM_THREADS, or else every usable CPU.
        target: An LLVM CPU name, such as "x86-64-v3", to save a module for other machines. Or "cuda", or
            "cuda:sm_90" and the like: the module then takes CUDA tensors, and copies any others to the GPU and back.
        tune: Whether to search for the schedules that are fastest on this machine. No result changes.
    """
    source = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else os.fsdecode(model)
    return Module(context_for(threads), source, target, tune)
