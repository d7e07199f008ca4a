"""The queues, from Python and the command line, against a peer that has only libc."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import kiln
import plain_queue
from cli_support import KILN, refusal
from cli_support import kiln as run_kiln
from onnx_decoder import LAYERS, Llama, Oracle, merged, prompts_of
from plain_queue import SIGNAL_WORDS, TOKEN_WORDS, PlainQueue, exists, ftok, mode_of, padded


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    monkeypatch.delenv("INFERENCE_MSG_QUEUE_ID", raising=False)
    monkeypatch.delenv("INFERENCE_MSG_ID", raising=False)


@pytest.fixture
def new_queue():
    """Makes a queue with the key that `key_of` gives for some `number` that is free, and removes it afterwards."""
    made, rng = [], random.SystemRandom()

    def make(key_of=int, numbers=range(1, 2**31 - 1)):
        for number in rng.choices(numbers, k=100):
            with contextlib.suppress(FileExistsError):
                made.append(PlainQueue(key_of(number)))
                made[-1].number = number
                return made[-1]
        return pytest.fail("no key is free")

    yield make
    for queue in made:
        queue.remove()


@pytest.fixture
def peer(new_queue):
    return new_queue()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Llama().save(tmp_path_factory.mktemp("llama"))


@contextlib.contextmanager
def started(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_plain_process_reads_every_token_and_signal_in_order(model, new_queue):
    tokens = new_queue(lambda n: ftok("/dev/shm", n), range(2, 256))
    signals = new_queue(lambda n: ftok("/opt/", 1024 + n), range(16, 256))
    prompts, steps = prompts_of(5, 5, 37), 30
    chunks = [[0, 0, 5, 1, 0, 5], [2, 0, 16], [2, 16, 16], [2, 32, 5]]
    reader = (sys.executable, plain_queue.__file__)
    with (
        started(*reader, "/dev/shm", tokens.number, TOKEN_WORDS, steps) as token_reader,
        started(*reader, "/opt/", 1024 + signals.number, SIGNAL_WORDS, len(chunks) * LAYERS) as signal_reader,
    ):
        options = f"-n {steps} --prefill-chunk 16 --queue {tokens.number} --kv-signals --rank {signals.number}"
        printed, _ = run_kiln("generate", model, *(f"-p{p}" for p in prompts), *options.split(), "--each-rank")
        messages, signalled = (lines_of(x.communicate(timeout=60)[0]) for x in (token_reader, signal_reader))
    expected = [Oracle(model).greedy(prompt, steps) for prompt in prompts]
    assert lines_of(printed) == expected
    flags = [1] * (steps - 1) + [-1]
    assert messages == [padded([flag, 3, *step], TOKEN_WORDS) for flag, *step in zip(flags, *expected, strict=True)]
    assert signalled == [padded([len(c) // 3, layer, *c], SIGNAL_WORDS) for c in chunks for layer in range(LAYERS)]
    assert tokens.drain() == signals.drain() == []
    assert mode_of(tokens.key) == mode_of(signals.key) == 0o600


def test_slots_that_are_idle_or_cancelled(model, peer):
    generator = kiln.Generator(kiln.Decoder(model), 3, queue=kiln.TokenQueue(key=peer.key, write=True))
    generator.add([1], max_tokens=1)
    generator.add([2])
    steps = [generator.step().tokens for _ in range(2)]
    generator.cancel(1)
    assert [generator.step().tokens for _ in range(2)] == [[-1, -3, -1], [-1, -1, -1]]
    assert [words[:5] for words in peer.drain()] == [[1, 3, *steps[0]], [1, 3, *steps[1]], [-1, 3, -1, -3, -1]]


def test_the_flag_stays_positive_while_prompts_wait(model, peer):
    with kiln.TokenQueue(key=peer.key, write=True) as queue:
        kiln.generate(model, [[1], [2]], max_tokens=2, slots=1, queue=queue)
        assert [words[0] for words in peer.drain()] == [1, 1, 1, 1, -1]
        with pytest.raises(ZeroDivisionError):
            kiln.generate(model, [[1], [2]], max_tokens=1, slots=1, queue=queue, on_token=lambda *_: 1 / 0)
        assert [words[0] for words in peer.drain()] == [1, -1]


def test_a_reader_can_tell_a_slots_requests_apart(model, peer):
    prompts = prompts_of(3, 8, 5)
    replies = [Oracle(model).greedy(prompt, 3) for prompt in prompts]
    stop = replies[0][0]
    replies = [reply[: reply.index(stop) + 1] if stop in reply else reply for reply in replies]
    queue = kiln.TokenQueue(key=peer.key, write=True)
    assert kiln.generate(model, prompts, max_tokens=3, slots=2, stop_tokens=stop, queue=queue) == replies
    slots = np.transpose([words[2:4] for words in peer.drain()]).tolist()
    assert slots == [[stop, -1, *replies[2]], [*replies[1], -1, -1]]


@pytest.mark.parametrize(("causal", "chunks"), [(True, [[0, 2]]), (False, [[0, 1], [1, 1]])])
def test_a_merged_export_reads_a_prompt_in_one_call_if_it_can(tmp_path, peer, causal, chunks):
    onnx.save(merged(Llama().build(), Llama(causal=causal).build()), tmp_path / "model.onnx")
    reader, writer = kiln.SignalQueue(key=peer.key), kiln.SignalQueue(key=peer.key, write=True)
    with ThreadPoolExecutor() as pool:
        signals = pool.submit(lambda: [reader.receive(60) for _ in chunks * LAYERS])
        kiln.generate(tmp_path, [1, 2], max_tokens=1, signals=writer)
    assert signals.result() == [(1, layer, [(0, *chunk)]) for chunk in chunks for layer in range(LAYERS)]


def test_a_signal_leaves_before_the_next_layer_runs(tmp_path, peer):
    """The second layer fails on this prompt, and by then the first has been signalled."""
    builder = Llama()
    usual = builder.feed_forward
    lookup = np.ones((1, 1), np.float32)

    def failing(x):
        largest = builder.ReduceMax(builder.Abs(x), [-1], keepdims=0)
        return builder.Mul(usual(x), builder.Gather(lookup, builder.Cast(builder.Add(largest, 9.0), to=7)))

    builder.feed_forward = failing
    with pytest.raises(kiln.Error, match="out of range"):
        kiln.generate(builder.save(tmp_path), [1, 2], signals=kiln.SignalQueue(key=peer.key, write=True))
    assert [words[:5] for words in peer.drain()] == [[1, 0, 0, 0, 2]]


def test_the_bytes_that_are_sent(peer, monkeypatch):
    monkeypatch.setenv("INFERENCE_MSG_ID", "7")
    with kiln.TokenQueue(key=peer.key, write=True) as queue:
        queue.send(range(512))
        queue.send(np.array([[2**31 - 1], [-1]]), running=False)
    with pytest.raises(kiln.Error, match="closed"):
        queue.send([1])
    assert peer.drain() == [[7, 512, *range(512)], padded([-7, 2, 2**31 - 1, -1], TOKEN_WORDS)]
    kiln.TokenQueue(key=peer.key, write=True, slots=256, message_id=3).send([9])
    assert peer.drain() == [padded([3, 1, 9], 258)]
    kiln.SignalQueue(key=peer.key, write=True).send(4, [(0, 1, 2), (511, 0, 8)])
    assert peer.drain() == [padded([2, 4, 0, 1, 2, 511, 0, 8], SIGNAL_WORDS)]


def test_what_is_received(peer):
    tokens, signals = kiln.TokenQueue(key=peer.key), kiln.SignalQueue(key=peer.key)
    assert (tokens.receive(0), tokens.receive(0.01), signals.receive(0)) == ((-2, 0, []), (-2, 0, []), (-1, -1, []))
    peer.send([-1, 2, 5, -9, 77])
    peer.send([1, 1, 6], 258)
    peer.send([1, 3, 4, 10, 20, 99], SIGNAL_WORDS)
    assert [tokens.receive(), tokens.receive(), signals.receive()] == [
        (-1, 2, [5, -9]),
        (1, 1, [6]),
        (1, 3, [(4, 10, 20)]),
    ]
    threading.Timer(0.05, peer.send, [[1, 1, 8]]).start()
    assert tokens.receive() == (1, 1, [8])


def test_ids_and_keys(new_queue, tmp_path, monkeypatch):
    def wide(number):
        file = tmp_path.stat()
        return int(np.uint32((file.st_dev & 15) << 28 | (file.st_ino & 255) << 20 | number).view(np.int32))

    first, second = (new_queue(lambda n: ftok(tmp_path, n), range(2, 256)) for _ in range(2))
    third = new_queue(wide, range(256, 2**20))
    kiln.TokenQueue(first.number + 256, path=tmp_path, write=True).send([1])
    kiln.TokenQueue(third.number, key="wide", path=tmp_path, write=True).send([3])
    monkeypatch.setenv("INFERENCE_MSG_QUEUE_ID", str(second.number))
    kiln.TokenQueue(first.number, path=tmp_path, write=True).send([2])
    assert [[words[2] for words in queue.drain()] for queue in (first, second, third)] == [[1], [2], [3]]
    assert kiln.SignalQueue(first.number, path=tmp_path).key == first.key
    assert "would have queue" in refusal("queue", "remove", str(first.number), "--key-path", tmp_path, status=2)
    monkeypatch.setenv("INFERENCE_MSG_QUEUE_ID", "8000x")
    with pytest.raises(kiln.Error, match="INFERENCE_MSG_QUEUE_ID must be a 32-bit integer"):
        kiln.TokenQueue(path=tmp_path)


def test_ranks_above_zero_take_no_part_unless_asked(peer):
    kiln.TokenQueue(key=peer.key, write=True, rank=1).send([1])
    kiln.TokenQueue(key=peer.key, write=True, rank=1, each_rank=True).send([2])
    assert kiln.TokenQueue(key=peer.key, rank=1).receive() == (-2, 0, [])
    assert kiln.TokenQueue(key=peer.key, rank=1, each_rank=True).receive() == (1, 1, [2])


def test_bad_options_and_messages_send_nothing(peer, tmp_path, monkeypatch):
    with kiln.TokenQueue(key=peer.key, write=True) as queue:
        for tokens, message in (([0] * 513, "513 slots do not fit"), ([2**31], "does not fit 32 bits")):
            with pytest.raises(kiln.Error, match=message):
                queue.send(tokens)
        with pytest.raises(kiln.Error, match="open for writing"):
            queue.receive(0)
    with kiln.SignalQueue(key=peer.key, write=True) as queue:
        for chunks in ([(1, 0, 1), (1, 0, 1)], [(512, 0, 1)], [(0, -1, 1)], [(0, 0, 1)] * 513):
            with pytest.raises(kiln.Error, match="slot"):
                queue.send(0, chunks)
    for options, message in (({"key": 0}, "IPC_PRIVATE"), ({"path": tmp_path / "gone"}, "No such file")):
        with pytest.raises(kiln.Error, match=message):
            kiln.TokenQueue(**options)
    for value in ("2", "0", "-1", "one"):
        monkeypatch.setenv("INFERENCE_MSG_ID", value)
        with pytest.raises(kiln.Error, match="INFERENCE_MSG_ID"):
            kiln.TokenQueue(key=peer.key, write=True)
    assert peer.drain() == []


@pytest.mark.parametrize(
    ("words", "length", "kind", "message"),
    [
        ([1, 1, 5], 2048, 1, "6156 bytes or more"),
        ([1, 1, 5], 3, 1, "12 bytes"),
        ([], 0, 1, "0 bytes"),
        ([1, 513], TOKEN_WORDS, 1, "claims 513 slots"),
        ([1, 257], 258, 1, "claims 257 slots"),
        ([1, -1], TOKEN_WORDS, 1, "claims -1 slots"),
        ([-2, 0], TOKEN_WORDS, 1, "flag -2"),
        ([1, 1, 5], TOKEN_WORDS, 2, "type 2"),
    ],
)
def test_a_malformed_message_is_reported_and_passed(peer, words, length, kind, message):
    peer.send(words, length, kind)
    peer.send([-1, 2, 6, 7])
    printed, said = run_kiln("queue", "read", "--key", str(peer.key), status=1)
    assert printed == '{"flag":-1,"tokens":[6,7]}\n'
    assert message in said


def test_signals_are_printed_and_checked(peer):
    peer.send([513, 0], SIGNAL_WORDS)
    peer.send([1, 2, 3, 4, 5], SIGNAL_WORDS)
    printed, said = run_kiln("queue", "read", "--kv-signals", "--key", str(peer.key), status=1)
    assert lines_of(printed) == [{"layer": 2, "chunks": [{"slot": 3, "cached": 4, "length": 5}]}]
    assert "claims 513 slots" in said


def test_a_queue_that_nobody_reads_ends_the_run_with_an_error(model, peer):
    said = refusal("generate", model, "-p1", "--key", str(peer.key), "--queue-timeout", "0.1")
    assert "has been full for 0.1 s" in said
    received = [words[2] for words in peer.drain()]
    assert received == Oracle(model).greedy([1], max(len(received), 1))


def test_a_new_run_discards_an_old_runs_tokens_and_says_so(model, peer):
    peer.send([1, 1, 123456])
    peer.send([], 2048)
    printed, said = run_kiln("generate", model, "-p1", "-n3", "--key", str(peer.key))
    assert "discarded 2 unread messages of an earlier run" in said
    assert [words[2] for words in peer.drain()] == json.loads(printed)


@pytest.mark.parametrize("had_reader", [False, True])
def test_old_messages_are_not_kept_for_a_reader_that_comes_later(peer, had_reader):
    if had_reader:
        peer.send([1, 1, 4])
        run_kiln("queue", "read", "--key", str(peer.key))
    peer.send([1, 1, 5])
    taken = []
    late = threading.Timer(0.9, lambda: taken.extend(peer.drain()))
    late.start()
    kiln.TokenQueue(key=peer.key, write=True)
    late.join()
    assert taken == []


def test_a_bad_prompt_leaves_old_messages_alone(model, peer):
    peer.send([1, 1, 5])
    assert "outside the vocabulary" in refusal("generate", model, "-p999", "--key", str(peer.key))
    assert len(peer.drain()) == 1


def test_a_queue_has_one_writer(model, peer):
    with kiln.TokenQueue(key=peer.key, write=True) as first:
        first.send([4])
        assert "it has another writer" in refusal("generate", model, "-p1", "--key", str(peer.key))
    assert len(peer.drain()) == 1
    kiln.TokenQueue(key=peer.key, write=True).close()


def test_another_users_queue_is_refused(model, peer):
    peer.send([1, 1, 5])
    peer.give_to(os.geteuid() + 1)
    for command in (("generate", model, "-p1"), ("queue", "read"), ("queue", "remove")):
        assert "belongs to another user" in refusal(*command, "--key", str(peer.key))
    assert kiln.TokenQueue(key=peer.key, any_owner=True).receive(0) == (1, 1, [5])


@pytest.mark.parametrize(("options", "mode"), [({}, 0o600), ({"write": True}, 0o600), ({"mode": 0o660}, 0o660)])
def test_a_new_queue_is_private_unless_asked(peer, options, mode):
    peer.remove()
    assert run_kiln("queue", "read", "--key", str(peer.key)) == ("", "")
    assert not exists(peer.key)
    queue = kiln.TokenQueue(key=peer.key, **options)
    found = mode_of(peer.key)
    queue.remove()
    assert (found, exists(peer.key)) == (mode, False)


def test_following_ends_when_the_queue_is_removed(model, peer):
    reader = kiln.TokenQueue(key=peer.key)
    with started(KILN, "queue", "read", "--follow", "--key", peer.key) as follower:
        tokens = kiln.generate(model, [1], max_tokens=40, queue=kiln.TokenQueue(key=peer.key, write=True))
        assert [json.loads(follower.stdout.readline())["tokens"][0] for _ in tokens] == tokens
        run_kiln("queue", "remove", "--key", str(peer.key))
        assert follower.wait(60) == 0
    with pytest.raises(kiln.Error, match="it has been removed"):
        reader.receive()
    assert "does not exist" in refusal("queue", "remove", "--key", str(peer.key))


def test_an_interrupted_run_tells_its_reader(model, peer):
    reader = kiln.TokenQueue(key=peer.key)
    with started(KILN, "generate", model, "-p1", "-n100000", "--key", peer.key) as writer:
        message = reader.receive(60)
        time.sleep(0.1)  # For the queue to fill.
        writer.send_signal(signal.SIGINT)
        time.sleep(0.02)
        while message.flag > 0:
            message = reader.receive(60)
        assert (message, writer.wait(60)) == ((-1, 1, [-3]), -signal.SIGINT)


def test_a_handler_that_raises_ends_a_wait(peer):
    program = f"""if True:
        import signal, kiln
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        writer = kiln.TokenQueue(key={peer.key}, write=True, timeout=None)
        for wait in (kiln.TokenQueue(key={peer.key}).receive, lambda: [writer.send([1]) for _ in range(10**6)]):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                wait()
            except KeyboardInterrupt:
                print("interrupted")
    """
    environment = os.environ | {"PYTHONPATH": KILN.parent / "python"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=60).count(b"\n") == 2
