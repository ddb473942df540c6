"""Writes a small model with the trouble of one of the guides in docs/guides, and its inputs, into this folder.

    python examples/situations.py detector|transformer|enhancer|power

Needs onnx, onnxruntime and pillow. The weights are random, with the sizes that cause the trouble in trained models.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from PIL import Image

RANDOM = np.random.default_rng(0)


def weights(*shape: int, gain: float = 1) -> Any:
    inputs = np.prod(shape[1:]) if len(shape) > 2 else shape[0]
    return RANDOM.standard_normal(shape) * gain / np.sqrt(inputs)


def save_model(text: str, **arrays: Any) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {text}')
    for name, value in arrays.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == float else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    onnx.save(model, "model.onnx")


def save_samples(name: str, arrays: list[Any]) -> None:
    Path("samples").mkdir(exist_ok=True)
    for index, array in enumerate(arrays):
        np.savez(f"samples/{index}.npz", allow_pickle=False, **{name: array.astype(np.float32)})


def scene(side: int) -> Any:
    """Smooth patches of colour, from 0 to 255."""
    coarse = Image.fromarray(RANDOM.integers(0, 256, (8, 8, 3), np.uint8))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def detector() -> None:
    """Its deployment reads the photos with OpenCV, and so feeds blue first."""
    corners = np.stack(np.meshgrid(np.arange(8), np.arange(8)), -1).reshape(64, 2) * 8.0
    save_model(
        """g (float[1,3,64,64] image) => (float[1,64,4] boxes, float[1,64,5] scores) {
        stem = Conv<strides=[8,8]>(image, w_stem) features = Relu(stem) map = Reshape(features, cells)
        rows = Transpose<perm=[0,2,1]>(map) shift = MatMul(rows, w_box) boxes = Add(shift, anchors)
        logits = MatMul(rows, w_class) scores = Sigmoid(logits) }""",
        w_stem=weights(32, 3, 8, 8),
        cells=[1, 32, 64],
        w_box=weights(32, 4),
        anchors=np.hstack([corners, corners + 12]),
        w_class=weights(32, 5, gain=4),
    )
    session = onnxruntime.InferenceSession("model.onnx")
    for folder in ("photos", "deployed"):
        Path(folder).mkdir(exist_ok=True)
    for index in range(6):
        Image.fromarray(photo := scene(64)).save(f"photos/{index}.png")
        image = (photo[..., ::-1] / 255 - 0.5) / 0.25
        boxes, scores = session.run(None, {"image": image.transpose(2, 0, 1)[None].astype(np.float32)})
        np.savez(f"deployed/{index}.npz", boxes=boxes, scores=scores)


def transformer() -> None:
    """Of three attention layers, the second has queries and keys with one large channel."""
    layers, arrays = "", {"scale": 256**-0.5, "gain": np.ones(256), "w_box": weights(256, 4)}
    for n in range(3):
        layers += f"""q{n} = MatMul(x{n}, wq{n}) k{n} = MatMul(x{n}, wk{n}) v{n} = MatMul(x{n}, wv{n})
            qb{n} = Add(q{n}, bq{n}) kb{n} = Add(k{n}, bq{n}) kt{n} = Transpose(kb{n}) scores{n} = MatMul(qb{n}, kt{n})
            scaled{n} = Mul(scores{n}, scale) attention{n} = Softmax(scaled{n}) mixed{n} = MatMul(attention{n}, v{n})
            sum{n} = Add(x{n}, mixed{n}) x{n + 1} = LayerNormalization(sum{n}, gain) """
        arrays |= {f"w{part}{n}": weights(256, 256) for part in "qkv"}
        arrays[f"bq{n}"] = np.eye(256)[0] * (200 if n == 1 else 1)
        arrays[f"wk{n}"][:, 0] = 0
    head = "raw = MatMul(x3, w_box) boxes = Sigmoid(raw)"
    save_model(f"g (float[300,256] x0) => (float[300,4] boxes) {{ {layers} {head} }}", **arrays)
    save_samples("x0", [RANDOM.laplace(size=(300, 256)) for _ in range(5)])


def enhancer() -> None:
    """It takes a camera's raw values, which reach 65,535."""
    save_model(
        """g (float[1,3,H,W] raw) => (float[1,3,H,W] enhanced) {
        unit = Div(raw, white) first = Conv<pads=[1,1,1,1]>(unit, w1) a = Relu(first)
        second = Conv<pads=[1,1,1,1]>(a, w2) b = Relu(second) last = Conv<pads=[1,1,1,1]>(b, w3)
        enhanced = Add(unit, last) }""",
        white=65535.0,
        w1=weights(32, 3, 3, 3),
        w2=weights(32, 32, 3, 3),
        w3=weights(3, 32, 3, 3),
    )
    save_samples("raw", [scene(side).transpose(2, 0, 1)[None] * 257.0 for side in (128, 96, 160, 128, 192)])


def power() -> None:
    """A LayerNorm in small operators, and a list of layers in which an engine runs its Pow in FP16."""
    save_model(
        """g (float[128,256] x) => (float[128,256] y) {
        hidden = MatMul(x, w1) mean = ReduceMean<axes=[1]>(hidden) centred = Sub(hidden, mean)
        square = Pow(centred, two) variance = ReduceMean<axes=[1]>(square) guarded = Add(variance, epsilon)
        deviation = Sqrt(guarded) normal = Div(centred, deviation) y = MatMul(normal, w2) }""",
        w1=weights(256, 256, gain=150),
        two=2.0,
        epsilon=1e-5,
        w2=weights(256, 256),
    )
    save_samples("x", [RANDOM.laplace(size=(128, 256)) for _ in range(5)])
    layers = [("/hidden/MatMul", "Float"), ("PWN(/centred/Sub, /square/Pow)", "Half"), ("/y/MatMul", "Float")]
    tensors = {kind: [{"Format/Datatype": kind}] for _, kind in layers}
    described = [{"Name": name, "Inputs": tensors[kind], "Outputs": tensors[kind]} for name, kind in layers]
    Path("layers.json").write_text(json.dumps({"Layers": described}))


if __name__ == "__main__":
    situations = {make.__name__: make for make in (detector, transformer, enhancer, power)}
    if len(sys.argv) != 2 or sys.argv[1] not in situations:
        sys.exit(__doc__)
    situations[sys.argv[1]]()
