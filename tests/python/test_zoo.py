"""Well-known models of many kinds, from both of PyTorch's exporters. Slow; see docs/development.md."""

import numpy as np
import onnx
import pytest
import strict_check
from harness import assert_agree

EXPORTED = ["bert", "gpt2", "t5_encoder", "t5_decoder", "whisper", "vit", "resnet50", "detr"]
NAMES = [f"{name}-{exporter}" for name in EXPORTED for exporter in ("script", "dynamo")] + ["piper"]


@pytest.fixture(params=NAMES)
def subject(request, zoo, work):
    """The model, in a workspace, and what ONNX Runtime gives for each sample."""
    for file in (zoo / request.param).iterdir():
        (work / file.name).symlink_to(file)
    model = onnx.load(zoo / request.param / "model.onnx")
    session = strict_check.session(model)
    names = [output.name for output in session.get_outputs()]
    return model, [dict(zip(names, session.run(None, feed), strict=True)) for feed in work.samples()]


def test_compare_and_fix(work, subject):
    model, expected = subject
    for actual, wanted in zip(work.outputs(), expected, strict=True):
        assert_agree(actual, wanted, 1e-3)

    atol = 0.002 * min(np.abs(next(iter(outputs.values()))).max() for outputs in expected)
    plain = work.job("compare", "--atol", atol)
    verdict = work.fix(atol, original=model)
    assert work.job("compare", "mixed.onnx", "--atol", atol).status == 0
    print(f"atol {atol:.3g}: plain FP16 {'fails' if plain.status else 'passes'};", verdict | {"outcome": None})
