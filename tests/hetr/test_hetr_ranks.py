"""HeTr on several ranks under mpirun, and the launcher."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest

import hetr_training
from cli_support import KILN
from hetr_client import Axes, Client, Graph, RefusedError, feed_request, frames
from hetr_support import CORPUS, assert_all_close, assert_close, floats, needs_corpus
from hetr_training import ISOLATED, SHOW_DEVICES, Group, train, train_in_numpy
from mpi_support import MPIRUN, ONE_HOST, Ranks, error_of, feed_all, is_running, needs_mpi
from serve_support import PATIENCE, wait_until

LAUNCHER = KILN.parent / "hetr" / "mpirun"


@pytest.fixture(scope="module")
def two_ranks():
    with Ranks(2) as ranks:
        yield ranks


@pytest.fixture
def pair(two_ranks):
    clients = two_ranks.clients()
    yield clients
    for each in clients:
        each.close()


def replay_two_ranks(clients):
    folder = CORPUS / "19_two_ranks"
    requests = [
        [frames((folder / f"rank{rank}-{method}.req").read_bytes()) for rank in (0, 1)]
        for method in ("Computation", "FeedInput")
    ]
    assert [each.compile(parts) for each, parts in zip(clients, requests[0], strict=True)] == [0, 0]
    calls = [each.start("FeedInput", request) for each, (request,) in zip(clients, requests[1], strict=True)]
    assert [error_of(call) for call in calls] == [None, None]
    assert_close(clients[0].results(0)[3], np.load(folder / "out0.npy"))


@needs_mpi
@needs_corpus
def test_the_recorded_exchange(pair):
    replay_two_ranks(pair)


def test_sgd_on_one_rank(client):
    assert_all_close(train([client]), train_in_numpy())


@needs_mpi
def test_sgd_on_two_ranks_matches_one(pair, client):
    assert_all_close(train(pair), train([client]))


@needs_mpi
def test_sgd_on_three_ranks():
    with Ranks(3) as ranks:
        assert_all_close(train(ranks.clients()), train_in_numpy())


@needs_mpi
def test_sgd_across_two_network_namespaces():
    ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not ip:
        pytest.skip("iproute2 is not installed")
    script = f"{ip} link add type veth && {SHOW_DEVICES}"
    trial = subprocess.run([*ISOLATED, "sh", "-c", script], capture_output=True, text=True, check=False)
    if trial.returncode:
        pytest.skip(f"this user may not make a network namespace with a veth pair: {trial.stderr.strip()}")
    subprocess.run([sys.executable, hetr_training.__file__], check=True, timeout=3 * PATIENCE)


def relay(size=3, dtype="float32"):
    """Rank 0 sends x, rank 1 adds it to a variable and sends that back, and rank 0 adds x again."""
    g, axes = Graph(), f"A:{size}"

    def send(value, source, target):
        g.placement = {"device_id": str(source), "peer_id": target}
        sender = g.op("CPUMlslSendOp", value, axes=axes, dtype=dtype)
        g.placement = {"device_id": str(target), "peer_id": source}
        return sender, g.op("CPUMlslRecvOp", axes=axes, dtype=dtype, links={"_send_node": sender})

    x, total = g.placeholder(axes, dtype), g.variable(axes, 0, dtype)
    out, there = send(x, 0, 1)
    add = g.op("AssignOp", g.read(total), g.op("Add", g.read(total), there, axes=axes, dtype=dtype))
    back, here = send(g.read(total, [add]), 1, 0)
    return [g.upload([g.op("Add", here, x, axes=axes, dtype=dtype), out], [x]), g.upload([back])]


def compile_all(clients, uploads):
    (computation,) = {each.compile(upload) for each, upload in zip(clients, uploads, strict=True)}
    return computation


@needs_mpi
@pytest.mark.parametrize(("size", "dtype"), [(0, "float32"), (3, "int8"), (1 << 20, "int64")])
def test_sends_there_and_back(pair, size, dtype):
    computation, x = compile_all(pair, relay(size, dtype)), (np.arange(size) * (2**40 + 1)).astype(dtype)
    for times in (2, 3):
        assert feed_all(pair, computation, [x], []) == [None, None]
        assert pair[0].results(computation)[0].tobytes() == (times * x).tobytes()


@needs_mpi
def test_two_receives_of_one_send(pair):
    g = Graph()
    x = g.placeholder("A:2")
    send = g.op("GPUCudaSendOp", x, axes="A:2")
    g.placement = {"device_id": 1}
    total = g.op("Add", *(g.op("GPUCudaRecvOp", axes="A:2", links={"_send_node": send}) for _ in range(2)), axes="A:2")
    computation = compile_all(pair, [g.upload([send], [x]), g.upload([total])])
    assert feed_all(pair, computation, [3], []) == [None, None]
    assert pair[1].results(computation)[0].tolist() == [6, 6]


@needs_mpi
def test_chained_collectives(pair):
    """Each value is standardised over the whole batch, which takes two all-reduces in turn."""
    g = Graph()
    group = Group(g, 2, "N:4")
    whole = g.placeholder("F:3 N:4")
    x = group.scatter(whole, "N:4 F:3", "N:2 F:3", "F:3 N:4")

    def half_of_batch_sum(value):
        total = g.op("Sum", value, axes="F:3", reduction_axes=Axes("N:2"))
        mean, wait = group.all_reduce(total, "F:3", "mean")
        return g.op("BroadcastOp", mean, axes="F:3 N:2", after=[wait])

    centred = g.op("Subtract", g.op("Add", x, x, axes="F:3 N:2"), half_of_batch_sum(x), axes="F:3 N:2")
    scaled = g.op("Divide", centred, half_of_batch_sum(g.op("SquareOp", centred, axes="F:3 N:2")), axes="F:3 N:2")
    gathered = group.gather(scaled, "N:2 F:3", "N:4 F:3", "F:3 N:4")
    computation = compile_all(
        pair, group.uploads([gathered, g.op("GatherWrapperOp", gathered, axes="F:3 N:4")], [whole])
    )
    assert feed_all(pair, computation, [floats(3, 4)], []) == [None, None]
    expected = 2 * floats(3, 4) - floats(3, 4).sum(1, keepdims=True) / 2
    expected /= np.square(expected).sum(1, keepdims=True) / 2
    assert_all_close(pair[0].results(computation)[:2], [expected.T, expected])


@needs_mpi
def test_sessions_do_not_cross(two_ranks):
    uploads, (one, other) = relay(), (two_ranks.clients(name) for name in ("one", "other"))
    assert compile_all(one, uploads) == compile_all(other, uploads) == 0
    feeds = [(one[0], [1]), (other[1], []), (other[0], [5]), (one[1], [])]
    assert not any(feed_all([each for each, _ in feeds], 0, *(values for _, values in feeds)))
    assert [clients[0].results(0)[0][0] for clients in (one, other)] == [2, 10]


# ---- Failures ----


@needs_mpi
def test_a_failed_feed_fails_the_others_and_leaves_them_in_step(pair):
    computation = compile_all(pair, relay())
    complaint = "the computation has 1 placeholders, but got 0 values"
    assert feed_all(pair, computation, [], []) == [complaint, f"rank 0: {complaint}"]
    assert feed_all(pair, computation, [7], [7])[0].startswith("rank 1: the computation has 0 placeholders")
    assert feed_all(pair, computation, [1], []) == [None, None]
    assert pair[0].results(computation)[0].tolist() == [2, 2, 2]


@needs_mpi
def test_a_failed_upload_fails_the_others(pair):
    uploads = relay()
    with pytest.raises(RefusedError, match="not storage"):
        pair[1].compile(uploads[1] + Graph().upload([], [Graph().op("ParallelOp")]))
    assert error_of(pair[0].start("FeedInput", feed_request(pair[0].compile(uploads[0]), 1))).startswith("rank 1: ")


@needs_mpi
def test_a_session_that_ends_on_one_rank_fails_the_others(pair):
    uploads = relay()
    for _ in range(3):  # The same graph, under the same id, owes nothing to the last session.
        computation = compile_all(pair, uploads)
        assert feed_all(pair, computation, [1], []) == [None, None]
        waiting = pair[0].start("FeedInput", feed_request(computation, 1))
        pair[1].close()
        assert error_of(waiting) == "rank 1 has stopped, or its session has ended"
        pair[0].close()
        for each in pair:
            each.build()


@needs_mpi
def test_what_was_sent_outlasts_its_senders_session(pair):
    g = Graph()
    x = g.placeholder("A:2")
    send = g.op("CPUMlslSendOp", x, axes="A:2")
    g.placement = {"device_id": 1}
    receive = g.op("CPUMlslRecvOp", axes="A:2", links={"_send_node": send})
    computation = compile_all(pair, [g.upload([send], [x]), g.upload([receive])])
    pair[0].run(computation, 3)
    pair[0].close()
    assert pair[1].run(computation)[0].tolist() == [3, 3]
    with pytest.raises(RefusedError, match="its session has ended"):
        pair[1].run(computation)


@needs_mpi
def test_a_call_that_is_given_up_never_pairs_with_a_later_one(pair):
    uploads = relay()
    computation = compile_all(pair, uploads)
    assert feed_all(pair, computation, [1], []) == [None, None]
    assert pair[1].start("FeedInput", feed_request(computation), timeout=1).code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert all("out of step" in error for error in feed_all(pair, computation, [100], []))
    computation = compile_all(pair, uploads)
    assert feed_all(pair, computation, [1], []) == [None, None]
    assert pair[0].results(computation)[0].tolist() == [3, 3, 3]


@needs_mpi
@pytest.mark.parametrize(
    ("options", "blow", "complaint"),
    [
        ([], signal.SIGKILL, None),  # mpirun ends the others.
        ([], signal.SIGTERM, "rank 1 has stopped"),
        (["sh", "-c", '"$@"; sleep 600', "sh"], signal.SIGKILL, "rank 1 is lost"),  # mpirun cannot see the death.
    ],
)
def test_a_rank_that_dies_gives_an_error(options, blow, complaint):
    with Ranks(2, *options) as ranks:
        clients = ranks.clients()
        computation = compile_all(clients, relay())
        waiting = clients[0].start("FeedInput", feed_request(computation, 1))
        os.kill(ranks.pids[1], blow)
        if complaint:
            assert complaint in error_of(waiting)
            assert complaint in error_of(clients[0].start("FeedInput", feed_request(computation, 1)))
            assert clients[0].run(clients[0].compile([])) == []
        else:
            assert waiting.code() == grpc.StatusCode.UNAVAILABLE
        ranks.kill()
        wait_until(lambda: not any(map(is_running, ranks.pids)))


# ---- Launching ----


def stock_command(count, *arguments):
    words = ["mpirun", "-n", count, "-ppn", 1, "-l", "-hosts", "localhost", "python", "/a b/hetr_server.py"]
    return lambda ports: [*words, "-tf", ports, *arguments]


@pytest.fixture
def ports():
    """Two that stay bound, so that nobody is given them by chance, but on which a server may listen."""
    with socket.socket() as one, socket.socket() as other:
        for each in (one, other):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            each.bind(("127.0.0.1", 0))
        yield [one.getsockname()[1], other.getsockname()[1]]


@needs_mpi
def test_the_launcher_takes_the_stock_command(tmp_path, ports):
    (tmp_path / "mpirun").write_text(f'#!/bin/sh\nexec {MPIRUN} "$@"\n')  # Another MPI may own the plain name.
    (tmp_path / "mpirun").chmod(0o755)
    env = ONE_HOST | {"PATH": f"{LAUNCHER.parent}:{tmp_path}:{os.environ['PATH']}"}
    g = Graph()
    noise = g.op("RngOp", g.constant("", 0), axes="", distribution="uniform", params={"low": 0, "high": 1})
    with Ranks(2, command=stock_command(2, "-p", *ports, "-r", 11, 12), env=env) as ranks:
        assert ranks.ports == ports
        draws = [each.evaluate(g, [noise]) for each in ranks.clients()]
        assert_all_close(train(ranks.clients("training")), train_in_numpy())
        ranks.kill()
        wait_until(lambda: not any(map(is_running, ranks.pids)))
    with Ranks(1, command=stock_command(1, "-r", 12), env=env) as alone:
        assert draws[0] != draws[1] == alone.clients()[0].evaluate(g, [noise])
    other = subprocess.check_output([LAUNCHER, "-n", "2", "echo", "a  b"], env=os.environ | env, text=True)
    assert other == "a  b\n" * 2


def test_one_rank_needs_no_mpi(tmp_path):
    (tmp_path / "readlink").symlink_to(shutil.which("readlink"))
    with Ranks(1, command=stock_command(1, "-r", 1), env={"PATH": f"{LAUNCHER.parent}:{tmp_path}"}) as alone:
        assert "libmpi" not in Path(f"/proc/{alone.pids[0]}/maps").read_text()
        assert Client(alone.channels[0]).build().compile([]) == 0


def test_several_ranks_without_mpi_get_a_clear_error(tmp_path):
    alone = shutil.copy(KILN, tmp_path)
    command = [alone, "serve", "-tf", tmp_path / "ports"]
    done = subprocess.run(
        command, env=os.environ | {"PMI_SIZE": "2"}, capture_output=True, text=True, check=False, timeout=PATIENCE
    )
    assert done.returncode == 1
    assert "needs a Kiln that was built with MPI" in done.stderr
