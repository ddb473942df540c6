"""Times random nodes on ONNX Runtime's CUDA provider, in FP32 and FP16, and writes a line of JSON for each.

    python scripts/latency/time_nodes.py times.jsonl [--seconds 200]

Needs onnx and onnxruntime-gpu. fit_latency.py turns the file into the latency model's coefficients.
"""

import argparse
import contextlib
import dataclasses
import itertools
import json
import math
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from random_nodes import MOST_ELEMENTS, Probe, draw

COPIES = 10  # of the node in its model, beside which the cost of starting a run is small
TURN_SECONDS = 4
MOST_LOADED = 12  # by one worker, since each session takes GPU memory
PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Attention", "MultiHeadAttention")
Source = Callable[[int], Iterator[Probe]]  # from a seed


class Loaded:
    """A probe in one precision: "tf32", "fp32" (with use_tf32=0), "fp16", or "fp16_no_tf32"."""

    def __init__(self, probe: Probe, precision: str, noise: np.ndarray) -> None:
        self.probe, self.precision = probe, precision
        model, feed = build(probe, np.dtype(np.float16 if precision.startswith("fp16") else np.float32), noise)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL  # which would merge the copies
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        settings = {"use_tf32": int(precision in ("tf32", "fp16")), "enable_cuda_graph": 1}
        self.session = ort.InferenceSession(model, options, [("CUDAExecutionProvider", settings)], enable_fallback=0)
        if "CUDAExecutionProvider" not in self.session.get_providers():
            sys.exit("ONNX Runtime's CUDA provider did not start; install onnxruntime-gpu, CUDA and cuDNN")
        self.uncaptured = ort.RunOptions()
        self.uncaptured.add_run_config_entry("gpu_graph_id", "-1")
        self.binding = self.session.io_binding()
        self.values = [ort.OrtValue.ortvalue_from_numpy(array, "cuda", 0) for array in feed.values()]
        for name, value in zip(feed, self.values, strict=True):
            self.binding.bind_ortvalue_input(name, value)
        self.binding.bind_output("y0.0", "cuda")
        self.session.run_with_iobinding(self.binding, self.uncaptured)
        self.output = self.binding.get_outputs()[0]
        for _ in range(3):
            self.session.run_with_iobinding(self.binding)

    def seconds(self, options: ort.RunOptions | None) -> float:
        times: list[float] = []
        while sum(times) < 0.002 or len(times) < 3:
            start = time.perf_counter()
            self.session.run_with_iobinding(self.binding, options)
            times.append(time.perf_counter() - start)
        return sorted(times)[len(times) // 3]

    def timed(self) -> dict[str, Any]:
        times = {"captured": self.seconds(None), "uncaptured": self.seconds(self.uncaptured)}
        about = {"precision": self.precision, "output": self.output.shape(), "copies": COPIES}
        return dataclasses.asdict(self.probe) | about | times


def build(probe: Probe, dtype: np.dtype[Any], noise: np.ndarray) -> tuple[bytes, dict[str, np.ndarray]]:
    """A model of the copies, and its inputs. Each copy of a MatMul has its own weights, as a model's layers have."""
    feed, constants, nodes = {}, {}, []

    def array(shape: list[int]) -> np.ndarray:
        return np.resize(noise[: math.prod(shape)], shape).astype(dtype, copy=False)

    def name_input(copy: int, index: int) -> str:
        given = probe.inputs[index]
        if isinstance(given, dict):
            constants[f"c{index}"] = array(given["shape"]) if "shape" in given else np.array(*given.values())
            return f"c{index}"
        if given is None:
            return ""
        is_own = index == 1 and len(given) == 2 and probe.op in PRODUCTS
        name = f"x{index}.{copy if is_own else 0}"
        if name not in feed:
            feed[name] = array(given).astype(np.int8) if (probe.op, index) == ("DequantizeLinear", 0) else array(given)
        return name

    other = TensorProto.FLOAT if dtype == np.float16 else TensorProto.FLOAT16
    attributes: dict[str, Any] = probe.attributes | ({"to": other} if probe.op == "Cast" else {})
    for copy in range(COPIES):
        inputs = [name_input(copy, index) for index in range(len(probe.inputs))]
        outputs = [f"y{index}.{copy}" for index in range(probe.outputs)]
        nodes.append(helper.make_node(probe.op, inputs, outputs, domain=probe.domain, **attributes))
    ports = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feed.items()
    ]
    weights = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "probe", ports, [helper.make_empty_tensor_value_info("y0.0")], weights)
    opset = {"QuantizeLinear": 19, "DequantizeLinear": 19}.get(probe.op, 18)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString(), feed


def random_probes(seed: int) -> Iterator[Probe]:
    random = Random(seed)
    while True:
        yield draw(random)


def work(pipe: Connection, source: Source, seed: int) -> None:
    """Loads probes when told to, as all workers do at once, and times them when told to, alone on the GPU."""
    noise = np.random.default_rng(seed).random(MOST_ELEMENTS, np.float32) + 0.1
    probes = enumerate(source(seed))
    loaded: list[Loaded] = []
    while pipe.recv():
        end = time.monotonic() + TURN_SECONDS
        loaded.clear()
        for count, probe in probes:
            without_tf32 = ["fp32", "fp16_no_tf32"] if probe.op in PRODUCTS and count % 4 == 0 else []
            for precision in ["tf32", "fp16", *without_tf32]:
                try:
                    loaded.append(Loaded(probe, precision, noise))
                except Exception as error:  # ONNX Runtime's errors share no base class
                    print(f"{probe.op} in {precision} is left out: {str(error)[-160:]}", file=sys.stderr)
            if time.monotonic() > end or len(loaded) >= MOST_LOADED:
                break
        pipe.send(None)
        pipe.recv()
        pipe.send([each.timed() for each in loaded])


def measure(path: Path, seconds: float, source: Source = random_probes) -> None:
    seeds = itertools.count()

    def start() -> Connection:
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=work, args=(theirs, source, next(seeds)), daemon=True).start()
        return ours

    end = time.monotonic() + seconds
    pipes = [start() for _ in range(max((os.cpu_count() or 1) - 2, 1))]
    with path.open("w") as file:
        while pipes and time.monotonic() < end:
            for pipe in pipes:
                pipe.send(True)
            ready, answered = [], []
            for pipe in pipes:  # a worker that a kernel has crashed drops out
                with contextlib.suppress(EOFError, OSError):
                    pipe.recv()
                    ready.append(pipe)
            for pipe in ready:
                with contextlib.suppress(EOFError, OSError):
                    pipe.send(True)
                    file.writelines(json.dumps(row) + "\n" for row in pipe.recv())
                    answered.append(pipe)
            pipes = answered
            file.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("times", type=Path)
    parser.add_argument("--seconds", type=float, default=200)
    args = parser.parse_args()
    measure(args.times, args.seconds)


if __name__ == "__main__":
    main()
