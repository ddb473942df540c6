"""Commands share their work, and Python goes through no file and no command line."""

import ctypes
import os
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
from faults import FAULTS
from harness import batches, between_products, gpu_absence, normal, onnxruntime_outputs

halfwise = pytest.importorskip("halfwise")
FAULT = FAULTS["layer norm with Pow"]


def test_a_session_runs_the_reference_once_and_changes_no_result():
    model, options, steps = FAULT.model(), {"inputs": FAULT.samples(), "atol": 0.02, "device": "cpu"}, []
    session = halfwise.Session(model, **options)
    results = {name: getattr(session, name)(progress=steps.append) for name in ("explain", "fix", "compare")}
    assert session.compare(results["fix"].model, progress=steps.append)
    assert session.explain(progress=steps.append).report == results["explain"].report
    for stage in ("FP32 reference", "FP32's own noise"):
        assert sum(step.startswith(stage) for step in steps) == len(FAULT.samples())
    for name, result in results.items():
        alone = getattr(halfwise, name)(model, **options)
        assert (alone.report, alone.model) == (result.report, result.model)


def test_a_session_keeps_its_own_copy_and_its_own_tolerance():
    samples = batches()
    session = halfwise.Session(between_products("t = Tanh(h)"), samples, atol=0.01, device="cpu")
    for sample in samples:
        sample["x"][:] = 1e6
    assert session.compare()
    with pytest.raises(TypeError, match="belong to the Session"):
        session.fix(atol=0.1)


def test_fix_in_memory_writes_no_file(tmp_path):
    """Under a limit of 0 on file sizes, the first byte written to any file would end the process."""
    script = """
import pathlib, resource, signal, halfwise, harness
files = sorted(pathlib.Path().iterdir())
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
result = halfwise.fix(harness.between_products("t = Tanh(h)"), inputs=harness.batches(), atol=0.01, device="cpu")
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
print(result.passed, len(result.model.graph.node) > 0, result.report["written"])
assert sorted(pathlib.Path().iterdir()) == files
"""
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-Bc", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "True True None\n"), done.stderr


class Opens:
    """Counts how often any process opens a file, through inotify."""

    OPEN, CLOSE = 0x20, 0x18  # closes keep two opens from being merged

    def __init__(self, path):
        libc = ctypes.CDLL(None)
        self.events = libc.inotify_init1(os.O_NONBLOCK)
        assert libc.inotify_add_watch(self.events, os.fsencode(path), self.OPEN | self.CLOSE) >= 0

    def count(self):
        masks = np.frombuffer(os.read(self.events, 1 << 16), np.uint32)[1::4]
        os.close(self.events)
        return int((masks == self.OPEN).sum())


@pytest.mark.parametrize(("atol", "status"), [(0.01, 0), (1e-6, 1)])
def test_verify_with_a_page_loads_the_model_once(work, atol, status):
    """A failure is explained too."""
    work.put(between_products("t = Tanh(h)"), batches())
    work.fix(0.01, "--force-low", "MatMul")
    opens = Opens(work / "model.onnx")
    outcome = work.job("verify", "mixed.onnx", "--provider", "CPUExecutionProvider", "--atol", atol, "--html", "a.html")
    assert (outcome.status, opens.count()) == (status, 1)
    assert '"tensor":"h"' in (work / "a.html").read_text()


def test_every_flag_is_a_typed_keyword():
    from halfwise import _core, _options

    positional, python_only = {"model", "other", "output"}, {"least", "progress", "flags"}
    for command in ("fix", "explain", "compare"):
        typed = typing.get_type_hints(getattr(_options, f"{command.title()}Alone")).keys()
        assert typed - python_only == {*_core.keywords(command, True), *_core.keywords(command, False)} - positional


