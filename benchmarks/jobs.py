"""Times `fix` and `explain` against ONNX Runtime in the same run, and prints a Markdown table.

    python benchmarks/jobs.py FOLDER... [--program build/halfwise] [--atol 0.01]

Each folder holds model.onnx, samples/ and, if there are any, unseen/. Times are also given in FP32 passes over the
samples: ONNX Runtime's, with all its optimizations, and halfwise's own. Needs GNU time.
"""

import argparse
import json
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
    # A child of this process would start with this process's peak, so GNU time stands between.
    done = subprocess.run(["time", "--format=%M", *map(str, command)], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024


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


def own_pass(program: str, folder: Path, repeats: int, scratch: Path) -> float:
    """What each further pass over the samples adds to a run, which leaves out loading the model."""
    many = scratch / "many"
    many.mkdir()
    for file in (folder / "samples").glob("*.npz"):
        for copy in range(repeats + 1):
            (many / f"{copy}_{file.name}").symlink_to(file.resolve())
    run: list[object] = [program, "run", folder / "model.onnx", "--device", "cpu", "--inputs"]
    once, more = (min(measure([*run, inputs])[0] for _ in range(2)) for inputs in (folder / "samples", many))
    return (more - once) / repeats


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
    peer = onnxruntime_pass(folder)
    own = own_pass(program, folder, max(1, round(0.3 / peer)), scratch)
    figures = [f"{verdict[key]:.2f}" for key in ("half_macs", "half_elements", "error_over_limit")]
    times = [f"{seconds:.1f} s, {seconds / peer:.0f}x, {peak:.0f} MiB" for seconds, peak in costs]
    return [folder.name, f"{peer:.3f} s", f"{own:.3f} s", *figures, unseen, *times]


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
