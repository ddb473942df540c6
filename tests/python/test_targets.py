"""Plans for a runtime and a GPU. TensorRT is not run: its files are checked against stand-ins for its interfaces."""

import json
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


def test_tf32_stays_on_wherever_a_plan_holds_with_it(work):
    work.put(between_products("t = Relu(h)"), batches())
    for atol, precision in ((0.02, "fp32"), (1e-4, "fp32-split-both")):
        outcome = work.fix(atol, "--keep-fp32", "h")["outcome"]
        assert work.plan()["nodes"][0]["precision"] == precision
        assert not outcome.report["tf32"]["must_be_off"]
        assert "--noTF32" not in outcome.stdout
        assert work.job("compare", "mixed.onnx", "--precision", "tf32", "--atol", atol).status == 0
    assert work.job("compare", "--precision", "tf32", "--atol", 1e-4).status == 1
    assert work.fix(1e-4, "--gpu", "t4")["outcome"].report["tf32"] is None


def test_tf32_is_turned_off_if_no_plan_holds_with_it(work):
    """An Einsum's factors cannot be split."""
    text = 'g (float[N,256] x) => (float[N,256] y) { y = Einsum<equation="ij,jk->ik">(x, w) }'
    work.put(make_model(text, w=normal(256, 256, scale=1 / 16)), batches())
    for target, advice in (("tensorrt", "--noTF32"), ("onnxruntime", '"use_tf32": 0')):
        outcome = work.fix(1e-4, "--target", target)["outcome"]
        assert outcome.report["tf32"]["must_be_off"]
        assert advice in outcome.stdout


@pytest.mark.parametrize("precision", ["fp32-split-first", "fp32-split-second", "fp32-split-both"])
@pytest.mark.parametrize(
    ("node", "x", "w"),
    [
        ("MatMul(x, w)", (2, 16, 64), (64, 32)),
        ("Gemm<transA=1, transB=1, alpha=0.5>(x, w, b)", (64, 16), (32, 64)),
        ("Conv<pads=[1,1,1,1]>(x, w, b)", (1, 16, 8, 8), (32, 16, 3, 3)),
        ("Conv<group=2>(x, w, b)", (1, 32, 8, 8), (32, 16, 3, 3)),
        ("ConvTranspose<strides=[2,2]>(x, w, b)", (1, 16, 8, 8), (16, 32, 2, 2)),
    ],
)
def test_a_factor_that_is_split_for_tf32_keeps_its_digits(work, node, x, w, precision):
    """The factor that is not split is exact in TF32."""

    def factor(shape, is_split):
        return normal(*shape, seed=len(shape)) if is_split else np.float32(np.float16(normal(*shape, seed=len(shape))))

    free = ",".join("?" * len(x))
    text = f"g (float[{','.join(map(str, x))}] x) => (float[{free}] y) {{ y = {node} }}"
    model = make_model(text, w=factor(w, "first" not in precision), b=normal(32))
    work.put(model, [{"x": factor(x, "second" not in precision)}])
    plan = {"format": "halfwise-plan", "version": 1, "nodes": [{"tensor": "y", "precision": precision}]}
    (work / "given.json").write_text(json.dumps(plan))
    assert not work.fix(2e-4, "--plan", "given.json", "--samples-only")["outcome"].report["tf32"]["must_be_off"]
    assert work.plan()["nodes"][0]["precision"] == precision
    assert work.job("compare", "mixed.onnx", "--precision", "tf32", "--atol", 2e-4).status == 0
    assert work.job("compare", "--precision", "tf32", "--atol", 2e-4).status == 1


