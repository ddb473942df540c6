"""Writes the first inputs of each fuzz target into FOLDER/TARGET/, from the tests' own files.

python tests/python/fuzz_seeds.py FOLDER
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_cases
import test_bad_files
import test_ordinary_files
from harness import ROOT, Workspace, make_model, normal
from random_graphs import random_case
from test_verify import layer

LARGEST = 8000


def models():
    for case in onnx_cases.collect():
        # As weights, shapes and axes are valid, and are open to change.
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for port, value in zip(model.graph.input, case.data_sets[0][0], strict=False):
            if isinstance(value, np.ndarray | np.generic) and value.size <= 16:
                model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
        yield model.SerializeToString()
    yield from (random_case(seed)[0].SerializeToString() for seed in range(200))
    yield test_bad_files.external("input").SerializeToString()


def arrays(work):
    for save in test_ordinary_files.SAVERS.values():
        save(work / "seed.npz")
        yield (work / "seed.npz").read_bytes()
    for dtype in ("<f2", ">f8", "i1", ">u4", "?", "<i8"):
        yield test_ordinary_files.npy(np.asfortranarray(normal(2, 1, 3, 2) > 0).astype(dtype))


def written(work, *words):
    assert work.call(*words, "model.onnx", "--inputs", "samples", "--device", "cpu").status == 0
    return (work / words[-1]).read_bytes()


def peers(work):
    yield written(work, "run", "--save-inputs", "seed.json")
    yield written(work, "run", "--save-outputs", "seed.json")
    yield b'[{"name": "y", "dimensions": "1x2x2", "values": [1.5, -nan, inf, true]}]'
    layers = [layer("relu + x", "PointWise", "Row major linear FP16 format", Metadata="[ONNX Layer: relu]")]
    yield (
        repr({"Layers": [*layers, layer("{ForeignNode[relu]}", "Myelin", "Float"), "relu"]}).replace("'", '"').encode()
    )


def command_lines():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for line in re.findall(r"(?:^|`)(?:halfwise|polygraphy|trtexec) ([^`\n\\|]*)", page.read_text(), re.M):
            yield "\n".join(line.split()).encode()
    yield b"build\nm\n-o\ne\n--minShapes=x:1x3x2,'a:b':1\n--shapes\n*:2x3x4\n--val-range\nx:[0,255]\n[-1,1]"
    yield from (b"x:2x3x4,'a:b':2", b"*:scalar", b"x:[0,255]")
    yield b"run\nm\n--input-shapes\nx:[1,3,2]\n--max-memory\n1G\n--trt-opt-shapes\nx:[2,3,4]"


def main():
    with tempfile.TemporaryDirectory() as folder:
        work = Workspace(Path(folder))
        work.put(make_model("g (float[N,3] x) => (float[N,3] y) { y = Add(x, w) }", w=normal(3)), [{"x": normal(1, 3)}])
        fixtures = ROOT / "tests/fixtures"
        engine = written(work, "build", "-o", "seed.engine")
        with_kernel = engine.replace(b'"kernels":[]', b'"kernels":[{"id":"a","bytes":4}]') + b"code"
        targets = {
            "model": models(),
            "arrays": arrays(work),
            "peers": peers(work),
            "plan": [path.read_bytes() for path in fixtures.glob("plan-*.json")],
            "engine": [engine, with_kernel, *(path.read_bytes()[:LARGEST] for path in fixtures.glob("*.engine"))],
            "flags": command_lines(),
        }
        for target, seeds in targets.items():
            place = Path(sys.argv[1], target)
            place.mkdir(parents=True, exist_ok=True)
            for index, seed in enumerate(seed for seed in seeds if len(seed) <= LARGEST):
                (place / f"seed-{index}").write_bytes(seed)


if __name__ == "__main__":
    main()
