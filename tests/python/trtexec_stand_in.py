"""Takes the place of trtexec, with the flags and files that its sources describe. It is not TensorRT.

STAND_IN_VERSION is 8, 10 or 11. It runs the model in ONNX Runtime with every rounding spelled out, and with --fp16 an
FP32 model overflows where FP16 would.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import strict_check
from onnxruntime.transformers.float16 import convert_float_to_float16

VERSION = int(os.environ["STAND_IN_VERSION"])
FLAGS = ["onnx", "shapes", "minShapes", "optShapes", "maxShapes", "loadInputs", "exportOutput", "noTF32"]
FLAGS += ["saveEngine", "loadEngine", "warmUp", "duration", "iterations"]
FLAGS += ["fp16"] * (VERSION < 11) + ["stronglyTyped"] * (VERSION > 8)


def pairs(text):
    return {name.strip("'"): value for name, _, value in (entry.rpartition(":") for entry in text.split(",") if entry)}


def main():
    print(f"&&&& RUNNING TensorRT.trtexec [TensorRT v{VERSION}0000]")
    flags = dict(word.removeprefix("--").partition("=")[::2] for word in sys.argv[1:])
    if "help" in flags:
        return print(*(f"  --{flag}    a flag" for flag in FLAGS), sep="\n")
    if unknown := flags.keys() - FLAGS:
        sys.exit(f"Unknown option: {unknown}")
    model = onnx.load(flags.get("onnx") or flags["loadEngine"], format="protobuf")
    if "onnx" in flags:
        if strict_check.has_half(model) and VERSION == 10 and "stronglyTyped" not in flags:
            sys.exit("a typed model would be built weakly")
        if "fp16" in flags and not strict_check.has_half(model):
            model = convert_float_to_float16(model, keep_io_types=True)
        onnx.save(model, flags["saveEngine"], format="protobuf")
    shapes, files = pairs(flags.get("shapes") or flags.get("optShapes", "")), pairs(flags["loadInputs"])
    feed = {}
    for port in model.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        sizes = [size.dim_value or 1 for size in port.type.tensor_type.shape.dim]
        shape = [int(size) for size in shapes[port.name].split("x")] if port.name in shapes else sizes
        stored = np.int32 if VERSION == 8 and dtype == np.int64 else dtype
        feed[port.name] = np.fromfile(files[port.name], stored).reshape(shape).astype(dtype)
    results = strict_check.session(strict_check.fp32_twin(model, rounding=True)[0]).run(None, feed)
    entries = [
        f'{{"name": {json.dumps(port.name)}, "dimensions": "{"x".join(map(str, array.shape))}", '
        f'"values": [{", ".join(f"{value:g}" for value in array.flat)}]}}'
        for port, array in zip(model.graph.output, results, strict=True)
    ]
    Path(flags["exportOutput"]).write_text(f"[{', '.join(reversed(entries))}]")


if __name__ == "__main__":
    main()
