"""ONNX's own test cases, for each operator that halfwise has."""

import re
import warnings

import numpy as np
import onnx
import pytest
from harness import ROOT
from onnx.backend.test.case.node import collect_testcases

OPERATORS = set((ROOT / "docs/operators.md").read_text().split("```")[1].split()) | {"Constant"}

# The cases that are refused, with the words of the refusal.
REFUSED = {"training": "training mode", "scan_sum": "opset 8's Scan", "scan8": "opset 8's Scan"}


# The cases whose expected values are not what their graph computes. ONNX Runtime misses the first two as well.
DISPUTED = {
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "counts elements beyond the padding",
    r"logsoftmax_small_log_probability.*expanded": "expects digits that the expanded formula cancels",
    r"attention_4d_causal_fp16_expanded": "expects fewer roundings than its FP16 nodes make",
}


def operators_of(graph):
    for node in graph.node:
        yield f"{node.domain}{node.op_type}"
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def is_supported(case):
    arrays = [array for data in case.data_sets for side in data for array in side]
    numbers = all(
        isinstance(a, np.ndarray | np.generic) and a.dtype.isbuiltin == 1 and a.dtype.kind in "fiub" for a in arrays
    )
    tensors = all(port.type.HasField("tensor_type") for port in (*case.model.graph.input, *case.model.graph.output))
    opset = max(each.version for each in case.model.opset_import)
    return numbers and tensors and opset >= 7 and OPERATORS.issuperset(operators_of(case.model.graph))


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def marks_of(case):
    return [
        pytest.mark.xfail(reason=why, strict=True) for pattern, why in DISPUTED.items() if re.search(pattern, case.name)
    ]


def supported_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        case.data_sets = [[[as_array(value) for value in side] for side in data] for data in case.data_sets]
    return [pytest.param(case, id=case.name, marks=marks_of(case)) for case in cases if is_supported(case)]


@pytest.mark.parametrize("case", supported_cases())
def test_case(work, case):
    graph = case.model.graph
    inputs, expected = case.data_sets[0]
    work.put(case.model, [{port.name: array for port, array in zip(graph.input, inputs, strict=True)}])
    outcome = work.call("run", "model.onnx", "--inputs", "samples", "--device", "cpu", "--save-outputs", "y.npz")
    if outcome.status == 2 and any(key in case.name and words in outcome.stderr for key, words in REFUSED.items()):
        pytest.skip("refused, as docs/operators.md says")
    assert outcome.status == 0, outcome.stderr
    outputs = np.load(work / "y.npz")
    for port, wanted in zip(graph.output, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(outputs[port.name], wanted, rtol=case.rtol, atol=case.atol, strict=True)
        else:
            np.testing.assert_array_equal(outputs[port.name], wanted, strict=True)
