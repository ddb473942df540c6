"""Runs model.onnx in ONNX Runtime on each sample in inputs/, and writes outputs/. run.sh starts it."""

import sys
from pathlib import Path

import numpy
import onnxruntime

provider, tf32 = sys.argv[1:]
if provider not in onnxruntime.get_available_providers():
    sys.exit(f"This ONNX Runtime has no {provider}; it has {onnxruntime.get_available_providers()}.")
settings = {"use_tf32": tf32} if provider == "CUDAExecutionProvider" else {}
session = onnxruntime.InferenceSession("model.onnx", providers=[(provider, settings)])
if provider not in session.get_providers():
    sys.exit(f"ONNX Runtime could not start its {provider}.")
session.disable_fallback()
for file in sorted(Path("inputs").glob("*.npz")):
    arrays = session.run(None, dict(numpy.load(file)))
    named = {output.name: arrays[index] for index, output in enumerate(session.get_outputs())}
    numpy.savez(Path("outputs", file.name), **named)
Path("outputs/runtime").write_text(f"ONNX Runtime {onnxruntime.__version__} with its {provider}")
