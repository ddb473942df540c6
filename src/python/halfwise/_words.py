"""Turns Python's arguments into a command line, so that both have one set of options."""

import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from halfwise._arrays import as_numpy
from halfwise._results import InputError


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


PathLike = str | os.PathLike[str]
Model = PathLike | ModelProto
Feed = Mapping[str, Any]
Samples = PathLike | Feed | Iterable[Feed]


def path_word(path: PathLike) -> str:
    word = os.fspath(path)
    return f"./{word}" if word.startswith("-") else word


def model_word(model: Model, spare: Path) -> str:
    """A model in memory is saved at `spare`."""
    if isinstance(model, str | os.PathLike):
        return path_word(model)
    if not hasattr(model, "SerializeToString"):
        raise InputError(f"a model is a path or an onnx.ModelProto, and not a {type(model).__name__}")
    try:
        spare.write_bytes(model.SerializeToString())
    except ValueError as error:
        raise InputError("the model is over 2 GB; save it with external data, and give its path") from error
    return str(spare)


def samples_word(samples: Samples, spare: Path) -> str:
    """Samples in memory are saved in the folder `spare`."""
    if isinstance(samples, str | os.PathLike):
        return path_word(samples)
    from numpy.lib.format import write_array

    spare.mkdir()
    for number, feed in enumerate([samples] if isinstance(samples, Mapping) else samples):
        if not isinstance(feed, Mapping):
            raise InputError(f"a sample is a dict of arrays by name, and not a {type(feed).__name__}")
        with zipfile.ZipFile(spare / f"{number:05}.npz", "w") as archive:
            for name, value in feed.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    write_array(member, as_numpy(value))
    if not any(spare.iterdir()):
        raise InputError(f"there is no sample among the {spare.name}; give at least one")
    return str(spare)


def flag_words(**settings: object) -> list[str]:
    """A mapping gives name:value entries, and a list repeats its flag."""
    words = []
    for name, setting in settings.items():
        if isinstance(setting, Mapping):
            values: list[object] = [f"{key}:{value}" if key else value for key, value in setting.items()]
        else:
            values = list(setting) if isinstance(setting, list | tuple) else [setting]
        words += [f"--{name.replace('_', '-')}={value}" for value in values if value is not None]
    return words


def encoded(words: Iterable[str]) -> list[bytes]:
    return [os.fsencode(word) for word in words]
