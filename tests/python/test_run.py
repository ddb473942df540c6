import numpy as np
import onnx
import pytest
from harness import make_model, normal, onnxruntime_outputs


def assert_runs_as_onnxruntime(work, model, samples, device="cpu"):
    work.put(model, samples)
    for sample, outputs in zip(samples, work.outputs(device=device), strict=True):
        for name, wanted in onnxruntime_outputs(model, sample).items():
            np.testing.assert_allclose(outputs[name], wanted, rtol=1e-5, atol=1e-6, strict=True)


def test_the_path_follows_each_samples_data(work, device):
    model = make_model(
        """g (float[4] x, int64 i) => (float[?] y, int64[1,?] z) {
            inside = Less(i, four)
            y = If(inside) <then_branch = a () => (float[?] t) { u = Gather(x, i) t = Mul(x, u) },
                            else_branch = b () => (float[?] t) { u = Neg(x) t = Concat<axis=0>(x, u) }>
            r = Relu(x)
            z = NonZero(r)
        }""",
        four=np.array(4),
    )
    samples = [{"x": normal(4, seed=seed), "i": np.array(i)} for seed, i in [(0, 1), (0, 2), (0, 9), (3, 9), (4, 0)]]
    assert_runs_as_onnxruntime(work, model, samples, device)


def test_loop_that_ends_on_its_data(work, device):
    model = make_model(
        """g (float x) => (float y, float[?] steps) {
            y, steps = Loop("", go, x) <body = b (int64 i, bool c, float v) => (bool more, float w, float s) {
                w = Add(v, v) s = Identity(w) more = Less(w, limit) }>
        }""",
        go=np.array(True),
        limit=20.0,
    )
    assert_runs_as_onnxruntime(work, model, [{"x": np.array(x, np.float32)} for x in (1, 9, 8)], device)


def test_functions_and_unsorted_nodes(work):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 17, "local": 1]>
        g (float[3] x) => (float[3] y) { y = local.Leak<slope=0.5>(t) t = local.Leak<slope=0.25>(x) }
        <domain: "local", opset_import: ["": 17]>
        Leak <slope> (a) => (b) { t = LeakyRelu<alpha: float = @slope>(a) b = Add(t, t) }"""
    )
    work.put(model, [{"x": np.float32([-8, 0, 1])}])
    np.testing.assert_array_equal(work.outputs()[0]["y"], [-4, 0, 4])


def test_external_data(work):
    model = make_model("g (float[2,40] x) => (float[2,30] y) { y = MatMul(x, w) }", w=normal(40, 30))
    sample = {"x": normal(2, 40, seed=1)}
    expected = onnxruntime_outputs(model, sample)["y"]
    work.put(model, [sample])
    onnx.save(model, work / "model.onnx", save_as_external_data=True, location="weights.bin")
    np.testing.assert_allclose(work.outputs()[0]["y"], expected, atol=1e-5)
    work.fix(0.1)


@pytest.mark.parametrize("variant", [np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x.astype(np.float64)])
def test_samples_as_numpy_may_save_them(work, variant):
    x = normal(2, 3)
    onnx.save(make_model("g (float[2,3] x) => (float[2,3] y) { y = Identity(x) }"), work / "model.onnx")
    np.savez_compressed(work / "one.npz", variant(x))
    assert work.call("run", "model.onnx", "--inputs", "one.npz", "--save-outputs", "y.npz").status == 0
    np.testing.assert_array_equal(np.load(work / "y.npz")["y"], x, strict=True)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales=[1.0, 1.0, 2.0, 3.0], mode="linear">(x)'),
        (9, "y = Upsample(x, scales)"),
        (10, 'y = Resize<mode="linear">(x, scales)'),
        (9, "y = Slice<starts=[1], ends=[-1], axes=[3]>(x)"),
        (9, "y = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.5>(x)"),
        (10, "y = Clip<min=-0.5, max=0.25>(x)"),
        (11, "y = Softmax<axis=2>(x)"),
        (12, "u = ReduceSum<axes=[1]>(x) s = Squeeze<axes=[1]>(u) y = Unsqueeze<axes=[-1]>(s)"),
        (12, "y, rest = Split<axis=3, split=[1, 4]>(x)"),
        (9, "y, places = TopK<k=2>(x)"),
    ],
)
def test_operators_as_old_opsets_spell_them(work, opset, body):
    model = make_model(f"g (float[1,2,4,5] x) => (float[?,?,?,?] y) {{ {body} }}", opset, scales=[1.0, 1, 2, 2])
    sample = {"x": normal(1, 2, 4, 5)}
    assert_runs_as_onnxruntime(work, model, [sample])

    # BF16 needs a higher opset, and raising it must change nothing.
    work.fix(1e-6, "--precision", "bf16", "--opset", 22)
    assert work.mixed().opset_import[0].version == 22
    assert work.job("compare", "--precision", "bf16").report["half_elements"] == ("TopK" not in body)
