"""A runner for Polygraphy's Comparator, which must be installed."""

import time
from collections import OrderedDict
from typing import Any

import numpy
from polygraphy.backend.base import BaseRunner
from polygraphy.common import TensorMetadata

from halfwise._engine import Engine
from halfwise._options import Feed, Model

__all__ = ["HalfwiseRunner"]


class HalfwiseRunner(BaseRunner):  # type: ignore[misc]
    """Runs a model in plain `precision` with every rounding, on the CPU or a GPU. With None, it keeps its own types."""

    def __init__(
        self, model: Model, precision: str | None = "fp16", *, device: str = "auto", name: str | None = None
    ) -> None:
        super().__init__(name=name, prefix="halfwise-runner")
        self._model, self._precision, self._device = model, precision, device

    def activate_impl(self) -> None:
        self._engine = Engine(self._model, precision=self._precision, device=self._device, exact=True)

    def get_input_metadata_impl(self) -> Any:
        metadata = TensorMetadata()
        for port in self._engine.inputs:
            shape = None if port.shape is None else [-1 if isinstance(size, str) else size for size in port.shape]
            metadata.add(port.name, numpy.dtype("float32" if port.dtype == "bfloat16" else port.dtype), shape)
        return metadata

    def infer_impl(self, feed_dict: Feed) -> OrderedDict[str, Any]:
        start = time.perf_counter()
        outputs = OrderedDict(self._engine.run(feed_dict))
        self.inference_time = time.perf_counter() - start
        return outputs

    def deactivate_impl(self) -> None:
        del self._engine
