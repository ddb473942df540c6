"""INT8 and FP8. ONNX Runtime runs the files that halfwise writes, and writes some that halfwise reads."""

import numpy as np
import onnx
import pytest
from harness import MODELLED, batches, between_products, make_model, normal, onnxruntime_outputs
from onnxruntime import quantization

COSINE = ("--metric", "cosine=0.99", *MODELLED)


class Reader:
    def __init__(self, feeds):
        feeds = iter(feeds)
        self.get_next = lambda: next(feeds, None)


def quantize_with_onnxruntime(work, **options):
    quantization.quantize_static(work / "model.onnx", work / "theirs.onnx", Reader(work.samples()), **options)
    return onnx.load(work / "theirs.onnx")


def difference(original, other, feed):
    return onnxruntime_outputs(other, feed)["y"] - onnxruntime_outputs(original, feed)["y"]


def relative_error(original, other, feed):
    return np.linalg.norm(difference(original, other, feed)) / np.linalg.norm(onnxruntime_outputs(original, feed)["y"])


def fix(work, *words, precision="int8", **options):
    outcome = work.job(
        "fix", "--precision", precision, "-o", "mixed.onnx", "--save-plan", "plan.json", *words, **options
    )
    assert outcome.status == 0, outcome.stdout
    onnx.checker.check_model(work.mixed(), full_check=True)
    return outcome


def images(channels=64, seed=0):
    return [{"x": normal(8, channels, 32, 32, seed=seed + index)} for index in range(3)]


def convolutions(body, **weights):
    text = f"g (float[8,64,32,32] x) => (float[8,64,32,32] y) {{ {body} }}"
    filters = {f"w{seed}": normal(64, 64, 3, 3, seed=seed, scale=1 / 24) for seed in (1, 2) if f"w{seed}" in body}
    return make_model(text, **filters | weights)


def shared_scale():
    """A detector's head: boxes up to 640 and scores up to 1 in one output."""
    text = """g (float[N,256] x) => (float[N,256] y) {
        h = MatMul(x, w1) t = Relu(h) b = MatMul(t, w2) s = MatMul(t, w3) scores = Sigmoid(s)
        unit = Sigmoid(b) boxes = Mul(unit, side) y = Concat<axis=1>(boxes, scores) }"""
    weights = {f"w{seed}": normal(256, 256 if seed == 1 else 128, seed=seed, scale=1 / 32) for seed in (1, 2, 3)}
    return make_model(text, side=640.0, **weights)


def outlier():
    """One channel is 1,000 times the others, and the next weights undo that."""
    spike = np.ones(256, np.float32)
    spike[7] = 1000
    text = "g (float[N,256] x) => (float[N,256] y) { h = MatMul(x, w1) s = Mul(h, spike) t = Softsign(s) u = Add(s, t) y = MatMul(u, w2) }"  # noqa: E501
    w2 = normal(256, 256, seed=2, scale=1 / 16) / spike[:, None]
    return make_model(text, w1=normal(256, 256, seed=1, scale=1 / 16), w2=w2, spike=spike)


def uneven_filters():
    """A depthwise Conv whose channels lie 1,000 times apart."""
    sizes = np.geomspace(1, 1e-3, 64, dtype=np.float32)[:, None, None, None]
    return convolutions(
        "h = Conv<group=64, pads=[1,1,1,1]>(x, wd) t = Mul(h, back) y = Conv<pads=[1,1,1,1]>(t, w2)",
        wd=normal(64, 1, 3, 3, scale=1 / 3) * sizes,
        back=1 / sizes[:, 0],
    )


def test_a_shared_scale_is_named_although_the_cosine_hides_it(work):
    model = shared_scale()
    work.put(model, batches())
    theirs = quantize_with_onnxruntime(work)
    unseen = {"x": normal(128, 256, seed=9)}
    assert np.abs(difference(model, theirs, unseen)[:, 128:]).max() > 0.3
    outcome = work.job("explain", "theirs.onnx", "--metric", "cosine=0.99")
    assert outcome.report["causes"][0]["kind"] == "quant-shared-scale", outcome.stdout
    assert "scores" in outcome.stdout
    assert fix(work, *COSINE).report["byte_macs"] > 0.9
    assert np.abs(difference(model, work.mixed(), unseen)[:, 128:]).max() < 0.02


