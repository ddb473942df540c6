"""Damaged and hostile files get exit status 2, under a cap on memory and time."""

import io
import json
import pickle
import struct
import zipfile
import zlib

import numpy as np
import onnx
import pytest
from harness import CAPS, ROOT, make_model, normal
from onnx import TensorProto, helper
from PIL import Image

RELU = "g (float[N,3] x) => (float[N,3] y) { y = Relu(x) }"


@pytest.fixture
def refused(work):
    work.put(make_model(RELU), [{"x": normal(1, 3)}])

    def call(*words, model=None):
        if model:
            (work / "model.onnx").write_bytes(model.SerializeToString())
        words = words or ("run", "model.onnx", "--inputs", "samples")
        outcome = work.call(*words, "--device", "cpu", "--threads", 2, limits=CAPS)
        assert outcome.status == 2, outcome.stdout + outcome.stderr
        return outcome.stderr.splitlines()[-1]

    return call


def zipped(members, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def npy_header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_2_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return stream.getvalue()


HEADER = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
STRANGERS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "PyTorch checkpoint": zipped({"archive/data.pkl": pickle.dumps({}), "archive/data/0": b"\0" * 4}),
    "a PyTorch checkpoint": pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2),
    "TensorRT engine": b"ftrt" + bytes(60),
    "a TensorRT engine": struct.pack("<I", 2) + b"{}ftrt" + bytes(60),
    "safetensors": struct.pack("<Q", len(HEADER)) + HEADER + bytes(4),
    "pickle": pickle.dumps([1.0]),
}
READERS = {
    "f.onnx": ["run", "f.onnx"],
    "f.npz": ["run", "model.onnx", "--inputs", "f.npz"],
    "f.npy": ["run", "model.onnx", "--inputs", "f.npy"],
    "f.json": ["run", "model.onnx", "--inputs", "f.json"],
    "f.png": ["run", "image.onnx", "--inputs", "f.png"],
    "f.plan": ["fix", "model.onnx", "--plan", "f.plan", "-o", "out.onnx"],
    "f.layers": ["inspect", "model.onnx", "--layer-info", "f.layers"],
}


def put_image_model(work):
    onnx.save(make_model("g (float[1,3,H,W] x) => (float[1,3,H,W] y) { y = Relu(x) }"), work / "image.onnx")


@pytest.mark.parametrize("file", READERS)
def test_other_kinds_of_file_are_known_to_every_reader(work, refused, file):
    put_image_model(work)
    for kind, content in STRANGERS.items():
        (work / file).write_bytes(content)
        assert kind in refused(*READERS[file])


@pytest.mark.parametrize("file", [*READERS, "f.engine"])
def test_truncated_files(work, refused, file):
    put_image_model(work)
    work.job("run", "--save-inputs", "f.json")
    onnx.save(make_model(RELU), work / "f.onnx")
    np.savez(work / "f.npz", x=normal(9, 3))
    np.save(work / "f.npy", normal(9, 3))
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (20, 20, 3), np.uint8)).save(work / "f.png")
    (work / "f.layers").write_text(json.dumps({"Layers": [{"Name": "y"}]}))
    for name, fixture in {"f.plan": "plan-1.json", "f.engine": "engine-1.engine"}.items():
        (work / name).write_bytes((ROOT / "tests/fixtures" / fixture).read_bytes())
    whole = (work / file).read_bytes()
    for share in (0, 0.1, 0.5, 0.9):
        (work / file).write_bytes(whole[: int(share * len(whole))])
        assert file in refused(*READERS.get(file, ["run", file]))


@pytest.mark.parametrize("file", ["f.json", "f.plan", "f.layers"])
def test_json_that_nests_without_end(work, refused, file):
    (work / file).write_text("[" * 1_000_000 + "]" * 1_000_000)
    assert "nests more than 100 deep" in refused(*READERS[file])


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((2**62, 4), "no tensor can have the shape"),
        ((2**70,), "its shape is unreadable"),
        ((-1, -3), "no tensor can have the shape"),
        ((10**9, 3), "has 12 bytes for the shape [1000000000, 3]"),
        ((1,) * 65 + (3,), "66 axes"),
    ],
)
def test_sizes_that_disagree_with_an_array(work, refused, shape, words):
    (work / "samples/0.npz").write_bytes(zipped({"x.npy": npy_header(shape) + bytes(12)}))
    assert words in refused()


