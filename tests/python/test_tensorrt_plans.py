"""Plans hold under all that TensorRT's documents and its parser's sources say that it may do."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import ROOT, batches, between_products, make_model, normal, output_types
from onnx import TensorProto, numpy_helper


def long_sums():
    """Each result is a sum of 4,096 terms of one sign, which an FP16 accumulator gets wrong."""
    text = "g (float[N,4096] x) => (float[N,256] y) { h = MatMul(x, w1) c = Sub(h, mean) y = MatMul(c, w2) }"
    model = make_model(text, w1=np.abs(normal(4096, 256)) / 1024, mean=2.5, w2=normal(256, 256, seed=1) / 16)
    return model, [{"x": np.abs(normal(128, 4096, seed=seed))} for seed in range(2)]


def passes(work, *words):
    return work.job("compare", "mixed.onnx", "--atol", 0.015, *words).status == 0


def test_a_plan_holds_with_either_sums_unless_one_is_named(work):
    work.put(*long_sums())
    work.fix(0.015, "--samples-only", "--gpu", "t4", "--accumulate", "fp32")
    assert not passes(work, "--accumulate", "fp16")
    (work / "plan.json").rename(work / "wide_sums.json")
    for words in ((), ("--plan", "wide_sums.json")):
        verdict = work.fix(0.015, "--samples-only", "--gpu", "t4", *words)
        assert verdict["half_macs"] == 1
        assert passes(work, "--accumulate", "fp16")
        assert passes(work, "--accumulate", "fp32")
    assert "The plan fails with FP16 sums" in verdict["outcome"].stdout


SPLIT = {
    "LogSoftmax": "big = Mul(h, eight) p = LogSoftmax(big) t = Div(p, many)",
    "ReduceL2": "big = Mul(h, many) p = ReduceL2<axes=[1]>(big) t = Div(big, p)",
    "ReduceLogSumExp": "big = Mul(h, eight) p = ReduceLogSumExp<axes=[1]>(big) t = Div(big, p)",
}


@pytest.mark.parametrize("op", SPLIT)
def test_what_the_parser_splits_overflows_inside(work, op):
    work.put(between_products(SPLIT[op], eight=8.0, many=64.0), batches())
    assert work.job("compare", "--atol", 0.02).status == 0
    assert work.job("compare", "--atol", 0.02, "--target", "tensorrt").status == 1
    for words in ((), ("--target", "tensorrt")):
        assert work.fix(0.02, "--gpu", "t4", *words)["half_macs"] == 1
        assert output_types(work.mixed())["p"] == TensorProto.FLOAT


def test_no_fusion_is_claimed_that_the_parser_undoes(work):
    work.put(
        between_products("big = Mul(h, eight) s = Softmax(big) p = Log(s) t = Div(p, many)", eight=4.0, many=64.0),
        batches(),
    )
    for target, is_fused in (("halfwise", True), ("tensorrt", False)):
        work.fix(0.02, "--gpu", "t4", "--target", target)
        assert any(node.op_type == "LogSoftmax" for node in work.mixed().graph.node) == is_fused


def test_attention_that_overflows_is_bf16_as_a_whole(work):
    text = """g (float[8,256,64] q, float[8,64,256] k, float[8,256,64] v) => (float[8,256,64] y) {
        s = MatMul(q, k) scaled = Mul(s, scale) p = Softmax(scaled) mixed = MatMul(p, v) y = Relu(mixed) }"""
    feeds = [
        {"q": normal(8, 256, 64, scale=64), "k": normal(8, 64, 256, seed=1, scale=64), "v": normal(8, 256, 64, seed=2)}
    ]
    work.put(make_model(text, 22, scale=2.0**-16), feeds)
    work.fix(0.05, "--precision", "fp16,bf16", "--no-repair", "--target", "tensorrt", "--gpu", "orin")
    types = output_types(work.mixed())
    assert {types[name] for name in ("s", "scaled", "p", "mixed")} == {TensorProto.BFLOAT16}


def test_an_operator_that_the_parser_lacks(work):
    work.put(
        between_products("r = Reshape(h, shape) d = Det(r) t = Mul(h, d)", shape=[-1, 256, 1, 1]),
        [{"x": normal(1, 256)}],
    )
    assert "is not known to have Det" in work.fix(0.1)["outcome"].stdout
    assert "does not have the operator of Det" in work.refusal("fix", "-o", "mixed.onnx", "--target", "tensorrt:10.3")


@pytest.mark.parametrize("odd", [0, -0.5])
def test_every_scale_is_above_zero(work, odd):
    text = "g (float[N,256] x) => (float[N,256] y) { w = DequantizeLinear<axis=1>(codes, scales) y = MatMul(x, w) }"
    scales = np.float32([odd, *[1] * 255]) / 512
    work.put(make_model(text, codes=(normal(256, 256) * 20).astype(np.int8), scales=scales), batches())
    work.fix(0.02, "--target", "tensorrt")
    graph = work.mixed().graph
    weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    kept = [weights[node.input[1]].min() > 0 for node in graph.node if node.op_type == "DequantizeLinear"]
    assert kept == [True] * (odd == 0)


def test_a_shape_that_is_an_input_gets_its_values_in_the_command(work):
    text = "g (float[128,256] x, int64[2] s) => (float[A,B] y) { h = MatMul(x, w) y = Reshape(h, s) }"
    feeds = [{"x": normal(128, 256), "s": np.array(shape)} for shape in ([64, 512], [256, 128])]
    work.put(make_model(text, w=normal(256, 256) / 16), feeds)
    assert (
        "--minShapes=s:64x128 --optShapes=s:64x512 --maxShapes=s:256x512"
        in work.fix(0.02, "--gpu", "t4")["outcome"].stdout
    )


def test_the_table_is_read_from_the_parsers_list(work):
    rows = [
        "Abs | Y | FP32, FP16, BF16, INT32 |",
        "And | Y | BOOL |",
        "DFT | N |",
        "Mish | Y | FP32, FP16",
        "STFT | Y | FP32 | FP16?",
    ]
    (work / "list.md").write_text("TensorRT 10.3 supports operators\n" + "".join(f"| {row}\n" for row in rows))
    subprocess.run(
        [sys.executable, ROOT / "scripts/targets/parser_lists.py", work / "table.json", work / "list.md"], check=True
    )
    assert work.read("table.json") == [
        {"version": 1003, "lacks": ["DFT"], "without_fp16": ["STFT"], "without_bf16": ["Mish", "STFT"]}
    ]


STALE = {
    "a Cast": ("kept", "kept = Cast<to=1>(mask) u = Neg(kept) t = Mul(u, h) y = MatMul(t, w)"),
    "a generator": ("noise", "noise = RandomNormalLike<dtype=1, scale=1e-5>(h) t = Add(h, noise) y = MatMul(t, w)"),
    "Resize's scales": ("scales", 't = Resize(h, "", scales) y = MatMul(t, w)'),
    "an output": ("y", "t = MatMul(h, w) y = Cast<to=1>(t)"),
}


@pytest.mark.parametrize("name", STALE)
def test_a_type_that_a_converter_left_wrong_is_named_and_mended(work, name):
    tensor, body = STALE[name]
    text = f"g (float16[N,256] x, bool[1] mask) => (float16[M,256] y) {{ h = MatMul(x, w) {body} }}"
    model = make_model(text, w=(normal(256, 256) / 16).astype(np.float16), scales=np.float16([2, 1]))
    work.put(model, [{"x": normal(128, 256).astype(np.float16), "mask": np.array([True])}])
    with pytest.raises(onnx.shape_inference.InferenceError):
        onnx.checker.check_model(model, full_check=True)
    assert "`halfwise fix` mends that" in work.refusal("run")
    outcome = work.job("explain", "--atol", 0.05)
    assert outcome.status == 1
    assert [outcome.report["causes"][0][key] for key in ("kind", "tensor")] == ["stale-type", tensor]
    assert "Mended 1 type" in work.job("fix", "--atol", 0.05, "-o", "mixed.onnx", "--gpu", "t4").stdout
    onnx.checker.check_model(work.mixed(), full_check=True)
    assert work.job("compare", "mixed.onnx", "--atol", 0.05).report["half_macs"] == 1
    assert work.job("compare", "model.onnx", "--atol", 0.05, model="mixed.onnx").status == 1


def test_a_spectrum_before_a_logarithm_is_never_left_to_tf32(work):
    """No bin of these samples is near 0, so they do not show what TF32 does to one that is."""
    body = "p = Mul(h, h) g = Add(p, guard) l = Log(g) t = Div(l, guard2)"
    text = f"g (float[N,256] x) => (float[N,256] y) {{ h = MatMul(x, w1) {body} y = MatMul(t, w2) }}"
    model = make_model(
        text, w1=np.abs(normal(256, 256)) / 16, w2=normal(256, 256, seed=1) / 16, guard=1e-10, guard2=8.0
    )
    work.put(model, [{"x": np.abs(feed["x"])} for feed in batches()])
    work.fix(0.02, "--samples-only", "--keep-fp32", "h", "--force-low", "y")
    assert work.plan()["nodes"][0]["precision"] == "fp32-split-both"
