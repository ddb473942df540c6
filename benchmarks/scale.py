"""Shows how the time and the memory of `fix` grow with weights, samples and nodes, on generated models.

    python benchmarks/scale.py [weights] [samples] [nodes] [--program build/halfwise] [--scratch DIR] [--atol X]

Memory is the peak resident set, mapped weights included. The first needs 5 GB of disk.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

RANDOM = np.random.default_rng(0)


def write_model(folder: Path, blocks: int, width: int) -> int:
    """Residual blocks of five nodes. Returns the bytes of the weights."""
    nodes, weights, x = [], [], "x"
    with (folder / "weights").open("wb") as file:
        for block in range(blocks):
            for name, shape, scale in (("w", [width, width], (width * blocks) ** -0.5), ("b", [width], 0.01)):
                weight = TensorProto(name=f"{name}{block}", dims=shape, data_type=1, data_location=TensorProto.EXTERNAL)
                data = (RANDOM.standard_normal(shape, np.float32) * np.float32(scale)).tobytes()
                for key, value in (("location", "weights"), ("offset", file.tell()), ("length", len(data))):
                    weight.external_data.add(key=key, value=str(value))
                file.write(data)
                weights.append(weight)
            h, z, s, t, y = (f"{name}{block}" for name in "hzsty")
            steps = [("MatMul", [x, f"w{block}"], h), ("Add", [h, f"b{block}"], z), ("Sigmoid", [z], s)]
            steps += [("Mul", [z, s], t), ("Add", [x, t], y)]
            nodes += [helper.make_node(op, inputs, [output]) for op, inputs, output in steps]
            x = y
        size = file.tell()
    first, last = ([helper.make_tensor_value_info(name, 1, ["rows", width])] for name in ("x", x))
    graph = helper.make_graph(nodes, "scale", first, last, weights)
    onnx.save(
        helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx"
    )
    return size


class Cost(NamedTuple):
    seconds: float
    peak: float
    weights: int  # bytes, as the peak is
    trials: int


def measure(args: argparse.Namespace, blocks: int, width: int, samples: int, rows: int) -> Cost:
    """Of a `fix` that plain FP16 would miss."""
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        folder = Path(scratch)
        size = write_model(folder, blocks, width)
        for index in range(samples):
            np.savez(folder / f"{index}.npz", x=RANDOM.standard_normal((rows, width), np.float32))
        words = [args.program, "fix", folder / "model.onnx", "--inputs", folder, "--device", "cpu"]
        words += ["--atol", args.atol, "--json", folder / "report"]
        start = time.perf_counter()
        with (folder / "log").open("w") as log:
            process = subprocess.Popen([*map(str, words), "-o", folder / "mixed.onnx"], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit((folder / "log").read_text())
        seconds = time.perf_counter() - start
        return Cost(
            seconds, usage.ru_maxrss * 1024.0, size, json.loads((folder / "report").read_text())["plan"]["trials"]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["weights", "samples", "nodes"])
    parser.add_argument("--program", default="halfwise")
    parser.add_argument("--scratch", type=Path)
    parser.add_argument("--atol", default="0.004")
    args = parser.parse_args()
    if "weights" in args.parts:
        seconds, peak, size, _ = measure(args, 45, 4096, 5, 16)
        print(f"{size / 1e9:.1f} GB of weights: {seconds:.0f} s, a peak of {peak / size:.2f} times that", flush=True)
    pairs = {"samples": ((24, 1024, 5, 64), (24, 1024, 50, 64)), "nodes": ((1000, 32, 5, 16), (10000, 32, 5, 16))}
    for name, pair in pairs.items():
        if name in args.parts:
            few, many = (measure(args, *sizes) for sizes in pair)
            print(
                f"Ten times the {name}: {many.seconds / few.seconds:.1f} times the time ({many.seconds:.0f} s), "
                f"{many.peak / few.peak:.2f} times the memory ({many.peak / 1e6:.0f} MB), "
                f"{many.trials} trials against {few.trials}",
                flush=True,
            )


if __name__ == "__main__":
    main()
