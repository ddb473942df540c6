"""Runs the operators that halfwise lacks in ONNX Runtime, which is imported only if a model has one."""

import importlib.util
import os
from pathlib import Path
from typing import Any

from halfwise import _core
from halfwise._arrays import as_numpy

SAME_NAMES = ("bool", "float16", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"} | {f"tensor({name})": name for name in SAME_NAMES}
FATAL_ONLY = 4  # errors are raised, and would otherwise be printed as well


class Session:
    def __init__(self, session: Any) -> None:
        self.session = session
        for port in (*session.get_inputs(), *session.get_outputs()):
            if port.type not in TYPES:
                raise TypeError(f"halfwise cannot exchange a {port.type} with it")

    def output_types(self) -> list[str]:
        return [TYPES[port.type] for port in self.session.get_outputs()]

    def run(self, inputs: list[Any]) -> list[Any]:
        feed = {str(place): array for place, array in enumerate(inputs)}
        return [as_numpy(output) for output in self.session.run(None, feed)]


class Runtime:
    def __init__(self) -> None:
        self.libraries: list[str] = []

    def options(self, *more_libraries: str) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # There is a session for each distinct node, and each would keep threads and memory of its own.
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        for library in (*self.libraries, *more_libraries):
            options.register_custom_ops_library(library)
        return options

    def load_library(self, path: bytes) -> None:
        library = str(Path(os.fsdecode(path)).absolute())
        try:
            self.options(library)
        except Exception as error:
            advice = "give a library that exports RegisterCustomOps"
            raise OSError(f"ONNX Runtime cannot load --custom-ops '{library}'; {advice}. It says: {error}") from error
        self.libraries.append(library)

    def open(self, model: bytes) -> Session:
        import onnxruntime

        return Session(onnxruntime.InferenceSession(model, self.options(), providers=["CPUExecutionProvider"]))


RUNTIME = Runtime()


def install() -> None:
    if importlib.util.find_spec("onnxruntime") is not None:
        _core.use_foreign_runtime(RUNTIME)
