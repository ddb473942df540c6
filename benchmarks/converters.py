"""The converters that peers.py compares. Each writes a folder's model.onnx in mixed precision.

The peers have their default settings and keep the input and output types. Only halfwise is told the tolerance, since
the others take none. A peer is imported when it is called, so a machine that only measures needs none of them.
"""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import onnx

Converter = Callable[[Path, Path], object]  # from a model's folder to a file
TIME_LIMIT = 1800


def plain_fp16(folder: Path, output: Path) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(folder / "model.onnx"))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(output))  # which sorts the Casts into place


def optimizer(folder: Path, output: Path) -> None:
    """ONNX Runtime's offline fusions for encoders, and then FP16."""
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(folder / "model.onnx"), model_type="bert", opt_level=0, use_gpu=True)
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(output))


def autocast(folder: Path, output: Path) -> None:
    from modelopt.onnx.autocast import convert_to_mixed_precision

    model, samples = str(folder / "model.onnx"), str(folder / "samples")
    onnx.save(convert_to_mixed_precision(model, keep_io_types=True, calibration_data=samples), output)


def halfwise(program: str, *flags: str) -> Converter:
    """It also writes its report, as JSON beside the file."""

    def convert(folder: Path, output: Path) -> None:
        files = [folder / "model.onnx", "--inputs", folder / "samples", "-o", output]
        command = [program, "fix", *files, "--json", output.with_suffix(".json"), "--device", "cpu", *flags]
        subprocess.run(list(map(str, command)), check=False)

    return convert


def run_apart(convert: Converter, folder: Path, output: Path) -> None:
    """In a process of its own, which may crash or hang. What it prints goes to a log beside the file."""

    def work() -> None:
        with output.with_suffix(".log").open("w") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
        convert(folder, output)

    for stale in (output, output.with_suffix(".json")):
        stale.unlink(missing_ok=True)
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join(TIME_LIMIT)
    process.kill()
