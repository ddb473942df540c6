"""A model or an engine file, kept ready to run."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halfwise import _core
from halfwise._arrays import pack, unpack
from halfwise._words import Feed, Model, encoded, flag_words, model_word


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: tuple[int | str, ...] | None
    """A dynamic axis is its name, which may be empty."""


class Engine:
    """Runs an ONNX model, in its own types or in a plain `precision`, or an engine from `halfwise build`.

    The arguments are the flags of `halfwise run`. Calls from several threads take turns, without the GIL.
    """

    def __init__(
        self,
        model: Model,
        *,
        precision: str | None = None,
        accumulate: str | None = None,
        device: str = "auto",
        exact: bool = False,
    ) -> None:
        flags = flag_words(precision=precision, accumulate=accumulate, device=device) + (["--exact"] if exact else [])
        with tempfile.TemporaryDirectory() as folder:
            self._session = _core.Session(encoded(["run", model_word(model, Path(folder, "model.onnx")), *flags]))
        self.device: str = self._session.device()
        self.inputs: list[Port] = [Port(*port) for port in self._session.ports(True)]
        self.outputs: list[Port] = [Port(*port) for port in self._session.ports(False)]

    def run(self, inputs: Feed) -> dict[str, Any]:
        """Takes NumPy or DLPack tensors by name, and gives NumPy arrays. BF16 comes as float32."""
        results = self._session.run({name: pack(value) for name, value in inputs.items()})
        return {port.name: unpack(result).copy() for port, result in zip(self.outputs, results, strict=True)}

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs))
        return f"<halfwise.Engine on {self.device}: {inputs} -> {outputs}>"
