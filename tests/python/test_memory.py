"""Memory follows the live tensors, and what a backward pass cannot keep is computed again."""

import pytest
from harness import make_model, normal

BLOCKS = 48


@pytest.fixture
def deep(work):
    """Its 240 tensors take 120 MiB together."""
    blocks = " ".join(
        f"h{n} = MatMul(x{n}, w{n}) z{n} = Add(h{n}, b) s{n} = Sigmoid(z{n}) t{n} = Mul(z{n}, s{n})"
        f" x{n + 1} = Add(x{n}, t{n})"
        for n in range(BLOCKS)
    )
    weights = {f"w{n}": normal(64, 64, seed=n, scale=0.02) for n in range(BLOCKS)}
    text = f"g (float[2048,64] x0) => (float[2048,64] x{BLOCKS}) {{ {blocks} }}"
    work.put(make_model(text, b=normal(64, scale=0.01), **weights), [{"x0": normal(2048, 64, seed=100)}])
    return work


def test_fix_writes_the_same_file_in_a_third_of_the_memory(deep):
    files = []
    for limit in ("1G", "40M"):
        outcome = deep.job("fix", "--atol", 0.005, "--samples-only", "--max-memory", limit, "-o", "mixed.onnx")
        assert "Ordinary rounding adds up" in outcome.stdout
        files.append((deep / "mixed.onnx").read_bytes())
    assert files[0] == files[1]


def test_explain_finds_the_same_in_a_third_of_the_memory(deep):
    wide, tight = (deep.job("explain", "--atol", 0.005, "--max-memory", limit) for limit in ("1G", "40M"))
    assert wide.status == 1
    assert tight.stdout == wide.stdout
