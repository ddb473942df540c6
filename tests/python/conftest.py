"""The program under test, and the real models.

HALFWISE_PROGRAM names the program; by default it is the `halfwise` on the path.
HALFWISE_MODELS names a folder of models, each a folder with model.onnx, samples/ and unseen/.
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


@pytest.fixture
def models():
    if not os.environ.get("HALFWISE_MODELS"):
        pytest.skip("HALFWISE_MODELS does not name a folder of real models")
    return Path(os.environ["HALFWISE_MODELS"]).resolve()
