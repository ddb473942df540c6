"""Where NVIDIA's libraries are looked for. The build's own requirements include the wheels, so no GPU is needed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def printed_by(*arguments: str, **variables: str) -> str:
    environment = {
        name: value for name, value in os.environ.items() if name not in ("LD_LIBRARY_PATH", "HALFWISE_CUDA_PATH")
    }
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True, check=True).stdout


def nvrtc_found(**variables: str) -> Path:
    lines = printed_by("-m", "halfwise", "--version", **variables).splitlines()
    if any("built without CUDA" in line for line in lines):
        pytest.skip("this build is for the CPU alone")
    return Path(next(line.strip() for line in lines if line.startswith("  ") and "libnvrtc" in line))


def test_importing_loads_nothing_of_nvidias_and_sets_no_variable() -> None:
    script = """
import os, sys
before = dict(os.environ)
import halfwise
print(dict(os.environ) == before, "cuda.pathfinder" in sys.modules, "/nvidia/" in open("/proc/self/maps").read())
"""
    assert printed_by("-c", script).split() == ["True", "False", "False"]


def test_the_wheels_are_found_and_halfwise_cuda_path_comes_first(tmp_path: Path) -> None:
    wheel = nvrtc_found()
    assert wheel.is_file() and "nvidia" in wheel.parts
    (tmp_path / wheel.name).symlink_to(wheel)
    assert nvrtc_found(HALFWISE_CUDA_PATH=f"/nowhere:{tmp_path}") == tmp_path / wheel.name
