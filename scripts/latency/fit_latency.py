"""Fits the latency model's coefficients to the times that time_nodes.py wrote, and says how well they fit.

    python scripts/latency/fit_latency.py times.jsonl > src/targets/kernel_costs_h100.inc

Needs scipy. `kernels_of` counts a probe's work as src/search/kernel_work.cpp counts a node's.
"""

import argparse
import collections
import itertools
import json
import math
import operator
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize  # type: ignore[import-untyped]

Row = dict[str, Any]
Column = tuple[str, str, str]  # a kernel class, a precision and a term

PRECISIONS = ["tf32", "fp16", "fp32", "fp16_no_tf32"]
TERMS = ["launch", "elements", "spilled", "weights", "multiply_adds", "steps"]
CACHED_BYTES = 16e6

CONVOLUTIONS = ["PointwiseConv", "NarrowConv", "DenseConv", "TransposedConv"]
MATMULS = ["MatVec", "MatMul", "BatchedMatMul", "UnalignedMatMul", "Attention"]
CLASSES = {
    "View": "Reshape",
    "Elementwise": "Relu Sigmoid Tanh Erf Neg Clip HardSigmoid Cast BiasGelu Add Mul Sub Div Max",
    "Broadcast": "Pow QuantizeLinear DequantizeLinear",
    "Movement": "Transpose Concat Split Slice Gather Pad Expand",
    "Resize": "Resize",
    "Scatter": "ScatterND",
    "Reduction": "ReduceSum ReduceMean",
    "RowReduction": "",
    "Extremum": "ReduceMax",
    "Pool": "MaxPool AveragePool",
    "GlobalPool": "GlobalAveragePool GlobalMaxPool",
    "Softmax": "Softmax",
    "LayerNorm": "LayerNormalization SkipLayerNormalization",
    "BatchNorm": "BatchNormalization",
    "InstanceNorm": "InstanceNormalization",
    "Recurrent": "LSTM GRU",
    "Bias": "",
    "DepthwiseConv": "",
} | dict.fromkeys(CONVOLUTIONS + MATMULS, "")


class Kernel(NamedTuple):
    kind: str
    elements: float = 0  # read and written
    weights: float = 0
    multiply_adds: float = 0
    steps: float = 0  # that one thread takes in turn


