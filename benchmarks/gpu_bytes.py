"""Times halfwise's INT8 and FP8 engines against its own FP16 ones, on one GPU, and prints a Markdown table.

    python benchmarks/gpu_bytes.py [--program build/halfwise] [--rows roberta:32:fp8] [--folder KEEP]

The models are those of gpu.py, with generated weights. Each 8-bit file is what `fix --target halfwise` writes for a
loose metric. The errors are the RMS difference from FP32 in the largest output, as `compare` gives it for the engine
on the GPU, and for the file on the CPU.
"""

import argparse
import json
import multiprocessing
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from gpu import export

ROWS = ["roberta:32:fp8", "vit_base_patch16_224:32:fp8", "resnet50:32:int8"]
METRIC = ("--metric", "cosine=0.9")


def halfwise(program: str, folder: Path, *words: str, device: str = "cuda") -> Any:
    command = [program, *words, "--inputs", "sample.npz", "--device", device, "--json", "report.json"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "report.json").read_text())


def rms_error(report: Any) -> float:
    return float(max(report["outputs"], key=lambda output: output["elements"])["rms_error"])


def prepare(program: str, row: str, folder: Path) -> tuple[float, float]:
    """Writes the 8-bit file. Returns its share of 8-bit multiply-adds, and its error on the CPU."""
    model, _, precision = row.rpartition(":")
    export(model, folder)
    words = ("--precision", precision, "--target", "halfwise", "--gpu", "h100", "--threads", "5", *METRIC)
    fixed = halfwise(program, folder, "fix", "model.onnx", *words, "-o", "bytes.onnx")
    emulated = halfwise(program, folder, "compare", "model.onnx", "bytes.onnx", "--threads", "5", *METRIC, device="cpu")
    return fixed["byte_macs"], rms_error(emulated)


def measure(program: str, folder: Path, share: float, predicted: float) -> list[str]:
    halfwise(program, folder, "build", "model.onnx", "--precision", "fp16", "-o", "half.engine")
    halfwise(program, folder, "build", "bytes.onnx", "-o", "bytes.engine")
    half, byte = (halfwise(program, folder, "bench", name)["median_ms"] for name in ("half.engine", "bytes.engine"))
    error = rms_error(halfwise(program, folder, "compare", "model.onnx", "bytes.engine", *METRIC))
    return [f"{share:.2f}", f"{half:.3f} ms", f"{byte:.3f} ms", f"{half / byte:.2f}", f"{error / predicted:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--program", default="halfwise")
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="MODEL:BATCH:PRECISION")
    parser.add_argument("--folder", type=Path, help="where to keep the files")
    args = parser.parse_args()
    program = str(Path(args.program).resolve()) if Path(args.program).is_file() else args.program
    with tempfile.TemporaryDirectory() as scratch, multiprocessing.get_context("spawn").Pool(len(args.rows)) as pool:
        jobs = [(program, row, (args.folder or Path(scratch)) / str(index)) for index, row in enumerate(args.rows)]
        prepared = pool.starmap(prepare, jobs)
        print("| Model | Batch | Type | `byte_macs` | FP16 | 8 bits | Times faster | Error, over the CPU's |")
        print("|---" * 8 + "|")
        for (_, row, folder), found in zip(jobs, prepared, strict=True):
            print("| " + " | ".join([*row.split(":"), *measure(program, folder, *found)]) + " |", flush=True)


if __name__ == "__main__":
    main()
