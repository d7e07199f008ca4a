"""FastDeploy's System V message queues."""

import os
import threading
from collections.abc import Iterable
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kiln import _native
from kiln._errors import Error

_KEYINGS = ("ftok", "wide")  # In the order of kiln_queue_keying, which ends with a given key.


class TokenMessage(NamedTuple):
    """One step. `flag` is positive while any slot runs. With nothing there, `flag` and `slots` are -2 and 0."""

    flag: int
    slots: int
    tokens: list[int]


class KvSignal(NamedTuple):
    """One layer. Each chunk is (slot, cached, length). With nothing there, `slots` and `layer` are -1 and -1."""

    slots: int
    layer: int
    chunks: list[tuple[int, int, int]]


def token_array(tokens: ArrayLike) -> NDArray[np.int64]:
    """Refuses what a plain conversion would round, wrap or flatten."""
    array = np.asarray(tokens)
    if array.size and (array.dtype.kind not in "iu" or (array.dtype.kind == "u" and int(array.max()) >= 2**63)):
        raise Error(f"token ids must be integers that fit 64 bits, got {array.dtype}")
    if array.ndim != 1:
        raise Error(f"expected a list of token ids, got the shape {array.shape}")
    return np.array(array, np.int64)


def _seconds(timeout: float | None) -> float:
    if timeout is not None and not timeout >= 0:
        raise Error(f"timeout must be 0 or more, or None, got {timeout}")
    return -1 if timeout is None else timeout


class _Queue:
    _channel: ClassVar[int]

    def __init__(
        self,
        id: int | None = None,
        *,
        write: bool = False,
        rank: int = 0,
        each_rank: bool = False,
        key: Literal["ftok", "wide"] | int = "ftok",
        path: str | os.PathLike[str] | None = None,
        mode: int = 0o600,
        any_owner: bool = False,
        message_id: int | None = None,
        slots: int = 512,
        timeout: float | None = 30,
    ) -> None:
        """Opens the queue, and creates it if need be.

        Args:
            id: For tokens, INFERENCE_MSG_QUEUE_ID comes first, then this, then 1. For signals, 1024 + rank by default.
            write: Makes this the queue's one writer, which discards what an earlier run has left unread.
            rank: Above 0, tokens are neither sent nor received unless `each_rank` is set.
            each_rank: See `rank`.
            key: How the key is made from the id and the path, or the key itself.
            path: By default /dev/shm for tokens, and /opt/ for signals.
            mode: The permissions of a new queue, and of any that a writer owns.
            any_owner: Accepts a queue that belongs to another user.
            message_id: The flag of a token message. By default INFERENCE_MSG_ID, or else 1.
            slots: 512, or 256 to write tokens as FastDeploy's XPU build does.
            timeout: The seconds that a send waits for room, or None for no limit.
        """
        if key not in _KEYINGS and not (isinstance(key, int) and -(2**31) <= key < 2**32):
            raise Error(f"key must be 'ftok', 'wide' or a number of 32 bits, got {key!r}")
        if message_id == 0:
            raise Error("message_id must be positive")
        keying = (len(_KEYINGS), key) if isinstance(key, int) else (_KEYINGS.index(key), 0)
        place = (self._channel, id or 0, id is not None, rank, each_rank, *keying, path and os.fsencode(path))
        shortest = 1e-9  # To the C API, 0 is the default.
        rest = (mode, any_owner, message_id or 0, slots, _seconds(timeout) or shortest)
        self.key = _native.queue_key((*place, *rest))
        self._options = (*place[:5], len(_KEYINGS), self.key, None, *rest)
        self._handle: object = _native.queue_open((*place, *rest), write)
        self._lock = threading.RLock()

    def _opened(self) -> object:
        if self._handle is None:
            raise Error("the queue is closed", "FAILED_PRECONDITION")
        return self._handle

    def close(self) -> None:
        """Lets another writer open the queue. It stays, with its messages."""
        self._handle = None

    def remove(self) -> None:
        """Deletes the queue and its messages, and closes it."""
        _native.queue_remove(self._options)
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class TokenQueue(_Queue):
    """Carries one token for each batch slot in each step."""

    __module__ = "kiln"
    _channel = 0

    def send(self, tokens: ArrayLike, *, running: bool = True) -> None:
        """Sends a step: -1 for a slot with no token. `running` is false once every slot has stopped."""
        array: NDArray[Any] = np.asarray(tokens)
        with self._lock:
            _native.send_tokens(self._opened(), token_array(array[:, 0] if array.shape[1:] == (1,) else array), running)

    def receive(self, timeout: float | None = None) -> TokenMessage:
        """Takes the oldest message, and waits for one unless `timeout` is 0."""
        with self._lock:
            return TokenMessage(*_native.receive_tokens(self._opened(), _seconds(timeout)))


class SignalQueue(_Queue):
    """Carries a signal after each layer of a prompt, once its keys and values are written."""

    __module__ = "kiln"
    _channel = 1

    def send(self, layer: int, chunks: Iterable[tuple[int, int, int]]) -> None:
        """Each chunk is (slot, cached, length), and the slots ascend."""
        with self._lock:
            _native.send_signal(self._opened(), layer, tuple(chunks))

    def receive(self, timeout: float | None = None) -> KvSignal:
        """Takes the oldest signal, and waits for one unless `timeout` is 0."""
        with self._lock:
            return KvSignal(*_native.receive_signal(self._opened(), _seconds(timeout)))