def padded(size: int, tile: int) -> int:
    return -(-size // tile) * tile


def matmul(batch: int, rows: int, depth: int, columns: int) -> Kernel:
    kind = "MatMul" if batch == 1 else "BatchedMatMul"
    if batch * rows == 1:
        kind = "MatVec"
    elif depth % 8 or columns % 8:
        kind = "UnalignedMatMul"
    weights = depth * columns if batch == 1 else 0
    elements = batch * (rows * depth + depth * columns + rows * columns) - weights
    return Kernel(kind, elements, weights, batch * rows * depth * padded(columns, 32), math.sqrt(depth))


def convolution(op: str, data: list[int], weights: list[int], output: list[int]) -> Kernel:
    window, filters = math.prod(weights[2:]), output[1]
    groups = filters // weights[1] if op == "ConvTranspose" else data[1] // weights[1]
    depth = data[1] // groups
    positions = math.prod(output) // filters
    work = (math.prod(data) + math.prod(output), math.prod(weights))
    if groups > 1 and depth == 1:
        return Kernel("DepthwiseConv", *work, positions * filters * window, window)
    kind = "NarrowConv" if depth <= 16 else "DenseConv"
    if window == 1:
        kind = "PointwiseConv"
    elif op == "ConvTranspose":
        kind = "TransposedConv"
    multiply_adds = positions * groups * padded(filters // groups, 32) * depth * window
    return Kernel(kind, *work, multiply_adds, depth * window if kind == "NarrowConv" else math.sqrt(depth * window))


def kernels_of(row: Row) -> list[Kernel]:
    op, output = row["op"], row["output"]
    shapes = [shape for shape in row["inputs"] if isinstance(shape, list)]
    first, written = math.prod(shapes[0]), math.prod(output) * row["outputs"]
    elements = sum(map(math.prod, shapes)) + written
    bias = [Kernel("Bias", 2 * written)] if len(shapes) > 2 else []
    if op in ("Conv", "ConvTranspose"):
        return [convolution(op, shapes[0], shapes[1], output), *bias]
    if op in ("MatMul", "Gemm"):
        batch, depth = math.prod(shapes[1][:-2]), shapes[0][-1]
        return [matmul(batch, first // depth // batch, depth, output[-1]), *bias]
    if op in ("Attention", "MultiHeadAttention"):
        batch, length, width = output
        core = Kernel("Attention", 4 * written, 0, 2 * written * length)
        return (
            [core]
            if op != "Attention"
            else [core, matmul(1, batch * length, width, 3 * width), Kernel("Elementwise", 6 * written)]
        )
    kind = next(kind for kind, ops in CLASSES.items() if op in ops.split())
    if kind == "View":
        return [Kernel(kind)]
    if kind == "Elementwise" and op != "BiasGelu" and any(1 < math.prod(shape) < written for shape in shapes):
        kind = "Broadcast"
    if kind == "Recurrent":
        (steps, batch, _), (directions, gates, hidden) = shapes[0], row["inputs"][2]["shape"]
        return [Kernel(kind, 0, 0, 2 * steps * batch * directions * gates * hidden, steps * directions)]
    steps = 0.0
    if kind == "Scatter":
        steps = math.prod(shapes[1][1:])
    elif kind == "GlobalPool":
        steps = shapes[0][2] + math.prod(shapes[0][2:]) / 256
    elif kind in ("BatchNorm", "InstanceNorm"):
        steps = first / shapes[0][1]
    elif kind in ("Reduction", "Extremum"):
        steps = math.sqrt(first / written)
        if kind == "Reduction" and written in itertools.accumulate(shapes[0], operator.mul, initial=1):
            kind = "RowReduction"
    return [Kernel(kind, 2 * written if op in ("Gather", "Slice") else elements, steps=steps)]


def fitted_precision(kind: str, precision: str) -> str:
    """The precision whose coefficients a class has in another: use_tf32=0 changes only some."""
    if precision == "fp32" and kind not in CONVOLUTIONS + MATMULS:
        return "tf32"
    return "fp16" if precision == "fp16_no_tf32" and kind not in CONVOLUTIONS else precision


def terms_of(row: Row) -> dict[Column, float]:
    terms: dict[Column, float] = collections.defaultdict(float)
    size = 2 if row["precision"].startswith("fp16") else 4
    for kernel in kernels_of(row):
        amounts = kernel._asdict() | {"launch": 1, "spilled": max(0, kernel.elements - CACHED_BYTES / size)}
        for name in TERMS:
            terms[kernel.kind, fitted_precision(kernel.kind, row["precision"]), name] += amounts[name]
    return terms


def is_host_work(column: Column) -> bool:
    """The host starts each kernel, and each step of a recurrent node is a kernel."""
    kind, _, term = column
    return term == "launch" or (kind, term) == ("Recurrent", "steps")


def solve(terms: list[dict[Column, float]], seconds: np.ndarray) -> tuple[dict[Column, float], np.ndarray]:
    """Coefficients that are not negative, with the least relative error, and the predicted over the measured times."""
    columns = sorted({column for row in terms for column, amount in row.items() if amount > 0})
    matrix = np.array([[row.get(column, 0) for column in columns] for row in terms]) / seconds[:, None]
    scales = matrix.max(axis=0)
    weights = np.ones(len(terms))
    for _ in range(8):  # cuDNN's heuristics pick a very slow kernel now and then, which must not move the rest
        solution = scipy.optimize.nnls(matrix / scales * weights[:, None], weights, maxiter=100_000)[0] / scales
        ratios = matrix @ solution
        weights = (np.log(np.maximum(ratios, 0.1)) ** 2 + 0.1**2) ** -0.25
    return dict(zip(columns, solution, strict=True)), ratios


def fit(rows: list[Row]) -> tuple[dict[Column, float], dict[Column, float], np.ndarray]:
    """The GPU's coefficients, the host's, and the first's ratios. A Reshape has no kernel, so it times the start."""
    start = float(np.median([row["captured"] for row in rows if row["op"] == "Reshape"]))
    gpu_seconds = np.array([max(row["captured"] - start, 1e-9) / row["copies"] for row in rows])
    host_seconds = np.array([(row["uncaptured"] - start) / row["copies"] for row in rows])
    works = np.array([row["op"] != "Reshape" for row in rows])
    gpu, ratios = solve([terms_of(rows[at]) for at in np.flatnonzero(works)], gpu_seconds[works])
    waits = np.flatnonzero(host_seconds > 1.3 * gpu_seconds)  # where the host is the slower, the time is its own
    host_terms = [{key: amount for key, amount in terms_of(rows[at]).items() if is_host_work(key)} for at in waits]
    return gpu, solve(host_terms, host_seconds[waits])[0], ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("times", type=Path, nargs="+")
    rows = [json.loads(line) for path in parser.parse_args().times for line in path.read_text().splitlines()]
    gpu, host, ratios = fit(rows)
    errors = np.exp(np.abs(np.log(ratios))) - 1
    print(f"// Written by scripts/latency/fit_latency.py from {len(rows)} times; do not edit.")
    print(f"// Its median error is {np.median(errors):.0%}, and {np.mean(errors < 0.25):.0%} of them are within 25%.")
    for kind, precision in itertools.product(CLASSES, PRECISIONS):
        if fitted_precision(kind, precision) != precision:
            continue
        if (kind, precision, "launch") not in host:
            sys.exit(f"there are too few times of {kind} in {precision}; run time_nodes.py for longer")
        values = [gpu.get((kind, precision, term), 0) for term in TERMS]
        values += [host.get((kind, precision, term), 0) for term in ("launch", "steps")]
        mode = precision.title().replace("_", "")
        print(f"{{k{kind}, k{mode}, {{{', '.join(f'{value:.3g}' for value in values)}}}}},")


if __name__ == "__main__":
    main()
