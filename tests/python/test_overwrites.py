"""No command writes over a file that it reads, whatever the loader and whatever the flag."""

import json
import wave

import numpy as np
import onnx
import pytest
from harness import make_model
from onnx import numpy_helper
from PIL import Image

X = np.full((1, 3, 2, 2), 0.3, np.float32)


@pytest.fixture
def files(work):
    work.put(make_model("g (float[1,3,2,2] x) => (float[1,3,2,2] y) { y = Exp(x) }"), [{"x": X}])
    for folder in ("npys", "photos/cat", "sets/test_data_set_0", "jsons", "links", "seen", "sounds"):
        (work / folder).mkdir(parents=True)
    for name in ("npys/0.npy", "seen/0.npy", "far.npy"):
        np.save(work / name, X)
    Image.new("RGB", (2, 2), "white").save(work / "photos/cat/0.png")
    for side in ("input", "output"):
        onnx.save_tensor(numpy_helper.from_array(X), work / f"sets/test_data_set_0/{side}_0.pb")
    (work / "jsons/0.json").write_text(json.dumps([{"name": "x", "dimensions": "1x3x2x2", "values": [1] * 12}]))
    (work / "links/0.npy").symlink_to("../far.npy")
    (work / "alias").symlink_to("npys")
    X.tofile(work / "x.bin")
    (work / "feed.py").write_text("def feeds():\n    return []\n")
    with wave.open(str(work / "sounds/0.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(24))
    return work


def assert_refused(work, *words):
    before = {path: path.read_bytes() for path in work.folder.rglob("*") if path.is_file()}
    outcome = work.call(*words, "--device", "cpu")
    assert outcome.status == 2, outcome.stdout
    assert "among the files that this command reads" in outcome.stderr
    assert {path: path.read_bytes() for path in work.folder.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("source", "file"),
    [
        ("--inputs npys", "npys/0.npy"),
        ("--inputs npys", "npys/1.npy"),  # the next command would read it
        ("--inputs npys", "alias/0.npy"),
        ("--inputs photos", "photos/cat/0.png"),
        ("--inputs sounds", "sounds/0.wav"),
        ("--inputs sets", "sets/test_data_set_0/input_0.pb"),
        ("--inputs sets", "sets/test_data_set_0/output_0.pb"),
        ("--inputs jsons", "jsons/0.json"),
        ("--inputs links", "far.npy"),
        ("--inputs x:x.bin", "x.bin"),
        ("--data-loader-script feed.py:feeds", "feed.py"),
        ("--inputs samples --metric cosine --labels seen", "seen/0.npy"),
        ("--inputs samples --load-outputs seen", "seen/0.npy"),
    ],
)
def test_every_kind_of_sample(files, source, file):
    assert_refused(files, "compare", "model.onnx", *source.split(), "--json", file)


@pytest.mark.parametrize(
    "words",
    [
        "fix -o npys/0.npy",
        "fix -o mixed.onnx --save-plan npys/0.npy",
        "build -o npys/0.npy",
        "compare --html npys/0.npy",
        "run --save-outputs npys/0.npy",
        "run --save-inputs npys",
        "explain --observed seen --json seen/0.npy",
        "explain --observed-inputs seen --json seen/0.npy",
    ],
)
def test_every_flag_that_writes(files, words):
    command, *flags = words.split()
    assert_refused(files, command, "model.onnx", "--inputs", "npys", *flags)


def test_saved_outputs_in_the_place_of_models(files):
    assert_refused(files, "compare", "npys", "seen", "--json", "seen/0.npy")


def test_folders_that_a_command_fills(files):
    words = ["verify", "model.onnx", "--provider", "CPUExecutionProvider", "--bundle", "bundle"]
    assert files.call(*words, "--inputs", "samples").stdout.startswith("NOT VERIFIED YET")
    assert_refused(files, *words, "--inputs", "bundle/inputs")
    (files / "samples/0.npz").rename(files / "samples/inputs.npz")
    assert_refused(files, "explain", "model.onnx", "--inputs", "samples", "--atol", 1e-6, "--repro", "samples")


def test_a_report_may_lie_beside_the_samples(files):
    for _ in range(2):
        assert files.call("run", "model.onnx", "--inputs", "npys", "--json", "npys/report.json").status == 0