def endless_archive(header, gibibytes):
    """Deflated zeros that follow `header`. Each block stands alone, so it is compressed only once."""
    packer = zlib.compressobj(9, wbits=-15)
    start = packer.compress(header) + packer.flush(zlib.Z_FULL_FLUSH)
    block = packer.compress(bytes(1 << 22)) + packer.flush(zlib.Z_FULL_FLUSH)
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("x.npy", start + block * (gibibytes << 8) + packer.flush())
        member = archive.getinfo("x.npy")
        member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, len(header) + (gibibytes << 30)
    return stream.getvalue()


def test_archives_that_expand_without_bound(work, refused):
    (work / "samples/0.npz").write_bytes(endless_archive(npy_header((1, 3)), 3))
    assert "has 3221225472 bytes for the shape [1, 3]" in refused()
    honest = endless_archive(npy_header((1 << 28, 3)), 3)
    (work / "samples/0.npz").write_bytes(honest)
    message = refused("run", "model.onnx", "--inputs", "samples", "--max-memory", "1G")
    assert "needs 3 GiB" in message
    assert "--max-memory is 1 GiB" in message
    # The archive and the header agree on a size, and the data goes on.
    header = npy_header((1 << 16, 3))
    size, claim = (struct.pack("<Q", len(header) + count) for count in (3 << 30, 12 << 16))
    (work / "samples/0.npz").write_bytes(endless_archive(header, 3).replace(size, claim))
    assert "is damaged" in refused()


def test_an_image_that_expands_too_far(work, refused):
    put_image_model(work)
    Image.new("1", (16000, 16000)).save(work / "f.png")
    assert "the image 'f.png', of 16000 by 16000 pixels, needs" in refused(*READERS["f.png"], "--max-memory", "1G")


