"""What a release wrote must open in every later one. The files in tests/fixtures are never changed."""

import json

import pytest
from harness import ROOT, assert_agree, make_model, normal, onnxruntime_outputs

FIXTURES = ROOT / "tests/fixtures"
METRIC = ("--metric", "cosine=0.99")


@pytest.fixture
def stored(work):
    """The model and samples that the fixtures are of."""
    text = """g (float[N,64] x) => (float[N,64] y) {
        h = Gemm(x, w1, b) loud = Mul(h, large) square = Mul(loud, loud) size = ReduceMean<axes=[-1]>(square)
        root = Sqrt(size) t = Div(loud, root) y = MatMul(t, w2)
    }"""
    model = make_model(text, w1=normal(64, 64, seed=1), b=normal(64), large=100.0, w2=normal(64, 64, seed=2))
    work.put(model, [{"x": normal(32, 64, seed=seed)} for seed in range(3)])
    return model


def test_an_8_bit_plan(work, stored):
    path = FIXTURES / "plan-1-int8.json"
    report = work.job("fix", *METRIC, "--plan", path, "-o", "mixed.onnx", "--save-plan", "plan.json").report
    assert (report["passed"], report["byte_macs"]) == (True, 1)
    assert work.plan()["nodes"] == json.loads(path.read_text())["nodes"]


def test_an_8_bit_engine(work, stored, device):
    outputs = work.outputs(model=FIXTURES / "engine-1-int8.engine", device=device)
    assert_agree(outputs[0], onnxruntime_outputs(stored, work.samples()[0]), 0.03)


def assert_has_fields(new, old, place):
    """A report may gain fields. A field that was null may have any type."""
    if isinstance(old, dict):
        for name, value in old.items():
            assert name in new, f"{place} has lost {name}"
            assert_has_fields(new[name], value, f"{place}.{name}")
    elif isinstance(old, list) and old:
        assert_has_fields(new[0], old[0], f"{place}[0]")
    elif old is not None:
        assert type(new) is type(old), place


@pytest.mark.parametrize("words", [["fix", "-o", "mixed.onnx"], ["explain"], ["compare"]])
def test_reports_keep_their_fields(work, stored, words):
    """No command reads a report, so what must keep working is a program that was written for one."""
    old = json.loads((FIXTURES / f"report-1-{words[0]}.json").read_text())
    new = work.job(*words).report
    assert_has_fields(new, old, words[0])
    assert new["passed"] == old["passed"]
    assert [cause["kind"] for cause in new.get("causes", [])] == [cause["kind"] for cause in old.get("causes", [])]
