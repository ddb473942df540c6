"""`fix` on a GPU, where the plan rests on measured times. Only what holds for any times is tested."""

import numpy as np
import onnxruntime
import pytest
from faults import FAULTS
from harness import MODELLED, batches, between_products, gpu_absence, make_model, normal, onnxruntime_outputs

pytestmark = pytest.mark.skipif(bool(gpu_absence()), reason=gpu_absence())
OURS = ("--target", "halfwise")


def assert_timed(report):
    """A plan is written only if it measures no slower than FP32, within 2% for noise."""
    fp32_ms, plan_ms = report["measured"]["fp32_ms"], report["measured"]["plan_ms"]
    assert min(fp32_ms, plan_ms) > 0
    if plan_ms > 1.021 * fp32_ms:
        assert report["plan"]["half_nodes"] == 0


def test_the_verdict_is_that_of_the_written_file(work):
    work.put(between_products("t = Relu(h)"), batches())
    verdict = work.fix(0.01, *OURS, device="cuda")
    report = verdict["outcome"].report
    assert_timed(report)
    assert report["half_macs"] == pytest.approx(verdict["half_macs"])
    assert work.job("compare", "mixed.onnx", "--atol", 0.01, device="cuda").report["outputs"] == report["outputs"]


@pytest.mark.parametrize("name", ["layer norm with Pow", "residual stream", "mask times the lowest float"])
def test_a_fault_is_named_and_repaired(work, name):
    fault = FAULTS[name]
    work.put(fault.model(), fault.samples())
    report = work.fix(fault.atol, *OURS, device="cuda")["outcome"].report
    assert report["causes"][0]["kind"] == fault.kind
    if report["plan"]["half_nodes"]:
        assert_timed(report)


def test_our_times_are_not_taken_for_another_runtime(work):
    work.put(between_products("t = Relu(h)"), batches())
    assert not work.fix(0.01, device="cuda")["outcome"].report.get("measured")


def test_a_forced_node_is_narrowed_even_if_it_is_slower(work):
    work.put(between_products("t = Relu(h)"), batches())
    verdict = work.fix(0.01, "--force-low", "MatMul", *OURS, device="cuda")
    assert verdict["half_macs"] == 1
    assert min(verdict["outcome"].report["measured"].values()) > 0


def test_a_saved_plan_writes_the_same_file_whatever_the_times_are(work):
    work.put(between_products("t = Relu(h)"), batches())
    work.fix(0.01, "--force-low", "MatMul", *OURS, device="cuda")
    again = work.job("fix", "--atol", 0.01, "--plan", "plan.json", "-o", "again.onnx", *OURS, device="cuda")
    assert again.status == 0
    assert (work / "again.onnx").read_bytes() == (work / "mixed.onnx").read_bytes()


def test_an_8_bit_plan_keeps_its_metric(work):
    model = between_products("t = Relu(h)")
    work.put(model, batches())
    words = ("--precision", "int8", "--target", "halfwise", "--metric", "cosine=0.99", "-o", "mixed.onnx")
    outcome = work.job("fix", *words, device="cuda")
    assert outcome.status == 0
    assert_timed(outcome.report)
    for feed in batches():
        actual, wanted = (onnxruntime_outputs(each, feed)["y"].ravel() for each in (work.mixed(), model))
        assert actual @ wanted >= 0.99 * np.linalg.norm(actual) * np.linalg.norm(wanted)


def test_naming_a_gpu_turns_the_timing_off(work):
    work.put(between_products("t = Relu(h)"), batches())
    assert work.fix(0.01, *MODELLED, *OURS, device="cuda")["outcome"].report["measured"] is None


@pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="needs onnxruntime-gpu"
)
@pytest.mark.parametrize("target", [(), ("--target", "onnxruntime")])
def test_the_cuda_provider_has_the_last_word(work, target):
    weights = {f"v{n}": normal(2048, 2048, seed=n, scale=1 / 45) for n in range(2)}
    text = "g (float[N,2048] x) => (float[N,2048] y) { h = MatMul(x, v0) t = Tanh(h) y = MatMul(t, v1) }"
    work.put(make_model(text, **weights), [{"x": normal(2048, 2048, seed=9)}])
    words = ("--inputs", "samples", "--atol", 0.02, "-o", "mixed.onnx", "--json", "report.json", *target)
    outcome = work.call("fix", "model.onnx", *words)
    assert outcome.status == 0, outcome.stderr
    report = work.read("report.json")
    assert "CUDAExecutionProvider" in report["checked"]["elsewhere"]
    assert report["half_macs"] == 1
    assert (report["measured"] is not None) == bool(target)
    (feed,) = work.samples()
    (got,) = onnxruntime.InferenceSession(work / "mixed.onnx", providers=["CUDAExecutionProvider"]).run(None, feed)
    wanted = onnxruntime_outputs(make_model(text, **weights), feed)["y"]
    assert report["error_over_limit"] == pytest.approx(np.abs(got - wanted).max() / 0.02, rel=0.02)
