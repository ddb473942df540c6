"""Times halfwise's FP16 engines against torch.compile with a CUDA graph, on one GPU, and prints a Markdown table.

    python benchmarks/gpu.py [--program build/halfwise] [--rows roberta:1 resnet50:32]

Needs torch, timm, transformers and onnx. The weights are generated. halfwise starts from the exported FP32 file, with
FP32 inputs and outputs; PyTorch gets FP16 channels-last inputs. Neither side counts transfers. The errors are the RMS
of the difference from PyTorch's FP32 outputs, over the RMS of those.
"""

import argparse
import contextlib
import json
import multiprocessing
import statistics
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch._inductor.config
from gpu_models import ROWS, make

MOST_ERROR = 2  # times PyTorch's own in FP16


def export(row: str, folder: Path) -> None:
    warnings.simplefilter("ignore")
    model, inputs = make(row)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "sample.npz", **{name: value.numpy() for name, value in inputs.items()})
    torch.onnx.export(
        model, tuple(inputs.values()), folder / "model.onnx", input_names=list(inputs), opset_version=17, dynamo=False
    )


def compiled(row: str) -> Callable[[], Any]:
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    model, inputs = make(row)
    model = model.cuda().half()
    values = [value.cuda().half() if value.is_floating_point() else value.cuda() for value in inputs.values()]
    if "image" in inputs:
        model = model.to(memory_format=torch.channels_last)
        values = [values[0].to(memory_format=torch.channels_last)]
    fast = torch.compile(model, dynamic=False)
    return lambda: fast(*values)


def graph_milliseconds(call: Callable[[], Any]) -> float:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    # As `halfwise bench` does it: a fifth of a second to warm up, and then a second of runs.
    for budget in (200, 1000):
        times: list[float] = []
        while sum(times) < budget:
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end))
    return statistics.median(times)


def arrays(outputs: Any) -> list[np.ndarray]:
    return [output.float().cpu().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]


def error(outputs: list[np.ndarray], exact: list[np.ndarray]) -> float:
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(outputs, exact, strict=True)]))


def measure(program: str, row: str, folder: Path, call: Callable[[], Any]) -> float:
    """Prints a row of the table, and returns how many times faster halfwise is."""

    def halfwise(*words: object) -> Any:
        command = [
            program,
            *words,
            "--inputs",
            folder / "sample.npz",
            "--device",
            "cuda",
            "--json",
            folder / "report.json",
        ]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        return json.loads((folder / "report.json").read_text())

    engine = folder / "model.engine"
    built = halfwise("build", folder / "model.onnx", "--precision", "fp16", "-o", engine)
    ours = halfwise("bench", engine)
    names = [output["name"] for output in halfwise("run", engine, "--save-outputs", folder / "outputs.npz")["outputs"]]
    with torch.no_grad():
        theirs = graph_milliseconds(call)
        torch.backends.cudnn.allow_tf32 = False
        model, inputs = make(row)
        exact = arrays(model.cuda()(*(value.cuda() for value in inputs.values())))
        torch.backends.cudnn.allow_tf32 = True
        errors = [error([np.load(folder / "outputs.npz")[name] for name in names], exact), error(arrays(call()), exact)]

    ratio = float(theirs / ours["median_ms"])
    cells = [
        *row.split(":"),
        f"{theirs:.3f} ms",
        f"{ours['median_ms']:.3f} ms",
        f"{ratio:.2f}",
        f"{errors[1]:.1e}",
        f"{errors[0]:.1e}",
    ]
    print("| " + " | ".join([*cells, f"{built['seconds']:.1f} s", f"{ours['start_seconds']:.1f} s"]) + " |", flush=True)
    if not errors[0] <= MOST_ERROR * errors[1]:
        raise SystemExit(f"halfwise's outputs for {row} are wrong")
    return ratio


def serve(program: str, row: str, folder: Path, pipe: Connection) -> None:
    """Each row has a process, so that they all compile at once. It measures when told that the machine is idle."""
    export(row, folder)
    with torch.no_grad():
        call = compiled(row)
        call()
    pipe.send(f"On {torch.cuda.get_device_name()}, against PyTorch {torch.__version__}.")
    pipe.recv()
    pipe.send(measure(program, row, folder, call))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--program", default="halfwise")
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="MODEL:BATCH", help="see gpu_models.py")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        pipes = []
        for index, row in enumerate(args.rows):
            ours, theirs = multiprocessing.Pipe()
            stack.enter_context(ours)  # if a row fails, closing these ends the others
            work = (args.program, row, Path(scratch) / str(index), theirs)
            multiprocessing.get_context("spawn").Process(target=serve, args=work).start()
            theirs.close()
            pipes.append(ours)
        machines = [pipe.recv() for pipe in pipes]
        print(f"{machines[0]}\n")
        print("| Model | Batch | torch.compile | halfwise | Times faster | Its error | Our error | Build | Load |")
        print("|---" * 9 + "|", flush=True)
        ratios = []
        for pipe in pipes:
            pipe.send("idle")
            ratios.append(pipe.recv())
    print(f"\nThe geometric mean is {statistics.geometric_mean(ratios):.2f} times faster.")


if __name__ == "__main__":
    main()
