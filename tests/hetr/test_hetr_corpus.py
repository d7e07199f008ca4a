"""Replays the recorded exchanges with one rank. test_hetr_ranks.py has the one with two."""

import random

import numpy as np
import pytest

from hetr_client import Client, RefusedError, array_of, frames, parse
from hetr_support import CORPUS, assert_close, needs_corpus

pytestmark = needs_corpus
EXCHANGES = sorted(folder.name for folder in CORPUS.glob("*/") if any(folder.glob("*.rep")))


def test_every_exchange_is_found():
    assert len(EXCHANGES) == 18


@pytest.mark.parametrize("exchange", EXCHANGES)
def test_recorded_replies(server, exchange):
    caller = Client(server.channel())
    for request in sorted((CORPUS / exchange).glob("*.req")):
        number, method = request.stem.split("-")
        parts = frames(request.read_bytes())
        actual = caller.call(method, parts if method == "Computation" else parts[0])
        (expected,) = frames(request.with_suffix(".rep").read_bytes())
        if method != "GetResults":
            assert actual == expected, request.name
            continue
        actual, expected = parse("Reply", actual), parse("Reply", expected)
        assert (actual.status, actual.message) == (expected.status, expected.message)
        for i, (one, other) in enumerate(zip(actual.results, expected.results, strict=True)):
            if other.HasField("scalar"):
                assert one == other
            else:
                recorded = np.load(request.with_name(f"{number}-out{i}.npy"))
                assert_close(array_of(one), recorded, array_of(other).dtype)
    caller.close()


def damage(request, rng):
    op, edge = rng.choice(request.ops), rng.choice(request.edges)
    kind = rng.randrange(7)
    if kind == 0:
        op.op_type = rng.choice(request.ops).op_type
    elif kind == 1:
        request.edges.remove(edge)
    elif kind == 2:
        edge.from_uuid.CopyFrom(op.uuid)
    elif kind == 3:
        edge.to_uuid.CopyFrom(op.uuid)
    elif kind == 4:
        op.dtype = rng.randrange(12)
    elif kind == 5:
        op.attrs.remove(rng.choice(op.attrs))
    else:
        for axis in (axis for entry in op.attrs for axis in entry.value.axes.axes):
            axis.length = rng.choice([axis.length, axis.length, 0, 1, -1, 7])


def test_damaged_graphs_run_or_are_refused(client):
    rng = random.Random(7)
    uploads = sorted(CORPUS.glob("*/*-Computation.req"))
    refusals = 0
    for _ in range(300):
        request = parse("ComputationRequest", b"".join(frames(rng.choice(uploads).read_bytes())))
        for _ in range(rng.randrange(1, 4)):
            damage(request, rng)
        try:
            client.run(client.compile([request.SerializeToString()]), *[1.0] * len(request.placeholders))
        except RefusedError as refusal:
            refusals += 1
            assert "worker" not in str(refusal)  # noqa: PT017
    assert 100 < refusals < 300
