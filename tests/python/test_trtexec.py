"""`fix` with a stand-in for trtexec in the loop."""

import json
import os
import re
import subprocess

import onnx
import pytest
from harness import ROOT, make_model, normal, output_types

FP16, FP32 = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
MODEL = """g (float[N,256] x) => (float[N,256] y) {
    [first] a = MatMul(x, w0) [bend] b = Tanh(a) [second] c = MatMul(b, w1) [clip] d = Relu(c)
    [third] e = MatMul(d, w2) [last] y = MatMul(e, w3) }"""
ATOL = 0.02


@pytest.fixture
def builds(work, trtexec, monkeypatch):
    """Puts the stand-in on the path, and counts its builds."""
    weights = {f"w{n}": normal(256, 256, seed=n, scale=1 / 16) for n in range(4)}
    work.put(make_model(MODEL, **weights), [{"x": normal(rows, 256, seed=rows)} for rows in (128, 96)])
    monkeypatch.setenv("PATH", f"{work.folder}:{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN_SUMS", "fp16")
    return lambda: sum("--onnx=model.onnx" in words for words in trtexec())


def passes_there(work):
    return work.job("verify", "mixed.onnx", "--atol", ATOL).status == 0


def test_it_checks_and_times_the_plan(work, builds):
    outcome = work.fix(ATOL)["outcome"]
    assert "takes up to 5 builds" in outcome.stderr
    assert "run by trtexec TensorRT v100000 --stronglyTyped" in outcome.stdout
    assert outcome.report["measured"] == {"fp32_ms": 5, "plan_ms": 1}
    assert outcome.report["half_macs"] == 1
    assert outcome.report["trtexec_builds"] == builds() == 2


@pytest.mark.parametrize("words", [("--trtexec", "none"), ("--provider", "none"), ("--target", "onnxruntime")])
def test_it_can_be_left_out(work, builds, words):
    work.fix(ATOL, *words)
    assert builds() == 0


@pytest.mark.parametrize(("fault", "tensor"), [("Tanh", "b"), ("second", "c")])
def test_a_wrong_kernel_is_found_and_avoided(work, builds, monkeypatch, fault, tensor):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    outcome = work.fix(ATOL)["outcome"]
    assert builds() <= 5
    assert f"like '{tensor}' stayed FP32" in outcome.stdout
    types = output_types(work.mixed())
    assert (types[tensor], types["e"]) == (FP32, FP16)
    assert passes_there(work)


def test_a_fault_that_hides_when_it_is_looked_for(work, builds, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "second")
    monkeypatch.setenv("STAND_IN_FUSED", "1")
    work.fix(ATOL)
    assert builds() <= 5
    assert passes_there(work)


def test_a_plan_that_fails_there_is_not_written(work, builds, monkeypatch):
    work.fix(ATOL, "--trtexec", "none")
    monkeypatch.setenv("STAND_IN_FAULT", "second")
    for words in (("--plan", "plan.json"), ("--force-low", "second")):
        assert work.job("fix", "--atol", ATOL, "-o", "applied.onnx", *words).status == 1
    assert not (work / "applied.onnx").exists()


def test_one_that_builds_nothing_leaves_the_emulations_verdict(work, builds):
    (work / "trtexec").write_text('#!/bin/sh\necho "[E] no CUDA-capable device"\nexit 1\n')
    outcome = work.fix(ATOL)["outcome"]
    assert "it has checked nothing. It says: no CUDA-capable device" in outcome.stdout
    assert outcome.report["checked"]["elsewhere"] is None
    assert "there is no program" in work.refusal("fix", "-o", "mixed.onnx", "--trtexec", "./absent")


@pytest.mark.parametrize(("version", "target"), [("8", "8.6"), ("10", "10.3"), ("11", "11")])
def test_every_flag_is_in_trtexecs_source(work, builds, trtexec, monkeypatch, version, target):
    """The stand-in fails on any other, and writes only the fields that the source has."""
    monkeypatch.setenv("STAND_IN_VERSION", version)
    outcome = work.fix(ATOL, "--target", f"tensorrt:{target}", "--keep-fp32", "bend", "--noTF32")["outcome"]
    assert outcome.report["measured"]
    assert passes_there(work)
    used = [word for words in trtexec() for word in words] + re.findall(r"trtexec --onnx.*|$", outcome.stdout)[
        0
    ].split()
    if version != "11":
        (work / "trtexec").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        used += subprocess.check_output(["sh", work / "mixed.trtexec.sh"], text=True).split()
    flags = {word[2:].partition("=")[0] for word in used if word.startswith("--")}
    source = json.loads((ROOT / "tests/fixtures/trtexec.json").read_text())
    assert {"onnx", "exportTimes", "maxShapes", "noTF32"} < flags <= set(source["flags"][version].split())
    assert ("layerPrecisions" in flags) == (version != "11")
