"""Runs the program as a user would, and builds small models for it."""

import ctypes
import functools
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import strict_check
from onnx import numpy_helper, parser
from plan_checks import check_plan

PROGRAM = os.environ.get("HALFWISE_PROGRAM", "halfwise")
ROOT = Path(__file__).parents[2]
# For bad files: bytes of memory, and seconds of processor time.
CAPS = {"data": 2 << 30, "cpu": 30}
# For tests of which plan is chosen. Otherwise `fix` measures times on a GPU, and the plan depends on how busy that is.
MODELLED = ("--gpu", "h100")


def make_model(text, opset=17, **weights):
    """A model from ONNX's text syntax, with `weights` as its initializers."""
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    for name, value in weights.items():
        array = np.asarray(value)
        model.graph.initializer.append(
            numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, name)
        )
    return model


def with_contrib(model):
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def between_products(body, opset=17, **weights):
    """`body` turns h into t, between two products that are worth running in FP16."""
    text = f"g (float[N,256] x) => (float[N,256] y) {{ h = MatMul(x, w1) {body} y = MatMul(t, w2) }}"
    return make_model(
        text, opset, w1=normal(256, 256, seed=1, scale=1 / 16), w2=normal(256, 256, seed=2, scale=1 / 16), **weights
    )


def batches(scale=1.0):
    return [{"x": normal(128, 256, seed=seed, scale=scale)} for seed in range(3)]


def onnxruntime_outputs(model, feed):
    session = strict_check.session(model)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def assert_agree(actual, expected, share):
    for name, wanted in expected.items():
        assert actual[name].dtype == wanted.dtype
        np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=share * np.abs(wanted).max(), err_msg=name)


def output_types(model):
    """The element type of each node's first output, by that output's name."""
    types = {}
    for _, seen in strict_check.scopes(onnx.shape_inference.infer_shapes(model).graph, {}):
        types |= seen
    return types


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    report: dict | None


class Workspace:
    """A folder that the program is run in."""

    def __init__(self, folder):
        self.folder = folder

    def __truediv__(self, name):
        return self.folder / name

    def put(self, model, samples):
        """Saves model.onnx and samples/."""
        onnx.save(model, self / "model.onnx")
        (self / "samples").mkdir(exist_ok=True)
        for index, sample in enumerate(samples):
            np.savez(self / "samples" / f"{index}.npz", **sample)

    def link(self, folder):
        """Stands a real model and its samples in for those that `put` would save."""
        for name in ("model.onnx", "samples"):
            (self / name).symlink_to(folder / name)

    def call(self, *words, limits=None):
        """`limits` are the operating system's, by their names in `prlimit`."""
        capped = ["prlimit", *(f"--{name}={most}" for name, most in limits.items())] if limits else []
        command = [*capped, PROGRAM, *map(str, words)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        return Outcome(done.returncode, done.stdout, done.stderr, None)

    def job(self, command, *words, device="cpu", model="model.onnx"):
        """Runs a command on model.onnx and samples/. It must do its job, whether the verdict is a pass or not."""
        outcome = self.call(command, model, *words, "--inputs", "samples", "--device", device, "--json", "report.json")
        assert outcome.status in (0, 1), outcome.stderr
        outcome.report = self.read("report.json")
        assert outcome.report["schema"] == 1
        assert outcome.report["passed"] == (outcome.status == 0)
        assert outcome.report["checked"]["device"] == device or outcome.report["checked"]["elsewhere"]
        if command == "fix" and outcome.report["written"]:
            files = (onnx.load(self / name) for name in (model, outcome.report["written"]))
            check_plan(*files, outcome.report["plan"]["target"])
        return outcome

    def samples(self):
        return strict_check.load_samples(self / "samples")

    def outputs(self, *words, **options):
        """What `run` gives for each sample."""
        (self / "outputs").mkdir(exist_ok=True)
        self.job("run", *words, "--save-outputs", "outputs", **options)
        return strict_check.load_samples(self / "outputs")

    def fix(self, atol, *words, original=None, **options):
        """Runs `fix`, and returns the independent judge's verdict on what it wrote, which must be a pass."""
        outcome = self.job("fix", "--atol", atol, "-o", "mixed.onnx", "--save-plan", "plan.json", *words, **options)
        assert outcome.status == 0, outcome.stdout
        verdict = strict_check.judge(
            original or onnx.load(self / "model.onnx"), self.mixed(), self.samples(), atol, 1e-5
        )
        assert verdict["passed"], verdict
        return verdict | {"outcome": outcome}

    def read(self, name):
        return json.loads((self / name).read_text())

    def plan(self):
        return self.read("plan.json")

    def repaired(self, *words):
        """The model of the last `fix` with its repairs, and with every node in FP32."""
        plan = self.plan()
        plan["nodes"] = [node | {"precision": "fp32"} for node in plan["nodes"]]
        (self / "wide.json").write_text(json.dumps(plan))
        self.job("fix", "--plan", "wide.json", "-o", "wide.onnx", *words)
        model = onnx.load(self / "wide.onnx")
        onnx.checker.check_model(model, full_check=True)
        return model

    def refusal(self, command, *words):
        """The message with which a command on model.onnx and samples/ is refused."""
        outcome = self.call(command, "model.onnx", "--inputs", "samples", "--device", "cpu", *words)
        assert outcome.status == 2, outcome.stdout + outcome.stderr
        return outcome.stderr

    def mixed(self):
        return onnx.load(self / "mixed.onnx")


@functools.cache
def gpu_absence():
    """Why this machine has no GPU; empty if it has one. It asks the driver, so a fault in halfwise skips no test."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "NVIDIA's driver is not installed"
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return "" if status == 0 and count.value > 0 else f"NVIDIA's driver finds no GPU (CUDA status {status})"
