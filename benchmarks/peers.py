"""Converts models with halfwise and with its peers, judges every file alike, and prints Markdown tables.

    pip install nvidia-modelopt onnx-graphsurgeon onnxconverter-common onnxruntime onnxscript onnxslim polygraphy lief
    python benchmarks/peers.py FOLDER... [--program build/halfwise] [--atol 0.01]

Each folder holds model.onnx and samples/. The peers have their default settings and keep the input and output types.
AutoCast gets the samples as calibration data. Only halfwise is told the tolerance, since the others take none.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import modelopt.onnx.autocast
import onnx
import onnxconverter_common.float16
import onnxruntime.transformers.onnx_model

JUDGE = Path(__file__).parents[1] / "tests/python/strict_check.py"
TIME_LIMIT = 600

Converter = Callable[[Path, Path], object]  # from a model's folder to a file


@dataclass
class Result:
    seconds: float
    problem: str = ""
    error: float = 0
    half_macs: float = 0
    half_elements: float = 0
    casts: int = 0

    def passed(self) -> bool:
        return not self.problem and self.error <= 1

    def __str__(self) -> str:
        if self.problem:
            return self.problem
        verdict = "**pass**" if self.passed() else f"{self.error:.3g}x" if self.error < float("inf") else "NaN or Inf"
        return f"{verdict}; {self.half_macs:.2f}, {self.half_elements:.2f}; {self.casts}; {self.seconds:.1f} s"


def autocast(folder: Path, output: Path) -> None:
    mixed = modelopt.onnx.autocast.convert_to_mixed_precision(
        str(folder / "model.onnx"), keep_io_types=True, calibration_data=str(folder / "samples")
    )
    onnx.save(mixed, output)


def onnxconverter(folder: Path, output: Path) -> None:
    model = onnx.load(folder / "model.onnx")
    onnx.save(onnxconverter_common.float16.convert_float_to_float16(model, keep_io_types=True), output)


def onnxruntime_float16(folder: Path, output: Path) -> None:
    model = onnxruntime.transformers.onnx_model.OnnxModel(onnx.load(folder / "model.onnx"))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(output))  # which sorts the Casts into place


def halfwise(program: str, atol: float) -> Converter:
    flags = ["--atol", str(atol), "--device", "cpu"]
    return lambda folder, output: subprocess.run(
        [program, "fix", folder / "model.onnx", "--inputs", folder / "samples", "-o", output, *flags], check=True
    )


def timed(convert: Converter, folder: Path, output: Path) -> float | None:
    """Seconds, without Python's imports; None if the converter fails. A process of its own may crash or hang."""

    def work(pipe: Connection) -> None:
        quiet = os.open(os.devnull, os.O_WRONLY)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(quiet, stream.fileno())
        start = time.perf_counter()
        convert(folder, output)
        pipe.send(time.perf_counter() - start)

    receiver, sender = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=work, args=(sender,))
    process.start()
    process.join(TIME_LIMIT)
    process.kill()
    return float(receiver.recv()) if receiver.poll() else None


def measure(convert: Converter, folder: Path, atol: float) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "mixed.onnx"
        seconds = timed(convert, folder, output)
        if seconds is None:
            return Result(0, "stops with an error")
        command = [sys.executable, JUDGE, folder / "model.onnx", output, folder / "samples", "--atol", atol]
        verdict = json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=False).stdout)
    if "invalid" in verdict:
        return Result(seconds, "invalid model")
    return Result(seconds, "", *(verdict[key] for key in ("error_over_limit", "half_macs", "half_elements", "casts")))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--program", default="halfwise")
    parser.add_argument("--atol", type=float, default=0.01)
    args = parser.parse_args()
    tools = {
        "halfwise": halfwise(args.program, args.atol),
        "AutoCast": autocast,
        "onnxconverter-common": onnxconverter,
        "ONNX Runtime": onnxruntime_float16,
    }
    print("Each cell: a pass, or the worst error over the limit; `half_macs`, `half_elements`; Casts; time.\n")
    print_row("Model", *tools)
    print("|---" * (len(tools) + 1) + "|")
    rows = []
    for folder in args.folders:
        rows.append([measure(convert, folder, args.atol) for convert in tools.values()])
        print_row(folder.name, *rows[-1])
    print_row("Passes", *(f"{sum(map(Result.passed, column))} of {len(rows)}" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
