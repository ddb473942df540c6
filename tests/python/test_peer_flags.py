"""Command lines that were written for Polygraphy, trtexec and AutoCast; and the help."""

import os
import pty
import subprocess

import numpy as np
import pytest
from harness import PROGRAM, make_model, output_types

SQUARES = "g (float[N,2] x) => (float[N,2] y) { [square] s = Mul(x, x) [root] y = Sqrt(s) }"


@pytest.fixture
def squares(work):
    work.put(make_model(SQUARES), [{"x": np.array([[300, 1.5]], np.float32)}])
    return work


@pytest.mark.parametrize(
    ("line", "read_as"),
    [
        (
            "run model.onnx --trt --onnxrt --fp16 --input-shapes x:[4,2] --atol y:0.1 --validate",
            "compare model.onnx --shapes x:4x2 --atol y:0.1 --precision fp16`; of no effect here: --trt --onnxrt",
        ),
        (
            "--onnx=model.onnx --bf16 --noTF32 --minShapes=x:1x2 --optShapes=x:8x2 --useCudaGraph --device=0",
            "bench model.onnx --shapes x:8x2 --device=0 --precision bf16`",
        ),
        ("inspect model model.onnx --verbose", "inspect model.onnx`"),
        (
            "--onnx_path model.onnx --output_path m.onnx --calibration_data samples --op_types_to_exclude Mul Sqrt",
            "--keep-fp32 Mul --keep-fp32 Sqrt",
        ),
    ],
)
def test_a_pasted_line_runs_and_says_how_it_was_read(squares, line, read_as):
    outcome = squares.call(*line.split())
    assert outcome.status == 0, outcome.stderr
    assert read_as in outcome.stderr.replace("'", "")


def test_validate_and_dump_output(squares):
    outcome = squares.job("run", "--fp16", "--validate", "--dumpOutput")
    assert outcome.status == 1
    assert "y: (1x2)\ninf 1.5\n" in outcome.stdout
    assert squares.job("run", "--validate").status == 0


def test_layer_precisions_change_what_is_run(squares):
    pinned = ("--fp16", "--precisionConstraints=obey", "--layerPrecisions=*:fp16,square:fp32")
    assert squares.job("compare", *pinned).status == 1
    assert squares.job("compare", *pinned, "--layerOutputTypes=ro*:fp32").status == 0
    assert "matches no node" in squares.refusal("compare", "--layerPrecisions=absent:fp32")


def test_layer_precisions_bind_fix(squares):
    squares.put(make_model(SQUARES), [{"x": np.array([[3, 1.5]], np.float32)}])
    squares.fix(0.1, "--layerPrecisions=square:fp16,root:fp32", "--no-repair")
    assert output_types(squares.mixed())["s"] == 10


def test_input_formats_round_the_inputs(squares):
    squares.put(make_model(SQUARES), [{"x": np.array([[1e5, 1.5]], np.float32)}])
    wide = ("--fp16", "--layerPrecisions=*:fp32")
    assert squares.job("compare", *wide, "--inputIOFormats=fp32:chw").status == 0
    [cause] = squares.job("explain", *wide, "--inputIOFormats=fp16:chw").report["causes"]
    assert (cause["tensor"], cause["op"]) == ("x", "Input")


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--saveEngine=a.plan", "engines are not TensorRT's"),
        ("--loadEngine=a.plan", "cannot read TensorRT's engines"),
        ("--onnx-outputs", "--save-tensors"),
        ("--best", "halfwise fix"),
        ("--inputIOFormats=fp16:hwc8", "only in the model's own layout"),
    ],
)
def test_a_flag_that_we_lack_gets_its_nearest_equivalent(squares, flag, advice):
    assert advice in squares.refusal("run", flag)


@pytest.mark.parametrize("command", ["fix", "explain", "compare", "run", "verify", "build", "bench", "inspect"])
def test_each_command_has_an_example(work, command):
    assert f"Example:\n  halfwise {command} " in work.call(command, "--help").stdout


def test_the_version_names_the_back_ends(work):
    lines = work.call("--version").stdout.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["halfwise", "cpu:", "cuda:"]


@pytest.mark.parametrize(("settings", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_is_for_terminals(squares, settings, coloured):
    reader, writer = pty.openpty()
    words = [PROGRAM, "compare", "model.onnx", "--inputs", "samples"]
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | settings
    subprocess.run(words, cwd=squares.folder, stdout=writer, env=environment, check=False)
    assert os.read(reader, 100).startswith(b"\033[1;31mFAILED" if coloured else b"FAILED")
    assert "\033" not in squares.job("compare").stdout
