"""Judges and times the files of a model's folder on ONNX Runtime's CUDA provider, with its default options."""

import collections
import contextlib
import functools
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime as ort

Feed = dict[str, np.ndarray]
SAMPLE_SETS = ["samples", "unseen"]
RTOL = 1e-5  # halfwise's default
ROUNDS, ROUND_SECONDS = 5, 0.015


@dataclass
class Measurement:
    problem: str = ""
    errors: dict[str, float] = field(default_factory=dict)  # the worst over the limit, by set of samples
    on_cpu: dict[str, int] = field(default_factory=dict)  # float operators
    seconds: dict[str, float] = field(default_factory=dict)  # by "stream" or "graph", and with " batch" after either
    use_tf32: bool = True


def load_samples(folder: Path) -> list[Feed]:
    return [dict(np.load(file)) for file in sorted(folder.glob("*.npz"))]


def open_session(path: Path, provider: str, profile: str = "", **settings: int) -> ort.InferenceSession:
    ort.set_default_logger_severity(4)
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 2
    options.enable_profiling, options.profile_file_prefix = bool(profile), profile
    session = ort.InferenceSession(path, options, providers=[(provider, settings)], enable_fallback=0)
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} did not start")
    return session


@functools.cache
def reference(folder: Path) -> dict[str, list[tuple[Feed, list[np.ndarray]]]]:
    """By set, each sample with the original's outputs on the CPU."""
    session = open_session(folder / "model.onnx", "CPUExecutionProvider")
    sets = {name: load_samples(folder / name) for name in SAMPLE_SETS}
    return {name: [(feed, session.run(None, feed)) for feed in feeds] for name, feeds in sets.items() if feeds}


def error_over_limit(got: np.ndarray, want: np.ndarray, atol: float) -> float:
    if got.shape != want.shape:
        return np.inf
    got, want = got.astype(np.float64), want.astype(np.float64)
    with np.errstate(all="ignore"):
        ratios = np.where(got == want, 0, np.abs(got - want) / np.maximum(atol, RTOL * np.abs(want)))
    return float(np.where(np.isnan(ratios), np.inf, ratios).max(initial=0))


def float_operators_on_cpu(profile: Path) -> dict[str, int]:
    nodes = [event.get("args", {}) for event in json.loads(profile.read_text())]
    on_cpu = [node for node in nodes if node.get("provider") == "CPUExecutionProvider"]
    return dict(collections.Counter(n["op_name"] for n in on_cpu if "float" in str(n.get("output_type_shape"))))


class DeviceRun:
    """One run, with the inputs and outputs left on the GPU."""

    def __init__(self, session: ort.InferenceSession, feed: Feed, outputs: list[np.ndarray]) -> None:
        self.session, self.binding, self.values = session, session.io_binding(), []
        results = dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))
        for bind, arrays in ((self.binding.bind_ortvalue_input, feed), (self.binding.bind_ortvalue_output, results)):
            for name, array in arrays.items():
                self.values.append(ort.OrtValue.ortvalue_from_numpy(array, "cuda", 0))
                bind(name, self.values[-1])
        for _ in range(5):
            self()

    def __call__(self) -> None:
        self.session.run_with_iobinding(self.binding)


# In a worker process, what it has loaded: by file, and then as Measurement.seconds has them.
loaded: dict[str, dict[str, DeviceRun]] = {}


def needs_no_tf32(report: dict[str, dict[str, bool]]) -> bool:
    """Not where the plan is for this provider's TF32, and only TensorRT's is in doubt."""
    return report["tf32"]["must_be_off"] and not report["checked"]["tf32"]


def load_and_judge(path: Path, atol: float, batch: int | None) -> Measurement:
    expected = reference(path.parent)
    first = expected["samples"][0][0]
    report = path.with_suffix(".json")  # halfwise's, which may ask for TF32 to be off
    result = Measurement(use_tf32=not (report.exists() and needs_no_tf32(json.loads(report.read_text()))))
    settings = {"use_tf32": int(result.use_tf32)}
    with tempfile.TemporaryDirectory() as scratch:
        session = open_session(path, "CUDAExecutionProvider", f"{scratch}/profile", **settings)
        session.run(None, first)
        result.on_cpu = float_operators_on_cpu(Path(session.end_profiling()))
    for name, pairs in expected.items():
        outputs = (pair for feed, wanted in pairs for pair in zip(session.run(None, feed), wanted, strict=True))
        result.errors[name] = max(error_over_limit(got, want, atol) for got, want in outputs)
    feeds = {"": first} | (
        {" batch": {k: np.resize(v, (batch, *v.shape[1:])) for k, v in first.items()}} if batch else {}
    )
    runs = loaded[path.stem] = {}
    for suffix, feed in feeds.items():
        results = session.run(None, feed)
        runs["stream" + suffix] = DeviceRun(session, feed, results)
        with contextlib.suppress(Exception):  # the provider refuses a graph if a node runs on the CPU
            captured = open_session(path, "CUDAExecutionProvider", "", enable_cuda_graph=1, **settings)
            runs["graph" + suffix] = DeviceRun(captured, feed, results)
    return result


def load_or_refuse(path: Path, atol: float, batch: int | None) -> Measurement:
    try:
        return load_and_judge(path, atol, batch)
    except Exception as error:  # ONNX Runtime's errors share no base class
        loaded.pop(path.stem, None)
        print(f"{path}: {str(error)[:300]}", flush=True)
        return Measurement("does not run")


def median_seconds(run: Callable[[], None]) -> float:
    times: list[float] = []
    while sum(times) < ROUND_SECONDS or len(times) < 3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_loaded() -> dict[str, dict[str, float]]:
    """The files take turns, so that they share any drift of the machine."""
    rounds = [
        {file: {mode: median_seconds(run) for mode, run in runs.items()} for file, runs in loaded.items()}
        for _ in range(ROUNDS)
    ]
    return {
        file: {mode: statistics.median(each[file][mode] for each in rounds) for mode in runs}
        for file, runs in loaded.items()
    }


class Worker:
    """A process with one folder's files loaded. Many may load at once, but only one may time."""

    def __init__(self, files: list[Path], atol: float, batch: int | None) -> None:
        crashed: dict[str, Measurement] = {}
        while True:
            self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self.results = dict(crashed)
            try:
                for file in (file for file in files if file.stem not in crashed):
                    self.results[file.stem] = self.process.submit(load_or_refuse, file, atol, batch).result()
                return
            except BrokenProcessPool:
                crashed[file.stem] = Measurement("crashes")

    def finish(self) -> dict[str, Measurement]:
        for file, seconds in self.process.submit(time_loaded).result().items():
            self.results[file].seconds = seconds
        self.process.shutdown()
        return self.results
