"""What ONNX's own cases leave out of the rarer operators, against ONNX Runtime or NumPy."""

import numpy as np
import onnx
import pytest
from harness import assert_agree, between_products, make_model, normal, onnxruntime_outputs


def regions(count, side, seed):
    corners = np.sort(np.random.default_rng(seed).uniform(-3, side + 3, (count, 2, 2)), axis=1)
    return corners.reshape(count, 4).astype(np.float32)


def roi_align(attributes):
    text = f"""g (float[2,5,14,17] x, float[N,4] boxes, int64[N] images) => (float[N,5,3,2] y) {{
        y = RoiAlign<output_height=3, output_width=2, spatial_scale=0.5, {attributes}>(x, boxes, images) }}"""
    feeds = [
        {"x": normal(2, 5, 14, 17), "boxes": regions(count, 30, count), "images": np.arange(count) % 2}
        for count in (6, 6, 1, 0)
    ]
    feeds[1]["boxes"] /= 4
    return make_model(text), feeds


def max_roi_pool():
    text = """g (float[2,5,14,17] x, float[9,5] boxes) => (float[9,5,3,4] y) {
        y = MaxRoiPool<pooled_shape=[3,4], spatial_scale=0.5>(x, boxes) }"""
    boxes = np.column_stack([np.arange(9) % 2, regions(9, 36, 1)]).astype(np.float32)
    return make_model(text), [{"x": normal(2, 5, 14, 17), "boxes": boxes}]


def deformable():
    text = """g (float[2,8,9,10] x, float[2,24,5,8] shift, float[2,12,5,8] mask) => (float[2,6,5,8] y) {
        y = DeformConv<group=2, offset_group=2, strides=[2,1], dilations=[1,2], pads=[1,0,1,0]>(x, w, shift, b, mask)
    }"""
    feed = {"x": normal(2, 8, 9, 10), "shift": normal(2, 24, 5, 8, scale=2), "mask": normal(2, 12, 5, 8, seed=1)}
    return make_model(text, 19, w=normal(6, 4, 3, 2), b=normal(6)), [feed]


def sequence_in_a_loop():
    text = """g (float[N,4] x) => (float[M,4] y) {
        rows = SplitToSequence(x)
        count = SequenceLength(rows)
        none = SequenceEmpty()
        all = Loop(count, "", none) <body = b (int64 i, bool go, seq(float[1,4]) so_far)
            => (bool on, seq(float[1,4]) more) {
            on = Identity(go)
            row = SequenceAt(rows, i)
            grown = Exp(row)
            more = SequenceInsert(so_far, grown, zero)
        }>
        some = SequenceErase(all)
        y = ConcatFromSequence<axis=0>(some) }"""
    return make_model(text, zero=np.int64(0)), [{"x": normal(rows, 4)} for rows in (3, 5)]


def long_integer_product():
    text = "g (uint8[3,2000] x) => (int32[3,5] y) { y = MatMulInteger(x, w, zero) }"
    random = np.random.default_rng(0)
    model = make_model(text, w=random.integers(200, 256, (2000, 5), np.uint8), zero=np.uint8(1))
    return model, [{"x": random.integers(200, 256, (3, 2000), np.uint8)}]


def determinants():
    x = normal(4, 7, 7)
    x[0, 3] = x[1, :, 0] = 0
    return make_model("g (float[4,7,7] x) => (float[4] y) { y = Det(x) }"), [{"x": x}]