def test_keywords_do_what_their_flags_do(work):
    work.put(between_products("t = Tanh(h)"), batches())
    words = [
        "--atol",
        "y:0.004",
        "--check-error-stat",
        "y:mean",
        "--metric",
        "cosine=0.99",
        "--margin",
        2,
        "--opset",
        18,
    ]
    words += ["--keep-fp32", "Tanh", "--target", "halfwise", "--gpu", "t4", "--no-repair", "--maxShapes", "x:200x256"]
    expected = work.job("fix", "-o", work / "mixed.onnx", "--max-memory", "1.5GiB", *words).report
    options = {
        "atol": {"y": 0.004},
        "check_error_stat": {"y": "mean"},
        "metric": "cosine=0.99",
        "margin": 2,
        "opset": 18,
    }
    options |= {"keep_fp32": ["Tanh"], "target": "halfwise", "gpu": "t4", "no_repair": True, "max_shapes": "x:200x256"}
    options |= {"inputs": work / "samples", "device": "cpu", "max_memory": 3 << 29}
    assert halfwise.fix(work / "model.onnx", work / "mixed.onnx", **options).report == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"margin": [2]}, TypeError, "'margin' cannot be"),
        ({"precision": 16}, TypeError, "'precision' cannot be"),
        ({"precision": "fp4"}, halfwise.InputError, "fp4 not in"),
        ({"atol": -1}, halfwise.InputError, "0 or more"),
        ({"max_memory": "8 parsecs"}, halfwise.InputError, "--max-memory"),
        ({"inputs": [1]}, halfwise.InputError, "not a int"),
    ],
)
def test_a_bad_keyword_is_named(options, error, message):
    with pytest.raises(error, match=message):
        halfwise.fix(between_products("t = Tanh(h)"), **{"inputs": batches(), **options})


def test_the_samples_of_one_input_may_be_bare(tmp_path):
    model, arrays = between_products("t = Tanh(h)"), [sample["x"] for sample in batches()]
    paths = [tmp_path / f"{index}.npy" for index in range(len(arrays))]
    list(map(np.save, paths, arrays))
    other_forms = [array.astype(">f8", order="F") for array in arrays]
    expected = halfwise.compare(model, inputs=batches(), device="cpu").error_over_limit
    for inputs in (arrays, paths, np.stack(arrays), iter(other_forms), [paths[0], *arrays[1:]]):
        result = halfwise.compare(model, inputs=inputs, device="cpu")
        assert (result.report["checked"]["samples"], result.error_over_limit) == (3, expected)


def test_a_check_command_gets_samples_that_are_in_memory(tmp_path):
    check = f"test -s {{model}} && cp -r {{inputs}}/. {tmp_path}"
    assert halfwise.fix(between_products("t = Tanh(h)"), inputs=batches(), atol=0.01, device="cpu", check=check)
    np.testing.assert_array_equal(
        [np.load(file)["x"] for file in sorted(tmp_path.iterdir())], [s["x"] for s in batches()]
    )


def test_a_gpu_is_chosen_without_the_environment():
    model, getenv = between_products("t = Tanh(h)"), ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    before = getenv(b"CUDA_VISIBLE_DEVICES")
    for start in (halfwise.Engine, halfwise.Session, halfwise.compare):
        with pytest.raises(halfwise.InputError, match="cannot use --device cuda"):
            start(model, device="cuda:99")
    assert getenv(b"CUDA_VISIBLE_DEVICES") == before


def test_an_engine_keeps_to_its_threads():
    script = """
import os, sys, halfwise, harness
engine = halfwise.Engine(harness.between_products("t = Tanh(h)"), device="cpu", threads=int(sys.argv[1]))
before = len(os.listdir("/proc/self/task"))
engine.run({"x": harness.normal(200, 256)})
print(len(os.listdir("/proc/self/task")) - before)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    one, five = (int(subprocess.check_output([sys.executable, "-c", script, count], env=environment)) for count in "15")
    assert (one, five) == (0, 4)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_engine_takes_and_gives_gpu_tensors(library, monkeypatch):
    if gpu_absence():
        pytest.skip(gpu_absence())
    module = pytest.importorskip(library)
    upload, download = {
        "torch": (lambda array: module.from_numpy(array).cuda(), lambda tensor: tensor.cpu().numpy()),
        "cupy": (module.asarray, lambda tensor: tensor.get()),
    }[library]
    model, x = between_products("t = Tanh(h)"), normal(256, 256)
    engine = halfwise.Engine(model, device="cuda:0")

    def check(given, array):
        y = engine.run({"x": given})["y"]
        assert (type(y), y.__dlpack_device__()[0]) == (type(given), 2)
        np.testing.assert_allclose(download(y), onnxruntime_outputs(model, {"x": array})["y"], atol=1e-5)

    if library == "torch":
        check(upload(x).T, x.T.copy())
        check(upload(x.astype(np.float64)), x)
    monkeypatch.setattr("halfwise._engine.as_numpy", lambda _: pytest.fail("it went through the host"))
    for rows in (256, 3, 256):
        check(upload(x)[-rows:] * 2, x[-rows:] * 2)
