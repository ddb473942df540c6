"""halfwise from Python."""

import os
import signal
import threading
import time

import numpy as np
import onnx
import pytest
import strict_check
from faults import FAULTS
from harness import batches, between_products, make_model, normal, onnxruntime_outputs

halfwise = pytest.importorskip("halfwise")
FAULT = FAULTS["layer norm with Pow"]


class Exported:
    """Has DLPack's interface, and no other."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_the_jobs_take_models_and_samples_in_memory(device):
    model, options = FAULT.model(), {"inputs": FAULT.samples(), "atol": {"y": 0.02}, "device": device}
    assert not halfwise.compare(model, **options)
    explained = halfwise.explain(model, **options)
    assert (explained.causes[0].kind, explained.causes[0].tensor) == (FAULT.kind, FAULT.guilty)
    assert repr(explained).startswith("FAILED")
    fixed = halfwise.fix(model, flags=["--gpu", "h100"], target="halfwise", **options)
    assert strict_check.judge(model, fixed.model, FAULT.samples(), 0.02, 1e-5)["passed"]
    assert halfwise.compare(model, fixed.model, **options).error_over_limit == fixed.error_over_limit


def test_paths_generators_and_observed_outputs(work):
    work.put(FAULT.model(), FAULT.samples())
    result = halfwise.fix(work / "model.onnx", work / "mixed.onnx", inputs=work / "samples", html=work / "page.html")
    assert result.passed
    assert result.model is None
    assert (work / "page.html").exists()
    onnx.checker.check_model(work.mixed(), full_check=True)
    observed = [onnxruntime_outputs(FAULT.model(), feed) for feed in FAULT.samples()]
    samples = ({name: Exported(array) for name, array in feed.items()} for feed in FAULT.samples())
    assert halfwise.explain(work / "model.onnx", inputs=samples, observed=observed, atol=1e-3)


def test_a_function_is_the_metric():
    def closeness(outputs, reference):
        return -max(np.abs(got["y"] - wanted["y"]).mean() for got, wanted in zip(outputs, reference, strict=True))

    model = between_products("t = Tanh(h)")
    options = {"inputs": batches(), "metric": closeness, "device": "cpu"}
    plain = halfwise.compare(model, least=-1, **options).report["metrics"][0]["value"]
    assert -1e-3 < plain < -1e-5
    assert not halfwise.compare(model, least=plain / 2, **options)
    mixed = halfwise.fix(model, least=plain / 2, **options).model
    twin = strict_check.fp32_twin(mixed, rounding=True)[0]
    assert closeness(*([onnxruntime_outputs(m, feed) for feed in batches()] for m in (twin, model))) >= plain / 2
    with pytest.raises(ZeroDivisionError):
        halfwise.compare(model, inputs=batches(), metric=lambda *_: 1 / 0, least=0)


def test_errors_are_raised_and_warnings_warned():
    model = make_model("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    with pytest.raises(halfwise.InputError, match="lacks the model's input 'x'"):
        halfwise.compare(model, inputs={"z": normal(3)})
    with pytest.raises(halfwise.InputError, match="no sample"):
        halfwise.compare(model, inputs=[])
    with pytest.raises(TypeError, match="no option 'tol'"):
        halfwise.compare(model, tol=1)
    with pytest.warns(UserWarning, match="proves little"):
        halfwise.compare(model)


def test_a_notebook_shows_names_as_text():
    model = make_model("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    model.graph.output[0].name = model.graph.node[0].output[0] = "<img src=x>"
    shown = halfwise.compare(model, inputs={"x": normal(3)})._repr_html_()
    assert "&lt;img" in shown
    assert "<img" not in shown


@pytest.fixture
def ctrl_c():
    """A background job, as CI may be, starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
def test_other_threads_run_and_ctrl_c_ends_a_job(work):
    """Only a thread that runs during the job sends the signal, and only a job that is ended writes nothing."""
    scoring = threading.Event()

    def interrupt():
        scoring.wait()
        time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    options = {"inputs": batches() * 40, "metric": lambda *_: scoring.set() or 1, "least": 0, "device": "cpu"}
    with pytest.raises(KeyboardInterrupt):
        halfwise.fix(between_products("t = Tanh(h)"), work / "mixed.onnx", **options)
    assert not (work / "mixed.onnx").exists()


def test_an_engine_runs_any_shape_from_any_thread(device):
    model = between_products("t = Tanh(h)")
    engine = halfwise.Engine(model, device=device)
    assert (engine.device, engine.inputs) == (device, [halfwise.Port("x", "float32", ("N", 256))])
    feeds, results = [{"x": normal(256, rows).T} for rows in (1, 7, 0, 30)], {}

    def run(index):
        results[index] = engine.run({"x": Exported(feeds[index]["x"])})["y"]

    threads = [threading.Thread(target=run, args=(index,)) for index in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    for index, feed in enumerate(feeds):
        np.testing.assert_allclose(results[index], onnxruntime_outputs(model, feed)["y"], atol=1e-5)
    with pytest.raises(halfwise.InputError, match="has shape"):
        engine.run({"x": normal(3)})


def test_an_engine_file_keeps_to_its_range(work, device):
    work.put(between_products("t = Tanh(h)"), batches())
    assert work.call("build", "model.onnx", "--fp16", "--shapes", "x:4x256", "--device", device, "-o", "e").status == 0
    engine = halfwise.Engine(work / "e", device=device)
    expected = onnxruntime_outputs(onnx.load(work / "model.onnx"), {"x": normal(4, 256)})["y"]
    assert 1e-5 < np.abs(engine.run({"x": normal(4, 256)})["y"] - expected).max() < 0.01
    with pytest.raises(halfwise.InputError):
        engine.run({"x": normal(5, 256)})


def test_polygraphys_comparator_runs_our_fp16():
    from halfwise.polygraphy import HalfwiseRunner
    from polygraphy.backend.onnxrt import OnnxrtRunner
    from polygraphy.comparator import Comparator, CompareFunc

    for precision, passes in (("fp16", False), (None, True)):
        runners = [HalfwiseRunner(FAULT.model(), precision), OnnxrtRunner(strict_check.session(FAULT.model()))]
        results = Comparator.run(runners)
        assert bool(Comparator.compare_accuracy(results, compare_func=CompareFunc.simple(atol=0.02))) == passes