def test_a_named_provider_has_the_last_word(work):
    work.put(between_products("t = Relu(h)"), batches())
    words = ("fix", "model.onnx", "--inputs", "samples", "--atol", 0.02, "-o", "mixed.onnx", "--json", "report.json")
    assert work.call(*words, "--provider", "CPUExecutionProvider").status == 0
    report = work.read("report.json")
    assert "CPUExecutionProvider" in report["checked"]["elsewhere"]
    pairs = [
        (onnxruntime_outputs(work.mixed(), feed), onnxruntime_outputs(onnx.load(work / "model.onnx"), feed))
        for feed in work.samples()
    ]
    worst = max(np.abs(got["y"] - wanted["y"]).max() for got, wanted in pairs)
    assert report["error_over_limit"] == pytest.approx(worst / 0.02, rel=0.1)
    assert "cannot use --provider" in work.refusal("fix", "-o", "mixed.onnx", "--provider", "NoSuchProvider")


def test_where_nothing_is_faster_the_original_is_written(work):
    work.put(make_model("g (float[1,8] x) => (float[1,8] y) { y = Relu(x) }"), [{"x": normal(1, 8)}])
    outcome = work.fix(0.01, "--target", "onnxruntime")["outcome"]
    assert outcome.report["plan"]["is_original"]
    assert "nothing to gain" in outcome.stdout
    assert [node.op_type for node in work.mixed().graph.node] == ["Relu"]


def test_fp16_sums_are_reported_and_planned_for(work, device):
    text = "g (float[64,4096] x) => (float[64,256] y) { p = MatMul(x, w) y = Relu(p) }"
    work.put(make_model(text, w=normal(4096, 256) / 64), [{"x": normal(64, 4096, seed=1)}])
    summed = ("mixed.onnx", "--accumulate", "fp16", "--atol", 0.006)
    report = work.fix(0.006, "--accumulate", "fp32", *MODELLED, device=device)["outcome"].report
    assert not report["fp16_sums"]["survives"]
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
    work.fix(0.01, "--gpu", "t4", "--accumulate", "fp32")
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


def test_the_script_binds_every_layer(work, weak):
    (work / "trtexec").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (work / "trtexec").chmod(0o755)
    path = {"PATH": f"{work.folder}:{os.environ['PATH']}"}
    words = subprocess.check_output(["sh", work / "mixed.trtexec.sh", "--saveEngine=e"], env=path, text=True).split(
        "\n"
    )
    flags = dict(word.partition("=")[::2] for word in words)
    assert flags["--onnx"] == str(work / "mixed.fp32.onnx")
    assert (flags["--fp16"], flags["--precisionConstraints"], flags["--saveEngine"]) == ("", "obey", "e")
    precisions, outputs = (
        dict(pair.rsplit(":", 1) for pair in flags[flag].split(","))
        for flag in ("--layerPrecisions", "--layerOutputTypes")
    )
    assert precisions == {"*": "fp32"} | dict.fromkeys(set(weak.names) - weak.kept, "fp16")
    assert outputs == dict.fromkeys(weak.kept, "fp32")


def test_the_snippet_sets_the_same_layers(work, weak, monkeypatch):
    flags = SimpleNamespace(FP16="fp16", OBEY_PRECISION_CONSTRAINTS="obey")
    monkeypatch.setitem(
        sys.modules, "tensorrt", SimpleNamespace(float32="float32", float16="float16", BuilderFlag=flags)
    )
    typed, set_flags = set(), []

    def layer(name):
        output = SimpleNamespace(dtype="float32", is_shape_tensor=False)
        return SimpleNamespace(
            name=name,
            precision=None,
            num_outputs=1,
            get_output=lambda _: output,
            set_output_type=lambda *_: typed.add(name),
        )

    layers = [layer(name) for name in [*weak.names, "(Unnamed Layer* 7) [Unary]"]]
    network = SimpleNamespace(num_layers=len(layers), get_layer=layers.__getitem__)
    runpy.run_path(work / "mixed.builder.py")["apply_plan"](network, SimpleNamespace(set_flag=set_flags.append))
    assert {each.name for each in layers if each.precision == "float32"} == weak.kept | {layers[-1].name}
    assert typed == {each.name for each in layers}
    assert set_flags == ["fp16", "obey"]
