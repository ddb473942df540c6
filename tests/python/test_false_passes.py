"""A verdict that would prove nothing is not given as a pass."""

import numpy as np
import onnx
import pytest
from harness import between_products, make_model, normal, onnxruntime_outputs

JUDGES = [["compare"], ["explain"], ["fix", "-o", "mixed.onnx"]]


def model_of(text, outputs="float[N] y", **weights):
    return make_model(f"g (float[N] x) => ({outputs}) {{ {text} }}", **weights)


def test_nan_in_the_reference(work):
    work.put(model_of("y = Sqrt(x)"), [{"x": np.float32([-1, 4])}])
    outcome = work.job("compare", "model.onnx")
    assert (outcome.status, outcome.report["outputs"][0]["reference_nan"]) == (1, 1)
    assert "FP32" in outcome.stdout.splitlines()[0]
    for words in JUDGES[1:]:
        assert "NaN even in FP32" in work.refusal(*words)


@pytest.mark.parametrize("x", [np.float32([-1, -2]), np.float32([])])
def test_a_reference_that_is_all_zeros_or_empty(work, x):
    work.put(model_of("y = Relu(x)"), [{"x": x}] * 2)
    for words in [*JUDGES, ["compare", "--metric", "cosine=0.99"]]:
        assert "all zeros or empty" in work.refusal(*words)
    assert not (work / "mixed.onnx").exists()
    work.outputs()
    assert "all zeros or empty" in work.refusal("compare", "--load-outputs", "outputs")
    assert "all zeros or empty" in work.refusal("explain", "--observed", "outputs")
    assert work.call("compare", "outputs", "outputs").status == 2


def test_zeros_still_show_a_fault(work):
    work.put(model_of("d = Add(x, eps) y = Div(x, d)", eps=1e-12), [{"x": np.zeros(4, np.float32)}])
    assert work.job("compare").status == 1
    assert "all zeros or empty for 'y'" in work.fix(0.01)["outcome"].stdout


def test_one_blank_output_is_named(work):
    work.put(model_of("y = Relu(x) z = Neg(x)", "float[N] y, float[N] z"), [{"x": np.float32([-1, -2])}])
    outcome = work.job("compare")
    assert outcome.status == 0
    (caution,) = outcome.report["checked"]["cautions"]
    assert "for 'y', on every sample" in caution
    assert caution in outcome.stdout


def test_no_samples(work):
    work.put(model_of("y = Neg(x)"), [])
    (work / "none.json").write_text("[]")
    (work / "none.py").write_text("def load_data():\n    return []\n")
    assert "no .npz file" in work.refusal("compare")
    for words in (["--inputs", "none.json"], ["--data-loader-script", "none.py"]):
        outcome = work.call("compare", "model.onnx", *words)
        assert outcome.status == 2
        assert "no iteration" in outcome.stderr or "yields nothing" in outcome.stderr


def test_no_matching_outputs(work):
    work.put(model_of("y = Neg(x)"), [{"x": normal(3)}])
    onnx.save(model_of("z = Neg(x)", "float[N] z"), work / "other.onnx")
    np.savez(work / "seen.npz", z=-normal(3))
    assert "lacks the output 'y'" in work.refusal("compare", "other.onnx")
    assert "no output of the same name" in work.refusal("compare", "--load-outputs", "seen.npz")
    assert "none of the model's outputs" in work.refusal("explain", "--observed", "seen.npz")


@pytest.mark.parametrize(
    ("body", "atol", "is_noisy"),
    [
        ("t = Tanh(h)", 1e-4, False),
        ("t = Tanh(h)", 1e-8, True),
        ("p = Mul(h, large) t = Sin(p)", 1e-2, True),
    ],
)
def test_fp32_that_is_too_noisy_for_the_tolerance(work, body, atol, is_noisy):
    """It is so if FP32 misses the tolerance against FP64."""
    model, x = between_products(body, large=1e5), normal(16, 256)
    work.put(model, [{"x": x}])
    w1, w2 = (onnx.numpy_helper.to_array(weight).astype(np.float64) for weight in model.graph.initializer[:2])
    exact = (np.sin(x @ w1 * 1e5) if "Sin" in body else np.tanh(x @ w1)) @ w2
    assert np.allclose(onnxruntime_outputs(model, {"x": x})["y"], exact, 1e-5, atol) != is_noisy
    for words in [*JUDGES, ["compare", "model.onnx"]]:
        assert ("FP32 itself is too noisy" in work.job(*words, "--atol", atol).stdout) == is_noisy


