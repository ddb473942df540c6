"""The files of Polygraphy, trtexec, NumPy and ONNX, as inputs and as saved outputs."""

import io
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import make_model, normal
from polygraphy.comparator import Comparator, CompareFunc, IterationResult, RunResults
from polygraphy.json import load_json, save_json

ADDER = "g (float[N,3] x, int64[N,3] n) => (float[N,3] y) { f = Cast<to=1>(n) y = Add(x, f) }"
FEEDS = [{"x": normal(rows, 3, seed=rows), "n": np.arange(rows * 3).reshape(rows, 3)} for rows in (2, 5)]
SUMS = [(feed["x"] + feed["n"].astype(np.float32)) for feed in FEEDS]


@pytest.fixture
def adder(work):
    work.put(make_model(ADDER), FEEDS)
    return work


def sums_from(work, *words):
    outcome = work.call("run", "model.onnx", "--device", "cpu", "--save-outputs", "y.json", *words)
    assert outcome.status == 0, outcome.stderr
    return [result["y"] for result in RunResults.load(str(work / "y.json"))["halfwise"]]


def save_results(path, **runners):
    results = RunResults()
    for name, runs in runners.items():
        results.append((name, [IterationResult(outputs, 0.1, name) for outputs in runs]))
    results.save(str(path))


def polygraphy(work, *words):
    code = "import sys; from polygraphy.tools._main import main; sys.exit(main())"
    return subprocess.run([sys.executable, "-c", code, *words], cwd=work.folder, capture_output=True, check=False)


def test_polygraphy_and_halfwise_read_each_others_files(adder):
    saving = ("--input-shapes", "x:[4,3]", "n:[4,3]", "--save-inputs", "in.json", "--save-outputs", "out.json")
    assert polygraphy(adder, "run", "model.onnx", "--onnxrt", "--iterations", "3", *saving).returncode == 0
    ours = sums_from(adder, "--load-inputs", "in.json", "--save-inputs", "again.json")
    np.testing.assert_equal(ours, [run["y"] for run in RunResults.load(str(adder / "out.json"))[0][1]])
    np.testing.assert_equal(load_json(str(adder / "again.json")), load_json(str(adder / "in.json")))
    loading = ("--load-inputs", "again.json", "--load-outputs", "y.json")
    assert polygraphy(adder, "run", "model.onnx", "--onnxrt", *loading).returncode == 0
    for flags, status in ((), 0), (("--fp16",), 1):
        words = ("--trt", *flags, "--load-inputs", "in.json", "--load-outputs", "out.json", "--atol", "1e-6")
        assert adder.call("run", "model.onnx", "--device", "cpu", *words).status == status


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_polygraphys_old_encoding(adder, save):
    def old(array):
        save(file := io.BytesIO(), array)
        marker = {"__polygraphy_encoded_ndarray": "polygraphy_serialized_json_type"}
        return {"array": file.getvalue().decode("latin-1")} | marker

    (adder / "in.json").write_text(json.dumps([{name: old(value) for name, value in feed.items()} for feed in FEEDS]))
    np.testing.assert_equal(sums_from(adder, "--inputs", "in.json"), SUMS)


def test_several_files_of_inputs(adder):
    for index, feed in enumerate(FEEDS):
        save_json([feed], str(adder / f"{index}.json"))
    np.testing.assert_equal(sums_from(adder, "--load-inputs", "0.json", "1.json"), SUMS)


@pytest.mark.parametrize("statistic", ["elemwise", "max", "mean", "median", "quantile"])
def test_the_verdict_is_polygraphys_near_the_tolerance(work, statistic):
    random = np.random.default_rng(7)
    verdicts = []
    for _ in range(30):
        wanted = (random.standard_normal(40) * 10 ** random.uniform(-1, 1) * (random.random(40) > 0.1)).astype("f4")
        reach = {"mean": 2, "median": 2}.get(statistic, 1) * random.uniform(0.6, 1.3)
        got = (wanted + np.maximum(0.01, 0.005 * abs(wanted)) * random.uniform(-reach, reach, 40)).astype("f4")
        save_results(work / "both.json", trial=[{"y": got}], reference=[{"y": wanted}])
        rule = CompareFunc.simple(atol=0.01, rtol=0.005, check_error_stat=statistic)
        verdicts.append(bool(Comparator.compare_accuracy(RunResults.load(str(work / "both.json")), compare_func=rule)))
        outcome = work.call("compare", "both.json", "--atol", 0.01, "--rtol", 0.005, "--check-error-stat", statistic)
        assert outcome.status == (0 if verdicts[-1] else 1), outcome.stdout + outcome.stderr
    assert set(verdicts) == {True, False}


