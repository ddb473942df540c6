"""Exports a DETR object detector to ONNX, with crops of scikit-image's photographs as samples.

    python examples/export_detector.py facebook/detr-resnet-50 detr
    halfwise fix detr/model.onnx --inputs detr/samples -o detr/mixed.onnx --metric map50=0.999 \\
        --boxes pred_boxes --box-format cxcywh --scores logits --score-format softmax --background last

Needs torch, transformers, timm, scikit-image and onnx. Other crops go to unseen/, to check the result on.
"""

import argparse
from pathlib import Path

import numpy as np
import skimage
import torch
import transformers

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]  # ImageNet's


class Detector(torch.nn.Module):
    """The model with one input and a tuple of outputs, as the exporter wants them."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.model(pixel_values=pixel_values)
        return result.logits, result.pred_boxes


def crops(count: int, side: int, seed: int) -> list[np.ndarray]:
    data = skimage.data
    photos = [data.stereo_motorcycle()[0], data.coffee(), data.astronaut(), skimage.color.gray2rgb(data.camera())]
    photos.append(data.chelsea())
    random = np.random.default_rng(seed)
    found = []
    for index in range(count):
        photo = photos[index % len(photos)]
        size = int(min(photo.shape[:2]) * random.uniform(0.7, 1))
        top, left = (random.integers(length - size + 1) for length in photo.shape[:2])
        crop = photo[top : top + size, left : left + size][:, :: random.choice([1, -1])]
        pixels = (skimage.transform.resize(crop, (side, side)) - MEAN) / DEVIATION
        found.append(np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], dtype=np.float32))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face hub")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, default=384, help="of the square input, in pixels")
    parser.add_argument("--samples", type=int, default=10, help="how many crops go to samples/")
    parser.add_argument("--unseen", type=int, default=80, help="likewise")
    args = parser.parse_args()

    for seed, (name, count) in enumerate([("samples", args.samples), ("unseen", args.unseen)]):
        (args.folder / name).mkdir(parents=True, exist_ok=True)
        for index, crop in enumerate(crops(count, args.side, seed)):
            np.savez(args.folder / name / f"{index:02}.npz", pixel_values=crop)
    model = transformers.AutoModelForObjectDetection.from_pretrained(args.model, attn_implementation="eager")
    torch.onnx.export(
        Detector(model).eval(),
        (torch.zeros(1, 3, args.side, args.side),),
        args.folder / "model.onnx",
        input_names=["pixel_values"],
        output_names=["logits", "pred_boxes"],
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
