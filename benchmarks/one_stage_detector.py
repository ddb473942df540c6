"""Quantizes the ultraface detector by its AP50, and judges the file on other images with pycocotools.

    python benchmarks/one_stage_detector.py models/ultraface/model.onnx WORK [FLAGS FOR fix...]

Needs scikit-image and pycocotools. Each image is a crop of one of scikit-image's photos with six of its LFW faces
pasted on it. The samples and the unseen images have no face in common. The truth is what FP32 detects. WORK gets the
model with a free batch axis, and the INT8 file, for `halfwise bench`.
"""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from pycocotools import coco, cocoeval
from skimage import data, transform

HEIGHT, WIDTH, OVERLAP = 240, 320, 0.3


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


def detections(path: Path, images: list[np.ndarray], threshold: float) -> list[dict[str, Any]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    found = []
    for index, pixels in enumerate(images):
        scores, boxes = (output[0].astype(float) for output in session.run(["scores", "boxes"], {"input": pixels}))
        left = np.argsort(-scores[:, 1])[: np.count_nonzero(scores[:, 1] >= threshold)]
        while left.size:
            best, rest = boxes[left[0]], boxes[left]
            box = [*best[:2] * 1000, *(best[2:] - best[:2]) * 1000]
            found.append({"image_id": index, "category_id": 1, "score": scores[left[0], 1], "bbox": box})
            shared = (np.minimum(best[2:], rest[:, 2:]) - np.maximum(best[:2], rest[:, :2])).clip(0).prod(1)
            areas = (rest[:, 2:] - rest[:, :2]).prod(1)
            left = left[1:][(shared <= OVERLAP * (areas[0] + areas - shared))[1:]]
    return found


def ap50(objects: list[dict[str, Any]], found: list[dict[str, Any]], images: int) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        truth = coco.COCO()
        notes = [each | {"id": index + 1, "area": 1, "iscrowd": 0} for index, each in enumerate(objects)]
        truth.dataset = {
            "info": {},
            "images": [{"id": at} for at in range(images)],
            "categories": [{"id": 1}],
            "annotations": notes,
        }
        truth.createIndex()
        judge = cocoeval.COCOeval(truth, truth.loadRes(found), "bbox")
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    return float(judge.stats[1])


def main(model: str, folder: str, *flags: str) -> None:
    work = Path(folder)
    (work / "samples").mkdir(parents=True, exist_ok=True)
    onnx.save(with_free_batch(onnx.load(model)), work / "model.onnx")
    faces = data.lfw_subset()[:100]
    for seed in range(32):
        np.savez(work / f"samples/{seed}.npz", input=image(faces[:40], seed))
    words = "fix model.onnx --inputs samples --precision int8 --target halfwise --metric map50=0.99 --boxes boxes"
    words += f" --scores scores --background first --nms-iou {OVERLAP} -o int8.onnx --json report.json"
    subprocess.run(["halfwise", *words.split(), *flags], cwd=work, check=True, stdout=subprocess.DEVNULL)
    unseen = [image(faces[40:], seed) for seed in range(100, 200)]
    objects = detections(work / "model.onnx", unseen, 0.5)
    score = ap50(objects, detections(work / "int8.onnx", unseen, 0.05), len(unseen))
    share = json.loads((work / "report.json").read_text())["byte_macs"]
    print(f"byte_macs {share:.2f}; AP50 {score:.3f} against FP32's {len(objects)} detections")


if __name__ == "__main__":
    main(*sys.argv[1:])