def test_raw_files(adder):
    for name, value in FEEDS[1].items():
        value.tofile(adder / f"{name}.bin")
    np.testing.assert_equal(sums_from(adder, "--loadInputs=x:x.bin,'n':n.bin"), SUMS[1:])
    outcome = adder.call("run", "model.onnx", "--loadInputs=x:x.bin,n:n.bin", "--shapes=x:4x3")
    assert outcome.status == 2
    assert "'x.bin' has 60 bytes" in outcome.stderr


@pytest.mark.parametrize("named", [True, False])
def test_onnx_test_data(adder, named):
    for index, feed in enumerate(FEEDS):
        (folder := adder / f"test_data_set_{index}").mkdir()
        files = {"input_0": ("x", feed["x"]), "input_1": ("n", feed["n"]), "output_0": ("y", SUMS[index])}
        for file, (name, array) in files.items():
            onnx.save_tensor(onnx.numpy_helper.from_array(array, name if named else None), folder / f"{file}.pb")
    np.testing.assert_equal(sums_from(adder, "--inputs", "."), SUMS)
    np.testing.assert_equal(sums_from(adder, "--inputs", "test_data_set_1/"), SUMS[1:])
    assert adder.call("compare", "model.onnx", "--inputs", ".", "--load-outputs", ".", "--atol", 1e-6).status == 0


def test_npy_files(work):
    work.put(make_model("g (float[3] x) => (float[3] y) { y = Neg(x) }"), [])
    for index in range(2):
        np.save(work / "samples" / f"{index}.npy", normal(3, seed=index))
    np.testing.assert_equal(sums_from(work, "--inputs", "samples"), [-normal(3, seed=0), -normal(3, seed=1)])


def test_a_data_loader_script(adder, monkeypatch):
    monkeypatch.setenv("HALFWISE_PYTHON", sys.executable)
    loader = "import numpy as np\ndef {}():\n    yield from (dict(np.load(f'samples/{{i}}.npz')) for i in (0, 1))\n"
    (adder / "my loader.py").write_text(loader.format("load_data") + loader.format("other"))
    for script in ("my loader.py", "my loader.py:other"):
        np.testing.assert_equal(sums_from(adder, "--data-loader-script", script), SUMS)
    outcome = adder.call("run", "model.onnx", "--data-loader-script", "my loader.py:absent")
    assert outcome.status == 2
    assert "has no function absent" in outcome.stderr


def test_trtexecs_outputs_with_bare_nan(adder):
    values = "1, -nan, nan, inf, -inf, 1e-05"
    (adder / "trt.json").write_text(f'[{{"name": "y", "dimensions": "2x3", "values": [{values}]}}]')
    words = ("--inputs", "samples/0.npz", "--observed", "trt.json", "--device", "cpu", "--json", "report.json")
    assert adder.call("explain", "model.onnx", *words).status == 1
    output = adder.read("report.json")["outputs"][0]
    assert (output["nan"], output["infinite"]) == (2, 2)


def test_polygraphys_outputs_as_observed(adder):
    save_results(adder / "trt.json", trt=[{"y": y} for y in SUMS])
    assert adder.job("explain", "--load-outputs", "trt.json", "--atol", 1e-6).status == 0


def test_two_saved_outputs_need_no_model(work):
    np.savez(work / "a.npz", y=SUMS[0], extra=SUMS[1])
    save_results(work / "b.json", trt=[{"y": SUMS[0] + 0.02}])
    outcome = work.call("compare", "a.npz", "b.json", "--atol", 0.01)
    assert outcome.status == 1
    assert "no model was run" in outcome.stdout
    assert "'extra', so that is not compared" in outcome.stderr
    assert work.call("compare", "a.npz", "b.json", "--metric", "cosine=0.999").status == 0
    np.savez(work / "c.npz", z=SUMS[0])
    assert "no output of the same name" in work.call("compare", "a.npz", "c.npz").stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x80\x04pickle", "is a pickle"),
        (b'{"a": 1}', "is not what Polygraphy's"),
        (b"[]", "holds no iteration"),
        (b'[{"x": {"tensor": "AAAA", "polygraphy_class": "Tensor"}}]', "PyTorch tensor"),
        (b'[{"name": "x", "dimensions": "2x3", "values": [1]}]', "1 values for the shape [2, 3]"),
    ],
)
def test_json_that_cannot_be_read(adder, content, message):
    (adder / "bad.json").write_bytes(content)
    outcome = adder.call("run", "model.onnx", "--inputs", "bad.json")
    assert outcome.status == 2
    assert message in outcome.stderr
