"""Samples that halfwise makes up when there are no --inputs."""

import numpy as np
import onnx
import pytest
from harness import make_model, normal

TEXT_MODEL = """g (int64[batch,tokens] ids, int64[batch,tokens] attention_mask, float[batch,tokens,8] extra)
    => (float[batch,tokens,8] y) {
    same = Identity(ids)
    looked_up = Gather(table, same)
    kept = Cast<to=1>(attention_mask)
    column = Unsqueeze(kept, last)
    masked = Mul(looked_up, column)
    y = Add(masked, extra) }"""


@pytest.fixture
def text_work(work):
    onnx.save(make_model(TEXT_MODEL, table=normal(11, 8), last=np.array([-1])), work / "model.onnx")
    return work


def compare(work, *words):
    return work.call("compare", "model.onnx", "--device", "cpu", "--json", "report.json", *words)


def test_indices_and_masks_are_valid_and_the_user_is_warned(text_work):
    outcome = compare(text_work, "--shapes", "ids:2x64")
    assert outcome.status == 0, outcome.stderr
    assert "proves little" in outcome.stderr
    assert "5 random samples" in outcome.stdout
    checked = text_work.read("report.json")["checked"]
    assert checked["generated"]
    assert checked["shapes"] == {"ids": [[2, 64]], "attention_mask": [[2, 64]], "extra": [[2, 64, 8]]}
    assert (checked["ranges"]["ids"], checked["ranges"]["attention_mask"]) == ([0, 10], [1, 1])
    np.testing.assert_allclose(checked["ranges"]["extra"], [0, 1], atol=0.01)


def test_ranges_take_polygraphys_grammar(text_work):
    assert compare(text_work, "--shapes", "ids:2x64", "--val-range", "[-5,5]", "ids:[3,4]").status == 0
    ranges = text_work.read("report.json")["checked"]["ranges"]
    assert (ranges["ids"], ranges["attention_mask"]) == ([3, 4], [1, 1])
    np.testing.assert_allclose(ranges["extra"], [-5, 5], atol=0.05)


def test_fix_takes_random_samples_only_if_asked_and_an_open_batch_is_one(work):
    onnx.save(make_model("g (float[N,3] x) => (float[N,3] y) { y = Exp(x) }"), work / "model.onnx")
    outcome = work.call("fix", "model.onnx", "--device", "cpu", "-o", "mixed.onnx", "--json", "report.json")
    assert (outcome.status, work.read("report.json")["passed"]) == (2, False)
    assert "numpy.savez" in outcome.stderr
    assert not (work / "mixed.onnx").exists()
    outcome = work.call("fix", "model.onnx", "--random-samples", "-o", "mixed.onnx", "--json", "report.json")
    assert outcome.status == 0, outcome.stderr
    assert work.read("report.json")["checked"]["shapes"] == {"x": [[1, 3]]}
    assert "proves little" in outcome.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give its sizes as in --shapes"),
        (["--shapes", "ids:1x4", "--val-range", "[2,1]"], "is not a range"),
        (["--shapes", "ids:1x4", "--val-range", "idz:[0,1]"], "applies to no input"),
        (["--shapes", "ids:1x4", "--val-range", "ids:[0,0.5]"], "cannot hold 0 and 0.5"),
        (["--shapes", "ids:1x4", "--inputs", "samples"], "describe generated samples"),
        (["--shapes", "ids:1x4", "--labels", "labels", "--metric", "top1=1"], "belong to real samples"),
    ],
)
def test_refusals(text_work, words, message):
    outcome = compare(text_work, *words)
    assert outcome.status == 2
    assert message in outcome.stderr
