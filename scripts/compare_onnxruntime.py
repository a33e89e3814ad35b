# SPDX-License-Identifier: Apache-2.0
"""Times an int8 pack against ONNX Runtime's int8 of the same graph, in turns.

    compare_onnxruntime.py MODEL.pt2 PACK [--threads N] [--rounds N]

It needs torch, onnx, onnxruntime, safetensors and scipy. The peer is quantised statically, by
channel, in each of its two activation types, and its faster one counts.
"""

import argparse
import json
import math
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnxruntime import quantization
from safetensors.torch import save_file
from scipy import stats

PROGRAM = Path(__file__).resolve().parents[1] / "build/bin/plangate"
RUNS = 30


class Samples:
    def __init__(self, shape: list[int]) -> None:
        self.left = [{"input": torch.randn(shape).numpy()} for _ in range(4)]

    def get_next(self) -> Any:
        return self.left.pop() if self.left else None


def peer_models(graph: Path, sample: Any, folder: Path) -> list[Path]:
    program = torch.export.load(graph)
    exported, keywords = program.module(), list(program.example_inputs[1])
    exported.train = lambda *_: exported  # An exported module refuses to change its mode.

    def forward(self: Any, x: Any) -> Any:
        return self.inner(**{keywords[0]: x}) if keywords else self.inner(x)

    module = type("Positional", (torch.nn.Module,), {"forward": forward})()
    module.inner = exported
    torch.onnx.export(module, (sample,), folder / "plain.onnx", input_names=["input"], dynamo=False)
    quantization.quant_pre_process(folder / "plain.onnx", folder / "fused.onnx", True)
    models = []
    for kind in (quantization.QuantType.QUInt8, quantization.QuantType.QInt8):
        models.append(folder / f"{kind}.onnx")
        samples = Samples(list(sample.shape))
        options = {"per_channel": True, "activation_type": kind}
        quantization.quantize_static(folder / "fused.onnx", models[-1], samples, **options)
    return models


def peer_milliseconds(model: Path, sample: Any, threads: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    times = []
    for _ in range(RUNS + 1):
        start = time.perf_counter()
        session.run(None, {"input": sample.numpy()})
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    given = parser.parse_args()

    def plangate(*words: object) -> Any:
        command = [str(word) for word in (PROGRAM, *words, "--json")]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    sample = torch.randn(plangate("plan", given.pack)["components"][0]["inputs"][0]["shape"])
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "input"
        save_file({"input": sample}, file)
        models = peer_models(given.graph, sample, Path(scratch))
        for _ in range(given.rounds):
            result = plangate("infer", given.pack, "-i", file, "-r", RUNS, "-t", given.threads)
            ours.append(result["timing"]["milliseconds"])
            theirs.append(min(peer_milliseconds(each, sample, given.threads) for each in models))
    logs = [math.log(peer / own) for own, peer in zip(ours, theirs, strict=True)]
    low, high = stats.t.interval(0.95, len(logs) - 1, statistics.mean(logs), stats.sem(logs))
    print(
        f"plangate {statistics.median(ours):.1f} ms, ONNX Runtime {onnxruntime.__version__} "
        f"{statistics.median(theirs):.1f} ms: {math.exp(statistics.mean(logs)):.2f} of its speed "
        f"({math.exp(low):.2f} to {math.exp(high):.2f} at 95%, "
        f"over {given.rounds} rounds; measured)"
    )


if __name__ == "__main__":
    main()
