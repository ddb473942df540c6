"""Plans for a runtime and a GPU. TensorRT is not run: its files are checked against stand-ins for its interfaces."""

import os
import runpy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from harness import (
    MODELLED,
    assert_agree,
    batches,
    between_products,
    make_model,
    normal,
    onnxruntime_outputs,
    output_types,
)

FP32, FP16, BF16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
NORM = "s = Mul(h, h) m = ReduceMean<axes=[1]>(s) r = Sqrt(m) t = Div(h, r)"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--target", "openvino"], "use tensorrt, onnxruntime, webgpu or halfwise"),
        (["--target", "tensorrt:7.2"], "older than halfwise knows"),
        (["--target", "tensorrt:new"], "is not a version"),
        (["--target", "tensorrt:8.2"], "opset 17, and tensorrt:8.2 reads up to 13"),
        (["--target", "tensorrt:8.5"], "does not have the operator of LayerNormalization"),
        (["--target", "tensorrt:8.6", "--precision", "bf16"], "has no BF16"),
        (["--gpu", "t4", "--precision", "fp16,bf16"], "has no BF16"),
        (["--gpu", "voodoo"], "use the nearest of h100"),
        (["--target", "onnxruntime:1.24", "--precision", "bf16", "--force-low", "t"], "has no 16-bit form"),
    ],
)
def test_what_a_target_lacks_is_refused(work, words, message):
    work.put(between_products("t = LayerNormalization(h, gain)", gain=np.ones(256)), batches())
    assert message in work.refusal("fix", "-o", "out.onnx", *words)


def test_bf16_goes_only_where_the_target_has_it(work):
    work.put(between_products("a = Mish(h) t = Erf(a)", 18), batches())
    targets = {"halfwise": [BF16, BF16], "tensorrt": [FP32, None], "onnxruntime:1.24": [FP32, FP32]}
    for target, expected in targets.items():
        work.fix(0.2, "--precision", "bf16", "--target", target)
        types = output_types(work.mixed())
        assert all(wanted in (None, types[name]) for name, wanted in zip("at", expected, strict=True)), target


def test_bf16_stands_in_where_fp16_lacks_the_range(work, device):
    work.put(between_products(NORM), batches(300))
    work.fix(0.05, "--precision", "fp16,bf16", *MODELLED, device=device)
    types = output_types(work.mixed())
    assert (types["h"], types["s"], types["m"]) == (FP16, BF16, BF16)


def test_fp32_results_of_fp16_products_need_a_runtime_that_fuses_them(work):
    work.put(make_model("g (float[256,1024] x) => (float[256,1024] y) { y = MatMul(x, w) }", w=normal(1024, 1024) / 32),
             [{"x": normal(256, 1024, seed=1)}])  # fmt: skip
    assert work.fix(1e-4, "--target", "tensorrt:10.3")["half_macs"] == 1
    for target in ("onnxruntime", "tensorrt:8.6"):
        assert work.fix(1e-4, "--target", target)["half_macs"] == 0


def test_tf32_is_checked(work):
    work.put(between_products("t = Relu(h)"), batches())
    kept = ("--keep-fp32", "h")
    outcome = work.fix(0.02, *kept)["outcome"]
    assert not outcome.report["tf32"]["must_be_off"]
    assert "--noTF32" not in outcome.stdout

    outcome = work.fix(1e-4, *kept)["outcome"]
    assert outcome.report["tf32"]["must_be_off"]
    assert "--noTF32" in outcome.stdout
    assert work.job("compare", "mixed.onnx", "--precision", "tf32", "--atol", 1e-4).status == 1
    assert work.fix(1e-4, *kept, "--gpu", "t4")["outcome"].report["tf32"] is None


