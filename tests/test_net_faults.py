"""The network core, with gRPC clients that are broken, slow or gone."""

import gzip
import random
import resource
import socket
import struct
import zlib
from contextlib import ExitStack

import pytest

from net_support import MIB, WATCH, Service, noise, running_service
from raw_http2 import CANCEL, DATA, END_STREAM, PADDED, Connection, connect, framed
from serve_support import wait_until

service = pytest.fixture(running_service)
OK, INVALID_ARGUMENT, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNIMPLEMENTED, INTERNAL = 0, 3, 4, 8, 12, 13
GZIP = {"grpc-encoding": "gzip"}
BAD_CALLS = [
    (b"", None, INTERNAL, "no request"),
    (b"\0\0\0", None, INTERNAL, "truncated"),
    (framed(b"abc", size=4), None, INTERNAL, "truncated"),
    (framed(b"abc", size=500 * MIB), None, INTERNAL, "truncated"),
    (framed(b"a") + framed(b"b"), None, INTERNAL, "takes one request"),
    (framed(b"", size=2**30 + 1), None, RESOURCE_EXHAUSTED, "past the limit of 1073741824"),
    (framed(b"", size=2**32 - 1), None, RESOURCE_EXHAUSTED, "past the limit"),
    (framed(b"a", flags=2), None, INTERNAL, "unknown flags"),
    (framed(b"a", flags=1), None, INTERNAL, "no grpc-encoding"),
    (framed(b"a"), {"grpc-encoding": "zstd"}, UNIMPLEMENTED, "'zstd'"),
    (framed(b"not gzip", flags=1), GZIP, INVALID_ARGUMENT, "cannot inflate"),
    (framed(b"", flags=1), GZIP, INVALID_ARGUMENT, "truncated"),
    (framed(gzip.compress(noise(999))[:-3], flags=1), GZIP, INVALID_ARGUMENT, "truncated"),
    (framed(b"a"), {"grpc-timeout": "5 parsecs"}, INTERNAL, "not a grpc-timeout"),
    (framed(b"a"), {":method": "PUT"}, INTERNAL, "POST"),
    (framed(b"a"), {"padding": "a" * 17000}, RESOURCE_EXHAUSTED, "headers are past the limit"),
]


def vanish(connection):
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def test_a_bad_call_gets_its_status_and_spares_the_connection(service):
    with Connection(service.grpc) as client:
        for data, headers, status, words in BAD_CALLS:
            call = client.call("/Test/Echo", data, headers)
            assert (call.status, words in call.message, call.data) == (status, True, b""), call.message
            assert "gzip" in call.headers["grpc-accept-encoding"]
            assert client.call("/Test/Echo", framed(b"fine")).data == framed(b"fine")
        assert client.call("/Test/Echo", framed(b""), {"content-type": "text/plain"}).headers[":status"] == "415"
        assert client.call("/Test/Total", framed(b"whole") + b"\0\0").status == INTERNAL


def test_an_oversized_request_is_refused_before_it_is_sent(service):
    with Connection(service.grpc) as client:
        call = client.start("/Test/Echo")
        client.send(call, framed(b"", size=2**31))
        assert client.wait(call).status == RESOURCE_EXHAUSTED
        client.ping()
        assert call.reset == 0


def test_messages_may_be_cut_anywhere(service):
    rng = random.Random(1)
    messages = [noise(rng.choice([0, 1, 7, 300, 70_000])) for _ in range(60)]
    data = b"".join(framed(zlib.compress(m), flags=1) if rng.random() < 0.3 else framed(m) for m in messages)
    with Connection(service.grpc) as client:
        for name in ("EchoEach", "DeferEach"):
            call, rest = client.start(f"/Test/{name}", {"grpc-encoding": "deflate"}), data
            while rest:
                size, padding = rng.choice([0, 1, 2, 4, 5, 6, 9000, 60_000]), rng.choice([None, 0, 200])
                if padding is None:
                    client.send_frame(DATA, 0, call.id, rest[:size])
                else:
                    client.send_frame(DATA, PADDED, call.id, bytes([padding]) + rest[:size] + bytes(padding))
                rest = rest[size:]
            client.send_frame(DATA, END_STREAM, call.id)
            assert client.wait(call).data == b"".join(map(framed, messages))
            assert call.status == OK


