"""Published decoders against ONNX Runtime. `make test-models` exports them and runs this."""

from pathlib import Path

import pytest

import kiln
from onnx_decoder import Oracle, prompts_of

DECODERS = ["distilgpt2-optimum", "smollm2-optimum", "distilgpt2-past-script.onnx", "distilgpt2-past-dynamo.onnx"]


@pytest.mark.parametrize("name", DECODERS)
def test_greedy_tokens_are_onnx_runtimes(request, name):
    path = Path(request.config.getoption("--models") or pytest.skip("`make test-models` runs this")) / name
    decoder, oracle = kiln.Decoder(path), Oracle(path)
    prompts = [[464, 3139, 286, 4881, 318], *prompts_of(1, 23, 150, words=40000)]
    options = {"max_tokens": 32, "stop_tokens": []}
    expected = [oracle.greedy(prompt, 32) for prompt in prompts]
    assert [kiln.generate(decoder, prompt, **options) for prompt in prompts] == expected
    assert kiln.generate(decoder, prompts, **options) == expected
    assert kiln.generate(decoder, prompts, slots=3, prefill_chunk=64, **options) == expected
    # One copy of the embedding, and for SmolLM2 two bytes for each of its 135 million weights.
    assert decoder.weight_bytes < (280e6 if "smollm2" in name else 335e6)
