"""The Hetr service's inputs, variables and sessions, and its patience with bad clients."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from gpu_support import DRIVER_ENVIRONMENT, only_emulated
from hetr_client import DTYPES, Client, Graph, RefusedError, checked, feed_request, message, parse
from hetr_support import assert_close, floats
from raw_http2 import Connection, framed
from serve_support import PATIENCE, Server, wait_until

MIB = 1 << 20


def echo(axes, dtype="float32"):
    g = Graph()
    x = g.placeholder(axes, dtype)
    return g.upload([x], [x])


def counter(axes="A:2"):
    """Uploads that add their input to a variable and that only read it."""
    g = Graph()
    x, total = g.placeholder(axes), g.variable(axes, np.array(0, np.float32))
    add = g.op("AssignOp", g.read(total), g.op("Add", g.read(total), x, axes=axes))
    return g.upload([g.read(total, [add])], [x]), g.upload([g.read(total)])


# ---- Inputs ----


@pytest.mark.parametrize(("source", "size"), [*itertools.product(DTYPES, [5]), ("float64", 999), ("int8", 999)])
def test_values_are_converted(client, source, size):
    g = Graph()
    placeholders = [g.placeholder(f"A:{size}", dtype) for dtype in DTYPES]
    values = (np.arange(size) % 50 * 2.5).astype(source)
    for result, dtype in zip(
        client.evaluate(g, placeholders, [(x, values) for x in placeholders]), DTYPES, strict=True
    ):
        assert_close(result, values.astype(dtype), dtype)


def test_scalars_and_broadcasts(client):
    computation = client.compile(echo("A:2 B:3", "int64"))
    for value in (True, -2.7, 2**62 + 1, np.array(4), np.arange(3), np.array([[5], [6]]), np.ones((1, 1, 2, 3))):
        expected = np.empty((2, 3), np.int64)
        expected[...] = value
        assert client.run(computation, value)[0].tolist() == expected.tolist()
    assert client.run(client.compile(echo("A:0 B:3")), 1.0)[0].shape == (0, 3)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ((), "has 1 placeholders, but got 0 values"),
        ((1, 2), "has 1 placeholders, but got 2 values"),
        ((floats(3),), r"value 0, for '\w+': cannot broadcast float32\[3\] to float32\[2\]"),
        ((floats(2, 2),), "cannot broadcast"),
        (("seven",), "not a number"),
        ((None,), "not a number"),
    ],
)
def test_a_bad_feed_changes_nothing(client, values, complaint):
    computation = client.compile(counter()[0])
    client.run(computation, 1)
    with pytest.raises(RefusedError, match=complaint):
        client.run(computation, *values)
    assert client.results(computation)[0].tolist() == [1, 1]
    assert client.run(computation, 1)[0].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("tensor", "complaint"),
    [
        ({"info": {"shape": [2]}, "data": b"1234567"}, "7 bytes of data, but its type and shape take 8"),
        ({"info": {"shape": [2**31] * 4}}, "0 bytes of data"),
        ({"info": {"shape": [2**32 - 1] * 15 + [0]}}, "cannot broadcast"),
        ({"info": {"shape": [1] * 17}, "data": b"1234"}, "rank 17"),
        ({"info": {"dtype": 10}, "data": b"12"}, "FLEX16"),
        ({"info": {"dtype": -1}}, "not a DTYPE"),
    ],
)
def test_malformed_tensors(client, tensor, complaint):
    request = message("FeedInputRequest", comp_id=client.compile(echo("A:2")), values=[{"tensor": tensor}])
    with pytest.raises(RefusedError, match=complaint):
        checked(client.call("FeedInput", request.SerializeToString()))


# ---- Variables ----


def test_variables_outlast_computations(client):
    add, read = counter()
    client.run(client.compile(add), 3)
    assert client.run(client.compile(read))[0].tolist() == [3, 3]
    assert client.run(client.compile(add), 1)[0].tolist() == [4, 4]
    client.close()
    assert client.build().compile(read) == 0
    assert client.run(0)[0].tolist() == [0, 0]


def test_a_fed_value_stays_unless_the_run_fails(client):
    g = Graph()
    table, index = g.read(g.variable("V:2 E:1", floats(2, 1))), g.placeholder("N:1")
    lookup = client.compile(g.upload([g.op("LookupTableOp", table, index, axes="N:1 E:1", lut_axis=0)], [table, index]))
    read = client.compile(g.upload([table, index]))
    client.run(lookup, 7.0, 1)
    with pytest.raises(RefusedError, match="index"):
        client.run(lookup, 8.0, 2)
    assert [result.tolist() for result in client.run(read)] == [[[7], [7]], [1]]


def test_a_variable_keeps_its_type(client):
    g = Graph()
    variable = g.variable("A:2", 1.0)
    client.compile(g.upload([variable]))
    variable.dtype = DTYPES.index("int8")
    with pytest.raises(RefusedError, match=r"it is int8\[2\], but an earlier computation made it float32\[2\]"):
        client.compile(g.upload([variable]))


def test_a_run_that_fails_assigns_nothing(client):
    g = Graph()
    table, index = g.variable("V:2 E:1", 1.0), g.placeholder("N:1")
    double = g.op("AssignOp", g.read(table), g.op("Add", g.read(table), g.read(table), axes="V:2 E:1"))
    row = g.op("LookupTableOp", g.read(table, [double]), index, axes="N:1 E:1", lut_axis=0)
    computation = client.compile(g.upload([row], [index]))
    with pytest.raises(RefusedError, match="index"):
        client.run(computation, 2)
    assert client.run(computation, 1)[0].tolist() == [[2]]


def test_a_write_to_what_was_fed_stays(client):
    g = Graph()
    x = g.read(g.variable("A:2", None))
    client.run(client.compile(g.upload([g.op("AssignOp", x, g.op("NegativeOp", x, axes="A:2"))], [x, x])), 1, 2)
    assert client.evaluate(g, [x])[0].tolist() == [-2, -2]


def test_a_refused_upload_makes_no_variable(client):
    g = Graph()
    sound, unsound = g.variable("A:2", 1.0), g.variable("A:2", floats(3))
    with pytest.raises(RefusedError, match="cannot broadcast"):
        client.compile(g.upload([sound, unsound]))
    sound.dtype = DTYPES.index("int8")
    assert_close(client.evaluate(g, [sound])[0], [1, 1], "int8")


# ---- Devices ----


@only_emulated
def test_a_gpu_computes_with_the_variables_of_the_cpu(tmp_path):
    add, _ = counter()
    with Server(http="off", env=DRIVER_ENVIRONMENT | {"KILN_CACHE_DIR": str(tmp_path)}) as emulated:
        caller = Client(emulated.channel()).build("cpu0")
        on_cpu, on_gpu = caller.compile(add), caller.build("gpu1").compile(add)
        assert any(b".target sm_" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        assert [caller.run(each, 3)[0][0] for each in (on_gpu, on_cpu, on_gpu)] == [3, 6, 9]


def test_a_missing_gpu_is_refused():
    with Server(http="off", env=DRIVER_ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": ""}) as plain:
        caller = Client(plain.channel())
        with pytest.raises(RefusedError, match="cannot build gpu0: "):
            caller.build("gpu0")
        with pytest.raises(RefusedError, match="build transformer before"):
            caller.compile([])


# ---- Sessions ----


def test_the_next_client_draws_other_random_numbers(client):
    g = Graph()
    noise = g.op("RngOp", g.constant("A:4", 0), axes="A:4", distribution="uniform", params={"low": 0, "high": 1})
    (first,) = client.evaluate(g, [noise])
    client.close()
    assert first.tolist() != client.build().evaluate(g, [noise])[0].tolist()


def test_the_order_of_calls(server):
    caller = Client(server.channel(), "order")
    with pytest.raises(RefusedError, match=r"^build transformer before computation$"):
        caller.compile(echo("A:1"))
    with pytest.raises(RefusedError, match=r"^unknown transformer type é\?$"):
        caller.build("éé")
    assert caller.build("cpu7").compile(echo("A:1")) == 0
    for computation in (0, 1, -1):
        with pytest.raises(RefusedError, match=f"^unknown computation id {computation}$"):
            caller.results(computation)
    assert caller.build().compile([]) == 1
    assert caller.run(1) == []
    caller.close()


def test_sessions_go_by_name_and_not_by_connection(server, client):
    add, read = counter()
    one, other = (Client(client.channel, name).build() for name in ("one", "other"))
    for caller, amount in [(client, 1), (one, 2), (other, 3)]:
        assert caller.compile(add) == 0
        caller.run(0, amount)
    other.close()
    assert Client(server.channel()).run(0, 10)[0].tolist() == [11, 11]
    assert Client(server.channel(), "one").run(0, 10)[0].tolist() == [12, 12]
    with pytest.raises(RefusedError, match="build transformer before"):
        other.compile(read)
    one.close()


@pytest.mark.parametrize("size", [2, 100_000])
def test_concurrent_feeds_lose_no_update(server, client, size):
    add, read = counter(f"A:{size}")
    computation = client.compile(add)

    def feed(caller):
        for _ in range(25):
            (total,) = caller.run(computation, np.ones(size, np.float32))
            assert total.min() == total.max()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(feed, [Client(server.channel()) for _ in range(4)]))
    assert set(client.run(client.compile(read))[0]) == {100}


def test_an_expired_session_frees_its_memory_and_says_so():
    add, _ = counter(f"A:{3 * MIB}")  # Its variable takes 12 of the 20 MiB.
    with Server("--session-timeout", 1, "--memory", 20, http="off") as strict:
        idle, unnamed = Client(strict.channel(), "idle").build(), Client(strict.channel()).build()
        idle.compile(add)
        wait_until(lambda: parse("ComputationReply", unnamed.call("Computation", add)).comp_id >= 0)
        for call in (lambda: idle.run(0, 1), lambda: idle.compile(add), idle.build):
            with pytest.raises(RefusedError, match="the session expired after 1 s"):
                call()
        idle.close()
        assert idle.build().compile(echo("A:1")) == 0


def test_sessions_are_bounded():
    with Server(http="off") as crowded:
        channel = crowded.channel()
        callers = [Client(channel, str(number)).build() for number in range(1024)]
        assert "past the limit of 128 bytes" in Client(channel, "x" * 129).start("BuildTransformer").details()
        with pytest.raises(RefusedError, match="limit of 1024 sessions"):
            Client(channel, "x").build()
        Client(channel).build()
        callers[0].close()
        Client(channel, "x").build()


def test_close_stops_only_a_launched_server(client, tmp_path):
    assert "keeps running" in parse("CloseReply", client.call("Close")).message
    assert client.compile([]) == 0
    with Server("-tf", tmp_path / "ports", http="off") as launched:
        assert (
            tmp_path / "ports"
        ).read_text() == f"token:0:{launched.process.pid}:{launched.grpc.split(':')[1]}:token\n"
        assert "keeps running" in parse("CloseReply", Client(launched.channel(), "guest").call("Close")).message
        assert Client(launched.channel()).call("Close") == b""
        assert launched.process.wait(PATIENCE) == 0


# ---- Bad clients ----


def field(number, contents):
    size, length = len(contents), b""
    while size >= 0x80:
        size, length = size >> 7, length + bytes([size & 0x7F | 0x80])
    return bytes([number << 3 | 2]) + length + bytes([size]) + contents


def nested_scalar(depth):
    scalar = b""
    for _ in range(depth):
        scalar = field(7, field(1, field(2, scalar)))
    return scalar


def misbehave(limited, caller, large, deep):
    """Computation 0 echoes `large`."""
    code = grpc.StatusCode
    assert caller.start("FeedInput", large[:-9]).code() == code.INVALID_ARGUMENT
    assert caller.start("FeedInput", large * 3).code() == code.RESOURCE_EXHAUSTED
    assert "nesting" in caller.start("FeedInput", field(2, field(1, deep))).details()
    for parts, complaint in [
        ([echo("A:1")[0][:-1]], "truncated"),
        ([field(1, field(6, field(2, field(3, deep))))], "nesting"),
    ]:
        with pytest.raises(RefusedError, match=complaint):
            caller.compile(parts)
    with pytest.raises(RefusedError, match="got 2 values"):
        checked(caller.call("FeedInput", large + feed_request(0, 1)))
    with Connection(limited.grpc) as vanishing:
        vanishing.send(vanishing.start("/Hetr/FeedInput"), framed(large)[: len(large) // 2])
        vanishing.send(vanishing.start("/Hetr/Computation"), framed(field(9, large)))
        vanishing.ping()
    with Connection(limited.grpc, window=0) as deaf:
        for _ in range(4):
            checked(caller.call("FeedInput", large))
            deaf.send(deaf.start("/Hetr/GetResults"), framed(b""), end=True)
            deaf.ping()


def test_bad_clients_leave_the_server_level():
    values = floats(MIB // 2)
    large, deep = feed_request(0, values), nested_scalar(3000)
    with Server("--max-request", 4, "--memory", 40, http="off") as limited:
        caller = Client(limited.channel()).build()
        caller.compile(echo(f"A:{MIB // 2}"))
        sizes = []
        for _ in range(30):  # Were any request or reply kept, 40 MiB would not last.
            misbehave(limited, caller, large, deep)
            sizes.append(limited.resident_bytes())
        assert_close(caller.run(0, values)[0], values)
    assert sizes[-1] - sizes[9] < 8 * MIB


def test_what_does_not_fit_in_memory_is_refused():
    with Server("--memory", 16, http="off") as limited:
        caller = Client(limited.channel()).build()
        with pytest.raises(RefusedError, match=r"variable '\w+': .*memory"):
            caller.compile(counter(f"A:{8 * MIB}")[0])
        with pytest.raises(RefusedError, match="memory"):
            caller.run(caller.compile(echo(f"A:{3 * MIB}")), 1.0)
        assert caller.run(caller.compile(echo(f"A:{MIB}")), 1.0)[0].sum() == MIB
