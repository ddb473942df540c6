"""Quantizes a detector by its AP50, and judges the file on other images with pycocotools.

    python benchmarks/detectors.py ultraface models/ultraface/model.onnx WORK --metric map50=0.99 [FLAGS FOR fix...]
    python benchmarks/detectors.py detr detr/model.onnx WORK --metric map50=0.99 [FLAGS FOR fix...]

Needs scikit-image and pycocotools. The truth is what FP32 detects. WORK gets the model and the INT8 file, for
`halfwise bench`. DETR and its images are from examples/export_detector.py. ultraface gets a free batch axis. Each of
its images is a crop of one of scikit-image's photos with six of its LFW faces pasted on it, and the samples and the
unseen images have no face in common.
"""

import contextlib
import io
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from pycocotools import coco, cocoeval
from skimage import data, transform

HEIGHT, WIDTH, OVERLAP = 240, 320, 0.3
Found = Iterator[tuple[int, float, list[float]]]  # the class, the score, and the box as x, y, width and height


@dataclass
class Detector:
    model: onnx.ModelProto
    samples: list[dict[str, np.ndarray]]
    unseen: list[dict[str, np.ndarray]]
    flags: str
    decode: Callable[[np.ndarray, np.ndarray], Found]


def with_free_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    """Its Reshapes already take the batch from the data."""
    weights = {weight.name for weight in model.graph.initializer}
    for port in (*model.graph.input, *model.graph.output):
        if port.name not in weights:
            port.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    return model


def image(faces: np.ndarray, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    photo = (data.coffee, data.chelsea, data.rocket)[seed % 3]() / 255
    top, left = (random.integers(whole - part) for whole, part in zip(photo.shape, (HEIGHT, WIDTH), strict=False))
    scene = photo[top : top + HEIGHT, left : left + WIDTH]
    for cell in range(6):
        side = random.integers(45, 100)
        y, x = cell // 3 * 120 + random.integers(120 - side), cell % 3 * 106 + random.integers(106 - side)
        face = transform.resize(random.choice(faces), (side, side), order=3)
        scene[y : y + side, x : x + side] = face[..., None] * [1, 0.8, 0.7]
    return np.asarray((scene.transpose(2, 0, 1)[None] * 255 - 127) / 128, np.float32)


def faces_in(scores: np.ndarray, boxes: np.ndarray) -> Found:
    left = np.argsort(-scores[:, 1])[: np.count_nonzero(scores[:, 1] >= 0.05)]
    while left.size:
        best, rest = boxes[left[0]], boxes[left]
        yield 1, scores[left[0], 1], [*best[:2], *(best[2:] - best[:2])]
        shared = (np.minimum(best[2:], rest[:, 2:]) - np.maximum(best[:2], rest[:, :2])).clip(0).prod(1)
        areas = (rest[:, 2:] - rest[:, :2]).prod(1)
        left = left[1:][(shared <= OVERLAP * (areas[0] + areas - shared))[1:]]


def ultraface(path: Path) -> Detector:
    faces = data.lfw_subset()[:100]
    samples = [{"input": image(faces[:40], seed)} for seed in range(32)]
    unseen = [{"input": image(faces[40:], seed)} for seed in range(100, 200)]
    flags = f"--boxes boxes --scores scores --background first --nms-iou {OVERLAP}"
    return Detector(with_free_batch(onnx.load(path)), samples, unseen, flags, faces_in)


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
    detector = {"ultraface": ultraface, "detr": detr}[name](Path(model))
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
