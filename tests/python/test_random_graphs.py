"""Properties of random graphs. HALFWISE_GRAPHS says how many to try."""

import json
import os

import numpy as np
import onnx
import pytest
import strict_check
from harness import assert_agree, onnxruntime_outputs
from random_graphs import random_case

FP32_NOISE = 1e-4  # of an output's largest magnitude
LOOSE = ("--metric", "cosine=0.01", "--samples-only", "--target", "halfwise")


def apply(work, plan, name):
    """Writes the plan's model, unless its results are nothing like FP32's."""
    (work / "given.json").write_text(json.dumps(plan))
    if work.job("fix", "--plan", "given.json", *LOOSE, "-o", name).status != 0:
        return None
    model = onnx.load(work / name)
    onnx.checker.check_model(model, full_check=True)
    return model


def check_verdicts(work, model, name, atol):
    ours = work.job("compare", name, "--atol", atol).report
    theirs = strict_check.judge(model, onnx.load(work / name), work.samples(), atol, 1e-5)
    assert "invalid" not in theirs
    if not 0.7 <= theirs["error_over_limit"] <= 1.4:
        assert ours["passed"] == theirs["passed"], (ours["error_over_limit"], theirs)
    return theirs["error_over_limit"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("HALFWISE_GRAPHS", "40"))))
def test_properties(work, seed):
    model, samples = random_case(seed)
    onnx.checker.check_model(model, full_check=True)
    work.put(model, samples)
    random = np.random.default_rng(seed)
    expected = [onnxruntime_outputs(model, feed) for feed in samples]
    scale = max(float(np.abs(values).max()) for outputs in expected for values in outputs.values())

    # Our FP32 is ONNX Runtime's.
    ours = work.outputs()
    for actual, wanted in zip(ours, expected, strict=True):
        assert_agree(actual, wanted, FP32_NOISE)

    # The search's model is valid and passes, and no repair had to be dropped.
    precision = str(random.choice(["fp16", "fp16", "bf16", "fp16,bf16", "int8"]))
    atol = scale * 10 ** random.uniform(-3.3, -1.5) * (20 if precision == "int8" else 1)
    report = work.fix(atol, "--precision", precision, "--target", "halfwise")["outcome"].report
    assert report["rejected_repairs"] == []
    assert report["checked"]["cautions"] == []
    plan = work.plan()

    # Saving and loading the plan changes nothing.
    work.job("fix", "--plan", "plan.json", "--atol", atol, "--target", "halfwise", "-o", "again.onnx")
    assert (work / "again.onnx").read_bytes() == (work / "mixed.onnx").read_bytes()

    # The repairs keep the FP32 result, and without them the result is the original's to the bit.
    wide = plan | {"nodes": [node | {"precision": "fp32"} for node in plan["nodes"]]}
    repaired = apply(work, wide, "repaired.onnx")
    for feed, wanted in zip(samples, expected, strict=True):
        assert_agree(onnxruntime_outputs(repaired, feed), wanted, FP32_NOISE)
    bare = {"format": plan["format"], "version": plan["version"], "nodes": []}
    np.testing.assert_equal([onnxruntime_outputs(apply(work, bare, "same.onnx"), feed) for feed in samples], expected)
    np.testing.assert_equal(work.outputs(model="same.onnx"), ours)

    # Saving and loading the model changes nothing.
    work.job("fix", "--plan", "given.json", "-o", "same-again.onnx", model="same.onnx")
    assert (work / "same-again.onnx").read_bytes() == (work / "same.onnx").read_bytes()

    # Any plan gives a valid model, on which the judge agrees with us, on both sides of the limit.
    half = "bf16" if precision == "bf16" else "fp16"
    work.job("fix", "--precision", half, "--force-low", "*", *LOOSE, "-o", "all.onnx", "--save-plan", "plan.json")
    plan, share = work.plan(), random.uniform(0.2, 1)
    plan["nodes"] = [node if random.random() < share else node | {"precision": "fp32"} for node in plan["nodes"]]
    name = "any.onnx" if apply(work, plan, "any.onnx") else "mixed.onnx"
    excess = check_verdicts(work, model, name, atol)
    if FP32_NOISE * scale < excess * atol < scale / 10:
        for wanted in (0.65, 1.5):
            check_verdicts(work, model, name, atol * excess / wanted)
