"""The network core's plain HTTP."""

import gzip
import http.client
import json
import signal
import zlib

import pytest

from net_support import MIB, Service, noise, running_service
from raw_http2 import Connection, connect
from serve_support import PATIENCE

service = pytest.fixture(running_service)


def request(path, body=b"", extra=b""):
    return b"POST %s HTTP/1.1\r\nHost: x\r\n%sContent-Length: %d\r\n\r\n%s" % (path, extra, len(body), body)


def read_response(reader):
    status = int(reader.readline().split()[1])
    headers = http.client.parse_headers(reader)
    return status, reader.read(int(headers.get("content-length", 0)))


def exchange(address, data):
    with connect(address) as client, client.makefile("rb") as reader:
        client.sendall(data)
        return read_response(reader)


def test_one_connection_carries_bodies_of_every_kind(service):
    client = http.client.HTTPConnection(service.http, timeout=PATIENCE)

    def post(body, **headers):
        client.request("POST", "/echo?query", body, {name.replace("_", "-"): text for name, text in headers.items()})
        response = client.getresponse()
        assert (response.status, response.will_close) == (200, False)
        return response.read()

    for size in (0, 1, 5000, 200_001, 9 * MIB):
        assert post(noise(size), Empty="") == noise(size)
        assert post(iter([noise(size), b"-", noise(size)])) == noise(size) + b"-" + noise(size)
    assert post(gzip.compress(b"ab" * MIB) + gzip.compress(b"c"), Content_Encoding="gzip") == b"ab" * MIB + b"c"
    assert post(zlib.compress(b"abc"), Content_Encoding="deflate") == b"abc"
    assert post(b"x", Connection="Upgrade, HTTP2-Settings", Upgrade="h2c", HTTP2_Settings="AAMAAABk") == b"x"
    client.request("HEAD", "/fail")
    assert client.getresponse().read() == b""
    assert post(b"still in step") == b"still in step"
    client.close()


def test_pipelined_and_dribbled_requests_are_answered_in_order(service):
    with connect(service.http) as client, client.makefile("rb") as reader:
        client.sendall(request(b"/long", b"first") + b"".join(request(b"/echo", b"%d" % i) for i in range(200)))
        service.call("Open", b"1")
        assert read_response(reader) == (200, b"first")
        assert [read_response(reader) for _ in range(200)] == [(200, b"%d" % i) for i in range(200)]
    with connect(service.http) as client, client.makefile("rb") as reader:
        for byte in request(b"/echo", zlib.compress(b"slow"), b"Empty:\r\nContent-Encoding: deflate\r\n"):
            client.sendall(bytes([byte]))
            service.state()
        assert read_response(reader) == (200, b"slow")


def test_a_client_that_asks_first_is_told_whether_to_go_on(service):
    head = b"POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    with connect(service.http) as client, client.makefile("rb") as reader:
        client.sendall(head % 2)
        assert read_response(reader) == (100, b"")
        client.sendall(b"go")
        assert read_response(reader) == (200, b"go")
    assert exchange(service.http, head % 2**40)[0] == 413


def test_bad_requests_get_a_status_and_a_json_error():
    chunked = b"POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n"
    with Service("--max-request", 1) as service:
        for data, status, words in [
            (request(b"/echoes"), 404, "nothing is served"),
            (request(b"/fail", 'a"b\\é'.encode() + b"\xff"), 404, 'a"b\\é?'),
            (request(b"/echo", bytes(20 * MIB)), 413, "past the limit"),
            (chunked + b"\r\n" + (b"80000\r\n" + bytes(MIB // 2) + b"\r\n") * 3, 413, "past the limit"),
            (request(b"/echo", gzip.compress(bytes(2 * MIB)), b"Content-Encoding: gzip\r\n"), 413, "past the limit"),
            (request(b"/echo", b"x", b"Content-Encoding: br\r\n"), 415, "'br'"),
            (request(b"/echo", b"", b"Long: %s\r\n" % (b"a" * 20_000)), 431, "headers"),
            (request(b"/echo", b"", b"Long: %s\r\n" % (b"a" * 200_000)), 431, "header"),
            (request(b"/echo", b"", b"Origin: https://example.com\r\n"), 403, "web pages"),
            (request(b"/echo", b"x", b"Content-Length: 2\r\n"), 400, "content-length"),
            (chunked + b"Content-Length: 1\r\n\r\n", 400, "content-length"),
            (chunked + b"\r\nxyz\r\n", 400, "chunk"),
            (b"\x16\x03\x01\x02\x00", 400, "not HTTP/1.1"),
        ]:
            got, body = exchange(service.http, data)
            assert (got, words in json.loads(body)["error"]) == (status, True), body
        assert exchange(service.grpc, request(b"/echo")) == (415, b'{"error":"this address serves only gRPC"}')


def test_http_1_0_closes_after_its_reply(service):
    with connect(service.http) as client, client.makefile("rb") as reader:
        client.sendall(request(b"/echo", b"old").replace(b"1.1", b"1.0"))
        assert read_response(reader) == (200, b"old")
        assert reader.read() == b""


def test_the_same_handlers_answer_over_http_2(service):
    plain = {"content-type": "text/plain"}
    with Connection(service.http) as client:
        for size in (0, 10, 5 * MIB):
            assert client.call("/echo", noise(size), plain).data == noise(size)
            assert client.call("/echo", noise(size), plain | {"content-length": str(size)}).data == noise(size)
        call = client.call("/fail", b"why", plain)
        assert (call.headers[":status"], call.data) == ("404", b'{"error":"why"}')


def test_clients_that_leave_or_stall_are_forgotten():
    with Service("--stall", 0.2) as service:
        with connect(service.http) as client:
            client.sendall(request(b"/long", noise(MIB)))
            service.await_state(at_gate=1)
        service.await_state(cancellations=1)
        service.call("Open", b"1")
        assert exchange(service.http, request(b"/echo", b"whole")[:-1])[0] == 504
        with connect(service.http) as headless, connect(service.http) as deaf:
            headless.sendall(b"POST /echo HTTP/1.1\r\nHost")
            deaf.sendall(request(b"/generate", b"%d" % (40 * MIB)))
            assert headless.recv(1) == b""
            service.await_use(high=100_000)


def test_sigterm_lets_a_request_finish(service):
    with connect(service.http) as idle, connect(service.http) as client, client.makefile("rb") as reader:
        data = request(b"/echo", noise(8 * MIB))
        client.sendall(data[:-1])
        service.await_use(low=8 * MIB, high=9 * MIB)
        service.process.send_signal(signal.SIGTERM)
        assert idle.recv(1) == b""
        client.sendall(data[-1:])
        assert read_response(reader) == (200, noise(8 * MIB))
        assert service.process.wait(PATIENCE) == 0