def test_an_outlier_is_named_and_moved_into_the_weights(work, device):
    model = outlier()
    work.put(model, batches())
    causes = work.job("explain", "--precision", "int8", "--metric", "cosine=0.99", device=device).report["causes"]
    assert (causes[0]["kind"], causes[0]["tensor"]) == ("quant-range", "u")
    assert "rounds too coarsely" in causes[0]["evidence"]
    report = fix(work, *COSINE, device=device).report
    assert report["byte_macs"] == 1
    assert ("smooth", "u") in [(repair["kind"], repair["tensor"]) for repair in report["repairs"]]
    assert relative_error(model, work.mixed(), {"x": normal(128, 256, seed=9)}) < 0.05
    assert fix(work, *COSINE, "--no-repair").report["byte_macs"] < 1


def test_clipping_is_told_from_rounding(work):
    work.put(between_products("t = Relu(h)"), batches(scale=0.2))
    quantize_with_onnxruntime(work, activation_type=quantization.QuantType.QUInt8)
    work.put(between_products("t = Relu(h)"), batches())
    cause = work.job("explain", "theirs.onnx", "--metric", "cosine=0.99").report["causes"][0]
    assert cause["kind"] == "quant-range"
    assert "it clips" in cause["evidence"]


def test_one_scale_for_uneven_filters_is_named_and_split(work):
    model = uneven_filters()
    work.put(model, images())
    symmetric = {"OpTypesToExcludeOutputQuantization": ["Conv"], "ActivationSymmetric": True}
    quantize_with_onnxruntime(work, op_types_to_quantize=["Conv"], per_channel=False, extra_options=symmetric)
    outcome = work.job("explain", "theirs.onnx", "--metric", "cosine=0.99")
    assert outcome.status == 1
    assert outcome.report["causes"][0]["kind"] == "quant-weight-scale", outcome.stdout
    assert "wd" in outcome.report["causes"][0]["tensor"]
    fix(work, *COSINE, "--force-low", "Conv")
    assert work.read("report.json")["byte_macs"] == 1
    assert relative_error(model, work.mixed(), images(seed=9)[0]) < 0.05


def test_a_bias_always_fits_32_bits(work):
    model = convolutions(
        "y = Conv<pads=[1,1,1,1]>(x, tiny, b)", tiny=normal(64, 64, 3, 3, scale=1e-7), b=np.full(64, 5.0)
    )
    work.put(model, images())
    assert fix(work, *COSINE, "--force-low", "Conv").report["byte_macs"] == 1
    scales = [onnx.numpy_helper.to_array(w).astype(float) for w in work.mixed().graph.initializer if "scale" in w.name]
    assert len(scales) == 2
    assert np.max(5 / (scales[0] * scales[1])) < 2**31


def test_a_cast_to_fp8_that_does_not_saturate(work):
    original = between_products("t = Mul(h, k)", opset=19, k=300.0)
    work.put(original, batches())
    cast = between_products("m = Mul(h, k) c = Cast<to=17, saturate=0>(m) t = Cast<to=1>(c)", opset=19, k=300.0)
    onnx.save(cast, work / "theirs.onnx")
    assert work.job("explain", "theirs.onnx", *COSINE[:2]).report["causes"][0]["kind"] == "quant-saturation"


