"""ONNX's node cases: how to run one, and why some do not pass."""

import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

# Operators that halfwise leaves to ONNX Runtime.
FOREIGN = r"ai\.onnx\.|DequantizePacked|TfIdfVectorizer"

# The cases whose expected values are not what their graph computes.
DISPUTED = {
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "counts elements beyond the padding",
    r"logsoftmax_small_log_probability.*expanded(_ver18)?$": "expects digits that the expanded formula cancels",
    r"attention_4d_causal_fp16_expanded": "expects fewer roundings than its FP16 nodes make",
    r"dft_inverse(_opset19)?$": "expects 1.9e-7, the noise of a complex64 transform, where the value is 0",
    r"bernoulli": "expects the draws of NumPy's generator",
}


class WrongValuesError(Exception):
    pass


def reason_in(reasons, case):
    return next((why for pattern, why in reasons.items() if re.search(pattern, case.name)), None)


def operators_of(graph):
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}"
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def ports_of(case):
    return (*case.model.graph.input, *case.model.graph.output)


def is_left_out(case):
    strings = any("elem_type: 8\n" in str(port.type) for port in ports_of(case))
    training = re.search(r"training_dropout|training_mode", case.name)
    return (
        strings or training or any(re.search(r"\.training\.|ImageDecoder", op) for op in operators_of(case.model.graph))
    )


def refusal_of(case):
    """The words with which halfwise refuses the case, unless ONNX Runtime helps out; None if it does not."""
    if any(re.search(FOREIGN, op) for op in operators_of(case.model.graph)):
        return "no available runtime knows"
    if max(each.version for each in case.model.opset_import) < 7:
        return "opset"
    if not all(port.type.HasField("tensor_type") for port in case.model.graph.input):
        return "is not a tensor of numbers"
    if not all(port.type.HasField("tensor_type") for port in case.model.graph.output):
        return "is a sequence or an optional"
    return None


def collect():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if not is_left_out(case)]


def storable(value):
    """As an .npz holds it: a type that NumPy lacks becomes one that has all of its values."""
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    if array.dtype.isbuiltin == 1:
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def run(work, case, device):
    inputs = zip(case.model.graph.input, case.data_sets[0][0], strict=True)
    work.put(case.model, [{port.name: storable(value) for port, value in inputs if port.type.HasField("tensor_type")}])
    words = ("--inputs", "samples", "--device", device, "--exact", "--save-outputs", "y.npz", "--json", "report.json")
    outcome = work.call("run", "model.onnx", *words)
    if outcome.status == 0:
        outcome.report = work.read("report.json")
    return outcome


def check(case, outputs):
    for port, value in zip(case.model.graph.output, case.data_sets[0][1], strict=True):
        actual, wanted = outputs[port.name], storable(value)
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        # ONNX's own runner allows two units in the last place of a BF16 output.
        rtol = max(case.rtol, 2**-6) if port.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 else case.rtol
        try:
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, rtol=rtol, atol=case.atol)
            else:
                np.testing.assert_array_equal(actual, wanted)
        except AssertionError as error:
            raise WrongValuesError(error) from None
