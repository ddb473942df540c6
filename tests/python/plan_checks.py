"""What every file from `fix` must satisfy, and that takes no runtime to see."""

import json
from pathlib import Path

import onnx
import strict_check
from onnx import TensorProto, numpy_helper

TABLES = Path(__file__).parents[2] / "src/targets/tables"


def nodes_and_types(model):
    scopes = list(strict_check.scopes(onnx.shape_inference.infer_shapes(model).graph, {}))
    return [node for graph, _ in scopes for node in graph.node], {k: v for _, seen in scopes for k, v in seen.items()}


def parser_list(target):
    lists = json.loads((TABLES / "tensorrt.json").read_text())
    major, minor, *_ = map(int, f"{target.partition(':')[2] or 99}.0".split("."))
    return next((each for each in lists if each["version"] >= 100 * major + minor), lists[-1])


def check_plan(original, mixed, target):
    nodes, types = nodes_and_types(mixed)
    own = nodes_and_types(original)[0]
    own_casts = {node.output[0] for node in own if node.op_type in ("Cast", "CastLike")}
    casts = {
        node.output[0]: node.input[0] for node in nodes if node.op_type == "Cast" and node.output[0] not in own_casts
    }
    for result, source in casts.items():
        assert result not in types or types[result] != types.get(source), f"the Cast to {result} does nothing"
        if source in casts and types.get(source) == TensorProto.FLOAT:
            assert types.get(casts[source]) != types[result], f"{result} is cast up and down again"
    if not target.startswith("tensorrt"):
        return
    listed, own_ops = parser_list(target), {node.op_type for node in own}
    weights = {weight.name: weight for weight in mixed.graph.initializer}
    for node in nodes:
        assert node.op_type in own_ops or not (node.domain or node.op_type in listed["lacks"]), node.op_type
        lacking = {TensorProto.FLOAT16: "without_fp16", TensorProto.BFLOAT16: "without_bf16"}.get(
            types.get(node.output[0])
        )
        assert not lacking or node.op_type not in listed[lacking], f"{node.op_type} is {lacking}"
        if node.op_type.endswith("uantizeLinear") and node.input[1] in weights:
            assert (numpy_helper.to_array(weights[node.input[1]]) > 0).all(), f"{node.input[1]} is not above 0"
