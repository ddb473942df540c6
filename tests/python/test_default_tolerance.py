"""With no --atol, what a user would call broken fails, and FP16's ordinary rounding passes."""

import numpy as np
import pytest
from harness import make_model, normal


@pytest.fixture
def random():
    return np.random.default_rng(0)


def judged(work, reference, values, *words):
    np.savez(work / "a.npz", **reference)
    np.savez(work / "b.npz", **values)
    outcome = work.call("compare", "a.npz", "b.npz", "--json", "report.json", *words)
    assert outcome.status in (0, 1), outcome.stderr
    outcome.report = work.read("report.json")
    return outcome


def assert_only_rounding_passes(work, reference, broken, *words):
    reference, broken = np.float32(reference), np.float32(broken)
    rounded = judged(work, {"y": reference}, {"y": reference.astype(np.float16)}, *words)
    assert rounded.status == 0, rounded.stdout
    assert judged(work, {"y": reference}, {"y": broken}, *words).status == 1
    return rounded


def detections(rows, classes=1):
    random = np.random.default_rng(0)
    return np.concatenate([random.uniform(0, 400, (1, rows, 4)), random.uniform(0.1, 1, (1, rows, classes)) ** 4], -1)


@pytest.mark.parametrize("rows", [3, 100])
@pytest.mark.parametrize("axis", [1, 2])
def test_scores_beside_pixel_boxes(work, rows, axis):
    found = detections(rows)
    erased = found * [1, 1, 1, 1, 0]
    outcome = assert_only_rounding_passes(work, found.swapaxes(axis, 2), erased.swapaxes(axis, 2))
    (output,) = outcome.report["outputs"]
    assert output["atol_along"]["axis"] == axis
    *boxes, score = output["atol_along"]["atols"]
    assert score <= 0.01
    assert 1 < min(boxes) <= output["atol"] <= 4
    (line,) = (line for line in outcome.stdout.splitlines() if line.startswith("Default tolerance"))
    assert line.endswith(f"{score:g} to {output['atol']:g} along axis {axis} for y.")


def test_a_class_that_no_sample_shows_has_the_others_limit(work):
    found = detections(100, classes=3) * [1, 1, 1, 1, 1, 1, 1e-6]
    assert judged(work, {"y": found}, {"y": found + 1e-3}).status == 0


def test_classes_stored_as_floats_beside_boxes(work, random):
    found = np.concatenate([detections(100), random.integers(0, 300, (1, 100, 1))], -1)
    assert_only_rounding_passes(work, found, found + np.eye(6)[5])


@pytest.mark.parametrize("words", [[], ["--check-error-stat", "max"]])
@pytest.mark.parametrize("share", [0.05, 0.9])
@pytest.mark.parametrize("rows", [1, 8])
def test_logits_beside_masked_ones(work, random, rows, share, words):
    logits = normal(8, 200, scale=3)
    mask = np.where(random.random((rows, 200)) < share, -10_000, 0)
    outcome = assert_only_rounding_passes(work, logits + mask, -logits + mask, *words)
    assert outcome.report["outputs"][0]["atol"] < 0.15


@pytest.mark.parametrize("sky", [0, 0.1, 0.7])
def test_the_near_part_of_a_depth_map(work, random, sky):
    depth = np.exp(random.uniform(np.log(2), np.log(6000), (1, 1, 40, 60)))
    depth[..., : int(40 * sky), :] = 6000
    assert_only_rounding_passes(work, depth, np.where(depth < 50, 0, depth))


@pytest.mark.parametrize("values", [normal(4, 1000, scale=3), normal(1, 10, scale=3), np.maximum(np.eye(50), 1e-7)])
def test_an_output_of_one_scale_has_one_limit(work, values):
    (output,) = judged(work, {"y": values}, {"y": values}).report["outputs"]
    assert output["atol"] == pytest.approx(np.abs(values).max() / 100, rel=0.1)
    assert (output["rtol"], output["atol_along"]) == (1e-5, None)


def test_a_given_tolerance_is_the_same_for_every_element(work):
    found = detections(100)
    outcome = judged(work, {"y": found}, {"y": found * [1, 1, 1, 1, 0]}, "--atol", 4)
    assert (outcome.status, outcome.report["outputs"][0]["atol_along"]) == (0, None)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("--atol 1", 1),
        ("--rtol 0.5", 1),
        ("--check-error-stat median", 1),
        ("--atol 1 labels:1", 0),
    ],
)
def test_integers_are_exact_unless_they_are_named(work, words, status):
    boxes, labels = np.float32([30, 40, 50]), np.int64([3, 4, 5])
    other = {"boxes": boxes, "labels": labels + np.int64([0, 0, 1])}
    outcome = judged(work, {"boxes": boxes, "labels": labels}, other, *words.split())
    assert outcome.status == status
    assert ("exact for labels" in outcome.stdout) == (status == 1)


def test_fix_and_explain_heed_the_scores(work):
    """The scores are differences of large numbers, which FP16 rounds by far less than the boxes' limit."""
    text = """g (float[N,256] x) => (float[N,5] y) {
        boxes = MatMul(x, w) logit = MatMul(x, v) raised = Add(logit, large) back = Sub(raised, large)
        score = Sigmoid(back) y = Concat<axis=1>(boxes, score) }"""
    model = make_model(text, w=normal(256, 4, scale=8), v=normal(256, 1, seed=1, scale=1 / 16), large=1000.0)
    work.put(model, [{"x": normal(64, 256, seed=seed)} for seed in range(2, 5)])
    explained = work.job("explain")
    assert explained.status == 1
    assert explained.report["causes"][0]["tensor"] in ("raised", "back")
    assert work.job("fix", "-o", "mixed.onnx").status == 0
    for mixed, exact in zip(work.outputs(model="mixed.onnx"), work.outputs(), strict=True):
        np.testing.assert_allclose(mixed["y"][:, 4], exact["y"][:, 4], atol=0.01)
