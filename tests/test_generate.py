"""Generation with tiny decoders, against ONNX Runtime."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import scipy.special
import scipy.stats

import kiln
from cli_support import EXAMPLE, refusal
from cli_support import kiln as run_kiln
from kiln_ctypes import ROOT
from onnx_decoder import HEAD_SIZE, LAYERS, POSITIONS, WIDTH, WORDS, Gpt2, Llama, Oracle, merged, prompts_of
from targets import TESTED_TARGETS, runs_here


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return Gpt2().save(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return Llama().save(tmp_path_factory.mktemp("llama"))


@pytest.fixture(params=["gpt2", "llama"])
def folder(request):
    return request.getfixturevalue(request.param)


def generated(folder, prompts, *options):
    arguments = [word for prompt in prompts for word in ("--prompt-ids", ",".join(map(str, prompt)))]
    return [json.loads(line) for line in run_kiln("generate", folder, *arguments, *options)[0].splitlines()]


def test_greedy_tokens_are_onnx_runtimes_alone_and_batched(folder):
    prompts, oracle = prompts_of(5, 1, 70, 5, 5, 18), Oracle(folder)
    expected = [oracle.greedy(prompt, 24) for prompt in prompts]
    assert len({token for tokens in expected for token in tokens}) > 20  # The model does not just repeat itself.
    decoder = kiln.Decoder(folder)
    assert [kiln.generate(decoder, prompt, max_tokens=24) for prompt in prompts] == expected
    for options in ({}, {"slots": 2}, {"prefill_chunk": 1}, {"prefill_chunk": 16}, {"slots": 512}):
        assert kiln.generate(decoder, prompts, max_tokens=24, **options) == expected
    assert generated(folder / "model.onnx", prompts, "--max-tokens", "24") == expected


def test_slots_join_and_leave_at_any_step(folder):
    """Long enough for the caches to be moved for more rows, for a longer prompt and for reaching their end."""
    rng, oracle, slots = np.random.default_rng(0), Oracle(folder), 6
    generator = kiln.Generator(kiln.Decoder(folder), slots, prefill_chunk=64)
    running, ends = {}, []
    for step_number in range(700):
        while len(running) < slots and rng.random() < 0.12 and step_number < 500:
            prompt = rng.integers(0, WORDS, rng.choice([1, 2, 9, 33, 200])).tolist()
            limit = int(rng.choice([1, 2, 20, 180]))
            slot = generator.add(prompt, max_tokens=limit)
            assert slot == min(set(range(slots)) - set(running))
            running[slot] = (prompt, [], limit)
        cancelled = int(rng.integers(0, 20 * slots))
        generator.cancel(cancelled)
        step = generator.step()
        for slot, token in enumerate(step.tokens):
            if slot not in running or slot == cancelled:
                assert (token, step.finished.get(slot)) == ((-3, "cancelled") if slot in running else (-1, None))
                continue
            running[slot][1].append(token)
            assert step.finished.get(slot) == ("length" if len(running[slot][1]) == running[slot][2] else None)
        for slot, why in step.finished.items():
            oracle.check(*running.pop(slot)[:2])
            ends.append(why)
        assert step.running == len(running)
    assert not running
    assert min(ends.count("length"), ends.count("cancelled")) > 5


@pytest.mark.parametrize(
    "options", [{"positions": False}, {"ignored": ["position_ids"]}, {"ignored": ["attention_mask"]}]
)
def test_a_model_that_does_not_heed_mask_and_positions_is_never_padded(tmp_path, options):
    folder, prompts = Gpt2(**options).save(tmp_path), prompts_of(3, 3, 11, 6)
    assert kiln.generate(folder, prompts, max_tokens=12) == [Oracle(folder).greedy(prompt, 12) for prompt in prompts]


@pytest.mark.parametrize("causal", [True, False])
def test_a_merged_export(tmp_path, causal):
    """Its branch with a past was traced with one token, which needs no causal mask."""
    onnx.save(merged(Llama().build(), Llama(causal=causal).build()), tmp_path / "model.onnx")
    prompts, oracle = prompts_of(9, 1, 30), Oracle(tmp_path)
    assert kiln.generate(tmp_path, prompts, max_tokens=12) == [oracle.greedy(prompt, 12) for prompt in prompts]


@pytest.mark.parametrize(("tied", "narrow"), [("copy", False), ("shared", False), ("copy", True), ("nearly", False)])
def test_a_tied_embedding_is_kept_once(tmp_path, tied, narrow):
    words = 5003
    folder = Llama(words=words, tied=tied, narrow=narrow).save(tmp_path)
    decoder, prompts = kiln.Decoder(folder), [[words - 1, 0, 63, 64], *prompts_of(40, words=words)]
    assert decoder.weight_bytes // (words * WIDTH * (2 if narrow else 4)) == (2 if tied == "nearly" else 1)
    assert kiln.generate(decoder, prompts, max_tokens=9) == [Oracle(folder).greedy(prompt, 9) for prompt in prompts]


@pytest.mark.parametrize("target", [name for name in TESTED_TARGETS if runs_here(name)])
def test_every_target(llama, target):
    prompts = prompts_of(7, 20)
    tokens = kiln.generate(kiln.Decoder(llama, target=target), prompts, max_tokens=8)
    assert tokens == [Oracle(llama).greedy(prompt, 8) for prompt in prompts]


def test_threads_share_a_decoder(llama):
    decoder, prompts = kiln.Decoder(llama), prompts_of(*range(1, 13))
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda prompt: kiln.generate(decoder, prompt, max_tokens=30), prompts))
    assert replies == kiln.generate(decoder, prompts, max_tokens=30, slots=1)
    assert (decoder.vocabulary, decoder.layers, decoder.bytes_per_token) == (WORDS, LAYERS, LAYERS * 16 * HEAD_SIZE)


# ---- Ends ----


@pytest.mark.parametrize("place", ["generation_config.json", "config.json", "../generation_config.json"])
def test_stop_tokens_come_from_the_files_beside_the_model(gpt2, tmp_path, place):
    folder, prompt = shutil.copytree(gpt2, tmp_path / "onnx"), [3, 4]
    free = Oracle(folder).greedy(prompt, 20)
    stop = free[7]
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": free[0]}))
    ids = stop if place == "config.json" else [WORDS + 5, stop]
    (folder / place).write_text(json.dumps({"eos_token_id": ids}, indent=2), "utf-8-sig", newline="\r\n")
    assert generated(folder, [prompt], "-n", "20") == [free[: free.index(stop) + 1]]
    assert generated(folder, [prompt], "-n", "20", "--ignore-stop") == [free]
    assert generated(folder, [prompt], "--stop-ids", str(free[2])) == [free[: free.index(free[2]) + 1]]
    assert kiln.generate(folder, prompt, max_tokens=20, stop_tokens=[]) == free


def test_a_request_ends_with_the_context(gpt2, llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "model")
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": POSITIONS}))
    for model in (gpt2, folder):
        prompts = prompts_of(POSITIONS - 3, POSITIONS, 2)
        replies = kiln.generate(model, prompts, max_tokens=10)
        assert replies == [Oracle(model).greedy(*pair) for pair in zip(prompts, (4, 1, 10), strict=True)]
        with pytest.raises(kiln.Error, match="the prompt has 401 tokens, but the model reads at most 400"):
            kiln.generate(model, prompts_of(POSITIONS + 1))


def test_a_slot_that_meets_nan_fails_alone_and_leaves_nothing_behind(tmp_path):
    builder = Llama()
    table = builder.table
    builder.embed = lambda x: Llama.embed(builder, builder.Add(x, builder.Gather(poison, builder.ids)))
    poison = np.zeros_like(table)
    poison[7] = np.nan
    folder = builder.save(tmp_path)
    generator, oracle = kiln.Generator(kiln.Decoder(folder), 2), Oracle(folder)
    generator.add(list(range(8, 40)))
    generator.add([7] * 30)
    first = generator.step()
    assert (first.tokens[1], first.finished, first.running) == (-3, {1: "failed"}, 1)
    generator.add([9])
    steps = [generator.step().tokens for _ in range(3)]
    assert [first.tokens[0], *(tokens[0] for tokens in steps)] == oracle.greedy(list(range(8, 40)), 4)
    assert [tokens[1] for tokens in steps] == oracle.greedy([9], 3)
    assert "prompt 0: the model's logits are not finite" in refusal("generate", folder, "-p", "7")


def test_an_exception_in_the_callback_ends_the_run(gpt2):
    with pytest.raises(ZeroDivisionError):
        kiln.generate(gpt2, [1], on_token=lambda _, token: token / 0)


# ---- Sampling ----


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.0},
        {"temperature": 0.4},
        {"top_k": 5},
        {"top_p": 0.6},
        {"temperature": 2.0, "top_k": 30, "top_p": 0.8},
        {"temperature": 1.5, "top_k": 10**9, "top_p": 1.0},
    ],
)
def test_samples_follow_the_distribution(gpt2, options):
    draws, logits = 6000, Oracle(gpt2).run([1, 2])[0].astype(np.float64)
    order = np.argsort(-logits, kind="stable")[: options.get("top_k")]
    odds = scipy.special.softmax(logits[order] / options.get("temperature", 1))
    odds = odds[: np.searchsorted(odds.cumsum(), options.get("top_p", 1)) + 1]
    expected = draws * odds / odds.sum()
    tokens = np.ravel(kiln.generate(gpt2, [[1, 2]] * draws, max_tokens=1, **options))
    counts = np.bincount(tokens, minlength=WORDS)[order[: len(odds)]]
    assert counts.sum() == draws
    common = max(np.count_nonzero(expected >= 10) - 1, 1)
    pooled = [np.append(x[:common], x[common:].sum()) for x in (counts, expected)]
    assert scipy.stats.chisquare(*pooled).pvalue > 1e-3


def test_a_seed_decides_a_reply_whatever_shares_its_batch(llama):
    decoder, prompts = kiln.Decoder(llama), prompts_of(4, 9, 2)
    options = {"max_tokens": 16, "temperature": 1.5, "top_k": 50, "top_p": 0.95}
    together = kiln.generate(decoder, prompts, seed=40, **options)
    assert together == [kiln.generate(decoder, prompt, seed=40 + i, **options) for i, prompt in enumerate(prompts)]
    assert together != kiln.generate(decoder, prompts, seed=41, **options)
    flags = ("-n", "16", "--temperature", "1.5", "--top-k", "50", "--top-p", "0.95", "--seed", "40")
    assert generated(llama, prompts, *flags) == together


@pytest.mark.parametrize(
    "options", [{"top_k": 1}, {"top_p": 1e-9}, {"temperature": 1e-300}, {"temperature": 0, "top_k": 50}]
)
def test_the_narrowest_sampling_is_greedy(gpt2, options):
    assert kiln.generate(gpt2, [5], max_tokens=20, **options) == Oracle(gpt2).greedy([5], 20)


# ---- Refusals ----


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([[1], []], {}, "prompt 1: the prompt is empty"),
        ([WORDS], {}, "the token 211 is outside the vocabulary of 211"),
        ([-1], {}, "the token -1 is outside"),
        ([1.5], {}, "must be integers"),
        ("text", {}, "must be integers"),
        ([[[1]]], {}, "expected a list of token ids"),
        ([1], {"temperature": -1}, "temperature must be 0 or more"),
        ([1], {"temperature": np.nan}, "temperature must be 0 or more"),
        ([1], {"top_p": 1.5}, "top_p must be"),
        ([1], {"top_p": 0}, "top_p must be"),
        ([1], {"top_k": -1}, "top_k is negative"),
        ([1], {"max_tokens": 0}, "max_tokens must be 1 or more"),
        ([1], {"slots": 513}, "513 slots are past the limit of 512"),
        ([1], {"stop_tokens": [WORDS]}, "stop token 211 is outside"),
        ([1], {"beams": 2}, "unexpected keyword argument 'beams'"),
    ],
)
def test_bad_requests(gpt2, prompts, options, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.generate(gpt2, prompts, **options)


def test_a_full_generator_refuses(gpt2):
    generator = kiln.Generator(kiln.Decoder(gpt2))
    assert generator.step() == ([-1], {}, 0)
    generator.add([1])
    with pytest.raises(kiln.Error, match="every slot is in use"):
        generator.add([1])


@pytest.mark.parametrize("ids", ["", "1,", ",1", "1 2", "-1", "1.5", "[1", "1]", "9" * 30])
def test_bad_prompts_are_wrong_usage(gpt2, ids):
    assert "expected token ids" in refusal("generate", gpt2, "--prompt-ids", ids, status=2)


def test_a_printed_reply_serves_as_a_prompt(gpt2):
    assert run_kiln("generate", gpt2, "-p", " [1, 2]\n", "-n", "3") == run_kiln(
        "generate", gpt2, "-p", "1,2", "-n", "3"
    )


def test_models_that_are_no_decoders(gpt2, tmp_path):
    assert "text-generation-with-past" in refusal("generate", ROOT / "examples" / "encoder.onnx", "-p", "1")
    assert "only an ONNX decoder" in refusal("generate", EXAMPLE, "-p", "1")
    assert "model.onnx" in refusal("generate", tmp_path, "-p", "1")
    folder = shutil.copytree(gpt2, tmp_path / "model")
    (folder / "generation_config.json").write_text('{"eos_token_id": "</s>"}')
    assert "generation_config.json: eos_token_id must be" in refusal("generate", folder, "-p", "1")


@pytest.mark.parametrize("fault", ["drops old positions", "has other new ones"])
def test_a_present_that_is_not_what_attention_read_is_refused(tmp_path, fault):
    builder = Gpt2()
    builder.build()
    if fault == "drops old positions":
        present = builder.Slice(builder.presents[0], [-4], [POSITIONS], [2])
    else:
        past, new = next(node.input for node in builder.nodes if builder.pasts[0] in node.input[:-1])
        present = builder.Concat(past, builder.Neg(new), axis=2)
    onnx.save(builder.model("logits", builder.named(present, "other"), *builder.presents[1:]), tmp_path / "model.onnx")
    assert "does not read and return Concat('past_key_values.0.key', new)" in refusal("generate", tmp_path, "-p", "1")
