"""Tells the CUDA back end where NVIDIA's wheels keep their libraries."""

import importlib.util
import os
from pathlib import Path


def announce() -> None:
    spec = importlib.util.find_spec("nvidia")
    roots = (spec.submodule_search_locations if spec else None) or []
    folders = [Path(root, part, "lib") for root in roots for part in ("cu13", "cudnn")]
    if found := [str(folder) for folder in folders if folder.is_dir()]:
        os.environ.setdefault("HALFWISE_CUDA_PATH", ":".join(found))
