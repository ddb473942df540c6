"""fix, explain and compare."""

import json
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from halfwise import _core
from halfwise._arrays import Packed, unpack
from halfwise._results import InputError, Result
from halfwise._words import Model, PathLike, Samples, encoded, flag_words, model_word, path_word, samples_word

if TYPE_CHECKING:
    from typing_extensions import Unpack

Outputs = list[dict[str, Any]]


class Options(TypedDict, total=False):
    """Each is the flag of the same name, where it is not described."""

    inputs: Samples
    """A path as `--inputs` takes it, a dict of NumPy or DLPack tensors, or any number of such dicts."""
    atol: float | Mapping[str, float]
    rtol: float | Mapping[str, float]
    metric: str | Sequence[str] | Callable[[Outputs, Outputs], float]
    """As in "cosine=0.999"; or a function of the outputs and FP32's, each a dict for each sample."""
    least: float
    """The score that such a function must reach."""
    precision: str
    calibrator: str
    device: str
    threads: int
    max_memory: int | str
    time_limit: float
    keep_fp32: str | Sequence[str]
    force_low: str | Sequence[str]
    html: PathLike
    flags: Sequence[str]
    """Any other flags of the command."""


def _scorer(options: dict[str, Any]) -> tuple[Callable[..., float] | None, float]:
    """Takes a function, and its least score, out of the options."""
    function = options.pop("metric") if callable(options.get("metric")) else None
    least = options.pop("least", None)
    if (function is None) != (least is None):
        raise InputError("a function as the metric and the `least` score that it must reach go together; give both")
    if function is None:
        return None, 0

    def score(*sides: list[dict[str, Packed]]) -> float:
        return float(function(*([{k: unpack(v).copy() for k, v in run.items()} for run in side] for side in sides)))

    return score, least


def _answer(words: list[str], given: Options, scratch: Path) -> Result:
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"there is no option {unknown.pop()!r}; give other flags of the command as flags=[...]")
    if "inputs" in options:
        options["inputs"] = samples_word(options["inputs"], scratch / "inputs")
    score, least = _scorer(options)
    flags = [str(flag) for flag in options.pop("flags", [])]
    said: list[str] = []
    try:
        text, report = _core.answer(encoded([*words, *flag_words(**options), *flags]), said.append, score, least)
    finally:
        for warning in said:
            warnings.warn(warning, stacklevel=3)
    return Result(text.replace(f"{scratch}/", ""), json.loads(report))


def _models(model: Model, other: Model | None, scratch: Path) -> list[str]:
    named = {"model.onnx": model, "other.onnx": other}
    return [model_word(each, scratch / name) for name, each in named.items() if each is not None]


def fix(model: Model, output: PathLike | None = None, **options: "Unpack[Options]") -> Result:
    """Writes the fastest mixed-precision model that passes. With no `output`, it is the result's `model`."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        path = path_word(scratch / "mixed.onnx" if output is None else output)
        result = _answer(["fix", *_models(model, None, scratch), "-o", path], options, scratch)
        if output is not None or not result.passed:
            return result
        import onnx

        return replace(result, model=onnx.load(path), report=result.report | {"written": None})


def explain(
    model: Model, other: Model | None = None, *, observed: Samples | None = None, **options: "Unpack[Options]"
) -> Result:
    """Names the causes of the error of plain FP16, of `other`, or of a deployment's `observed` outputs."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        more = [] if observed is None else ["--observed", samples_word(observed, scratch / "observed")]
        return _answer(["explain", *_models(model, other, scratch), *more], options, scratch)


def compare(model: Model, other: Model | None = None, **options: "Unpack[Options]") -> Result:
    """Judges `other` as it is typed, or else the model in plain precision, against the model in FP32."""
    with tempfile.TemporaryDirectory() as folder:
        return _answer(["compare", *_models(model, other, Path(folder))], options, Path(folder))
