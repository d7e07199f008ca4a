"""An HTTP/2 client that does only what it is told, for calls that no gRPC library would make."""

import socket
import struct
from dataclasses import dataclass, field
from urllib.parse import unquote

import hpack

from serve_support import PATIENCE

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM, ACK, END_HEADERS, PADDED = 1, 1, 4, 8
INITIAL_WINDOW_SIZE, CANCEL = 4, 8
DEFAULT_WINDOW, LARGEST_WINDOW, FRAME_BYTES = 65535, 2**31 - 1, 16384


def connect(address):
    host, port = address.rsplit(":", 1)
    connection = socket.create_connection((host, int(port)), timeout=PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def framed(message, *, size=None, flags=0):
    """A gRPC message, which may claim another size than its own."""
    return struct.pack(">BI", flags, len(message) if size is None else size) + message


@dataclass
class Stream:
    id: int
    window: int
    headers: dict = field(default_factory=dict)
    data: bytearray = field(default_factory=bytearray)
    ended: bool = False
    reset: int | None = None

    @property
    def status(self):
        return int(self.headers["grpc-status"])

    @property
    def message(self):
        return unquote(self.headers["grpc-message"])


class Connection:
    """With `window=0` the server may send no DATA until `allow()`. Nothing is read unless a method waits."""

    def __init__(self, address, window=LARGEST_WINDOW):
        self.socket = connect(address)
        self.streams, self.goaway = {}, None
        self._reader = self.socket.makefile("rb")
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self._window = self._initial_window = DEFAULT_WINDOW
        self._pongs = 0
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send_frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, window))
        self.send_frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", LARGEST_WINDOW - DEFAULT_WINDOW))
        self.ping()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reader.close()
        self.socket.close()

    def send_frame(self, kind, flags, stream_id, payload=b""):
        self.socket.sendall(len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream_id) + payload)

    def start(self, path, headers=None):
        stream = Stream(2 * len(self.streams) + 1, self._initial_window)
        self.streams[stream.id] = stream
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost", "te": "trailers"}
        fields |= {"content-type": "application/grpc"} | (headers or {})
        self.send_frame(HEADERS, END_HEADERS, stream.id, self._encoder.encode(fields))
        return stream

    def send(self, stream, data, *, end=False):
        """Obeys flow control, and stops early if the server ends the call."""
        rest = memoryview(data)
        while rest and not stream.ended:
            size = min(len(rest), FRAME_BYTES, stream.window, self._window)
            if size:
                self.send_frame(DATA, 0, stream.id, rest[:size])
                rest, stream.window, self._window = rest[size:], stream.window - size, self._window - size
            else:
                assert self.read_frame()
        if end:
            self.send_frame(DATA, END_STREAM, stream.id)

    def allow(self, stream, size=LARGEST_WINDOW):
        self.send_frame(WINDOW_UPDATE, 0, stream.id, struct.pack(">I", size))

    def cancel(self, stream):
        self.send_frame(RST_STREAM, 0, stream.id, struct.pack(">I", CANCEL))

    def wait(self, stream):
        while not stream.ended:
            assert self.read_frame(), "the server closed the connection"
        return stream

    def call(self, path, data, headers=None):
        stream = self.start(path, headers)
        self.send(stream, data, end=True)
        return self.wait(stream)

    def ping(self):
        """Returns once the server has read all that came before."""
        pongs = self._pongs
        self.send_frame(PING, 0, 0, bytes(8))
        while self._pongs == pongs:
            assert self.read_frame(), "the server closed the connection"

    def read_frame(self):
        """False at the end of the connection."""
        head = self._reader.read(9)
        if len(head) < 9:
            return False
        kind, flags, stream_id = struct.unpack(">BBI", head[3:])
        payload = self._reader.read(int.from_bytes(head[:3]))
        if stream_id:
            self._take_stream_frame(self.streams[stream_id], kind, flags, payload)
        elif kind == SETTINGS and not flags & ACK:
            self._initial_window = dict(struct.iter_unpack(">HI", payload))[INITIAL_WINDOW_SIZE]
            self.send_frame(SETTINGS, ACK, 0)
        elif kind == WINDOW_UPDATE:
            self._window += int.from_bytes(payload)
        elif kind == GOAWAY:
            self.goaway = struct.unpack(">II", payload[:8])
        self._pongs += kind == PING
        return True

    def _take_stream_frame(self, stream, kind, flags, payload):
        if kind == HEADERS:
            stream.headers.update(self._decoder.decode(payload))
        elif kind == DATA:
            stream.data += payload
        elif kind == WINDOW_UPDATE:
            stream.window += int.from_bytes(payload)
        elif kind == RST_STREAM:
            stream.reset = int.from_bytes(payload)
        stream.ended |= kind == RST_STREAM or (kind in (HEADERS, DATA) and bool(flags & END_STREAM))
