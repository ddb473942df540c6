"""Shows how well the CPU predicts the GPU, as a Markdown table.

    python benchmarks/prediction.py FOLDER... [--program build/halfwise] [--atol 0.01]

Each folder holds model.onnx and samples/. For plain FP16 and BF16, a cell has the GPU's RMS error with --exact over the
CPU's: the ratio farthest from 1 among the outputs of 1,000 values or more, and in brackets among the smaller ones. Then
the file from `fix --device cpu` is built into an engine, which is judged, and timed against the FP32 original.
"""

import argparse
import json
import math
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

MANY_VALUES = 1000


class Subject:
    def __init__(self, program: str, folder: Path, atol: float, scratch: Path) -> None:
        self.program, self.folder, self.atol = program, folder, atol
        self.model = folder / "model.onnx"
        self.scratch = Path(tempfile.mkdtemp(dir=scratch))
        self.mixed, self.engine = self.scratch / "mixed.onnx", self.scratch / "mixed.engine"

    def halfwise(self, device: str, *words: object) -> Any:
        report = self.scratch / "report.json"
        command = [self.program, *words, "--inputs", self.folder / "samples", "--device", device, "--json", report]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode > 1:
            raise SystemExit(f"{self.folder.name}: {done.stderr}")
        return json.loads(report.read_text())

    def error_ratios(self, precision: str, sizes: dict[str, int]) -> str:
        cpu, gpu = (
            self.halfwise(device, "compare", self.model, "--precision", precision, "--exact", "--threads", 4)["outputs"]
            for device in ("cpu", "cuda")
        )
        overflows = [any(output["nan"] or output["infinite"] for output in outputs) for outputs in (cpu, gpu)]
        if any(overflows):
            return "NaN or Inf on " + (
                "both" if all(overflows) else "the CPU alone" if overflows[0] else "the GPU alone"
            )
        ratios: dict[bool, list[float]] = {True: [], False: []}
        for ours, theirs in zip(cpu, gpu, strict=True):
            errors = [max(output["rms_error"], 1e-30) for output in (ours, theirs)]
            ratios[sizes[ours["name"]] >= MANY_VALUES].append(errors[1] / errors[0])
        worst = {many: max(found, key=lambda ratio: abs(math.log(ratio))) for many, found in ratios.items() if found}
        return " ".join(f"{ratio:.2f}" if many else f"({ratio:.2f})" for many, ratio in worst.items())

    def accuracy(self) -> list[str]:
        outputs = self.halfwise("cpu", "run", self.model, "--threads", 4)["outputs"]
        sizes = {output["name"]: int(np.prod(output["shape"])) for output in outputs}
        fixed = self.halfwise("cpu", "fix", self.model, "--atol", self.atol, "-o", self.mixed, "--threads", 4)

        ratios = [self.error_ratios(precision, sizes) for precision in ("fp16", "bf16")]
        return [*ratios, f"{fixed['error_over_limit']:.2f}"]

    def speed(self) -> list[str]:
        self.halfwise("cuda", "build", self.mixed, "-o", self.engine)
        fused = self.halfwise("cuda", "compare", self.model, self.engine, "--atol", self.atol)["error_over_limit"]
        wide, mixed = (self.halfwise("cuda", "bench", file)["median_ms"] for file in (self.model, self.engine))
        return [f"{fused:.2f}", f"{wide:.3f} ms", f"{mixed / wide:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--program", default="halfwise")
    parser.add_argument("--atol", type=float, default=0.01)
    args = parser.parse_args()
    print("| Model | FP16 | BF16 | Fixed: error on the CPU | On the GPU | FP32 time | Fixed, over that |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        subjects = [Subject(args.program, folder, args.atol, Path(scratch)) for folder in args.folders]
        with ThreadPoolExecutor(6) as pool:
            rows = list(pool.map(Subject.accuracy, subjects))
        for subject, row in zip(subjects, rows, strict=True):  # timed with the GPU to itself
            print("| " + " | ".join([subject.folder.name, *row, *subject.speed()]) + " |", flush=True)


if __name__ == "__main__":
    main()
