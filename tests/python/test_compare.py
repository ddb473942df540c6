import numpy as np
import onnx
import pytest
from harness import gpu_absence, make_model, normal

SQUARE = "g (float[N] x) => (float[N] y) { y = Mul(x, x) }"


def test_report_of_a_failure(work, device):
    x = np.float32([1, 2, 100.01])
    work.put(make_model(SQUARE), [{"x": x[:2]}, {"x": x}])
    outcome = work.job("compare", "--atol", 0.01, device=device)
    error = float(x[2] * x[2]) - 10000

    assert outcome.status == 1
    assert outcome.stdout.startswith("FAILED: plain FP16 misses the tolerance")
    for words in ("2 samples (x [2] and [3])", "not run on TensorRT", "[2] in 1.npz", "--atol 2.1", "error / limit"):
        assert words in outcome.stdout
    assert ("emulated on the CPU" in outcome.stdout) == (device == "cpu")
    output = outcome.report["outputs"][0]
    assert output["max_error"] == pytest.approx(error)
    assert output["error_over_limit"] == pytest.approx(error / (1e-5 * x[2] ** 2))
    assert (output["failing"], output["elements"]) == (1, 5)
    assert work.job("compare", "--atol", output["passing_atol"], device=device).status == 0


def test_overflow_is_named(work, device):
    work.put(make_model(SQUARE), [{"x": np.float32([256])}])
    assert "'y' has infinities" in work.job("compare", device=device).stdout
    assert work.job("compare", "--precision", "bf16", device=device).status == 0


def test_default_tolerance_follows_the_output(work):
    work.put(make_model(SQUARE), [{"x": np.float32([10, 20])}])
    outcome = work.job("compare")
    assert outcome.status == 0
    assert "range: 4 for y." in outcome.stdout


def test_tf32_rounds_the_factors(work):
    model = make_model("g (float[1,1] x) => (float[1,1] y) { p = MatMul(x, w) y = Sub(p, w) }", w=[[1.0]])
    work.put(model, [{"x": np.float32([[1 + 2**-12]])}])
    assert work.outputs()[0]["y"] == 2**-12
    assert work.outputs("--precision", "tf32")[0]["y"] == 0
    assert work.job("compare", "--precision", "tf32", "--atol", 1e-4).status == 1


def test_other_model_runs_in_its_own_types(work):
    work.put(make_model(SQUARE), [{"x": np.float32([2049])}])
    onnx.save(make_model("g (float16[N] x) => (float[N] y) { w = Cast<to=1>(x) y = Mul(w, w) }"), work / "other.onnx")
    assert work.job("compare", "other.onnx").report["outputs"][0]["worst"]["value"] == 2048**2


def test_plain_fp16_keeps_the_models_own_casts_and_does_not_clamp(work):
    text = "g (int64[1] i) => (float[1] a, float[1] b) { a = Cast<to=1>(i) b = Min(a, big) }"
    work.put(make_model(text, big=[1e9]), [{"i": np.array([70001])}])
    assert work.outputs("--precision", "fp16") == [{"a": 70001, "b": np.inf}]


def test_auto_picks_the_gpu_only_if_there_is_one(work):
    work.put(make_model(SQUARE), [{"x": normal(3)}])
    outcome = work.call("compare", "model.onnx", "--inputs", "samples")
    assert outcome.status == 0
    assert ("on the CPU" in outcome.stdout) == bool(gpu_absence())
