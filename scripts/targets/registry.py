"""Which operators a provider has kernels for, by float type and opset.

The provider's registry is asked by loading one node at a time. The listing that get_all_opkernel_def() gives leaves out
the providers that are plug-ins, and starts all the others.
"""

import itertools
from collections import defaultdict
from typing import Any

import onnx
import onnxruntime as ort
from onnx import TensorProto, helper
from onnxruntime.capi import _pybind_state as internals
from providers import open_session

FLOATS = {"fp32": "tensor(float)", "fp16": "tensor(float16)", "bf16": "tensor(bfloat16)"}
DOMAINS = ("", "com.microsoft")
# Values for the attributes that a node must have, by kind. A kernel may refuse them, which still shows that it exists.
PLACEHOLDERS: dict[str, Any] = {"INT": 1, "INTS": [1, 1], "FLOAT": 1.0, "FLOATS": [1.0, 1.0], "STRING": "i->i"}
# Where a node with the defaults would be refused, and one from an exporter is not.
USUAL_ATTRIBUTES: dict[str, dict[str, Any]] = {"GRU": {"linear_before_reset": 1}}
USUAL_OUTPUTS = {"EmbedLayerNormalization": 2}

Schema = Any


def key_of(domain: str, op: str) -> str:
    return f"{domain}.{op}" if domain else op


def model_of(node: onnx.NodeProto, inputs: list[onnx.ValueInfoProto], opset: int, ir_version: int) -> onnx.ModelProto:
    graph = helper.make_graph([node], "probe", inputs, [onnx.ValueInfoProto(name=name) for name in node.output])
    opsets = {"": 17} | {node.domain: opset}
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()], ir_version=ir_version
    )


def newest_versions(provider: str) -> dict[str, int]:
    def loads(opset: int, ir_version: int) -> bool:
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])]
        try:
            open_session(model_of(helper.make_node("Relu", ["x"], ["y"]), inputs, opset, ir_version), provider)
        except Exception:  # onnxruntime's errors share no base class
            return False
        return True

    ir_version = next(version for version in itertools.count(7) if not loads(13, version + 1))
    opset = next(version for version in itertools.count(13) if not loads(version + 1, ir_version))
    return {"newest_opset": opset, "newest_ir_version": ir_version}


def allowed_types(schema: Schema, formal: Any) -> list[str]:
    constraints = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    return list(constraints.get(formal.typeStr, [formal.typeStr]))


def takes(schema: Schema, dtype: str) -> bool:
    return any(dtype in allowed_types(schema, formal) for formal in (*schema.inputs, *schema.outputs))


def one_node_model(schema: Schema, dtype: str, ir_version: int) -> onnx.ModelProto:
    def element_type(formal: Any) -> int:
        allowed = allowed_types(schema, formal)
        name = next((each for each in (dtype, FLOATS["fp32"], "tensor(int64)") if each in allowed), allowed[0])
        return int(TensorProto.DataType.Value(name.removeprefix("tensor(").removesuffix(")").upper()))

    inputs = [
        helper.make_tensor_value_info(f"x{index}", element_type(formal), None)
        for index, formal in enumerate(schema.inputs[: max(schema.min_input, 1)])
    ]
    attributes = {name: PLACEHOLDERS[each.type.name] for name, each in schema.attributes.items() if each.required}
    attributes |= USUAL_ATTRIBUTES.get(schema.name, {})
    outputs = [f"y{index}" for index in range(USUAL_OUTPUTS.get(schema.name, max(schema.min_output, 1)))]
    node = helper.make_node(schema.name, [each.name for each in inputs], outputs, domain=schema.domain, **attributes)
    # The oldest opset that the runtime loads is 7.
    return model_of(node, inputs, schema.since_version if schema.domain else max(schema.since_version, 7), ir_version)


def refusal(provider: str, schema: Schema, dtype: str, ir_version: int) -> str:
    """Why the provider cannot have such a node. Empty if it has a kernel."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        open_session(one_node_model(schema, dtype, ir_version), provider, options)
    except Exception as error:  # onnxruntime's errors share no base class
        # Only a kernel that exists can refuse the node's attributes.
        return "" if "/core/providers/" in str(error) or "/contrib_ops/" in str(error) else str(error)
    return ""


def list_kernels(provider: str) -> dict[str, Any]:
    """For each operator and type, the opsets that have a kernel, as pairs of the first and the last."""
    newest = newest_versions(provider)
    versions = defaultdict(list)
    for schema in sorted(internals.get_all_operator_schema(), key=lambda schema: schema.since_version):
        if schema.domain in DOMAINS and schema.since_version <= newest["newest_opset"]:
            versions[schema.domain, schema.name].append(schema)

    kernels: dict[str, dict[str, list[list[int]]]] = defaultdict(dict)
    invalid = set()
    for (domain, op), schemas in sorted(versions.items()):
        ends = [schema.since_version - 1 for schema in schemas[1:]] + [1 if domain else newest["newest_opset"]]
        for (name, dtype), (schema, last) in itertools.product(FLOATS.items(), zip(schemas, ends, strict=True)):
            if (last < 7 and not domain) or not takes(schema, dtype):
                continue
            if why := refusal(provider, schema, dtype, newest["newest_ir_version"]):
                if name == "fp16" and "bound to different types" in why:  # in the function that stands in for it
                    invalid.add(key_of(domain, op))
                continue
            ranges = kernels[key_of(domain, op)].setdefault(name, [])
            if ranges and ranges[-1][1] + 1 == schema.since_version:
                ranges[-1][1] = last
            else:
                ranges.append([schema.since_version, last])
    return newest | {"invalid_in_fp16": sorted(invalid), "kernels": kernels}