@pytest.mark.parametrize("activation", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_compare_sees_the_error_of_another_tools_file(work, form, activation):
    model = between_products("t = Relu(h)")
    work.put(model, batches()[:1])
    theirs = quantize_with_onnxruntime(
        work, quant_format=quantization.QuantFormat[form], activation_type=quantization.QuantType[activation]
    )
    report = work.job("compare", "theirs.onnx").report
    assert report["byte_macs"] == 1
    expected = np.sqrt(np.mean(difference(model, theirs, batches()[0]) ** 2))
    assert report["outputs"][0]["rms_error"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_the_pairs_follow_tensorrts_rules(work, precision, device):
    model = convolutions("h = Conv<pads=[1,1,1,1]>(x, w1) t = Relu(h) y = Conv<pads=[1,1,1,1]>(t, w2)")
    work.put(model, images())
    report = fix(work, *COSINE, precision=precision, device=device).report
    assert report["byte_macs"] == 1
    graph = work.mixed().graph
    weights = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph.initializer}
    writers = {node.output[0]: node for node in graph.node}
    for conv in (node for node in graph.node if node.op_type == "Conv"):
        for operand, shape in zip(conv.input, [(), (64,)], strict=False):
            dequantize = writers[operand]
            quantize = writers[dequantize.input[0]]
            assert (quantize.op_type, dequantize.op_type) == ("QuantizeLinear", "DequantizeLinear")
            scale, zero = (weights[name] for name in quantize.input[1:])
            assert (scale.shape, precision[-1] in zero.dtype.name) == (shape, True)
            assert (scale > 0).all()
            assert not zero.astype(float).any()
    errors = [difference(model, work.mixed(), feed) for feed in images()]
    assert report["outputs"][0]["rms_error"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=0.05)


@pytest.mark.parametrize(
    ("steps", "is_unsigned"),
    [
        ("t = Relu(h)", True),
        ("r = Relu(h) p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(r) t = Add(r, p)", True),
        ("t = Clip(h, zero, top)", True),
        ("r = Relu(h) t = Add(r, x)", False),  # though the samples have no negative x
        ("r = Relu(h) t = Mul(r, minus)", False),
        ("t = Clip(h, minus, top)", False),
    ],
)
def test_what_cannot_be_negative_has_twice_the_codes(work, device, steps, is_unsigned):
    same = np.eye(64, dtype=np.float32)[..., None, None]  # whose codes are exact
    model = convolutions(f"h = Add(x, x) {steps} y = Conv(t, same)", same=same, zero=0.0, top=99.0, minus=-1.0)
    work.put(model, [{"x": np.abs(sample["x"])} for sample in images()])
    errors = {}
    for target in ("tensorrt", "halfwise"):
        fix(
            work,
            *COSINE,
            "--target",
            target,
            "--force-low",
            "Conv",
            "--no-repair",
            "--calibrator",
            "max",
            device=device,
        )
        has_unsigned = onnx.TensorProto.UINT8 in {weight.data_type for weight in work.mixed().graph.initializer}
        assert has_unsigned == (is_unsigned and target == "halfwise")
        errors[target] = relative_error(model, work.mixed(), {"x": np.abs(images(seed=9)[0]["x"]).clip(0, 4)})
    assert errors["halfwise"] / errors["tensorrt"] == pytest.approx(0.5 if is_unsigned else 1, abs=0.06)


def test_a_tighter_tolerance_takes_fewer_bits_away(work):
    model = between_products("t = Tanh(h)")
    work.put(model, batches())
    shares = []
    for atol in (0.2, 0.01, 1e-6):
        report = fix(work, "--atol", atol, *MODELLED).report
        shares.append((report["byte_macs"], report["half_macs"]))
        assert np.abs(difference(model, work.mixed(), batches()[0])).max() <= atol
    assert shares == [(1, 0), (0, 1), (0, 0)]


def test_the_chosen_ranges_are_no_worse_than_any_one_calibrator(work):
    model = between_products("s = Mul(h, h) t = Mul(s, h)")
    work.put(model, batches())
    errors = {}
    for name in ("max", "percentile", "entropy", "mse", ""):
        words = ("--calibrator", name) if name else ()
        report = fix(work, "--metric", "cosine=0.5", *MODELLED, "--no-repair", *words).report
        assert not name or set(report["calibrators"].values()) == {name}
        errors[name] = np.mean([relative_error(model, work.mixed(), feed) for feed in batches()])
    assert len(set(errors.values())) >= 4
    assert errors[""] <= 1.05 * min(errors.values())


def test_equalizing_adds_no_node_and_keeps_the_fp32_result(work):
    sizes = np.geomspace(1, 100, 64, dtype=np.float32)
    model = convolutions(
        "h = Conv<pads=[1,1,1,1]>(x, w1) t = Relu(h) y = Conv<pads=[1,1,1,1]>(t, w2)",
        w1=normal(64, 64, 3, 3, seed=1, scale=1 / 24) * sizes[:, None, None, None],
        w2=normal(64, 64, 3, 3, seed=2, scale=1 / 24) / sizes[:, None, None],
    )
    work.put(model, images())
    assert "equalize" in [repair["kind"] for repair in fix(work, *COSINE).report["repairs"]]
    assert "Mul" not in [node.op_type for node in work.mixed().graph.node]
    assert relative_error(model, work.mixed(), images(seed=9)[0]) < 0.03
    assert relative_error(model, work.repaired(), images(seed=9)[0]) < 1e-5


def test_bias_correction_removes_the_mean_error(work):
    text = "g (float[N,256] x) => (float[N,256] y) { y = Gemm(x, w, b) }"
    model = make_model(text, w=normal(256, 256, seed=1, scale=1 / 16), b=np.zeros(256))
    feeds = [{"x": 1 + normal(512, 256, seed=seed, scale=0.05)} for seed in range(3)]
    work.put(model, feeds)
    means = []
    for words in ((), ("--no-repair",)):
        fix(work, *COSINE, "--force-low", "Gemm", *words)
        means.append(np.abs(difference(model, work.mixed(), feeds[0]).mean(axis=0)).mean())
    assert means[0] < means[1] / 4


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_saved_plan_gives_the_same_file(work, precision):
    work.put(outlier(), batches())
    fix(work, *COSINE, precision=precision)
    assert work.job("fix", "--plan", "plan.json", *COSINE, "-o", "again.onnx").status == 0
    assert (work / "again.onnx").read_bytes() == (work / "mixed.onnx").read_bytes()


def test_a_quantized_model_alone_is_held_against_itself(work):
    work.put(outlier(), batches())
    onnx.save(quantize_with_onnxruntime(work, op_types_to_quantize=["MatMul"]), work / "model.onnx")
    assert work.job("explain", *COSINE[:2]).report["causes"][0]["kind"] == "quant-range"


def test_observed_outputs_of_a_quantized_file_are_explained_by_its_pairs(work):
    work.put(outlier(), batches())
    theirs = quantize_with_onnxruntime(work, op_types_to_quantize=["MatMul"])
    (work / "observed").mkdir()
    for index, feed in enumerate(batches()):
        np.savez(work / f"observed/{index}.npz", **onnxruntime_outputs(theirs, feed))
    outcome = work.job("explain", "theirs.onnx", "--observed", "observed", *COSINE[:2])
    assert outcome.report["causes"][0]["kind"] == "quant-range", outcome.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--precision", "fp8", "--gpu", "a100"), "has no FP8"),
        (("--precision", "int8", "--opset", "17"), "need opset 19"),
        (("--precision", "int8", "--calibrator", "best"), "best not in {max,percentile,entropy,mse,extended}"),
        (("--calibrator", "max"), "add --precision int8"),
        (("--precision", "int8", "--accumulate", "fp16"), "sum in 32 bits"),
    ],
)
def test_refusals(work, words, message):
    work.put(between_products("t = Relu(h)"), batches())
    assert message in work.refusal("fix", "-o", "mixed.onnx", *words)


