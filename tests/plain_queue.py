"""A peer that knows only libc's calls and FastDeploy's layouts.

As a program, `plain_queue.py PATH ID WORDS COUNT` reads that many messages with msgget and msgrcv, and prints each.
"""

import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
libc.msgrcv.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_long, ctypes.c_int]
libc.msgsnd.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
IPC_CREAT, IPC_EXCL, IPC_NOWAIT = 0o1000, 0o2000, 0o4000
IPC_RMID, IPC_SET, IPC_STAT = range(3)
TOKEN_WORDS, SIGNAL_WORDS = 514, 1538


def ftok(path, number):
    return libc.ftok(os.fsencode(path), number)


def exists(key):
    return libc.msgget(key, 0) >= 0


def receive(queue, flags=0):
    """The words of the oldest message, or None."""
    message = ctypes.create_string_buffer(8 + 8192)
    size = libc.msgrcv(queue, message, 8192, 0, flags)
    if size < 0:
        assert ctypes.get_errno() == errno.ENOMSG
        return None
    kind, *words = struct.unpack_from(f"l{size // 4}i", message)
    assert kind == 1
    return words


def padded(words, length):
    return [*words, *[0] * (length - len(words))]


class PlainQueue:
    """A queue that did not exist before, so it is the test's own to remove."""

    def __init__(self, key, mode=0o666):
        self.key, self.id = key, libc.msgget(key, IPC_CREAT | IPC_EXCL | mode)
        if self.id < 0:
            raise FileExistsError(key)

    def send(self, words, length=TOKEN_WORDS, kind=1):
        assert (
            libc.msgsnd(self.id, struct.pack(f"l{length}i", kind, *padded(words, length)), 4 * length, IPC_NOWAIT) == 0
        )

    def drain(self):
        return list(iter(lambda: receive(self.id, IPC_NOWAIT), None))

    def give_to(self, user):
        state = ctypes.create_string_buffer(256)
        assert libc.msgctl(self.id, IPC_STAT, state) == 0
        struct.pack_into("I", state, 4, user)
        assert libc.msgctl(self.id, IPC_SET, state) == 0

    def remove(self):
        libc.msgctl(self.id, IPC_RMID, None)


def mode_of(key):
    rows = (line.split() for line in Path("/proc/sysvipc/msg").read_text().splitlines()[1:])
    return next(int(row[2], 8) for row in rows if int(row[0]) == key)


if __name__ == "__main__":
    path, number, length, count = sys.argv[1], *map(int, sys.argv[2:])
    opened = libc.msgget(ftok(path, number), IPC_CREAT | 0o666)
    for _ in range(count):
        received = receive(opened)
        assert len(received) == length
        print(received)
