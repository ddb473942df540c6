"""Tells the CUDA back end where NVIDIA's libraries are, when it first needs one."""

import contextlib
from pathlib import Path


def folders_of(name: str) -> list[str]:
    """The folders that may hold the library that cuda-pathfinder knows as `name`."""
    try:
        from cuda import pathfinder  # only the cuda extra brings it
    except ImportError:
        return []
    folders = []
    with contextlib.suppress(OSError, RuntimeError, ValueError):  # it is missing, or does not load
        if path := pathfinder.load_nvidia_dynamic_lib(name).abs_path:
            folders.append(Path(path).parent)
    # That is another CUDA version's if some package has loaded one. The newest wheels lie beside their headers.
    if headers := pathfinder.find_nvidia_header_directory("nvrtc"):
        folders.append(Path(headers).with_name("lib"))
    return [str(folder) for folder in folders]