def test_a_channel_that_the_samples_left_quiet_is_not_magnified(work):
    """Each sample makes one channel leap, and a new one makes another."""
    model = make_model("g (float[N,256] x) => (float[N,256] y) { y = MatMul(x, w) }", w=normal(256, 256, scale=1 / 16))
    feeds = [{"x": normal(128, 256, seed=seed)} for seed in range(5)]
    for channel, feed in enumerate(feeds):
        feed["x"][:, -1] *= 300
        feed["x"][:, channel] *= 40
    work.put(model, feeds[:4])
    assert "smooth" in [repair["kind"] for repair in fix(work, *COSINE).report["repairs"]]
    seen, unseen = (relative_error(model, work.mixed(), feed) for feed in feeds[3:])
    assert unseen < 1.3 * seen


def test_equalizing_makes_nothing_overflow_before_a_relu(work):
    sizes = np.geomspace(1, 1e3, 64, dtype=np.float32)[:, None, None]
    body = "h = Mul(x, sizes) t = Relu(h) y = Conv<pads=[1,1,1,1]>(t, w)"
    feeds = images()
    feeds[0]["x"][0, 0, 0, 0] = -9000
    work.put(convolutions(body, sizes=sizes, w=normal(64, 64, 3, 3, scale=1 / 24) / sizes), feeds)
    assert "equalize" in [repair["kind"] for repair in fix(work, *COSINE).report["repairs"]]
    work.repaired()
    assert work.outputs("--save-tensors", "h", model="wide.onnx")[0]["h"].min() > -65504 / 2


@pytest.mark.parametrize("target", ["tensorrt", "halfwise"])
def test_the_speed_of_the_written_pairs_is_what_the_search_counted_on(work, target):
    body = "h = Conv<pads=[1,1,1,1]>(x, w1) t = Relu(h) c = Conv<pads=[1,1,1,1]>(t, w2) y = Add(c, t)"
    work.put(convolutions(body), images())
    flags = ("--metric", "cosine=0.9", "--target", target, "--gpu", "t4")
    in_fp16, report = (fix(work, *flags, precision=precision).report for precision in ("fp16", "int8"))
    assert report["byte_macs"] == 1
    searched = report["trade_offs"][-1]["estimated_speedup"]
    assert report["plan"]["estimated_speedup"] == pytest.approx(searched, rel=0.1)
    assert report["plan"]["estimated_speedup"] > 1.2 * in_fp16["plan"]["estimated_speedup"]