def not_checked(work, *words):
    """The headline of a command that gives no pass, though the report that it replaces had one."""
    (work / "report.json").write_text('{"passed": true}')
    outcome = work.call(*words, "--json", "report.json")
    assert outcome.status == 2, outcome.stdout + outcome.stderr
    assert outcome.stdout.startswith("NOT CHECKED: ")
    assert work.read("report.json")["passed"] is False
    assert work.read("report.json")["not_checked"] in outcome.stderr
    return outcome.stdout


@pytest.mark.parametrize("tolerance", [["--atol", 5], ["--rtol", 1], ["--atol", "y:5"]])
@pytest.mark.parametrize("body", ["y = Neg(x)", "h = Mul(x, large) y = Div(h, large)"])  # FP16 passes, or overflows
def test_a_tolerance_above_the_whole_output(work, body, tolerance):
    work.put(model_of(body, large=4e4), [{"x": np.float32([1, -4])}])
    for command, *words in [["compare", "model.onnx"], ["explain", "model.onnx"], JUDGES[2], ["verify"]]:
        headline = not_checked(work, command, "model.onnx", *words, "--inputs", "samples", *tolerance)
        assert "would pass all zeros for 'y', whose values reach 4" in headline
    assert not (work / "mixed.onnx").exists()
    assert work.job("compare", "model.onnx", "--atol", 3.9).status == 0


def test_a_tolerance_above_one_of_the_outputs(work):
    work.put(model_of("y = Sigmoid(x) z = Neg(x)", "float[N] y, float[N] z"), [{"x": np.float32([-9, -200])}])
    assert "all zeros for 'y'" in not_checked(work, "compare", "model.onnx", "--inputs", "samples", "--atol", 1)
    for words in (["--atol", 0.01], ["--atol", 1, "y:1"]):
        outcome = work.job("compare", *words)
        assert outcome.status == 0
        assert "would pass all zeros for 'y', so little was checked" in outcome.stdout


def test_an_output_under_another_name(work):
    x = np.float32([1, -4])
    work.put(model_of("h = Abs(x) y = Neg(x) z = Neg(h)", "float[N] y, float[N] z"), [{"x": x}])
    np.savez(work / "right.npz", y=-x, z=-abs(x))
    model = ["model.onnx", "--inputs", "samples"]
    for arrays in ({"z_0": x * np.nan}, {"z_0": x}, {"z": -abs(x), "z_0": x * np.nan}):
        np.savez(work / "seen.npz", y=-x, **arrays)
        for words in (
            ["explain", *model, "--observed", "seen.npz"],
            ["compare", *model, "--load-outputs", "seen.npz"],
            ["compare", "right.npz", "seen.npz"],
            ["compare", "seen.npz", "right.npz"],
        ):
            assert "'z_0'" in not_checked(work, *words)
    np.savez(work / "seen.npz", y=x, z_0=x)
    assert work.job("explain", "--observed", "seen.npz").status == 1
    np.savez(work / "seen.npz", y=-x, h=abs(x))
    outcome = work.job("explain", "--observed", "seen.npz")
    assert outcome.status == 0
    assert "No values were saved for 'z'" in outcome.stdout


@pytest.mark.parametrize(("score", "value"), [(0.6, 8 / 11), (0.3, 1)])
def test_duplicates_that_rank_below_every_object(work, score, value):
    objects = np.float32([[30 * n, 0, 30 * n + 20, 20, 0.9] for n in range(8)])
    duplicates = objects[:3] + np.float32([1, 1, 1, 1, score - 0.9])
    np.savez(work / "a.npz", y=objects)
    np.savez(work / "b.npz", y=np.concatenate([objects, duplicates]))
    words = ["--metric", "map50=0.99", "--boxes", "y[0:4]", "--scores", "y[4:5]", "--json", "report.json"]
    assert work.call("compare", "a.npz", "b.npz", *words).status == (value < 1)
    assert work.read("report.json")["metrics"][0]["value"] == pytest.approx(value)
