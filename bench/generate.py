"""Times prefill and decode beside ONNX Runtime with I/O binding, llama.cpp and the speed of reading the weights."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from machine import BUILD

sys.path.insert(0, str(BUILD / "python"))
import kiln

THREADS = len(os.sched_getaffinity(0))
SETTLING_SECONDS = 0.2  # For one system's threads to stop spinning before the next is timed.
Tokens = NDArray[np.int64]


@dataclass
class Run:
    tokens: list[list[int]]  # By step, then by slot.
    prefill: float  # Seconds.
    steps: list[float]


def run_kiln(decoder: kiln.Decoder, prompts: Tokens, steps: int) -> Run:
    generator, tokens, times = kiln.Generator(decoder, len(prompts)), [], [time.perf_counter()]
    for prompt in prompts:
        generator.add(prompt, max_tokens=steps + 1, stop_tokens=[])
    for _ in range(steps + 1):
        tokens.append(generator.step().tokens)
        times.append(time.perf_counter())
    return Run(tokens, times[1] - times[0], np.diff(times[1:]).tolist())


def run_onnx_runtime(session: onnxruntime.InferenceSession, prompts: Tokens, steps: int) -> Run:
    """Each step's presents are bound as the next one's pasts, so nothing is copied outside the model."""
    shapes = {port.name: port.shape for port in session.get_inputs() if port.name.startswith("past")}
    outputs = [port.name for port in session.get_outputs()]
    empty = (np.zeros((len(prompts), shape[1], 0, shape[3]), np.float32) for shape in shapes.values())
    pasts = [onnxruntime.OrtValue.ortvalue_from_numpy(x) for x in empty]
    ids, total, tokens, times = prompts, 0, [], [time.perf_counter()]
    for _ in range(steps + 1):
        total += ids.shape[1]
        mask = np.ones((len(ids), total), np.int64)
        positions = np.tile(np.arange(total - ids.shape[1], total), (len(ids), 1))
        binding = session.io_binding()
        for name, array in (("input_ids", ids), ("attention_mask", mask), ("position_ids", positions)):
            binding.bind_cpu_input(name, array)
        for name, past in zip(shapes, pasts, strict=True):
            binding.bind_ortvalue_input(name, past)
        for name in outputs:
            binding.bind_output(name)
        session.run_with_iobinding(binding)
        logits, *pasts = binding.get_outputs()
        ids = logits.numpy()[:, -1:].argmax(-1)
        tokens.append(ids[:, 0].tolist())
        times.append(time.perf_counter())
    return Run(tokens, times[1] - times[0], np.diff(times[1:]).tolist())


def run_llama_cpp(program: str, folder: Path, length: int, steps: int) -> tuple[float, float]:
    """Tokens per second in prefill and in decode, each in the faster of the 16-bit formats."""

    def rate(*options: object) -> float:
        models = ",".join(map(str, folder.glob("*.gguf")))
        command = map(str, (program, "-m", models, "-t", THREADS, "-r", 2, "-o", "json", *options))
        printed = subprocess.check_output(list(command), stderr=subprocess.DEVNULL)
        return max(float(result["avg_ts"]) for result in json.loads(printed))

    return rate("-p", length, "-n", 0), rate("-p", 0, "-n", steps, "-d", length)


@kiln.jit
def row_sums(rows: NDArray[np.float32]) -> Any:
    return rows.sum(axis=1)


def reading_speed(rows: NDArray[np.float32]) -> float:
    """Bytes each second in the best of several passes of a plain sum."""
    return rows.nbytes / min(timeit.repeat(lambda: row_sums(rows), number=1, repeat=10))


def report(folder: Path, arguments: argparse.Namespace) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    decoder, steps = kiln.Decoder(folder, threads=THREADS), arguments.steps
    rows = np.ones((decoder.weight_bytes >> 16, 1 << 14), np.float32)
    print(f"\n{folder.name}: {decoder.weight_bytes / 1e6:.0f} MB of weights\n")
    print("| Slots | Prompt | Phase | Kiln | ONNX Runtime | Ratio | llama.cpp | Limit |")
    print("|--:|--:|---|--:|--:|--:|--:|--:|")
    for case in arguments.cases.split(","):
        slots, length = map(int, case.split("x"))
        prompts = np.random.default_rng(0).integers(0, decoder.vocabulary, (slots, length))
        ours, theirs, speeds = [], [], []
        for _ in range(arguments.rounds):
            time.sleep(SETTLING_SECONDS)
            speeds.append(reading_speed(rows))
            ours.append(run_kiln(decoder, prompts, steps))
            theirs.append(run_onnx_runtime(session, prompts, steps))
        if ours[0].tokens != theirs[0].tokens:
            print(f"{case}: the tokens differ", file=sys.stderr)
        prefill = [slots * length / statistics.median(run.prefill for run in runs) for runs in (ours, theirs)]
        decode = [slots / statistics.median(t for run in runs for t in run.steps) for runs in (ours, theirs)]
        llama = run_llama_cpp(arguments.llama, folder, length, steps) if arguments.llama and slots == 1 else (0, 0)
        read_bytes = decoder.weight_bytes + slots * (length + steps / 2) * decoder.bytes_per_token
        limits = (0, slots * statistics.median(speeds) / read_bytes)
        for phase, (a, b), *others in zip(("prefill", "decode"), (prefill, decode), llama, limits, strict=True):
            cells = [
                slots,
                length,
                phase,
                f"{a:.0f}",
                f"{b:.0f}",
                f"{a / b:.2f}\u00d7",
                *(round(x) or "" for x in others),
            ]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="as scripts/export_decoders.py writes them")
    parser.add_argument("--cases", default="1x32,1x512,8x128", help="slots and the length of each prompt")
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--llama", default=shutil.which("llama-bench"), help="the path of llama-bench")
    arguments = parser.parse_args()
    print(f"Tokens per second, on {THREADS} threads")
    for folder in arguments.folders:
        report(folder, arguments)


if __name__ == "__main__":
    main()
