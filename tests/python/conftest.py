"""The program under test, and the real models.

HALFWISE_PROGRAM names the program; by default it is the `halfwise` on the path.
HALFWISE_MODELS names a folder of models, each a folder with model.onnx, samples/ and unseen/.
HALFWISE_ENCODERS names a folder of exported text encoders, and HALFWISE_ZOO one of other models.
See docs/development.md.
"""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from harness import ROOT, Workspace, gpu_absence


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and gpu_absence():
        pytest.skip(gpu_absence())
    return request.param


@pytest.fixture
def trtexec(work, monkeypatch):
    """Makes ./trtexec the stand-in, of version 10. Returns a function that gives the words of its calls so far."""
    flags = json.loads((ROOT / "tests/fixtures/trtexec.json").read_text())["flags"]
    helps = "".join(
        f"  {version}/--help) printf '  --%s  a flag\\n' {names}; exit;;\n" for version, names in flags.items()
    )
    stand_in = shlex.join([sys.executable, str(ROOT / "tests/python/trtexec_stand_in.py")])
    (work / "trtexec").write_text(f'#!/bin/sh\ncase $STAND_IN_VERSION/$1 in\n{helps}esac\nexec {stand_in} "$@"\n')
    (work / "trtexec").chmod(0o755)
    (work / "calls").touch()
    monkeypatch.setenv("STAND_IN_VERSION", "10")
    monkeypatch.setenv("STAND_IN_LOG", str(work / "calls"))
    return lambda: [json.loads(line) for line in (work / "calls").read_text().splitlines()]


def folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a folder of real models")
    return Path(os.environ[variable]).resolve()


@pytest.fixture
def models():
    return folder_from("HALFWISE_MODELS")


@pytest.fixture
def encoders():
    return folder_from("HALFWISE_ENCODERS")


@pytest.fixture
def zoo():
    return folder_from("HALFWISE_ZOO")
