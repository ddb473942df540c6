"""Operators that ONNX Runtime computes for halfwise's Python package."""

import numpy as np
import onnx
import pytest
from harness import assert_agree, batches, between_products, make_model, normal, onnxruntime_outputs, with_contrib


@pytest.fixture(autouse=True)
def needs_the_package(work):
    if "install halfwise[onnxruntime]" in work.call("inspect", "none.onnx", "--custom-ops", "none.so").stderr:
        pytest.skip("the program under test is not the Python package's")


def test_run_lists_them(work, device):
    model = with_contrib(between_products("t = com.microsoft.Trilu(h, k)", k=np.int64(100)))
    feeds = [{"x": normal(rows, 256, seed=seed)} for seed, rows in enumerate((4, 4, 9))]
    work.put(model, feeds)
    for feed, actual in zip(feeds, work.outputs(device=device), strict=True):
        assert_agree(actual, onnxruntime_outputs(model, feed), 1e-5)
    assert work.read("report.json")["fallback_ops"] == ["Trilu"]


def test_a_variant_without_a_lowering_is_one(work):
    text = """g (float[1,5,32] x) => (float[1,2,5,5] weights) { y, keys, values, weights =
        com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2, qk_output=2>(x, x, x, "", "", last, total) }"""
    model = with_contrib(make_model(text, last=np.int32([4]), total=np.int32(5)))
    work.put(model, [{"x": normal(1, 5, 32)}])
    assert_agree(work.outputs()[0], onnxruntime_outputs(model, work.samples()[0]), 1e-5)
    assert work.read("report.json")["fallback_ops"] == ["GroupQueryAttention"]


def test_their_shapes_may_follow_the_data(work):
    text = "g (float[6] x) => (float[N] y) { some, places, counts = com.microsoft.Unique(x) y = Neg(some) }"
    feeds = [{"x": np.array(x, np.float32)} for x in ([1, 1, 2, 2, 3, 3], [5] * 6, [1, 2, 3, 4, 4, 4])]
    work.put(with_contrib(make_model(text)), feeds)
    assert [list(each["y"]) for each in work.outputs()] == [[-1, -2, -3], [-5], [-1, -2, -3, -4]]


def test_fix_leaves_them_in_fp32_and_narrows_around_them(work):
    work.put(with_contrib(between_products("t = com.microsoft.Trilu(h)")), batches())
    outcome = work.job("fix", "--atol", 0.02, "-o", "mixed.onnx")
    assert outcome.status == 0
    assert outcome.report["fallback_ops"] == ["Trilu"]
    assert "Computed by ONNX Runtime on the CPU, and never narrowed: Trilu" in outcome.stdout
    assert all(weight.data_type == onnx.TensorProto.FLOAT16 for weight in work.mixed().graph.initializer)
    original = onnx.load(work / "model.onnx")
    for feed in batches():
        actual, expected = (onnxruntime_outputs(model, feed)["y"] for model in (work.mixed(), original))
        np.testing.assert_allclose(actual, expected, atol=0.02)


def test_blame_crosses_them(work):
    body = "up = Add(h, big) down = Sub(up, big) t = com.microsoft.Trilu(down)"
    work.put(with_contrib(between_products(body, big=1000.0)), batches())
    assert work.job("explain", "--atol", 0.02).report["causes"][0]["tensor"] in ("up", "down")


def test_one_that_no_runtime_knows_is_named(work):
    work.put(with_contrib(between_products("t = com.microsoft.Unheard(h)")), batches())
    message = work.refusal("run")
    assert "com.microsoft.Unheard" in message
    assert "--custom-ops" in message


def test_a_library_that_cannot_be_loaded_is_named(work):
    work.put(between_products("t = Relu(h)"), batches())
    (work / "ops.so").write_text("not a library")
    assert "cannot load --custom-ops" in work.refusal("run", "--custom-ops", "ops.so")


def test_a_library_supplies_them(work):
    extensions = pytest.importorskip("onnxruntime_extensions")
    model = make_model("g (float[5] x) => (float[5] y) { low, high = ai.onnx.contrib.NegPos(x) y = Sub(high, low) }")
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.contrib", 1))
    work.put(model, [{"x": normal(5)}])
    assert "NegPos" in work.refusal("run")
    np.testing.assert_array_equal(work.outputs("--custom-ops", extensions.get_library_path())[0]["y"], abs(normal(5)))