def test_replies_obey_a_tiny_window(service):
    with Connection(service.grpc, window=0) as client:
        call = client.start("/Test/Echo")
        client.send(call, framed(noise(9000)), end=True)
        for step in (1, 3, 2, 4000, 4999):
            expected = len(call.data) + step
            client.allow(call, step)
            while len(call.data) < expected:
                client.read_frame()
            assert len(call.data) == expected
        assert client.wait(call).data == framed(noise(9000))
        assert call.status == OK


def test_the_server_keeps_deadlines_itself(service):
    with Connection(service.grpc) as client:
        assert client.call("/Test/Long", framed(b""), {"grpc-timeout": "200m"}).status == DEADLINE_EXCEEDED
        service.await_state(cancellations=1)
        service.call("Open", b"1")
        assert client.wait(client.start("/Test/Total", {"grpc-timeout": "1n"})).status == DEADLINE_EXCEEDED
        assert client.call("/Test/Short", framed(b""), {"grpc-timeout": "99999999H"}).status == OK
    with Connection(service.grpc, window=0) as client:
        assert client.call("/Test/Echo", framed(b"unread"), {"grpc-timeout": "200m"}).reset == CANCEL


def test_clients_that_vanish_leave_memory_level(service):
    def vanish_at_each_stage():
        for path, data, end in [
            ("/Test/Echo", framed(noise(MIB), size=4 * MIB), False),
            ("/Test/Total", framed(noise(1000)) + b"\0", False),
            ("/Test/DeferEach", framed(noise(100_000)) * 20, False),
            ("/Test/Short", framed(noise(MIB)), True),
            ("/Test/Generate", framed(b"%d" % (8 * MIB)), True),
        ]:
            with Connection(service.grpc) as client:
                cancelled = client.start(path)
                client.send(cancelled, framed(b"1", size=2))
                client.cancel(cancelled)
                client.send(client.start(path), data, end=end)
                vanish(client)
            service.await_use(high=100_000)

    for _ in range(5):
        vanish_at_each_stage()
    descriptors, resident = service.descriptor_count(), service.resident_bytes()
    for _ in range(25):
        vanish_at_each_stage()
    assert service.state()["states"] == 0
    assert service.descriptor_count() == descriptors
    assert service.resident_bytes() - resident < 12 * MIB  # A leak of any one stage's would be 25 MiB or more.


def test_a_stream_that_is_not_read_is_held_back(service):
    message = framed(noise(16_000))
    with Connection(service.grpc, window=0) as client:
        call, sent = client.start("/Test/EchoEach"), 0
        while call.window >= len(message):
            client.send(call, message)
            sent += 1
            assert sent < 1000
            if call.window < len(message):
                client.ping()
                client.ping()
        assert service.state()["used"] < 7 * MIB
        assert client.call("/Test/Fail", framed(b"others go on")).message == "others go on"
        client.allow(call)
        client.send(call, message * 400, end=True)
        assert client.wait(call).data == message * (sent + 400)


@pytest.mark.parametrize("window", [0, 2**31 - 1])
def test_a_client_that_never_reads_gets_only_its_share(window):
    with Service("--memory", 128) as service, Connection(service.grpc, window=window) as client:
        for _ in range(100):
            client.send(client.start("/Test/Generate"), framed(b"%d" % (4 * MIB)), end=True)
            assert service.state()["used"] < 48 * MIB
        service.await_log("RESOURCE_EXHAUSTED: this connection has yet to read")
        assert service.call("Echo", noise(8 * MIB)) == noise(8 * MIB)


def test_large_requests_leave_room_for_small_ones():
    with Service("--memory", 32) as service, Connection(service.grpc) as client:
        for size in [MIB] * 40 + [70_000] * 40:
            client.send(client.start("/Test/Echo"), framed(b"", size=size))
        client.ping()
        assert client.call("/Test/Echo", framed(bytes(MIB))).status == RESOURCE_EXHAUSTED
        assert service.call("Echo", b"small") == b"small"


