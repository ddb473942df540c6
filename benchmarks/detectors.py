"""Quantizes a detector by its AP50, and judges the file on other images with pycocotools.

    python benchmarks/detectors.py ultraface|yolox|detr MODEL WORK --metric map50=0.99 [FLAGS FOR fix...]

Needs scikit-image and pycocotools. The truth is what FP32 detects. WORK gets the model and the INT8 file, for
`halfwise bench`. DETR and its images are from examples/export_detector.py.

The other two get a free batch axis, and crops of scikit-image's photos. For ultraface, six of its LFW faces are pasted
on each, and the samples and the unseen images have no face in common. yolox is the YOLOX-Tiny in the ddddocr package,
common_det.onnx, which finds characters. Its graph gets the decoding of the boxes, and its images nine letters each.
"""

import contextlib
import io
import json
import string
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from PIL import Image, ImageDraw, ImageFont
from pycocotools import coco, cocoeval
from skimage import data, transform

OVERLAP = 0.3
Found = Iterator[tuple[int, float, list[float]]]  # the class, the score, and the box as x, y, width and height


@dataclass
class Detector:
    model: onnx.ModelProto
    samples: list[dict[str, np.ndarray]]
    unseen: list[dict[str, np.ndarray]]
    flags: str
    decode: Callable[[np.ndarray, np.ndarray], Found]