def with_weight(**fields):
    model = make_model("g (float[N,3] x) => (float[N,3] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, **fields)
    return model


def test_sizes_that_disagree_with_a_weight(refused):
    assert "needs 12 bytes, but it holds 8" in refused(model=with_weight(dims=[3], raw_data=bytes(8)))
    assert "needs 1000000000000 values" in refused(model=with_weight(dims=[10**12], float_data=[1]))
    assert "no tensor can have" in refused(model=with_weight(dims=[2**32, 2**32], raw_data=b""))
    assert "no tensor can have" in refused(model=with_weight(dims=[-3], raw_data=bytes(12)))
    assert "65 axes" in refused(model=with_weight(dims=[1] * 65, raw_data=bytes(4)))


def external(location, offset=0):
    entries = [{"key": "location", "value": str(location)}, {"key": "offset", "value": str(offset)}]
    return with_weight(dims=[3], data_location=TensorProto.EXTERNAL, external_data=entries)


def test_external_data_stays_in_the_models_folder(work, refused, tmp_path_factory):
    secret = tmp_path_factory.mktemp("elsewhere") / "secret"
    secret.write_bytes(bytes(12))
    (work / "link").symlink_to(secret)
    (work / "door").symlink_to(secret.parent)
    climb = f"../{secret.parent.name}/secret"
    for location in (secret, climb, f"samples/../{climb}", "link", "door/secret", ""):
        assert "outside the model's folder" in refused(model=external(location))
    (work / "data").write_bytes(bytes(12))
    assert "cut short" in refused(model=external("data", 4))
    assert "cut short" in refused(model=external("data", 2**64 - 4))
    (work / "data").write_bytes(STRANGERS["Git LFS pointer"])
    assert "Git LFS pointer" in refused(model=external("data"))


def body(text, **weights):
    return make_model(f"g (float[N,3] x) => (float[N,3] y) {{ {text} }}", 18, **weights)


@pytest.mark.parametrize(
    "text",
    [
        "y = Gather(x, far)",
        "y = GatherElements(x, places)",
        "y = GatherND(x, far)",
        "y = ScatterElements(x, places, x)",
        "r = Squeeze(x) y = ScatterND(x, far, r)",
        "y = Softmax<axis=7>(x)",
    ],
)
def test_indices_out_of_range(refused, text):
    assert "out of range" in refused(model=body(text, far=[2**40], places=[[0, -9, 0]]))


@pytest.mark.parametrize(
    "text",
    [
        "y = Expand(x, huge)",
        "y = Tile(x, large)",
        "y = ConstantOfShape(huge)",
        "y = Range(zero, far, one)",
        "y = Pad(x, sides)",
        "y = Resize(x, , , huge)",
        "y = OneHot(wide, depth, pair)",
    ],
)
def test_tensors_that_no_machine_holds(refused, text):
    model = body(
        text,
        huge=[10**12, 3],
        zero=0.0,
        one=1.0,
        far=1e12,
        wide=[0] * 100_000,
        pair=[0.0, 1.0],
        large=[10**9, 10**4],
        depth=1e7,
        sides=[0, 0, 10**9, 10**4],
    )
    assert "out of memory: " in refused(model=model)


@pytest.mark.parametrize("setting", ["strides", "dilations", "kernel_shape"])
def test_settings_that_would_overflow(refused, setting):
    settings = {"kernel_shape": 3} | {setting: 2**62}
    text = f"u = Unsqueeze(x, first) y = MaxPool<{', '.join(f'{k}=[{v}]' for k, v in settings.items())}>(u)"
    assert f"a size or setting of {2**62}" in refused(model=body(text, first=[0]))


@pytest.mark.parametrize("end", [float("nan"), 1e30])
def test_a_crop_that_is_nowhere(refused, end):
    text = 'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, roi, , sizes)'
    assert "no place in its input" in refused(model=body(text, roi=[0.0, 0.0, 1.0, end], sizes=[1, 6]))


def test_a_loop_that_stacks_sequences(refused):
    ports = "(int64 i, bool c) => (bool d, seq(float[1,3]) s)"
    text = f"all = Loop(none, yes) <body = inner {ports} {{ d = Identity(c) s = SequenceConstruct(x) }}>"
    assert "where a tensor is needed" in refused(model=body(f"{text} y = SequenceAt(all, none)", none=0, yes=True))


def test_max_memory_counts_what_is_held(work, refused):
    """Each tensor fits alone."""
    work.put(body("y = Tile(x, rows)", rows=[1 << 19, 1]), [{"x": normal(1, 3)}] * 20)
    words = ["compare", "model.onnx", "--inputs", "samples", "--max-memory"]
    assert "--max-memory is 64 MiB" in refused(*words, "64M")
    assert work.call(*words, "0.5GiB", "--device", "cpu").status == 0


def test_a_result_with_too_many_axes(refused):
    assert "Reshape 'y': its result has 70 axes" in refused(model=body("y = Reshape(x, s)", s=[1] * 69 + [3]))


def loop(count, inner, level):
    ports = f"(int64 i{level}, bool c{level}, float[N,3] a{level}) => (bool c{level}, float[N,3] b{level})"
    return f"Loop({count}, yes, x) <body = g{level} {ports} {{ b{level} = {inner} }}>"


def test_loops_without_end(refused):
    weights = {"yes": True, "many": 90_000, "forever": 2**62}
    assert "more than 100000 times" in refused(model=body("y = " + loop("forever", "Neg(a0)", 0), **weights))
    nested = "y = " + loop("many", loop("many", "Identity(a1)", 1), 0)
    assert "more than 1,000,000 times in all" in refused(model=body(nested, **weights))


def test_subgraphs_that_nest_too_deep(work, refused):
    def nested(depth):
        model = body("y = Relu(x)", yes=True)
        node = model.graph.node[0]
        for level in range(depth):
            output = node.output[0]
            node.CopyFrom(helper.make_node("If", ["yes"], [output]))
            for name in ("else_branch", "then_branch"):
                graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
                graph.output.append(helper.make_tensor_value_info(f"{name}{level}", TensorProto.FLOAT, None))
                graph.node.append(helper.make_node("Relu", ["x"], [f"{name}{level}"]))
            node = graph.node[0]
        return model

    assert "nests subgraphs about 32 deep" in refused(model=nested(33))
    onnx.save(nested(30), work / "model.onnx")
    assert work.job("compare").status == 0


@pytest.mark.parametrize("is_cyclic", [True, False])
def test_functions_that_expand_without_bound(refused, is_cyclic):
    model = body("y = own.f0(x)")
    for level in range(40):
        name = f"f{(level + 1) % 40 if is_cyclic else level + 1}"
        calls = [helper.make_node(name, [a], [b], domain="own") for a, b in ("ab", "bc")]
        model.functions.append(helper.make_function("own", f"f{level}", ["a"], ["c"], calls, model.opset_import))
    assert "without end, or expand too far" in refused(model=model)


def test_names_never_reach_a_shell_or_a_kernel(work, device):
    """In a kernel's source, the name would not compile."""
    name = "\"'; touch ran; $(touch ran) `touch ran` */ \n#error {model}\n"
    model = body("h = MatMul(x, w) y = Softmax(h)", w=normal(3, 3))
    model.graph.name = name
    for node in model.graph.node:
        node.name = name + node.op_type
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = name
    work.put(model, [{"x": normal(2, 3)}])
    (work / "model.onnx").rename(work / "$(touch ran).onnx")
    options = {"device": device, "model": "$(touch ran).onnx"}
    check = ["--check", "test -f {model}"]
    assert work.job("fix", "-o", "; touch ran", "--force-low", "MatMul", *check, **options).status == 0
    assert work.job("run", "--precision", "fp16", **options).status == 0
    assert not list(work.folder.rglob("ran"))
