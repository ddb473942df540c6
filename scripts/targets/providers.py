"""Sessions on ONNX Runtime's GPU providers."""

import functools
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

Array = np.ndarray[Any, Any]
PROVIDERS = {"cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}


@functools.cache
def webgpu_device() -> Any:
    import onnxruntime_ep_webgpu as plugin

    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    return next(device for device in ort.get_ep_devices() if device.ep_name == PROVIDERS["webgpu"])


def describe(provider: str) -> str:
    if provider == "webgpu":
        return f"ONNX Runtime's WebGPU provider {webgpu_device().ep_metadata['version']}"
    return f"ONNX Runtime's CUDA provider {ort.__version__}"


def open_session(model: onnx.ModelProto, provider: str, options: Any = None) -> Any:
    options = options or ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if provider == "webgpu":
        options.add_provider_for_devices([webgpu_device()], {})
        return ort.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
    session = ort.InferenceSession(
        model.SerializeToString(), options, providers=[PROVIDERS[provider]], enable_fallback=False
    )
    if PROVIDERS[provider] not in session.get_providers():
        raise SystemExit(f"{PROVIDERS[provider]} did not start; install onnxruntime-gpu and its CUDA libraries")
    return session


def run(model: onnx.ModelProto, provider: str, feed: dict[str, Array]) -> tuple[Array, list[str]]:
    """The first output, and the operators that ran once the runtime's optimizer was done."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = open_session(model, provider, options)
        output = session.run(None, feed)[0]
        events = json.loads(Path(session.end_profiling()).read_text())
    return output, [event["args"]["op_name"] for event in events if event.get("cat") == "Node"]