CASES = {
    "adaptive RoiAlign": lambda: roi_align("sampling_ratio=0"),
    "RoiAlign by maximum": lambda: roi_align('mode="max", coordinate_transformation_mode="output_half_pixel"'),
    "MaxRoiPool": max_roi_pool,
    "DeformConv": deformable,
    "sequences": sequence_in_a_loop,
    "MatMulInteger": long_integer_product,
    "Det": determinants,
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnxruntime(work, device, name):
    model, feeds = CASES[name]()
    work.put(model, feeds)
    for feed, actual in zip(feeds, work.outputs(device=device), strict=True):
        expected = onnxruntime_outputs(model, feed)
        assert actual["y"].shape == expected["y"].shape
        if expected["y"].size:
            assert_agree(actual, expected, 1e-5 if expected["y"].dtype.kind == "f" else 0)


@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape=[13,13], pads=[6,6,6,6]",
        "kernel_shape=[7,9], dilations=[2,1], pads=[3,0,1,4]",
        "kernel_shape=[8,9], strides=[1,2], pads=[0,2,3,0], ceil_mode=1",
    ],
)
def test_large_windows_have_their_maxima(work, device, attributes):
    model = make_model(f"g (float[2,3,15,18] x) => (float[2,3,H,W] y) {{ y = MaxPool<{attributes}>(x) }}")
    feed = {"x": normal(2, 3, 15, 18) - 5}
    work.put(model, [feed])
    assert_agree(work.outputs(device=device)[0], onnxruntime_outputs(model, feed), 0)


@pytest.mark.parametrize("length", [1, 17, 400, 131, 2 * 1009, 4096])
def test_transforms_of_any_length(work, device, length):
    text = "g (float[2,N,2] x) => (float[2,N,2] y, float[2,N,2] back) { y = DFT(x) back = DFT<inverse=1>(y) }"
    x = normal(2, length, 2)
    work.put(make_model(text), [{"x": x}])
    spectrum = np.fft.fft(x.astype(float) @ [1, 1j])
    expected = {"y": np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32), "back": x}
    assert_agree(work.outputs(device=device)[0], expected, 1e-6)


def test_random_operators_have_their_distributions(work):
    text = """g (float[1,3] odds) => (float[20000] a, float[20000] b, float[20000] c, int32[1,20000] d) {
        a = RandomNormal<shape=[20000], mean=3.0, scale=2.0>()
        b = RandomUniformLike<low=-1.0, high=3.0>(a)
        c = RandomUniformLike<low=-1.0, high=3.0>(a)
        d = Multinomial<sample_size=20000>(odds) }"""
    work.put(make_model(text), [{"odds": np.log([[1, 2, 7]], dtype=np.float32)}])
    a, b, c, d = work.outputs()[0].values()
    np.testing.assert_allclose([a.mean(), a.std(), b.min(), b.max(), b.mean()], [3, 2, -1, 3, 1], atol=0.05)
    assert abs(np.corrcoef(b, c)[0, 1]) < 0.03
    np.testing.assert_allclose(np.bincount(d[0]) / d.size, [0.1, 0.2, 0.7], atol=0.01)


def test_the_reference_and_a_trial_draw_the_same_noise(work):
    model = between_products(
        "noise = RandomNormalLike(h) more = RandomNormalLike(w3) t = Sum(h, noise, more)", w3=[0.0]
    )
    work.put(model, [{"x": normal(128, 256)}])
    assert work.job("compare", "--atol", 0.02).status == 0
    assert work.job("fix", "--atol", 0.02, "-o", "mixed.onnx").status == 0
    onnx.checker.check_model(work.mixed(), full_check=True)
    assert [node.op_type for node in work.mixed().graph.node].count("RandomNormalLike") == 2
    assert work.job("compare", "mixed.onnx", "--atol", 0.02).status == 0


def test_fix_keeps_sequences_valid(work):
    body = "parts = SplitToSequence<axis=1>(h, half) one = SequenceAt(parts, last) more = SequenceInsert(parts, one)"
    body += " less = SequenceErase(more, first) t = ConcatFromSequence<axis=1>(less)"
    model = between_products(body, half=np.int64(128), last=np.int64(-1), first=np.int64(0))
    work.put(model, [{"x": normal(128, 256)}])
    assert work.fix(0.02)["half_macs"] > 0
