"""Holds `halfwise fix --precision int8` against ONNX Runtime's static calibrators, and prints a Markdown table.

    python benchmarks/quantization.py FOLDER[:PATTERN=ATOL]... [--program build/halfwise]

Each folder holds model.onnx, samples/ and unseen/. Every output must keep a cosine of 0.99 on every sample, except that
those that match PATTERN must stay within ATOL. ONNX Runtime quantizes the same products as halfwise did, from the same
samples, with a weight scale for each channel. It then runs every file on unseen/ with its optimizations off. An error
is the RMS difference from FP32, over the RMS of FP32's values, as a mean over the outputs.
"""

import argparse
import contextlib
import fnmatch
import io
import json
import logging
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

PRODUCTS = ["Conv", "ConvTranspose", "Gemm", "MatMul"]
COSINE = 0.99
Feed = dict[str, np.ndarray]
Outputs = list[list[np.ndarray]]


class Reader:
    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def load(folder: Path) -> list[Feed]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]


def run(model: Path, feeds: list[Feed]) -> Outputs:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return [[output.astype(float).ravel() for output in session.run(None, feed)] for feed in feeds]


def error(outputs: Outputs, exact: Outputs) -> float:
    joined = [[np.concatenate(column) for column in zip(*rows, strict=True)] for rows in (outputs, exact)]
    return float(np.mean([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(*joined, strict=True)]))


def worst(outputs: Outputs, exact: Outputs, atols: list[float | None]) -> str:
    """The least cosine, and the largest difference in the outputs that have a tolerance."""
    triples = [triple for rows in zip(outputs, exact, strict=True) for triple in zip(*rows, atols, strict=True)]
    cosine = np.min([a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b, atol in triples if atol is None])
    gaps = [(np.abs(a - b).max(), atol) for a, b, atol in triples if atol is not None]
    passed = cosine >= COSINE and all(gap <= atol for gap, atol in gaps)
    return f"{'met' if passed else 'MISSED'}: {cosine:.4f}" + (f"; {max(gaps)[0]:.3f}" if gaps else "")


def padded(feeds: list[Feed]) -> list[Feed]:
    """ONNX Runtime's histograms need one shape, so shorter inputs are repeated up to the longest."""
    shapes = {name: np.max([feed[name].shape for feed in feeds], axis=0) for name in feeds[0]}
    return [
        {name: np.pad(x, [(0, n) for n in shapes[name] - x.shape], mode="wrap") for name, x in feed.items()}
        for feed in feeds
    ]


def peer_file(model: Path, feeds: list[Feed], nodes: list[str], method: str, symmetric: bool, output: Path) -> Path:
    # Like halfwise, it quantizes what the products read, and neither their results nor their biases.
    extra = {"ActivationSymmetric": symmetric, "OpTypesToExcludeOutputQuantization": PRODUCTS, "QuantizeBias": False}
    with contextlib.redirect_stdout(io.StringIO()):
        quantization.quantize_static(
            model,
            output,
            Reader(feeds if method == "MinMax" else padded(feeds)),
            op_types_to_quantize=PRODUCTS,
            nodes_to_quantize=nodes,
            per_channel=True,
            calibrate_method=getattr(quantization.CalibrationMethod, method),
            extra_options=extra,
        )
    return output


def named_copy(source: Path, target: Path) -> Path:
    """With a name for every node, and an opset that has scales by channel."""
    model = onnx.load(source)
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"node{index}"
    if max(opset.version for opset in model.opset_import if not opset.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
        model.ir_version = max(model.ir_version, 7)
    onnx.save(model, target)
    return target


def fix(program: str, model: Path, samples: Path, metric: list[str], scratch: Path) -> tuple[Any, list[str]]:
    """The report, and the names of the products that are 8-bit."""
    words = [program, "fix", model, "--inputs", samples, "--precision", "int8", *metric, "--device", "cpu"]
    files = ["-o", scratch / "ours.onnx", "--json", scratch / "report.json", "--save-plan", scratch / "plan.json"]
    subprocess.run(list(map(str, [*words, *files])), check=True, capture_output=True)
    report, plan = (json.loads((scratch / name).read_text()) for name in ("report.json", "plan.json"))
    return report, [node["node"] for node in plan["nodes"] if node["precision"] == "int8" and node["op"] in PRODUCTS]


def row(program: str, folder: Path, exception: str, scratch: Path) -> list[str]:
    model = named_copy(folder / "model.onnx", scratch / "model.onnx")
    samples, unseen = load(folder / "samples"), load(folder / "unseen")
    pattern, _, limit = exception.partition("=")
    names = [output.name for output in onnx.load(model).graph.output]
    atols = [float(limit) if fnmatch.fnmatch(name, pattern) else None for name in names]
    metric = [
        f"--metric={name}:cosine={COSINE}" if atol is None else f"--atol={name}:{atol}"
        for name, atol in zip(names, atols, strict=True)
    ]
    start = time.perf_counter()
    report, nodes = fix(program, model, folder / "samples", metric, scratch)
    seconds = time.perf_counter() - start
    exact, ours = run(model, unseen), run(scratch / "ours.onnx", unseen)
    cells = [folder.name, f"{report['byte_macs']:.2f}", worst(ours, exact, atols), f"{error(ours, exact):.4f}"]
    for symmetric in (True, False):
        errors = {
            method: error(run(peer_file(model, samples, nodes, method, symmetric, scratch / "p.onnx"), unseen), exact)
            for method in ("MinMax", "Entropy", "Percentile")
        }
        best = min(errors, key=errors.__getitem__)
        cells.append(f"{errors[best]:.4f} ({best})")
    return [*cells, f"{seconds:.0f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", metavar="FOLDER[:PATTERN=ATOL]")
    parser.add_argument("--program", default="halfwise")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Model | `byte_macs` | Metric | Our error | ONNX Runtime's | Asymmetric | `fix` |")
    print("|---" * 7 + "|")
    for entry in args.folders:
        folder, _, exception = entry.partition(":")
        with tempfile.TemporaryDirectory() as scratch:
            cells = row(args.program, Path(folder), exception, Path(scratch))
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
