"""Token generation with decoder-only ONNX models."""

import contextlib
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from kiln import _native
from kiln._context import context_for
from kiln._errors import ArgumentError, Error
from kiln._queue import SignalQueue, TokenQueue, token_array

Finish = Literal["stop", "length", "cancelled", "failed"]
_FINISHES: tuple[Finish | None, ...] = (None, "stop", "length", "cancelled", "failed")  # As in kiln_finish.


class Sampling(TypedDict, total=False):
    """How a request's tokens are chosen, and when it ends."""

    max_tokens: int | None  # New ones: 128 by default, and None for as many as the context holds.
    temperature: float | None  # 0 takes the likeliest token, and is the default unless top_k or top_p is given.
    top_k: int | None
    top_p: float | None
    seed: int
    stop_tokens: ArrayLike | None  # The model's by default.


class Step(NamedTuple):
    """Each slot's token, or -1; why each slot that has finished did so; and how many slots go on."""

    tokens: list[int]
    finished: dict[int, Finish]
    running: int


def _count(name: str, value: int | None) -> int:
    """To the C API, 0 is the default."""
    if value is not None and operator.index(value) < 1:
        raise Error(f"{name} must be 1 or more, got {value}")
    return min(value or 0, 2**63 - 1)


def _request(prompt: ArrayLike, sampling: Sampling, number: int = 0) -> tuple[Any, ...]:
    if unknown := sampling.keys() - Sampling.__optional_keys__:
        raise ArgumentError(f"unexpected keyword argument {min(unknown)!r}")
    temperature, top_k, top_p = sampling.get("temperature"), sampling.get("top_k"), sampling.get("top_p")
    if top_p == 0:
        raise Error("top_p must be above 0")
    stops = sampling.get("stop_tokens")
    return (
        token_array(prompt),
        _count("max_tokens", sampling.get("max_tokens", 128)),
        float(bool(top_k or top_p)) if temperature is None else temperature,
        top_k or 0,
        top_p or 0,
        operator.index(sampling.get("seed", 0)) + number,
        None if stops is None else token_array(np.atleast_1d(stops)),
    )


class Decoder:
    """A compiled decoder, which any number of generators and threads may share."""

    __module__ = "kiln"

    def __init__(self, model: str | os.PathLike[str], *, threads: int | None = None, target: str = "host") -> None:
        """`model` is an ONNX file with past keys and values, or a folder with model.onnx. The rest is as in `load`."""
        self._handle = _native.decoder_load(context_for(threads), os.fsdecode(model), target)
        sizes, self.stop_tokens = _native.decoder_describe(self._handle)
        self.vocabulary, self.layers, self.positions, self.bytes_per_token, self.weight_bytes = sizes


class _Options:
    """Keeps the queues open for as long as it lives."""

    def __init__(
        self, slots: int | None, prefill_chunk: int | None, queue: TokenQueue | None, signals: SignalQueue | None
    ) -> None:
        handles = (None if x is None else x._opened() for x in (queue, signals))
        self.fields = (_count("slots", slots), _count("prefill_chunk", prefill_chunk), *handles)
        self.queues = [x for x in (queue, signals) if x is not None]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for queue in self.queues:
                stack.enter_context(queue._lock)
            yield


class Generator:
    """Batch slots, which requests join and leave between steps."""

    __module__ = "kiln"

    def __init__(
        self,
        decoder: Decoder,
        slots: int = 1,
        *,
        queue: TokenQueue | None = None,
        signals: SignalQueue | None = None,
        prefill_chunk: int | None = None,
    ) -> None:
        """`queue` gets each step's tokens, and `signals` a signal for each layer of each chunk of a prompt."""
        self._options = _Options(slots, prefill_chunk, queue, signals)
        self._handle = _native.generator_create(decoder._handle, self._options.fields)
        self._lock = threading.Lock()

    def add(self, prompt: ArrayLike, **sampling: Unpack[Sampling]) -> int:
        """Puts a request in the lowest free slot, and returns that. The next step gives its first token."""
        with self._lock:
            return _native.generator_add(self._handle, _request(prompt, sampling))

    def cancel(self, slot: int) -> None:
        """Ends the slot's request. The next step gives it the token -3, and frees it."""
        with self._lock:
            _native.generator_cancel(self._handle, slot)

    def step(self) -> Step:
        """Gives each request its next token. An error ends them all."""
        with self._lock, self._options.locked():
            tokens, finishes, running = _native.generator_step(self._handle)
        return Step(tokens, {slot: why for slot, n in enumerate(finishes) if (why := _FINISHES[n])}, running)


def generate(
    model: Decoder | str | os.PathLike[str],
    prompts: Sequence[ArrayLike] | ArrayLike,
    *,
    slots: int | None = None,
    queue: TokenQueue | int | None = None,
    signals: SignalQueue | None = None,
    prefill_chunk: int | None = None,
    on_token: Callable[[int, int], object] | None = None,
    **sampling: Unpack[Sampling],
) -> list[Any]:
    """Continues each prompt, and returns the new token ids.

    Args:
        model: A Decoder, or the path to load one from.
        prompts: A list of token ids, which gives one list; or a list of those, which gives a list for each.
        slots: How many prompts run at once. By default, all of them.
        queue: A writer that gets each step's tokens, or the id of a queue to open.
        signals: A writer that gets a signal for each layer of each chunk of a prompt.
        prefill_chunk: The most prompt tokens in one call of the model. 512 by default.
        on_token: Called with a prompt's number and each of its tokens, as they come.
        sampling: max_tokens, temperature, top_k, top_p, seed and stop_tokens. Prompt i has the seed `seed` + i.
    """
    items: Any = list(prompts)  # type: ignore[arg-type]
    single = bool(items) and np.ndim(items[0]) == 0
    requests = tuple(_request(prompt, sampling, i) for i, prompt in enumerate([items] if single else items))
    decoder = model if isinstance(model, Decoder) else Decoder(model)
    replies: list[list[int]] = [[] for _ in requests]

    def take(request: int, token: int) -> None:
        replies[request].append(token)
        if on_token:
            on_token(request, token)

    with contextlib.ExitStack() as stack:
        if not isinstance(queue, TokenQueue | None):
            queue = stack.enter_context(TokenQueue(operator.index(queue), write=True))
        options = _Options(slots, prefill_chunk, queue, signals)
        try:
            with options.locked():
                _native.generate(decoder._handle, requests, options.fields, take)
        finally:
            del options  # A traceback must not keep the queue claimed.
    return replies[0] if single else replies
