"""The program under test, and the real models.

HALFWISE_PROGRAM names the program; by default it is the `halfwise` on the path.
HALFWISE_MODELS names a folder of models, each a folder with model.onnx, samples/ and unseen/.
HALFWISE_ENCODERS names a folder of exported text encoders, and HALFWISE_ZOO one of other models.
See docs/development.md.
"""

import os
from pathlib import Path

import pytest
from harness import Workspace, gpu_absence


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and gpu_absence():
        pytest.skip(gpu_absence())
    return request.param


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