def test_stalled_clients_are_dropped_and_idle_ones_kept():
    with Service("--stall", 0.2) as service, Connection(service.grpc) as idle:
        idle_stream = idle.start("/Test/EchoEach")
        slow_call = idle.start("/Test/Long")
        idle.send(slow_call, framed(b"slow"), end=True)
        with Connection(service.grpc, window=0) as client:
            unfinished = client.start("/Test/Echo")
            client.send(unfinished, framed(b"half", size=8))
            assert client.wait(unfinished).status == DEADLINE_EXCEEDED
            assert "sent nothing for 0.2 s" in unfinished.message
            assert client.call("/Test/Echo", framed(b"unread")).reset == CANCEL
        with Connection(service.grpc) as deaf, connect(service.grpc) as silent:
            deaf.send(deaf.start("/Test/Generate"), framed(b"%d" % (40 * MIB)), end=True)
            service.await_log("/Test/Generate: CANCELLED: the client did not take its reply")
            assert silent.recv(1) == b""
            service.await_use()
        service.call("Open", b"1")
        idle.send(idle_stream, framed(b"still here"), end=True)
        assert idle.wait(idle_stream).data == framed(b"still here")
        assert idle.wait(slow_call).data == framed(b"slow")


def test_a_trickle_is_a_stall():
    with Service("--stall", 0.2) as service, Connection(service.grpc, window=0) as client:
        sending, reading = client.start("/Test/Echo"), client.start("/Test/Generate")
        client.send(sending, framed(b"", size=500 * MIB))
        client.send(reading, framed(b"%d" % (20 * MIB)), end=True)

        def trickle():
            client.send(sending, b"x")
            client.allow(reading, 1)
            client.ping()
            return sending.ended and reading.ended

        wait_until(trickle)
        assert (sending.status, reading.reset) == (DEADLINE_EXCEEDED, CANCEL)


def test_idle_connections_make_way_and_busy_ones_do_not():
    with Service("--memory", 2) as service, Connection(service.grpc) as busy, ExitStack() as stack:
        stream = busy.start("/Test/EchoEach")
        busy.ping()
        idle = [stack.enter_context(Connection(service.grpc)) for _ in range(60)]
        assert service.call("Echo", noise(MIB // 2)) == noise(MIB // 2)
        while idle[0].read_frame():
            pass
        busy.send(stream, framed(b"still here"), end=True)
        assert busy.wait(stream).data == framed(b"still here")


def test_probes_and_refusals_keep_no_headers(service):
    service.state()
    resident = service.resident_bytes()
    padding = {"content-type": "text/plain", "padding": "a" * 3700}
    with ExitStack() as stack:
        for path, headers in [("/none", padding), (WATCH, padding | {"content-type": "application/grpc"})] * 8:
            client = stack.enter_context(Connection(service.grpc, window=0))
            for _ in range(250):
                client.start(path, headers)
            client.ping()
        assert service.resident_bytes() - resident < 10 * MIB  # The headers come to 14 MiB.


def test_a_broken_connection_is_told_why_and_closed(service):
    with Connection(service.grpc) as client:
        client.send_frame(DATA, 0, 0, b"no stream")
        while client.read_frame():
            pass
        assert client.goaway == (0, 1)
    service.await_use(high=100_000)


def test_damaged_bytes_harm_only_their_connection(service):
    with Connection(service.grpc) as model:
        recorded, real_socket = [], model.socket
        model.socket = type("Recorder", (), {"sendall": staticmethod(recorded.append)})
        for name in ("Echo", "DeferEach", "Total", "FirstWeight"):
            model.send(model.start(f"/Test/{name}", GZIP), framed(gzip.compress(b"abc", mtime=0), flags=1), end=True)
        model.socket = real_socket
    clean = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0" + b"".join(recorded)
    rng = random.Random(2)
    for _ in range(400):
        damaged = bytearray(clean)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        with connect(service.grpc) as client:
            client.sendall(damaged)
            assert service.call("Echo", b"alive") == b"alive"
    service.await_use(high=100_000)


def test_running_out_of_descriptors_only_delays_clients(service):

    service.state()
    limit = service.descriptor_count() + 2
    resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (limit, 1024))
    clients = [connect(service.grpc) for _ in range(6)]
    service.await_log("cannot accept a connection: Too many open files")
    for client in clients:
        client.close()
    with Connection(service.grpc) as client:
        assert client.call("/Test/Echo", framed(b"x")).status == OK
    wait_until(lambda: service.descriptor_count() == limit - 2)


def test_a_quiet_server_gives_its_memory_back():
    with Service("--stall", 1) as service:
        service.state()
        resident = service.resident_bytes()
        assert len(service.call("Generate", b"%d" % (50 * MIB))) == 50 * MIB
        wait_until(lambda: service.resident_bytes() < resident + 25 * MIB)
