"""ONNX Runtime's providers, on which `fix` checks and times its plans, with the options that a user gets by default."""

import functools
import importlib.util
import os
import time
from pathlib import Path
from typing import Any

from halfwise import _foreign

CUDA, WEBGPU, CPU = "CUDAExecutionProvider", "WebGpuExecutionProvider", "CPUExecutionProvider"


def _module(name: str, package: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise OSError(f"{package} is not installed; install it with pip") from error


def _has_cuda_build() -> bool:
    """Every `fix` asks, so this does without the time that an import takes."""
    spec = importlib.util.find_spec("onnxruntime")
    folders = (spec.submodule_search_locations if spec else None) or []
    return any(next(Path(folder, "capi").glob("*providers_cuda.*"), None) for folder in folders)


@functools.cache
def _webgpu_device() -> Any:
    """WebGPU is a plugin, which may be registered only once."""
    plugin = _module("onnxruntime_ep_webgpu", "onnxruntime-ep-webgpu")
    onnxruntime = _module("onnxruntime", "onnxruntime")
    if not any(device.ep_name == WEBGPU for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library("halfwise-webgpu", plugin.get_library_path())
    return next((device for device in onnxruntime.get_ep_devices() if device.ep_name == WEBGPU), None)


class Loaded:
    def __init__(self, session: Any, gpu: int | None) -> None:
        """`gpu` is the CUDA device that it runs on, if it does."""
        self.session, self.gpu = session, gpu
        self.names = [port.name for port in session.get_inputs()]

    def run(self, inputs: list[Any]) -> list[Any]:
        outputs: list[Any] = self.session.run(None, dict(zip(self.names, inputs, strict=True)))
        return outputs

    def time(self, inputs: list[Any]) -> float:
        """On CUDA, the inputs and outputs stay on the GPU."""
        call = functools.partial(self.run, inputs)
        if self.gpu is not None:
            from onnxruntime import OrtValue

            binding = self.session.io_binding()
            values = [OrtValue.ortvalue_from_numpy(array, "cuda", self.gpu) for array in (*inputs, *call())]
            for name, value in zip(self.names, values, strict=False):
                binding.bind_ortvalue_input(name, value)
            for port, value in zip(self.session.get_outputs(), values[len(inputs) :], strict=True):
                binding.bind_ortvalue_output(port.name, value)
            call = functools.partial(self.session.run_with_iobinding, binding)
        seconds: list[float] = []
        while len(seconds) < 10 or sum(seconds) < 0.3:
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
        return sorted(seconds)[len(seconds) // 10]  # the slower runs were warming up, or shared the device


class Provider:
    def __init__(self, provider: str, use_tf32: bool, gpu: int | None) -> None:
        """Raises OSError, saying what is missing, if it cannot run here."""
        if provider == CUDA and not _has_cuda_build():
            raise OSError("onnxruntime-gpu is not installed; install it with pip")
        self.plugin = _webgpu_device() if provider == WEBGPU else None
        self.onnxruntime = _module("onnxruntime", "onnxruntime")
        self.provider = provider
        self.gpu = (gpu or 0) if provider == CUDA else None
        self.settings = {"use_tf32": int(use_tf32), "device_id": self.gpu} if provider == CUDA else {}
        self.name = f"ONNX Runtime {self.onnxruntime.__version__} with its {provider}"
        if self.plugin is None and provider not in self.onnxruntime.get_available_providers():
            raise OSError(f"this ONNX Runtime has no {provider} here; install a build or a driver that has")
        in_software = self.plugin is not None and "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER" in os.environ
        self.device = "cpu" if provider == CPU or in_software else provider.removesuffix("ExecutionProvider").lower()

    def load(self, model: bytes | str) -> Loaded:
        options = self.onnxruntime.SessionOptions()
        options.log_severity_level = _foreign.FATAL_ONLY
        for library in _foreign.RUNTIME.libraries:
            options.register_custom_ops_library(library)
        if self.plugin is not None:
            options.add_provider_for_devices([self.plugin], {})
        providers = None if self.plugin is not None else [(self.provider, self.settings)]
        session = self.onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=False)
        if self.provider not in session.get_providers():
            raise OSError(f"ONNX Runtime could not start its {self.provider}; check its driver and libraries")
        return Loaded(session, self.gpu)

    def load_file(self, path: bytes) -> Loaded:
        return self.load(os.fsdecode(path))
