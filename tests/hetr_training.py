"""Data-parallel SGD over HeTr, as the stock client would lay it out, and the same in NumPy.

Run as a program, it trains on two ranks in two network namespaces, which end with it, as does their veth pair.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

from cli_support import KILN
from hetr_client import Axes, Axis, Graph
from hetr_support import assert_all_close, floats
from mpi_support import MPIRUN, Ranks, feed_all
from serve_support import wait_until

FEATURES, HIDDEN, BATCH, RATE, STEPS = 160, 128, 12, 0.002, 10
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount"]
SHOW_DEVICES = "mount -t sysfs sysfs /sys"  # MPI looks there for the network devices of its namespace.


class Group:
    """Inserts the transfers between rank 0 and ops that are split over all the ranks."""

    def __init__(self, graph, count, parallel):
        self.g, self.sends = graph, []
        self.ids = list(range(count))
        self.root = {"device_id": 0, "parallel": Axis(parallel)}
        self.split = self.root | {"device_id": self.ids}

    def pair(self, kind, x, axes, source, target, **attributes):
        """`axes` are those that are sent, those that arrive, and the value's own."""
        sent, received, native = axes
        self.g.placement = source
        send = self.g.op(f"CPUMlsl{kind}SendOp", x, axes=sent, **({"to_id": self.ids} if source is self.root else {}))
        self.sends.append((send, source))
        self.g.placement = target
        links = {"_send_node": send}
        return self.g.op(f"CPUMlsl{kind}RecvOp", axes=received, links=links, native_axes=Axes(native), **attributes)

    def scatter(self, x, *axes):
        return self.pair("Scatter", x, axes, self.root, self.split)

    def broadcast(self, x, axes):
        return self.pair("Broadcast", x, [axes] * 3, self.root, self.split)

    def gather(self, x, *axes, use_reduce=False):
        return self.pair("Gather", x, axes, self.split, self.root, from_id=self.ids, use_reduce=use_reduce)

    def all_reduce(self, x, axes, function="sum"):
        """Returns the value, and what its user must wait for."""
        start = self.g.op("CPUMlslAllReduceStartOp", x, axes=axes, reduce_func=function)
        return start, self.g.op("CPUMlslAllReduceWaitOp", x, axes=axes, reduce_func=function, after=[start])

    def uploads(self, root_returns, placeholders, shared_returns=()):
        root = self.g.upload([*root_returns, *shared_returns, *(send for send, _ in self.sends)], placeholders)
        others = self.g.upload([*shared_returns, *(send for send, source in self.sends if source is self.split)])
        return [root] + [others] * (len(self.ids) - 1)


def initial_weights():
    return floats(HIDDEN, FEATURES) / 16, floats(HIDDEN) / 16


def batches():
    return [(floats(FEATURES, BATCH, seed=step), floats(BATCH, seed=step)) for step in range(STEPS)]


def uploads(count):
    """The loss sums (v . tanh(w x) - y)^2. Rank 0 returns predictions and loss, and each rank the weights."""
    g = Graph()
    group = Group(g, count, f"N:{BATCH}")
    f, h, n, whole = f"F:{FEATURES}", f"H:{HIDDEN}", f"N:{BATCH // count}", f"N:{BATCH}"
    placeholders = [g.placeholder(f"{f} {whole}"), g.placeholder(whole), g.placeholder("")]
    x = group.scatter(placeholders[0], f"{whole} {f}", f"{n} {f}", f"{f} {whole}")
    y = group.scatter(placeholders[1], whole, n, whole)
    rate = group.broadcast(placeholders[2], "")
    w, v = (g.variable(axes, initial) for axes, initial in zip([f"{h} {f}", h], initial_weights(), strict=True))

    def op(kind, *operands, axes=f"{h} {n}", **attributes):
        return g.op(kind, *operands, axes=axes, **attributes)

    x = op("AxesCastOp", x, axes=f"{f} {n}")  # It goes by position, so it needs the native order.
    hidden = op("TanhOp", op("DotOp", g.read(w), x))
    prediction = op("DotOp", g.read(v), hidden, axes=n)
    error = op("Subtract", prediction, y, axes=n)
    loss = op("Sum", op("SquareOp", error, axes=n), axes="", reduction_axes=Axes(n))
    d_prediction = op("Add", error, error, axes=n)
    slope = op("Subtract", g.constant(f"{h} {n}", 1), op("SquareOp", hidden))
    d_hidden = op("Multiply", op("DotOp", g.read(v), d_prediction), slope)
    weights = []
    for variable, axes, factors in [(w, f"{h} {f}", (d_hidden, x)), (v, h, (hidden, d_prediction))]:
        gradient, wait = group.all_reduce(op("DotOp", *factors, axes=axes), axes)
        step = op("Multiply", gradient, op("BroadcastOp", rate, axes=axes), axes=axes, after=[wait])
        update = g.op("AssignOp", g.read(variable), op("Subtract", g.read(variable), step, axes=axes))
        weights.append(g.read(variable, [update]))
    gathered = [group.gather(prediction, n, whole, whole), group.gather(loss, "", "", "", use_reduce=True)]
    return group.uploads(gathered, placeholders, weights)


