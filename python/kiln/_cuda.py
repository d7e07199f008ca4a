"""Tensors on NVIDIA GPUs, which come and go through DLPack."""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kiln import _native
from kiln._errors import Error

if TYPE_CHECKING:
    from kiln._module import Module

CUDA, CUDA_MANAGED = 2, 13  # DLPack's numbers for them.
DEFAULT_STREAM = 1  # DLPack has no stream 0.
THREAD_STREAM = 2  # Each thread has its own under this number.


class Stream(NamedTuple):
    handle: int
    owner: object


_chosen_stream: contextvars.ContextVar[Stream | None] = contextvars.ContextVar("kiln_cuda_stream", default=None)


@contextlib.contextmanager
def cuda_stream(stream: Any) -> Iterator[None]:
    """Queues the calls inside on this stream: a handle, or an object with `__cuda_stream__`, `cuda_stream` or `ptr`.

    The calls do not wait. Keep their tensors alive until the stream is done with them.
    """
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise Error(f"expected a CUDA stream or its handle, got {stream!r}")
    token = _chosen_stream.set(Stream(handle or DEFAULT_STREAM, stream))
    try:
        yield
    finally:
        _chosen_stream.reset(token)


class CudaArray:
    """A result on a GPU. Pass it to another call, or to `torch.from_dlpack` and the like, which copy nothing."""

    __module__ = "kiln"
    __slots__ = ("_memory", "_stream", "device", "dtype")

    def __init__(self, memory: _native.DeviceMemory, dtype: np.dtype[Any], device: int, stream: Stream) -> None:
        self._memory, self._stream = memory, stream
        self.dtype, self.device = dtype, device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._memory.shape()

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        del max_version  # Every consumer takes the form that has no version.
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a CudaArray is only lent, on its own GPU")
        return self._memory.export(stream or DEFAULT_STREAM)

    def __repr__(self) -> str:
        return f"<kiln.CudaArray {self.dtype}{list(self.shape)} on cuda:{self.device}>"


def _device_of(tensor: Any) -> int | None:
    if isinstance(tensor, np.ndarray) or not hasattr(tensor, "__dlpack_device__"):
        return None
    kind, number = tensor.__dlpack_device__()
    return int(number) if kind in (CUDA, CUDA_MANAGED) else None


def _library_of(tensor: Any, name: str, kind: str) -> Any:
    library = sys.modules.get(name)
    return library if library and isinstance(tensor, getattr(library, kind)) else None


def _stream_of(tensor: Any, device: int) -> Stream | None:
    """The stream in whose order the tensor's library frees it."""
    if isinstance(tensor, CudaArray):
        return tensor._stream
    if torch := _library_of(tensor, "torch", "Tensor"):
        current = torch.cuda.current_stream(device)
        return Stream(current.cuda_stream or DEFAULT_STREAM, current)
    if cupy := _library_of(tensor, "cupy", "ndarray"):
        current = cupy.cuda.get_current_stream(device)
        return Stream(current.ptr or DEFAULT_STREAM, current)
    return None


def _made_current(tensor: Any, device: int) -> Any:
    """Off their current GPU, PyTorch refuses to export a tensor, and CuPy makes the wrong stream wait."""
    if torch := _library_of(tensor, "torch", "Tensor"):
        return torch.cuda.device(device)
    if cupy := _library_of(tensor, "cupy", "ndarray"):
        return cupy.cuda.Device(device)
    return contextlib.nullcontext()


def _choose_stream(tensors: list[Any], device: int) -> tuple[Stream, bool]:
    """Also whether to wait: a tensor that is freed in another order must outlive the work."""
    if chosen := _chosen_stream.get():
        return chosen, False
    foreign = {type(tensor): tensor for tensor in tensors if not isinstance(tensor, CudaArray)}
    streams = [_stream_of(tensor, device) for tensor in foreign.values() or tensors[:1]]
    first = streams[0] or Stream(DEFAULT_STREAM, None)
    return first, any(not stream or stream.handle != first.handle for stream in streams)


def _capsule_of(tensor: Any, stream: int) -> object:
    if hasattr(tensor, "is_neg") and tensor.is_neg():
        raise ValueError("the tensor's negative bit is set; call resolve_neg()")
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        return tensor.__dlpack__(stream=stream)


def try_on_device(module: Module, tensors: tuple[Any, ...]) -> Any:
    """`tensors` are the inputs, then an array or None for each output. NotImplemented if none is on a GPU."""
    devices = [_device_of(tensor) for tensor in tensors]
    device = next((number for number in devices if number is not None), None)
    if device is None:
        return NotImplemented
    stream, waits = _choose_stream([x for x, number in zip(tensors, devices, strict=True) if number == device], device)
    input_count, capsules = len(module.inputs), []
    for i, (tensor, number) in enumerate(zip(tensors, devices, strict=True)):
        try:
            if number != device and (tensor is not None or i < input_count):
                raise ValueError(f"it is not on cuda:{device} with the others")
            with _made_current(tensor, device):
                capsules.append(None if tensor is None else _capsule_of(tensor, stream.handle))
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            name = (module.inputs + module.outputs)[i].name
            raise Error(f"{'input' if i < input_count else 'output'} '{name}': {error}") from None
    written = [x for x, port in zip(tensors, module.inputs, strict=False) if port.assigned] + [*tensors[input_count:]]
    # A CudaArray's consumers wait only for its own stream.
    waits |= any(isinstance(x, CudaArray) and x._stream.handle != stream.handle for x in written)
    waits |= stream.handle == THREAD_STREAM  # A consumer on another thread could not name it.
    made = module._call_on_device(tuple(capsules), device, stream.handle, stream.owner, waits)
    results = tuple(
        given if memory is None else CudaArray(memory, port.dtype, device, stream)
        for given, memory, port in zip(tensors[input_count:], made, module.outputs, strict=True)
    )
    return results[0] if len(results) == 1 else results
