"""Files as people have them give the same result as clean ones."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest
from harness import assert_agree, make_model, normal, onnxruntime_outputs
from onnx import helper, numpy_helper
from PIL import Image

X = normal(4, 3)


def layers(shape="[N,3]"):
    text = f"g (float{shape} x) => (float{shape[:-2]}5] y) {{ h = MatMul(x, w) s = Add(h, b) y = Tanh(s) }}"
    return make_model(text, w=normal(3, 5, seed=1), b=normal(5, seed=2))


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def zip64(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("x.npy", "w", force_zip64=True) as member:
        member.write(npy(X, (2, 0)))


def zipped_by_hand(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {
            "__MACOSX/": b"",
            "__MACOSX/._x.npy": b"\0\5\26\7",
            "x.npy": npy(X),
            "a.txt": b"hi",
        }.items():
            archive.writestr(name, content)


SAVERS = {
    "compressed": lambda path: np.savez_compressed(path, x=X),
    "zip64": zip64,
    "zipped by hand": zipped_by_hand,
    "Fortran order": lambda path: np.savez(path, x=np.asfortranarray(X)),
    "big-endian": lambda path: np.savez(path, x=X.astype(">f4")),
    "float64": lambda path: np.savez(path, x=X.astype(np.float64)),
    "arr_0": lambda path: np.savez(path, X),
    "a stack of one": lambda path: np.savez(path, x=X[None]),
    "with a label": lambda path: np.savez(path, x=X, label=7),
    "with text": lambda path: np.savez(path, x=X, text="a cat", source=b"cat.jpg"),
    "with text, unnamed": lambda path: np.savez(path, X, text="a cat"),
    "with objects": lambda path: np.savez(path, x=X, notes={"seed": 1}),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_sample_in_any_spelling(work, name):
    work.put(layers(), [{"x": X}])
    clean = work.outputs()[0]["y"]
    SAVERS[name](work / "samples/0.npz")
    np.testing.assert_array_equal(work.outputs()[0]["y"], clean)


def test_a_large_compressed_sample(work):
    x = normal(100_000, 3)
    work.put(layers(), [])
    np.savez_compressed(work / "samples/0.npz", x=x)
    assert_agree(work.outputs()[0], onnxruntime_outputs(layers(), {"x": x}), 1e-5)


def test_wide_integers_must_fit(work):
    work.put(make_model("g (int32[2] x) => (int32[2] y) { y = Neg(x) }"), [{"x": np.int64([3, 2**31 - 1])}])
    assert work.outputs()[0]["y"].tolist() == [-3, 1 - 2**31]
    np.savez(work / "samples/0.npz", x=np.int64([3, 2**31]))
    assert "cannot hold its values" in work.refusal("run")


@pytest.mark.parametrize(
    ("declared", "given", "meant"),
    [
        ("[N,3]", X[0], [X[:1]]),
        ("[1,T,3]", X, [X[None]]),
        ("[batch,T,3]", X, [X[None]]),
        ("[T,batch_size,3]", X, [X[:, None]]),
        ("[1,3]", X, np.split(X, 4)),
        ("[2,3]", X, np.split(X, 2)),
        ("[N,3]", X.reshape(2, 2, 3), np.split(X, 2)),
    ],
)
def test_a_missing_batch_axis_or_a_stack(work, declared, given, meant):
    work.put(layers(declared), [{"x": given}])
    outputs = work.outputs()
    assert len(outputs) == len(meant)
    for actual, x in zip(outputs, meant, strict=True):
        expected = onnxruntime_outputs(layers(declared), {"x": x})
        assert actual["y"].shape == expected["y"].shape
        assert_agree(actual, expected, 1e-5)


def test_what_can_be_read_in_two_ways_is_refused(work):
    work.put(layers("[A,C,3]"), [{"x": X}])
    assert "could mean [1, 4, 3] or [4, 1, 3]" in work.refusal("run")
    work.put(make_model("g (float[1,3] a, float[N,3] b) => (float[N,3] y) { y = Add(a, b) }"), [{"a": X, "b": X}])
    assert "4 samples' worth of 'a' and 1 of 'b'" in work.refusal("run")


@pytest.mark.parametrize("kind", ["npz", "npy", "test set", "png"])
def test_stray_files_are_passed_over(work, kind):
    work.put(make_model("g (float[1,3,2,2] x) => (float[1,3,2,2] y) { y = Neg(x) }"), [])
    folder, white = work / "samples", np.ones((1, 3, 2, 2), np.float32)
    for index in range(2):
        if kind == "test set":
            (folder / f"test_data_set_{index}").mkdir()
            onnx.save_tensor(numpy_helper.from_array(white), folder / f"test_data_set_{index}/input_0.pb")
        elif kind == "png":
            Image.new("RGB", (2, 2), "white").save(folder / f"{index}.png")
        else:
            {"npz": np.savez, "npy": np.save}[kind](folder / str(index), white)
    for name in ("README.md", ".DS_Store", f"._0.{kind}", "Thumbs.db", "report.json"):
        (folder / name).write_text("{}")
    (folder / "old").mkdir()
    np.save(folder / "mean.npy", X) if kind == "png" else Image.new("RGB", (9, 9)).save(folder / "plot.png")
    np.testing.assert_array_equal([output["y"] for output in work.outputs()], [-white] * 2)
    assert "skipped 4 files and 1 folder in 'samples'" in work.job("run").stderr


def test_numbers_in_names_are_in_their_order(work):
    work.put(make_model("g (float[1] x) => (float[1] y) { y = Neg(x) }"), [{"x": np.float32([n])} for n in range(12)])
    (work / "seen").mkdir()
    for n in range(12):
        np.savez(work / f"seen/out_{n:02}.npz", y=np.float32([-n]))
    assert work.job("compare", "--load-outputs", "seen").status == 0


def test_a_plan_without_its_last_line(work):
    work.put(layers(), [{"x": X}])
    work.fix(0.05, "--force-low", "*")
    lines = (work / "plan.json").read_text().splitlines()
    assert '"Tanh"' in lines.pop(-3)
    (work / "edited.json").write_text("\n".join(lines))
    before = work.read("report.json")["plan"]["half_nodes"]
    assert work.job("fix", "--plan", "edited.json", "-o", "again.onnx").report["plan"]["half_nodes"] == before - 1


def from_windows(path):
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))


def test_json_with_a_bom_and_crlf(work):
    work.put(layers(), [{"x": X}])
    work.job("run", "--save-inputs", "in.json", "--save-outputs", "out.json")
    work.fix(0.05, "--force-low", "MatMul")
    written = (work / "mixed.onnx").read_bytes()
    (work / "layers.json").write_text(json.dumps({"Layers": []}, indent=1))
    for name in ("in.json", "out.json", "plan.json", "layers.json"):
        from_windows(work / name)
    words = ["--inputs", "in.json", "--device", "cpu"]
    assert work.call("compare", "model.onnx", *words, "--load-outputs", "out.json", "--atol", "1e-9").status == 0
    assert work.call("fix", "model.onnx", *words, "--plan", "plan.json", "-o", "again.onnx").status == 0
    assert (work / "again.onnx").read_bytes() == written
    assert work.call("inspect", "model.onnx", "--layer-info", "layers.json").status == 0
    (work / "in.json").write_text("[]", encoding="utf-16")
    assert "save it as UTF-8" in work.call("run", "model.onnx", *words).stderr


def test_paths_with_spaces_and_accents(work):
    work.put(layers(), [{"x": X}])
    work.fix(0.05)
    folder = work / "mes modèles (v2), l'été"
    folder.mkdir()
    onnx.save(layers(), folder / "é 1.onnx", save_as_external_data=True, location="pöids 1", size_threshold=0)
    np.savez(folder / "échantillon: 0.npz", x=X)
    output = folder / ("é" * 125 + ".onnx")  # as long as a name can be
    words = ["--atol", 0.05, "--device", "cpu", "--check", "test -f {model} -a -d {inputs}"]
    outcome = work.call("fix", folder / "é 1.onnx", "--inputs", folder, "-o", output, *words)
    assert outcome.status == 0, outcome.stderr
    assert output.read_bytes() == (work / "mixed.onnx").read_bytes()


def weights_as_inputs(graph):
    graph.input.extend(helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in graph.initializer)


def stale_value_info(graph):
    graph.value_info.extend(helper.make_tensor_value_info(name, onnx.TensorProto.INT8, [9]) for name in ("h", "gone"))


def same_names(graph):
    for node in graph.node:
        node.name = "layer"


def unsorted(graph):
    graph.node.reverse()


def minus_one(graph):
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1


def empty_tensors(graph):
    graph.initializer.append(numpy_helper.from_array(np.zeros((0, 3), np.float32), "nothing"))
    graph.node[0].input[0] = "joined"
    graph.node.insert(0, helper.make_node("Concat", ["nothing", "x"], ["joined"], axis=0))


@pytest.mark.parametrize(
    "change", [weights_as_inputs, stale_value_info, same_names, unsorted, minus_one, empty_tensors]
)
def test_a_model_in_any_spelling(work, change):
    model = layers()  # whose nodes have no names
    work.put(model, [{"x": X}, {"x": X[:2]}])
    clean = work.job("compare").report["outputs"]
    change(model.graph)
    onnx.save(model, work / "model.onnx")
    assert work.job("compare").report["outputs"] == clean
    assert work.job("explain", "--atol", "1e-5").report["causes"][0]["kind"] == "rounding"
    assert work.fix(0.05, "--force-low", "MatMul", original=layers())["half_macs"] == 1
    onnxruntime_outputs(work.mixed(), {"x": X})  # with its own names, too


def test_an_empty_sample_among_others(work):
    work.put(layers(), [{"x": X[:0]}, {"x": X}])
    assert [output["y"].shape for output in work.outputs()] == [(0, 5), (4, 5)]
    assert work.job("fix", "-o", "mixed.onnx").status == 0


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_links_of_a_hugging_face_cache(work, is_shared):
    """A cache may keep large files in one store for all its repositories."""
    work.put(layers(), [{"x": X}])
    clean = work.outputs()[0]["y"]
    blobs, snapshot, store = (work / name for name in ("hub/m/blobs", "hub/m/snapshots/1/onnx", "hub/blobs/ab"))
    for folder in (blobs, snapshot, store):
        folder.mkdir(parents=True)
    onnx.save(layers(), blobs / "11", save_as_external_data=True, location="data", size_threshold=0)
    (blobs / "data").rename(store / "ab22" if is_shared else blobs / "22")
    if is_shared:
        (blobs / "22").symlink_to("../../blobs/ab/ab22")
    (snapshot / "model.onnx").symlink_to("../../../blobs/11")
    (snapshot / "data").symlink_to("../../../blobs/22")
    np.testing.assert_array_equal(work.outputs(model=snapshot / "model.onnx")[0]["y"], clean)