def train(clients):
    """Returns each step's predictions, loss and weights."""
    (computation,) = {client.compile(upload) for client, upload in zip(clients, uploads(len(clients)), strict=True)}
    history = []
    for x, y in batches():
        assert not any(feed_all(clients, computation, (x, y, RATE), *[()] * (len(clients) - 1)))
        prediction, mean_loss, w, v = clients[0].results(computation)[:4]
        for client in clients[1:]:
            np.testing.assert_equal(client.results(computation)[:2], [w, v])
        history += [prediction, mean_loss * np.float32(len(clients)), w, v]
    return history


def train_in_numpy():
    w, v = (weight.astype(np.float64) for weight in initial_weights())
    history = []
    for x, y in batches():
        hidden = np.tanh(w @ x)
        error = v @ hidden - y
        history += [v @ hidden, error @ error]
        w, v = w - RATE * (np.outer(v, 2 * error) * (1 - hidden**2)) @ x.T, v - RATE * hidden @ (2 * error)
        history += [w, v]
    return history


def train_across_namespaces():
    hosts = ["10.77.0.1", "10.77.0.2"]
    subprocess.run(shlex.split(SHOW_DEVICES), check=True)
    holding = ["unshare", "--net", "--mount", "sh", "-c", f"{SHOW_DEVICES} && echo && read -r line"]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as far:
        far.stdout.readline()
        there = ["nsenter", f"--target={far.pid}", "--net", "--mount"]
        subprocess.run(shlex.split(f"ip link add near type veth peer name far netns {far.pid}"), check=True)
        for prefix, device, host in [([], "near", hosts[0]), (there, "far", hosts[1])]:
            script = f"address add {host}/24 dev {device}\nlink set {device} up\nlink set lo up\n"
            subprocess.run([*prefix, "ip", "-batch", "-"], input=script.encode(), check=True)
        for states in ("/sys/class/net/near/operstate", f"/proc/{far.pid}/root/sys/class/net/far/operstate"):
            wait_until(lambda path=states: Path(path).read_text() == "up\n")

        def command(ports):
            near, other = ([KILN, "serve", "-tf", ports, "--grpc", f"{host}:0", "--insecure"] for host in hosts)
            return [MPIRUN, "-n", 1, *near, ":", "-n", 1, *there, *other]

        with Ranks(2, command=command, hosts=hosts, env={"UCX_TLS": "self,tcp", "MPIR_CVAR_NOLOCAL": "1"}) as ranks:
            assert len({Path(f"/proc/{pid}/ns/net").readlink() for pid in ranks.pids}) == 2
            assert_all_close(train(ranks.clients()), train_in_numpy())
        counters = next(line for line in Path("/proc/net/dev").read_text().splitlines() if "near:" in line).split()
        assert int(counters[9]) > STEPS * HIDDEN * FEATURES * 4  # Only gradients are that large, going this way.


if __name__ == "__main__":
    if sys.argv[1:] != ["isolated"]:
        os.execvp(ISOLATED[0], [*ISOLATED, sys.executable, __file__, "isolated"])
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    train_across_namespaces()
