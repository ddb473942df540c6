"""`verify` against a stand-in for trtexec and against ONNX Runtime; and TensorRT's list of layers."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import make_model, normal

MODEL = """g (float[N,64] x, int64[1] n) => (float[N,64] y, float[N,64] h) {
    [first] h = MatMul(x, w) [cast] f = Cast<to=1>(n) [scale] big = Mul(h, f) [square] s = Mul(big, big)
    [root] r = Sqrt(s) [shrink] y = Div(r, f) }"""


@pytest.fixture
def deployed(work, trtexec, monkeypatch):
    feeds = [{"x": normal(rows, 64, seed=rows), "n": np.array([500])} for rows in (128, 96)]
    work.put(make_model(MODEL, w=normal(64, 64, scale=1 / 8)), feeds)
    assert work.job("fix", "--atol", 0.02, "-o", "mixed.onnx", "--force-low", "first").status == 0

    monkeypatch.setenv("HALFWISE_PYTHON", sys.executable)
    return work


@pytest.mark.parametrize(("version", "typing"), [(8, "--fp16"), (10, "--stronglyTyped"), (11, "--stronglyTyped")])
def test_each_version_gets_its_flags(deployed, monkeypatch, version, typing):
    monkeypatch.setenv("STAND_IN_VERSION", str(version))
    outcome = deployed.job("verify", "mixed.onnx", "--trtexec", "./trtexec", "--atol", 0.02)
    assert outcome.status == 0
    assert 0.01 < outcome.report["error_over_limit"] < 1
    assert f"run by trtexec TensorRT v{version}0000 {typing}." in outcome.stdout
    assert "not run on TensorRT" not in outcome.stdout
    assert ("weakly typed" in outcome.stdout) == (version == 8)


def test_a_failure_is_explained(deployed):
    outcome = deployed.job("verify", "--fp16", "--trtexec", "./trtexec", "--atol", 0.02)
    assert outcome.status == 1
    assert outcome.report["causes"][0]["tensor"] == "s"
    assert outcome.report["explanation"]["observed"]["explained_by"]


def test_a_runtime_that_cannot_run_is_bad_input(deployed, monkeypatch):
    monkeypatch.setenv("STAND_IN_VERSION", "11")
    assert "This trtexec has no --fp16" in deployed.refusal("verify", "--fp16", "--trtexec", "./trtexec")
    assert "There is no trtexec" in deployed.refusal("verify", "--trtexec", "./absent")
    assert "has no AbsentExecutionProvider" in deployed.refusal("verify", "--provider", "AbsentExecutionProvider")


def test_onnxruntime(deployed):
    outcome = deployed.job("verify", "mixed.onnx", "--provider", "CPUExecutionProvider", "--atol", 0.02)
    assert outcome.status == 0
    assert "run by ONNX Runtime 1." in outcome.stdout
    assert "says little of a GPU" in outcome.stdout


def test_a_bundle_goes_away_and_comes_back(deployed):
    words = ("mixed.onnx", "--bundle", "bundle", "--atol", 0.02)
    outcome = deployed.call("verify", "model.onnx", *words, "--inputs", "samples", "--json", "report.json")
    assert outcome.stdout.startswith("NOT VERIFIED YET")
    assert (outcome.status, *map(deployed.read("report.json").get, ("passed", "verified"))) == (2, False, False)
    shutil.move(deployed / "bundle", deployed / "far away")
    subprocess.run(["env", f"TRTEXEC={deployed / 'trtexec'}", "sh", deployed / "far away/run.sh"], check=True)
    shutil.move(deployed / "far away", deployed / "bundle")
    assert deployed.job("verify", *words).report["verified"]
    assert "of another model or other samples" in deployed.refusal("verify", "--bundle", "bundle")
    assert "holds other files" in deployed.refusal("verify", "--bundle", "samples")


def run_bundle(work, trtexec):
    return subprocess.run(["env", f"TRTEXEC={trtexec}", "sh", work / "bundle/run.sh"], check=False).returncode


def test_a_bundle_in_which_trtexec_failed(deployed):
    words = ("verify", "model.onnx", "--bundle", "bundle", "--inputs", "samples", "--json", "report.json")
    deployed.call(*words)
    assert run_bundle(deployed, "false") != 0
    outcome = deployed.call(*words)
    assert outcome.stdout.startswith("NOT CHECKED: trtexec failed")
    assert (outcome.status, deployed.read("report.json")["passed"]) == (2, False)
    assert deployed.call(*words, "--noTF32").stdout.startswith("NOT VERIFIED YET")
    assert run_bundle(deployed, deployed / "trtexec") == 0
    assert deployed.call(*words, "--noTF32").status == 0


@pytest.mark.parametrize("is_of_first_release", [False, True])
def test_a_bundle_is_for_one_runtime_and_its_flags(deployed, is_of_first_release):
    """0.2.0 listed no runtime, and put 10.npz before 2.npz."""
    samples = deployed / "samples"
    for number, name in enumerate(("10.npz", "2.npz")):
        (samples / f"{number}.npz").rename(samples / name)
    given = (
        ["--inputs", "samples/10.npz", "--inputs", "samples/2.npz"] if is_of_first_release else ["--inputs", "samples"]
    )
    deployed.call("verify", "model.onnx", "--bundle", "bundle", *given)
    assert run_bundle(deployed, deployed / "trtexec") == 0
    if is_of_first_release:
        contents = deployed / "bundle/contents"
        contents.write_text(contents.read_text().splitlines(keepends=True)[0])
    for other in (["--fp16"], ["--noTF32"], ["--provider", "CPUExecutionProvider"]):
        assert "another runtime or other flags" in deployed.refusal("verify", "--bundle", "bundle", *other)
    assert deployed.job("verify", "--bundle", "bundle").status == 0


def test_names_stay_text_in_the_script(deployed):
    model = make_model("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    name = model.graph.input[0].name = model.graph.node[0].input[0] = 'a:b $(touch made) "c"'
    shutil.rmtree(deployed / "samples")
    deployed.put(model, [{name: normal(4)}])
    assert deployed.job("verify", "--trtexec", "./trtexec").status == 0


ODD_FILES = {
    "an output whose shape follows the data": (
        "g (float[9] x) => (int64[1,N] y) { y = NonZero(x) }",
        [{"x": np.float32([0, 1, 0, 2, 3, 0, 0, 0, 4])}],
    ),
    "uint8": ("g (float[256] x) => (uint8[256] y) { y = Cast<to=2>(x) }", [{"x": np.arange(256, dtype=np.float32)}]),
    "a shape as an input": (
        "g (float[12] x, int64[2] s) => (float[A,B] y) { r = Reshape(x, s) y = Softmax(r) }",
        [{"x": normal(12), "s": np.array(shape)} for shape in ([3, 4], [2, 6])],
    ),
    "a comma in a name": (
        'g (float[N] "a,b") => (float[N] y) { y = Neg("a,b") }',
        [{"a,b": normal(size)} for size in (3, 5)],
    ),
    "float64": ("g (double[4] x) => (double[4] y) { y = Neg(x) }", [{"x": normal(4).astype(float)}]),
    "float16": ("g (float16[4] x) => (float16[4] y) { y = Neg(x) }", [{"x": normal(4).astype(np.float16)}]),
}


@pytest.mark.parametrize("version", ["8", "10"])
@pytest.mark.parametrize("name", ODD_FILES)
def test_what_trtexec_reads_and_writes_in_its_own_way(work, trtexec, monkeypatch, name, version):
    monkeypatch.setenv("STAND_IN_VERSION", version)
    text, feeds = ODD_FILES[name]
    work.put(make_model(text), feeds)
    assert work.job("verify", "--trtexec", "./trtexec", "--atol", 1e-4).status == 0
    assert len(trtexec()) == len(feeds)


def layer(name, kind, *formats, **more):
    tensors = [[{"Name": "t", "Dimensions": [1], "Format/Datatype": each}] for each in formats]
    return {"Name": name, "LayerType": kind, "Inputs": tensors[0], "Outputs": tensors[-1]} | more


def statuses(work, model, layers, *words):
    (work / "layers.json").write_text(json.dumps({"Layers": layers, "Bindings": ["x", "y"]}))
    outcome = work.call("inspect", model, "--layer-info", "layers.json", "--json", "report.json", *words)
    assert outcome.status == 0, outcome.stderr
    return {check["node"]: (check["status"], check["ran"]) for check in work.read("report.json")["layers"]}


def test_layers_in_another_precision_are_listed(deployed):
    half, wide = "Row major linear FP16 format", "Float"
    layers = [
        layer("Reformatting CopyNode for Input Tensor 0 to first", "Reformat", wide, half),
        layer("first", "CaskGemm", wide, TacticName="sm80_xmma_gemm_f32f32_tf32f32"),
        layer("PWN(scale, square)", "PointWiseV2", half),
        layer("tail", "PointWiseV2", wide, Metadata="[ONNX Layer: root]"),
        layer("{ForeignNode[shrink]}", "Myelin", wide, Metadata="[ONNX Layer: shrink]"),
    ]
    assert statuses(deployed, "model.onnx", layers) == {
        "first": ("differs", "tf32"),
        "scale": ("differs", "float16"),
        "square": ("differs", "float16"),
        "root": ("obeyed", "float32"),
        "shrink": ("unknown", ""),
    }
    assert set(statuses(deployed, "model.onnx", ["first", "root"]).values()) == {("unknown", "")}
    assert statuses(deployed, "model.onnx", [layer("root", "PointWiseV2", half, wide)])["root"][0] == "unknown"


@pytest.mark.parametrize(
    ("tactic", "sums"),
    [
        ("sm80_xmma_gemm_f16f16_f16f16_f16_nn_n_tilesize64x32x64", True),
        ("sm80_xmma_gemm_f16f16_f16f32_f32_nn_n_tilesize64x32x64", False),
        ("ampere_h16816gemm_128x64_ldg8_relu_nn_v1", True),
        ("ampere_fp16_s16816gemm_fp16_128x64_ldg8_relu_nn_v1", False),
    ],
)
def test_tactics_that_sum_in_fp16_are_listed(deployed, tactic, sums):
    statuses(deployed, "mixed.onnx", [layer("first", "CaskGemm", "Half", TacticName=tactic)])
    assert [check["node"] for check in deployed.read("report.json")["layers"] if check["fp16_sums"]] == ["first"] * sums


def test_a_mixed_model_or_a_plan_says_what_was_asked(deployed):
    layers = [layer("first", "CaskGemm", "Half")]
    deployed.job("fix", "--atol", 0.02, "-o", "m.onnx", "--force-low", "first", "--save-plan", "plan.json")
    assert statuses(deployed, "mixed.onnx", layers)["first"][0] == "obeyed"
    assert statuses(deployed, "model.onnx", layers, "--plan", "plan.json")["first"][0] == "obeyed"
