"""WAV files as samples."""

import wave

import numpy as np
import pytest
from harness import make_model

STEREO = np.random.default_rng(0).integers(-32768, 32768, (250, 2), np.int16)
MONO = STEREO.mean(1) / 32768


def record(work, port, name="a.wav", rate=16000):
    work.put(make_model(f"g ({port} x) => ({port} y) {{ y = Identity(x) }}"), [])
    with wave.open(str(work / "samples" / name), "wb") as sound:
        sound.setparams((2, 2, rate, 0, "NONE", ""))
        sound.writeframes(STEREO.tobytes())


@pytest.mark.parametrize(
    ("port", "expected"),
    [
        ("float[T]", [MONO]),
        ("float[N,T]", [MONO[None]]),
        ("float[N,C,T]", [MONO[None, None]]),
        ("float[N,2,T]", [STEREO.T[None] / 32768]),
        ("int16[T,2]", [STEREO]),
        ("float[N,100,1]", np.pad(MONO, (0, 50)).reshape(3, 1, 100, 1)),
    ],
)
def test_the_layout_and_length_come_from_the_model(work, port, expected):
    record(work, port)
    np.testing.assert_array_equal([output["y"] for output in work.outputs()], expected)


def test_the_rate_is_told_and_must_agree(work):
    record(work, "float[N,T]")
    assert "at its own 16,000 Hz" in work.job("run").stderr
    record(work, "float[N,T]", "b.wav", 44100)
    assert "'samples/b.wav' has 44,100 Hz; resample" in work.refusal("run")


def test_refusals(work):
    record(work, "float[N,80,T]")
    assert "compute its features with --data-loader-script" in work.refusal("run")
    record(work, "float[N,T]")
    (work / "samples/b.wav").write_bytes(b"RIFF")
    assert "'samples/b.wav' is not a whole WAV file" in work.refusal("run")
