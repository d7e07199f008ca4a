"""The network core, through the real gRPC library."""

import json
import queue
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from kiln_ctypes import BUILD_DIR
from net_support import (
    CHECK,
    MIB,
    NOT_SERVING,
    SERVICE_UNKNOWN,
    SERVING,
    WATCH,
    Code,
    Service,
    failure,
    field,
    noise,
    running_service,
)
from serve_support import PATIENCE

service = pytest.fixture(running_service)
COMPRESSIONS = [grpc.Compression.NoCompression, grpc.Compression.Gzip, grpc.Compression.Deflate]


def weight_model(data, after=b""):
    return field(7, field(5, field(9, data))) + after


def test_messages_of_every_size_come_back_whole(service):
    for size in (0, 1, 4095, 4096, 16379, 16384, 65536, 200_001, 5 * MIB + 3, 17 * MIB):
        assert service.call("Echo", noise(size)) == noise(size)
        assert service.call("Short", noise(size)) == noise(size)


def test_concurrent_calls_get_their_own_replies(service):
    def call(size):
        return service.call("Short" if size % 2 else "Echo", noise(size)) == noise(size)

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(call, range(1, 600_000, 3001)))


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_streams_keep_their_order(service, compression):
    messages = [noise(i % 50) * (1 + i) for i in range(300)] + [bytes(9 * MIB), b"last"]
    for name in ("EchoEach", "DeferEach"):
        replies = service.client.stream_stream(f"/Test/{name}")(iter(messages), compression=compression)
        assert list(replies) == messages
    total = service.client.stream_unary("/Test/Total")
    assert int(total(iter(messages), compression=compression)) == sum(map(len, messages))
    assert total(iter([])) == b"0"
    assert service.call("Echo", b"abc" * MIB, compression=compression) == b"abc" * MIB


def test_a_stream_answers_before_it_ends(service):
    requests = queue.Queue()
    replies = service.client.stream_stream("/Test/DeferEach")(iter(requests.get, None))
    for word in (b"one", b"", b"three"):
        requests.put(word)
        assert next(replies) == word
    requests.put(None)
    assert list(replies) == []


def test_a_failure_keeps_its_text_and_is_logged_once(service):
    assert failure(service.call, "Fail", " 100% naïve 名 ".encode()) == (Code.NOT_FOUND, " 100% naïve 名 ")
    assert failure(service.call, "Fail", b"a\r\nb\xff") == (Code.NOT_FOUND, "a??b?")
    assert failure(service.call, "Missing")[0] == Code.UNIMPLEMENTED
    assert service.log.splitlines()[2:] == [
        "kiln: /Test/Fail: NOT_FOUND:  100% naïve 名 ",
        "kiln: /Test/Fail: NOT_FOUND: a??b?",
        "kiln: /Test/Missing: UNIMPLEMENTED: there is no such method",
    ]


def test_a_last_tensor_is_never_copied(service):
    first_weight = service.client.unary_stream("/Test/FirstWeight")
    data = noise(80_000)
    assert list(first_weight(weight_model(data))) == [field(5, field(9, data)), b"in place, 80000 lent"]
    assert list(first_weight(weight_model(data, field(2, b"x")))) == [field(5, field(9, data)), b"copied, 80000 lent"]


def test_decoding_is_bounded_in_depth_and_memory():
    graph = b""
    for _ in range(3000):
        graph = field(1, field(5, field(6, graph)))
    with Service("--memory", 16) as service:
        code, message = failure(service.call, "FirstWeight", field(7, graph))
        assert (code, "nesting" in message) == (Code.RESOURCE_EXHAUSTED, True)
        # Two bytes on the wire are a whole struct in memory.
        for count in (200_000, 2_000_000):
            code, message = failure(service.call, "FirstWeight", field(7, field(1, b"") * count))
            assert (code, "no memory for" in message) == (Code.RESOURCE_EXHAUSTED, True)
        assert failure(service.call, "FirstWeight", weight_model(b"12345678")[:-1])[0] == Code.INVALID_ARGUMENT


def test_limits_apply_before_and_after_inflating():
    with Service("--max-request", 1, "--memory", 16) as service:
        for compression in COMPRESSIONS:
            assert service.call("Echo", bytes(MIB), compression=compression) == bytes(MIB)
            code, message = failure(service.call, "Echo", bytes(MIB + 1), compression=compression)
            assert (code, "limit of 1048576" in message) == (Code.RESOURCE_EXHAUSTED, True)
        assert failure(service.call, "Generate", b"%d" % (16 * MIB))[0] == Code.RESOURCE_EXHAUSTED
        assert len(service.call("Generate", b"%d" % (14 * MIB))) == 14 * MIB


