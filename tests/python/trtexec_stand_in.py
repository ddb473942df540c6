"""Takes the place of trtexec, with the flags and files that its sources describe. It is not TensorRT.

It runs the model in ONNX Runtime with every rounding spelled out, and with --fp16 an FP32 model overflows where FP16
would. Its times only count the MatMuls that are not FP16. The environment sets its ways:

STAND_IN_VERSION  8, 10 or 11
STAND_IN_SUMS     fp16, for MatMuls with weights to sum in FP16
STAND_IN_FAULT    the operator or name of the nodes whose FP16 results are 5% too large
STAND_IN_FUSED    if set, that happens only while the result is no output, as a fault of a fusion would
STAND_IN_LOG      a file that gets the words of each call
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import strict_check
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

VERSION = int(os.environ["STAND_IN_VERSION"])
SOURCE = json.loads((Path(__file__).parents[1] / "fixtures/trtexec.json").read_text())
FLAGS = SOURCE["flags"][str(VERSION)].split()
BLOCK = 16


def fail(message):
    print(f"[00/00/0000-00:00:00] [E] {message}\n&&&& FAILED TensorRT.trtexec")
    sys.exit(1)


def pairs(text):
    return {name.strip("'"): value for name, _, value in (entry.rpartition(":") for entry in text.split(",") if entry)}


def sizes_in(text):
    return [int(size) for size in text.split("x")]


def constant(model, name, array):
    model.graph.initializer.append(numpy_helper.from_array(array, name))
    return name


def in_blocks(model, node, weight):
    nodes, total = [], None
    for start in range(0, len(weight), BLOCK):
        name = f"{node.output[0]} {start}"
        bounds = [constant(model, f"{name} {i}", np.array([each])) for i, each in enumerate((start, start + BLOCK, -1))]
        rows = constant(model, f"{name} rows", weight[start : start + BLOCK])
        nodes += [
            helper.make_node("Slice", [node.input[0], *bounds], [f"{name} part"]),
            helper.make_node("MatMul", [f"{name} part", rows], [f"{name} term"]),
            helper.make_node("Sum", [f"{name} term", *filter(None, [total])], [total := name]),
        ]
    return [*nodes, helper.make_node("Identity", [total], node.output)]


def with_own_kernels(model):
    """Also returns the number of MatMuls that are not FP16."""
    graph = model.graph
    inferred = onnx.shape_inference.infer_shapes(model).graph
    halves = {
        each.name
        for each in [*inferred.value_info, *inferred.output]
        if each.type.tensor_type.elem_type == TensorProto.FLOAT16
    }
    weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    unfused = {port.name for port in graph.output} if "STAND_IN_FUSED" in os.environ else set()
    nodes, slow = [], 0
    for node in list(graph.node):
        result = node.output[0]
        slow += node.op_type == "MatMul" and result not in halves
        is_faulty = result in halves - unfused and os.environ.get("STAND_IN_FAULT") in (node.op_type, node.name)
        node.output[0] += " right" * is_faulty
        sums = (
            result in halves and node.op_type == "MatMul" and node.input[1] in weights and "STAND_IN_SUMS" in os.environ
        )
        nodes += in_blocks(model, node, weights[node.input[1]]) if sums else [node]
        if is_faulty:
            gain = constant(model, f"{result} gain", np.float16(1.05))
            nodes.append(helper.make_node("Mul", [node.output[0], gain], [result]))
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer, value_info=graph.value_info)
    )
    return model, slow


def build(flags):
    model = onnx.load(flags["onnx"])
    if unknown := [node.op_type for node in model.graph.node if node.domain]:
        fail(f"Plugin not found: {unknown[0]}")
    if strict_check.has_half(model) and VERSION == 10 and "stronglyTyped" not in flags:
        fail("a typed model would be built weakly")
    if "fp16" in flags and not strict_check.has_half(model):
        model = convert_float_to_float16(model, keep_io_types=True)
    for bound in ("minShapes", "maxShapes"):
        model.metadata_props.add(key=bound, value=flags.get(bound, flags.get("shapes", "")))
    onnx.save(model, flags["saveEngine"], format="protobuf")


def read_inputs(model, flags):
    shapes, files = pairs(flags.get("shapes") or flags.get("optShapes", "")), pairs(flags.get("loadInputs", ""))
    least, most = (pairs(entry.value) for entry in model.metadata_props[-2:])
    if unknown := (shapes.keys() | files.keys()) - {port.name for port in model.graph.input}:
        fail(f"Cannot find input tensor with name {unknown} in the engine bindings!")
    shape_tensors = {node.input[1] for node in model.graph.node if node.op_type in ("Reshape", "Expand")}
    feed = {}
    for port in model.graph.input:
        dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        shape = [size.dim_value or 1 for size in port.type.tensor_type.shape.dim]
        if port.name in shapes:
            given = np.array(sizes_in(shapes[port.name]))
            if (given < sizes_in(least[port.name])).any() or (given > sizes_in(most[port.name])).any():
                fail(f"{port.name} does not satisfy any optimization profile")
        if port.name in shape_tensors:  # its values come from --shapes, and are otherwise 1
            feed[port.name] = given.astype(dtype) if port.name in shapes else np.ones(shape, dtype)
            continue
        bound = {"float64": "float32"} | ({"int64": "int32", "float16": "float32"} if VERSION == 8 else {})
        values = np.fromfile(files[port.name], bound.get(dtype.name, dtype))
        feed[port.name] = values.reshape(given if port.name in shapes else shape).astype(dtype)
    return feed


def exported(name, array, follows_data):
    shape = "x".join(map(str, array.shape)) or "scalar"
    values = [bytes([value]) if array.dtype == np.uint8 else f"{value:g}".encode() for value in array.flat]
    sentence = f"Final shape is {shape} reported by the output allocator.\n" if follows_data and VERSION > 8 else ""
    if follows_data:
        shape = "x".join([*shape.split("x")[:-1], "-1"])
    head = f'{{ "name" : "{name}"\n  , "dimensions" : "{shape}"\n  , "values" : [ {sentence}'
    return head.encode() + b", ".join(values) + b" ]\n  }\n"


def main():
    print(f"&&&& RUNNING TensorRT.trtexec [TensorRT v{VERSION}0000]")
    if log := os.environ.get("STAND_IN_LOG"):
        with Path(log).open("a") as file:
            print(json.dumps(sys.argv[1:]), file=file)
    flags = dict(word.removeprefix("--").partition("=")[::2] for word in sys.argv[1:])
    if unknown := flags.keys() - FLAGS:
        fail(f"Unknown option: {unknown}")
    if "onnx" in flags:
        build(flags)
    model, slow = with_own_kernels(onnx.load(flags.get("saveEngine") or flags["loadEngine"], format="protobuf"))
    feed = read_inputs(model, flags)
    if "exportTimes" in flags:
        times = dict.fromkeys(SOURCE["exportTimes"].split(), 0) | {"computeMs": 1 + slow}
        Path(flags["exportTimes"]).write_text(json.dumps([times] * 10))
    if "exportOutput" in flags:
        twin = strict_check.fp32_twin(model, rounding=True)[0]
        wide = {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in feed.items()}
        picked = {node.output[0] for node in model.graph.node if node.op_type == "NonZero"}
        results = zip(model.graph.output, strict_check.session(twin).run(None, wide), strict=True)
        entries = [exported(port.name, array, port.name in picked) for port, array in results]
        Path(flags["exportOutput"]).write_bytes(b"[\n  " + b", ".join(reversed(entries)) + b"]\n")


if __name__ == "__main__":
    main()
