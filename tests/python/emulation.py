"""Plain FP16 in ONNX Runtime, made without halfwise, to prove its diagnoses on graphs without subgraphs."""

import numpy as np
import onnx
import strict_check
from onnx import TensorProto, helper

UNTOUCHED = ("Cast", "Shape", "Size", "Constant", "Range")


def rounding(name, result):
    return [
        helper.make_node("Cast", [name], [f"{result}.16"], to=TensorProto.FLOAT16),
        helper.make_node("Cast", [f"{result}.16"], [result], to=TensorProto.FLOAT),
    ]


def plain_fp16(model, keep_fp32=()):
    """An FP32 model that rounds the operands and results of every node whose first output is not in `keep_fp32`."""
    model = onnx.shape_inference.infer_shapes(model)
    types = next(iter(strict_check.scopes(model.graph, {})))[1]
    nodes = []
    for serial, node in enumerate(model.graph.node):
        after = []
        if node.op_type not in UNTOUCHED and node.output[0] not in keep_fp32:
            for index, name in enumerate(node.input):
                if types.get(name) == TensorProto.FLOAT and (node.op_type != "Resize" or index == 0):
                    node.input[index] = f"{name}.{serial}.{index}"
                    nodes += rounding(name, node.input[index])
            for index, name in enumerate(node.output):
                if types.get(name) == TensorProto.FLOAT:
                    node.output[index] = f"{name}.exact"
                    after += rounding(node.output[index], name)
        nodes += [onnx.NodeProto.FromString(node.SerializeToString()), *after]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def assert_range_causes_are_proven(model, samples, causes):
    """With the causes of range repaired, no fault of range is left; without any one repair, there is one."""
    causes = [cause for cause in causes if cause["kind"] != "rounding"]
    assert causes
    outputs = len(model.graph.output)
    computed = {output for node in model.graph.node if node.op_type != "Constant" for output in node.output}
    watched = [
        helper.make_tensor_value_info(c["tensor"], TensorProto.FLOAT, None) for c in causes if c["tensor"] in computed
    ]
    model.graph.output.extend(watched)
    reference = strict_check.session(model)
    wanted = [reference.run(None, sample) for sample in samples]

    def error_with(repaired):
        """The RMS error of the outputs over their RMS; infinite if an output or a guilty tensor is not finite."""
        session = strict_check.session(plain_fp16(model, {node for cause in repaired for node in cause["keep_fp32"]}))
        got = [session.run(None, sample) for sample in samples]
        if not all(np.isfinite(value).all() for results in got for value in results):
            return np.inf
        got, exact = (
            np.concatenate([v.ravel() for results in side for v in results[:outputs]]) for side in (got, wanted)
        )
        return np.linalg.norm(got - exact) / np.linalg.norm(exact)

    repaired = error_with(causes)
    assert repaired < 0.02
    for cause in causes:
        assert error_with([other for other in causes if other is not cause]) > 2 * repaired, cause