def test_fp16_sums_are_reported_and_planned_for(work, device):
    text = "g (float[64,4096] x) => (float[64,256] y) { p = MatMul(x, w) y = Relu(p) }"
    work.put(make_model(text, w=normal(4096, 256) / 64), [{"x": normal(64, 4096, seed=1)}])
    summed = ("mixed.onnx", "--accumulate", "fp16", "--atol", 0.006)
    assert not work.fix(0.006, *MODELLED, device=device)["outcome"].report["fp16_sums"]["survives"]
    assert work.job("compare", *summed, device=device).status == 1

    verdict = work.fix(0.006, "--accumulate", "fp16", *MODELLED, device=device)
    assert (verdict["half_macs"], output_types(work.mixed())["p"]) == (1, FP32)
    assert work.job("compare", *summed, device=device).status == 0


def test_an_attention_block_is_not_broken_while_other_nodes_can_be_widened(work):
    text = """g (float[8,512,32] x) => (float[8,512,32] y) {
        k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) p = Softmax(s) a = MatMul(p, x)
        b = Add(a, offset) y = Sub(b, offset)
    }"""
    work.put(make_model(text, offset=100.0), [{"x": normal(8, 512, 32, scale=0.4)}])
    work.fix(0.01)
    types = output_types(work.mixed())
    assert [types[name] for name in "spab"] == [FP16, FP16, FP16, FP32]


@pytest.fixture
def weak(work):
    """A plan for TensorRT 8, of a model whose node names are missing or unfit for a flag."""
    model = between_products(NORM)
    for node, name in zip(model.graph.node, ["", "a,b", "a b", "caf\u00e9", "it's *", ""], strict=True):
        node.name = name
    work.put(model, batches(300))
    work.fix(0.02, "--target", "tensorrt:8.6", "--gpu", "t4")
    wide = onnx.load(work / "mixed.fp32.onnx")
    names = [node.name for node in wide.graph.node]
    assert len(set(names)) == len(names)
    assert [node.name for node in work.mixed().graph.node if node.op_type != "Cast"] == names
    assert_agree(onnxruntime_outputs(wide, work.samples()[0]), onnxruntime_outputs(model, work.samples()[0]), 1e-3)
    assert FP16 not in output_types(wide).values()

    types = output_types(work.mixed())
    kept = {node.name for node in work.mixed().graph.node if node.op_type != "Cast" and types[node.output[0]] == FP32}
    assert 2 <= len(kept) < len(names)
    return SimpleNamespace(names=names, kept=kept)


def test_the_script_gives_trtexec_each_fp32_layer(work, weak):
    (work / "trtexec").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (work / "trtexec").chmod(0o755)
    path = {"PATH": f"{work.folder}:{os.environ['PATH']}"}
    words = subprocess.check_output(["sh", work / "mixed.trtexec.sh", "--saveEngine=e"], env=path, text=True).split(
        "\n"
    )
    flags = dict(word.partition("=")[::2] for word in words)
    assert flags["--onnx"] == str(work / "mixed.fp32.onnx")
    assert (flags["--fp16"], flags["--precisionConstraints"], flags["--saveEngine"]) == ("", "obey", "e")
    for flag in ("--layerPrecisions", "--layerOutputTypes"):
        assert dict(pair.rsplit(":", 1) for pair in flags[flag].split(",")) == dict.fromkeys(weak.kept, "fp32")


def test_the_snippet_sets_the_same_layers(work, weak, monkeypatch):
    flags = SimpleNamespace(FP16="fp16", OBEY_PRECISION_CONSTRAINTS="obey")
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(float32="float32", BuilderFlag=flags))
    typed, set_flags = set(), []

    def layer(name):
        output = SimpleNamespace(dtype="float32")
        return SimpleNamespace(
            name=name,
            precision=None,
            num_outputs=1,
            get_output=lambda _: output,
            set_output_type=lambda *_: typed.add(name),
        )

    layers = [layer(name) for name in weak.names]
    network = SimpleNamespace(num_layers=len(layers), get_layer=layers.__getitem__)
    runpy.run_path(work / "mixed.builder.py")["apply_plan"](network, SimpleNamespace(set_flag=set_flags.append))
    assert {each.name for each in layers if each.precision == "float32"} == typed == weak.kept
    assert set_flags == ["fp16", "obey"]
