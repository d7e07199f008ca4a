"""Continues a text with a decoder that Optimum has exported, and prints the words as they come.

optimum-cli export onnx --model distilbert/distilgpt2 --task text-generation-with-past distilgpt2
python examples/generate_text.py distilgpt2 "The capital of France is"
"""

import argparse
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import kiln

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("text")
parser.add_argument("--max-tokens", type=int, default=64)
parser.add_argument("--temperature", type=float, default=0)
arguments = parser.parse_args()

tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
stream = DecodeStream(skip_special_tokens=True)  # It waits until a character's bytes are all there.


def show(_prompt: int, token: int) -> None:
    print(stream.step(tokenizer, token) or "", end="", flush=True)


prompt = tokenizer.encode(arguments.text).ids
for token in prompt:
    show(0, token)
kiln.generate(
    arguments.folder, prompt, max_tokens=arguments.max_tokens, temperature=arguments.temperature, on_token=show
)
print()
