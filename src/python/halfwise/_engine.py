"""A model or an engine file, kept ready to run."""

from dataclasses import dataclass
from typing import Any

from halfwise import _core
from halfwise._arguments import keywords
from halfwise._arrays import as_numpy, capsule_of, in_library_of, is_on_gpu
from halfwise._options import Feed, Model
from halfwise._results import InputError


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
        device: str | int = "auto",
        threads: int | None = None,
        exact: bool = False,
        target: str | None = None,
    ) -> None:
        settings = {"precision": precision, "accumulate": accumulate, "device": device, "threads": threads}
        self._engine = _core.Engine(keywords({"model": model, "exact": exact, "target": target, **settings}))
        self.device: str = "cpu" if self._engine.gpu() is None else "cuda"
        self.inputs: list[Port] = [Port(*port) for port in self._engine.ports(True)]
        self.outputs: list[Port] = [Port(*port) for port in self._engine.ports(False)]

    def run(self, inputs: Feed) -> dict[str, Any]:
        """Takes NumPy or DLPack tensors by name, and gives NumPy arrays, with BF16 as float32.

        If the engine and an input are on a GPU, the outputs stay there, as tensors of that input's library.
        """
        resident = {name: value for name, value in inputs.items() if self.device == "cuda" and is_on_gpu(value)}
        if resident:
            if missing := [port.name for port in self.inputs if port.name not in inputs]:
                raise InputError(f"the inputs lack the model's input '{missing[0]}'; give each under its name")
            capsules = {name: capsule_of(value) for name, value in resident.items()}
            tensors = self._engine.run_on_gpu(capsules, lambda name: as_numpy(inputs[name]))
            results = [in_library_of(next(iter(resident.values())), tensor) for tensor in tensors]
        else:
            results = self._engine.run({name: as_numpy(value) for name, value in inputs.items()})
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs))
        return f"<halfwise.Engine on {self.device}: {inputs} -> {outputs}>"
