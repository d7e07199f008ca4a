"""Exports decoders with Optimum, for `make test-models`, and as 16-bit GGUF files, for llama.cpp's benchmark.

Usage: export_decoders.py FOLDER. A model that is already there is left alone.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import transformers
from optimum.exporters.onnx import main_export

MODELS = {"distilgpt2": "distilbert/distilgpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
KINDS = {"f16": gguf.GGMLQuantizationType.F16, "bf16": gguf.GGMLQuantizationType.BF16}


def tensors_of(model: Any, architecture: Any) -> Iterator[tuple[str, Any]]:
    """With llama.cpp's names and layouts. The tied embedding comes once."""
    config = model.config
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        array = parameter.detach().float().numpy()
        if config.model_type == "gpt2" and ".c_" in name:
            array = array.T
        if "q_proj" in name or "k_proj" in name:  # It rotates neighbours, not halves.
            halves = array.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            array = halves.swapaxes(1, 2).reshape(array.shape)
        yield names.get_name(name, try_suffixes=(".weight", ".bias")), array.copy(order="C")


def write_gguf(model: Any, path: Path, kind: Any) -> None:
    """It has no tokenizer, which llama-bench does not need."""
    config = model.config
    is_llama = config.model_type == "llama"
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_feed_forward_length(config.intermediate_size if is_llama else 4 * config.hidden_size)
    if is_llama:
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_theta)
    else:
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    for name, array in tensors_of(model, gguf.MODEL_ARCH.LLAMA if is_llama else gguf.MODEL_ARCH.GPT2):
        stored = kind if array.ndim == 2 and "position" not in name else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(array, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parent = Path(sys.argv[1])
    parent.mkdir(parents=True, exist_ok=True)
    for name, source in MODELS.items():
        folder = parent / f"{name}-optimum"
        with tempfile.TemporaryDirectory(dir=parent) as staging:
            draft = Path(staging) / "draft"
            if not folder.exists():
                main_export(source, draft, task="text-generation-with-past", dtype="fp32")
                draft.rename(folder)
            for label, kind in KINDS.items():
                if not (folder / f"{label}.gguf").exists():
                    write_gguf(transformers.AutoModelForCausalLM.from_pretrained(source), draft, kind)
                    draft.rename(folder / f"{label}.gguf")


if __name__ == "__main__":
    main()
