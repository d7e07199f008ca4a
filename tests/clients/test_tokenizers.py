"""The example that puts Hugging Face's tokenizers around kiln.generate."""

import json
import os
import subprocess

from kiln_ctypes import BUILD_DIR, ROOT
from onnx_decoder import WORDS, Llama, Oracle


def test_the_example_prints_text(client_python, tmp_path):
    folder = Llama().save(tmp_path)
    words = {"type": "WordLevel", "vocab": {f"w{i}": i for i in range(WORDS)}, "unk_token": "w0"}
    (folder / "tokenizer.json").write_text(json.dumps({"model": words, "pre_tokenizer": {"type": "Whitespace"}}))
    command = [client_python, ROOT / "examples" / "generate_text.py", folder, "w5 w17", "--max-tokens", "6"]
    shown = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": BUILD_DIR / "python"})
    assert shown.split() == [f"w{i}" for i in [5, 17, *Oracle(folder).greedy([5, 17], 6)]]
