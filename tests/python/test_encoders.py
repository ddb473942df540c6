"""Full-size text encoders. They take minutes, and PyTorch to export, so they are not part of CI."""

import onnx
import pytest
from emulation import assert_range_causes_are_proven


@pytest.mark.parametrize("name", ["roberta17", "roberta14"])
def test_roberta_keeps_its_products_in_fp16(work, encoders, name):
    work.link(encoders / name)
    assert work.job("compare", "--atol", 0.01).status == 1
    assert work.fix(0.01)["half_macs"] >= 0.9


def test_t5_overflows_where_explain_says(work, encoders):
    work.link(encoders / "t5")
    causes = work.job("explain", "--atol", 0.01).report["causes"]
    assert {"activation-overflow", "norm-square-overflow"} <= {cause["kind"] for cause in causes}
    assert_range_causes_are_proven(onnx.load(work / "model.onnx"), work.samples(), causes)
