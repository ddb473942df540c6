"""Times halfwise on the CPU against ONNX Runtime with all its optimizations, and prints a Markdown table.

    python benchmarks/cpu.py FOLDER... [--program build/halfwise] [--threads 2]

Each folder holds model.onnx and samples/, of which the first is used. A time is the median of a second of runs. The two
sides take turns for several rounds, and each counts with its best round.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

MODES = {"FP32": [], "FP16": ["--precision", "fp16"], "FP16 sums": ["--precision", "fp16", "--accumulate", "fp16"]}


def onnxruntime_milliseconds(model: Path, sample: Path, threads: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = dict(np.load(sample))
    for budget in (200, 1000):  # as `halfwise bench` does it
        times: list[float] = []
        while len(times) < 5 or sum(times) < budget:
            start = time.perf_counter()
            session.run(None, feed)
            times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def halfwise_milliseconds(program: str, model: Path, sample: Path, threads: int, flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.json"
        words = [program, "bench", model, "--inputs", sample, "--device", "cpu", "--threads", threads, "--json", report]
        subprocess.run([*map(str, words), *flags], check=True, capture_output=True)
        return float(json.loads(report.read_text())["median_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--program", default="halfwise")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| Model | ONNX Runtime | halfwise, FP32 | Over ONNX Runtime | FP16, over FP32 | FP16 sums, over FP32 |")
    print("|---" * 6 + "|")
    ratios = []
    for folder in args.folders:
        job = (folder / "model.onnx", min((folder / "samples").glob("*.npz")), args.threads)
        rounds = [
            [onnxruntime_milliseconds(*job), *(halfwise_milliseconds(args.program, *job, f) for f in MODES.values())]
            for _ in range(args.rounds)
        ]
        theirs, ours, half, sums = np.min(rounds, axis=0)
        ratios.append(ours / theirs)
        cells = [f"{theirs:.2f} ms", f"{ours:.2f} ms", *(f"{r:.2f}" for r in (ratios[-1], half / ours, sums / ours))]
        print("| " + " | ".join([folder.name, *cells]) + " |", flush=True)
    print(f"\nThe geometric mean over ONNX Runtime is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
