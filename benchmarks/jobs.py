"""Times `fix` and `explain` against ONNX Runtime in the same run, and prints a Markdown table.

    python benchmarks/jobs.py FOLDER... [--program build/halfwise] [--atol 0.01]

Each folder holds model.onnx, samples/ and, if there are any, unseen/. Times are also given in FP32 passes over the
samples: ONNX Runtime's, with all its optimizations, and halfwise's own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

JUDGE = Path(__file__).parents[1] / "tests/python/strict_check.py"
COLUMNS = [
    "Model",
    "ORT pass",
    "Own pass",
    "`half_macs`",
    "`half_elements`",
    "Error, samples",
    "Error, unseen",
    "`fix`",
    "`explain`",
]


def measure(command: list[object]) -> tuple[float, float]:
    """Seconds and peak MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def onnxruntime_pass(folder: Path) -> float:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    feeds = [dict(np.load(file)) for file in sorted((folder / "samples").glob("*.npz"))]
    session.run(None, feeds[0])
    start = time.perf_counter()
    for feed in feeds:
        session.run(None, feed)
    return time.perf_counter() - start


def own_pass(program: str, folder: Path, scratch: Path) -> float:
    """What running every sample twice takes beyond running it once, which leaves out loading the model."""
    twice = scratch / "twice"
    twice.mkdir()
    for file in (folder / "samples").glob("*.npz"):
        for copy in "ab":
            (twice / f"{copy}{file.name}").symlink_to(file.resolve())
    run: list[object] = [program, "run", folder / "model.onnx", "--device", "cpu", "--inputs"]
    once, both = (min(measure([*run, inputs])[0] for _ in range(2)) for inputs in (folder / "samples", twice))
    return both - once


def row(program: str, folder: Path, atol: float, scratch: Path) -> list[str]:
    model, mixed = folder / "model.onnx", scratch / "mixed.onnx"
    job: list[object] = [model, "--inputs", folder / "samples", "--atol", atol, "--device", "cpu"]
    costs = [measure([program, "fix", *job, "-o", mixed]), measure([program, "explain", *job])]

    def judge(samples: Path) -> dict[str, float]:
        command = map(str, [sys.executable, JUDGE, model, mixed, samples, "--atol", atol])
        verdict: dict[str, float] = json.loads(subprocess.run(list(command), capture_output=True, check=False).stdout)
        return verdict

    verdict = judge(folder / "samples")
    unseen = f"{judge(folder / 'unseen')['error_over_limit']:.2f}" if (folder / "unseen").exists() else ""
    peer, own = onnxruntime_pass(folder), own_pass(program, folder, scratch)
    figures = [f"{verdict[key]:.2f}" for key in ("half_macs", "half_elements", "error_over_limit")]
    times = [f"{seconds:.1f} s, {seconds / peer:.0f}x, {peak:.0f} MiB" for seconds, peak in costs]
    return [folder.name, f"{peer:.3f} s", f"{own:.2f} s", *figures, unseen, *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--program", default="halfwise")
    parser.add_argument("--atol", type=float, default=0.01)
    args = parser.parse_args()
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for folder in args.folders:
        with tempfile.TemporaryDirectory() as scratch:
            print("| " + " | ".join(row(args.program, folder, args.atol, Path(scratch))) + " |", flush=True)


if __name__ == "__main__":
    main()