@pytest.mark.parametrize("repairs", [(), ("--no-repair",)])
@pytest.mark.parametrize("node", ["Conv<pads=[1,1,1,1]>(x, w, b)", "Conv<group=2,pads=[1,1,1,1]>(x, half)"])
def test_codes_that_are_fitted_to_the_data_help_on_other_data(work, node, repairs):
    def image(seed):  # on the codes' own values, with a mean, and with channels that are alike
        pixels = np.clip(np.round(50 + 20 * normal(2, 1, 16, 16, seed=seed) + normal(2, 32, 16, 16, seed=seed)), 0, 127)
        pixels[0, :, 0, 0] = 127
        return {"x": pixels}

    weights = {"w": normal(32, 32, 3, 3) / 100, "b": normal(32), "half": normal(32, 16, 3, 3) / 100}
    model = make_model(
        f"g (float[2,32,16,16] x) => (float[2,32,16,16] y) {{ y = {node} }}",
        **{name: value for name, value in weights.items() if f", {name}" in node},
    )
    work.put(model, [image(seed) for seed in range(4)])
    errors = []
    for words in ((), ("--round-weights",)):
        report = fix(work, *COSINE, "--force-low", "Conv", "--calibrator", "max", *repairs, *words).report
        errors.append(relative_error(model, work.mixed(), image(9)))
    assert report["rounded_weights"]["layers"] == 1
    assert report["rounded_weights"]["error_left"] == pytest.approx(errors[1] / errors[0], rel=0.3)
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize("score", ["probability", "sigmoid", "softmax"])
def test_a_detector_is_quantized_where_it_finds_nothing(work, score):
    """One head finds small objects. The other has errors ten times as large, in large boxes of the background."""

    def head(seed, spread, side, logit):
        columns = np.tile(np.float32([spread, spread, 0, 0, 0.1, 0]), 64)
        return normal(256, 384, seed=seed) / 16 * columns, np.tile(np.float32([0, 0, side, side, logit, 0]), 64)

    ending = "scores = Sigmoid(logits)" if score == "probability" else "scores = Identity(logits)"
    text = f"""g (float[64,256] x) => (float[8192,4] boxes, float[8192,2] scores) {{
        near = Gemm(x, w1, b1) far = Gemm(x, w2, b2) both = Concat<axis=0>(near, far) rows = Reshape(both, shape)
        boxes, logits = Split<axis=1>(rows, widths) {ending} }}"""
    (w1, b1), (w2, b2) = head(1, 1, 0.02, 3), head(2, 10, 50, -8)
    model = make_model(text, w1=w1, b1=b1, w2=w2, b2=b2, shape=[-1, 6], widths=[4, 2])
    work.put(model, [{"x": normal(64, 256, seed=seed)} for seed in range(2)])
    words = f"--boxes boxes --box-format xywh --scores scores --score-format {score} --background last"
    fix(work, "--metric", "map50=0.99", *words.split(), "--target", "halfwise", "--samples-only", *MODELLED)
    writers = {output: node.op_type for node in work.mixed().graph.node for output in node.output}
    gemms = [node for node in work.mixed().graph.node if node.op_type == "Gemm"]
    assert [writers.get(node.input[1]) == "DequantizeLinear" for node in gemms] == [False, True]


def test_no_range_clips_under_a_tolerance_on_every_element(work):
    """Clipping the few spikes would give the least squared error. Another input's are a little higher."""

    def sample(seed, spike):
        x = normal(2048, 256, seed=seed)
        x[seed] = spike
        return {"x": x}

    model = make_model("g (float[N,256] x) => (float[N,256] y) { y = MatMul(x, w) }", w=normal(256, 256) / 16)
    work.put(model, [sample(seed, 20) for seed in range(3)])
    assert fix(work, "--atol", 1.5, "--samples-only", "--force-low", "MatMul").report["byte_macs"] == 1
    assert np.abs(difference(model, work.mixed(), sample(9, 23))).max() < 1.5
    first = (work / "mixed.onnx").read_bytes()
    (work / "mixed.onnx").unlink()
    work.job("fix", "--plan", "plan.json", *COSINE, "--samples-only", "-o", "mixed.onnx")
    assert (work / "mixed.onnx").read_bytes() == first