def with_free_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    weights = {weight.name: weight for weight in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Reshape" and (shape := weights.get(node.input[1])):
            shape.CopyFrom(onnx.numpy_helper.from_array(np.r_[0, onnx.numpy_helper.to_array(shape)[1:]], shape.name))
    for port in (*model.graph.input, *model.graph.output):
        if port.name not in weights:
            port.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    return model


def photo_crop(random: np.random.Generator, seed: int, *size: int) -> np.ndarray:
    photo = (data.coffee, data.chelsea, data.rocket)[seed % 3]()
    top, left = (random.integers(whole - part) for whole, part in zip(photo.shape, size, strict=False))
    return np.asarray(photo[top : top + size[0], left : left + size[1]])


def with_faces(faces: np.ndarray, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    scene = photo_crop(random, seed, 240, 320) / 255
    for cell in range(6):
        side = random.integers(45, 100)
        y, x = cell // 3 * 120 + random.integers(120 - side), cell % 3 * 106 + random.integers(106 - side)
        face = transform.resize(random.choice(faces), (side, side), order=3)
        scene[y : y + side, x : x + side] = face[..., None] * [1, 0.8, 0.7]
    return np.asarray((scene.transpose(2, 0, 1)[None] * 255 - 127) / 128, np.float32)


def best_boxes(scores: np.ndarray, boxes: np.ndarray) -> Found:
    """Of the last class."""
    left = np.argsort(-scores[:, -1])[: np.count_nonzero(scores[:, -1] >= 0.05)]
    while left.size:
        best, rest = boxes[left[0]], boxes[left]
        yield 1, scores[left[0], -1], [*best[:2], *(best[2:] - best[:2])]
        shared = (np.minimum(best[2:], rest[:, 2:]) - np.maximum(best[:2], rest[:, :2])).clip(0).prod(1)
        areas = (rest[:, 2:] - rest[:, :2]).prod(1)
        left = left[1:][(shared <= OVERLAP * (areas[0] + areas - shared))[1:]]


def ultraface(path: Path) -> Detector:
    faces = data.lfw_subset()[:100]
    samples = [{"input": with_faces(faces[:40], seed)} for seed in range(32)]
    unseen = [{"input": with_faces(faces[40:], seed)} for seed in range(100, 200)]
    flags = f"--boxes boxes --scores scores --background first --nms-iou {OVERLAP}"
    return Detector(with_free_batch(onnx.load(path)), samples, unseen, flags, best_boxes)


def with_letters(seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    scene = Image.fromarray(photo_crop(random, seed, 288, 288)).resize((416, 416))
    for cell in range(9):
        corner = np.array([cell % 3, cell // 3]) * 138 + random.integers(60, size=2)
        ImageDraw.Draw(scene).text(
            corner.tolist(),
            random.choice(list(string.ascii_uppercase)),
            tuple(random.integers(256, size=3)),
            ImageFont.load_default(int(random.integers(40, 76))),
            stroke_width=int(random.integers(3)),
        )
    return np.asarray(scene, np.float32)[..., ::-1].transpose(2, 0, 1)[None].copy()


DECODING = """<ir_version: 6, opset_import: ["": 11]>
decode (float[1, 3549, 6] output) => (float[1, 3549, 1] scores, float[1, 3549, 4] boxes) {
    offsets, log_sizes, objectness, classes = Split<axis = 2, split = [2, 2, 1, 1]>(output)
    scores = Mul(objectness, classes)
    centres = Add(offsets, cells)
    sizes = Exp(log_sizes)
    half = Constant<value = float {0.5}>()
    reach = Mul(sizes, half)
    least = Sub(centres, reach)
    greatest = Add(centres, reach)
    corners = Concat<axis = 2>(least, greatest)
    boxes = Mul(corners, strides)
}"""


def yolox(path: Path) -> Detector:
    model, decoding = onnx.load(path), onnx.parser.parse_model(DECODING).graph
    rows = [(x, y, 1 / side) for side in (52, 26, 13) for y in range(side) for x in range(side)]
    for name, columns in zip(("cells", "strides"), np.hsplit(np.array(rows, np.float32), [2]), strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(columns, name))
    model.graph.node.extend(decoding.node)
    del model.graph.output[:]
    model.graph.output.extend(decoding.output)
    samples, unseen = ([{"images": with_letters(seed)} for seed in seeds] for seeds in (range(32), range(100, 200)))
    flags = f"--boxes boxes --scores scores --nms-iou {OVERLAP}"
    return Detector(with_free_batch(model), samples, unseen, flags, best_boxes)


def objects_in(logits: np.ndarray, boxes: np.ndarray) -> Found:
    scores = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True))[:, :-1]
    for row, (x, y, width, height) in zip(scores, boxes, strict=True):
        yield int(row.argmax()), row.max(), [x - width / 2, y - height / 2, width, height]


def detr(path: Path) -> Detector:
    samples, unseen = (
        [dict(np.load(file)) for file in sorted(path.parent.glob(f"{name}/*.npz"))] for name in ("samples", "unseen")
    )
    flags = "--boxes pred_boxes --box-format cxcywh --scores logits --score-format softmax --background last"
    return Detector(onnx.load(path), samples, unseen, flags, objects_in)


def detections(detector: Detector, path: Path) -> list[dict[str, Any]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    return [
        {"image_id": index, "category_id": label, "score": score, "bbox": [1000 * length for length in box]}
        for index, feed in enumerate(detector.unseen)
        for label, score, box in detector.decode(*(output[0].astype(float) for output in session.run(None, feed)))
    ]


def average_precisions(objects: list[dict[str, Any]], found: list[dict[str, Any]], images: int) -> np.ndarray:
    """COCO's AP and AP50."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = coco.COCO()
        notes = [each | {"id": index + 1, "area": 1, "iscrowd": 0} for index, each in enumerate(objects)]
        truth.dataset = {
            "info": {},
            "images": [{"id": at} for at in range(images)],
            "categories": [{"id": label} for label in {each["category_id"] for each in objects}],
            "annotations": notes,
        }
        truth.createIndex()
        judge = cocoeval.COCOeval(truth, truth.loadRes(found), "bbox")
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    return np.asarray(judge.stats[:2])


def main(name: str, model: str, folder: str, *flags: str) -> None:
    detector = {"ultraface": ultraface, "yolox": yolox, "detr": detr}[name](Path(model))
    work = Path(folder)
    (work / "samples").mkdir(parents=True, exist_ok=True)
    onnx.save(detector.model, work / "model.onnx")
    for index, sample in enumerate(detector.samples):
        np.savez(work / f"samples/{index:02}.npz", allow_pickle=False, **sample)
    words = f"fix model.onnx --inputs samples --precision int8 {detector.flags}"
    words += " -o int8.onnx --json report.json"
    subprocess.run(["halfwise", *words.split(), *flags], cwd=work, check=True, stdout=subprocess.DEVNULL)
    objects = [each for each in detections(detector, work / "model.onnx") if each["score"] >= 0.5]
    whole, half = average_precisions(objects, detections(detector, work / "int8.onnx"), len(detector.unseen))
    share = json.loads((work / "report.json").read_text())["byte_macs"]
    print(f"byte_macs {share:.2f}; AP50 {half:.3f} and AP {whole:.3f}, against FP32's {len(objects)} detections")


if __name__ == "__main__":
    main(*sys.argv[1:])