def test_short_work_passes_long_work_and_the_cores_are_not_oversubscribed(service):
    long_calls = [service.method("Long").future(b"%d" % i) for i in range(5)]
    service.await_state(at_gate=2, outstanding=5)
    assert service.call("Short", b"quick") == b"quick"
    assert service.state()["at_gate"] == 2
    service.call("Open", b"5")
    assert [call.result() for call in long_calls] == [b"%d" % i for i in range(5)]


def test_a_full_queue_refuses_the_excess(service):
    methods = [service.channel().unary_unary("/Test/Long") for _ in range(5)]
    calls = [methods[i % 5].future(b"") for i in range(2)]
    service.await_state(at_gate=2)
    calls += [methods[i % 5].future(b"") for i in range(1024)]
    service.await_state(outstanding=1026)
    assert failure(service.call, "Long") == (Code.RESOURCE_EXHAUSTED, "the server is busy: 1024 requests are waiting")
    service.call("Open", b"1026")
    assert {call.result() for call in calls} == {b""}


def test_a_service_hears_of_cancellation(service):
    call = service.method("Long").future(noise(MIB))
    service.await_state(at_gate=1)
    call.cancel()
    service.await_state(cancellations=1)
    service.call("Open", b"1")

    requests = queue.Queue()
    requests.put(b"x")
    call = service.client.stream_unary("/Test/Total").future(iter(requests.get, None))
    service.await_state(states=1)
    call.cancel()
    requests.put(None)
    service.await_state(states=0)
    service.await_use()


def test_health_names_each_service(service):
    check, watch = service.client.unary_unary(CHECK), service.client.unary_stream(WATCH)
    for name in (b"", b"Test", b"grpc.health.v1.Health"):
        assert check(field(1, name)) == SERVING
    for name in (b"Tes", b"echo", b"Test/Echo"):
        assert failure(check, field(1, name))[0] == Code.NOT_FOUND
        assert next(watch(field(1, name))) == SERVICE_UNKNOWN


def test_sigterm_finishes_the_calls_under_way(service):
    statuses = service.client.unary_stream(WATCH)(b"")
    assert next(statuses) == SERVING
    requests = queue.Queue()
    requests.put(b"x")
    idle_stream = service.client.stream_stream("/Test/DeferEach")(iter(requests.get, None))
    assert next(idle_stream) == b"x"
    gate = queue.Queue()
    opener = service.client.stream_unary("/Test/OpenEach").future(iter(gate.get, None))
    calls = [service.method("Long").future(noise(8 * MIB)) for _ in range(3)]
    service.await_state(at_gate=2, outstanding=3)

    service.process.send_signal(signal.SIGTERM)
    assert list(statuses) == [NOT_SERVING]
    assert failure(next, idle_stream) == (Code.UNAVAILABLE, "the server is stopping")
    assert failure(service.channel().unary_unary(CHECK), b"")[0] == Code.UNAVAILABLE
    for item in (b"3", None):
        gate.put(item)
    requests.put(None)
    assert all(call.result() == noise(8 * MIB) for call in calls)
    assert opener.result() == b"0"
    assert service.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("second_signal", [False, True])
def test_stopping_does_not_wait_for_ever(second_signal):
    with Service("--grace", 1000 if second_signal else 0.1) as service:
        call = service.method("Long").future(b"")
        statuses = service.client.unary_stream(WATCH)(b"")
        assert next(statuses) == SERVING
        service.await_state(at_gate=1)
        service.process.send_signal(signal.SIGINT)
        if second_signal:
            assert list(statuses) == [NOT_SERVING]
            service.process.send_signal(signal.SIGTERM)
        assert service.process.wait(PATIENCE) == 1
        assert "stopped with calls still under way: 1" in service.log
        assert call.exception().code() == Code.UNAVAILABLE


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_the_load_client_checks_every_reply(service, tmp_path, protocol):
    def load(expected):
        (tmp_path / "request").write_bytes(noise(100_000))
        (tmp_path / "reply").write_bytes(expected)
        target = [service.grpc, "--lanes=3", "--call=/Test/Short=request"]
        if protocol == "http":
            target = [service.http, "--http", "--call=/echo=request"]
        command = [BUILD_DIR / "kiln-load", *target, "--expect=reply", "--connections=2", "--seconds=0.2"]
        return json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=False).stdout)

    assert load(noise(100_000))["failures"] == 0
    for wrong in (noise(100_000) + b"!", noise(100_000)[:-1], noise(100_000)[::-1]):
        result = load(wrong)
        assert result["failures"] > result["rounds"]
