"""`explain` on models that another tool has converted."""

import numpy as np
import onnx
from harness import make_model, normal

W = normal(64, 64, scale=1 / 8)
HEAD = "g ({} [32,64] x) => (float[32,64] y)"
NORM = "sq = Mul(a, a) v = ReduceMean<axes=[1]>({}) sd = Sqrt(v) n = Div(a, sd)"
ORIGINAL = "a = MatMul(x, w) " + NORM.format("sq") + " y = MatMul(n, w)"
DOWN = "x16 = Cast<to=10>(x) a16 = MatMul(x16, w) a = Cast<to=1>(a16) "
UP = " n16 = Cast<to=10>(n) y16 = MatMul(n16, w) y = Cast<to=1>(y16)"


def convert(work, body, scale=300, input_type="float", original=ORIGINAL, exact=None, **weights):
    work.put(
        make_model(f"{HEAD.format('float')} {{ {original} }}", **(exact or {"w": W})),
        [{"x": normal(32, 64, scale=scale)}],
    )
    onnx.save(
        make_model(f"{HEAD.format(input_type)} {{ {body} }}", **(weights or {"w": W.astype(np.float16)})),
        work / "other.onnx",
    )


def blamed(outcome):
    return [(cause["kind"], cause["tensor"], cause["op"]) for cause in outcome.report["causes"]]


def test_a_good_conversion_has_no_cause(work):
    convert(work, DOWN + NORM.format("sq") + UP)
    outcome = work.job("explain", "other.onnx", "--atol", 0.02)
    assert (outcome.status, blamed(outcome)) == (0, [])


def test_an_island_spoiled_by_a_round_trip(work):
    convert(work, DOWN + NORM.format("up").replace("v =", "down = Cast<to=10>(sq) up = Cast<to=1>(down) v =") + UP)
    for outcome in (
        work.job("explain", "other.onnx", "--atol", 0.02),
        work.job("explain", "--atol", 0.02, model="other.onnx"),
    ):
        assert blamed(outcome) == [("cast-round-trip", "down", "Cast")]
        assert outcome.report["confirmation"]["error_over_limit"] < 1

    (work / "other.onnx").rename(work / "model.onnx")
    work.fix(0.02)


def test_an_island_spoiled_by_an_fp16_input(work):
    convert(work, "wide = Cast<to=1>(x) " + ORIGINAL.replace("(x, w)", "(wide, w)"), 1e5, "float16", w=W)
    outcome = work.job("explain", "other.onnx", "--atol", 0.02)
    assert blamed(outcome) == [("activation-overflow", "x", "Input")]
    assert "the input itself is typed FP16" in outcome.stdout
    assert outcome.report["confirmation"]["error_over_limit"] < 1


def test_an_oversized_island(work):
    body = DOWN + NORM.format("sq") + " y = MatMul(n, w32)"
    convert(work, body, w=W.astype(np.float16), w32=W)
    outcome = work.job("explain", "other.onnx", "--atol", 0.02)
    assert (outcome.status, blamed(outcome)) == (0, [("oversized-island", "y", "MatMul")])


def test_a_weight_that_the_converter_clamped(work):
    body = "x16 = Cast<to=10>(x) y16 = Div(x16, k) y = Cast<to=1>(y16)"
    convert(work, body, original="y = Div(x, k)", exact={"k": 2e4}, k=np.float16(1e4))
    outcome = work.job("explain", "other.onnx", "--atol", 0.001)
    assert blamed(outcome) == [("constant-range", "k", "Initializer")]
    assert "20,000 in the original, and 10,000 here" in outcome.stdout


def test_rounded_weights_are_blamed_from_the_original(work):
    body = "x16 = Cast<to=10>(x) y16 = Sub(x16, k) y = Cast<to=1>(y16)"
    convert(work, body, original="y = Sub(x, k)", exact={"k": 1000.2}, k=np.float16(1000.2))
    np.savez(work / "samples/0.npz", x=np.full((32, 64), 1000, np.float32))
    assert blamed(work.job("explain", "other.onnx", "--atol", 0.01)) == [("rounding", "k", "Initializer")]
