"""Serves images from 128 to 3072 pixels a side with one FP16 engine, and prints a Markdown table of the costs.

    python benchmarks/shapes.py PREFIX

PREFIX is where `cmake --install` put halfwise. Needs a GPU, nvcc, torch and onnx. The network is a small U-Net of
blocks with channels-first LayerNorm and attention across channels, with generated weights. The error is the RMS of the
difference from PyTorch's FP32 output, over the RMS of that.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

SIZES = [(128, 128), (130, 202), (256, 256), (514, 1022), (720, 1280), (1024, 1024), (2002, 1506), (3072, 3072)]


class Block(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.gains, self.shifts = (nn.Parameter(torch.rand(2, channels, 1, 1) + shift) for shift in (0.5, -0.5))
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.to_qkv, self.to_gate = (
            nn.Sequential(nn.Conv2d(channels, wide, 1), nn.Conv2d(wide, wide, 3, padding=1, groups=wide))
            for wide in (3 * channels, 4 * channels)
        )
        self.from_heads, self.from_gate = nn.Conv2d(channels, channels, 1), nn.Conv2d(2 * channels, channels, 1)

    def norm(self, x: torch.Tensor, which: int) -> torch.Tensor:
        centered = x - x.mean(1, keepdim=True)
        deviation = torch.sqrt(centered.pow(2).mean(1, keepdim=True) + 1e-4)
        return centered / deviation * self.gains[which] + self.shifts[which]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, channels, height, width = x.shape
        parts = self.to_qkv(self.norm(x, 0)).chunk(3, 1)
        q, k, v = (part.reshape(batch, self.heads, channels // self.heads, height * width) for part in parts)
        q, k = (nn.functional.normalize(part, dim=-1, eps=1e-4) for part in (q, k))
        weights = (q @ k.transpose(-1, -2) * self.temperature).softmax(-1)
        x = x + self.from_heads((weights @ v).reshape(batch, channels, height, width))
        gate, value = self.to_gate(self.norm(x, 1)).chunk(2, 1)
        return x + self.from_gate(nn.functional.gelu(gate) * value)


class Network(nn.Module):
    def __init__(self, channels: int = 32) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, channels, 3, padding=1), Block(channels, 1))
        self.inner = nn.Sequential(
            nn.Conv2d(channels, 2 * channels, 2, stride=2),
            Block(2 * channels, 2),
            Block(2 * channels, 2),
            nn.Conv2d(2 * channels, 4 * channels, 1),
            nn.PixelShuffle(2),
        )
        self.last = nn.Sequential(Block(channels, 1), nn.Conv2d(channels, 3, 3, padding=1))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.first(image)
        return image + self.last(x + self.inner(x))


def measure(prefix: Path, folder: Path) -> None:
    def halfwise(*words: object) -> Any:
        command = [prefix / "bin/halfwise", *words, "--device", "cuda", "--json", "report.json"]
        subprocess.run(list(map(str, command)), check=True, cwd=folder, stdout=subprocess.DEVNULL)
        return json.loads((folder / "report.json").read_text())

    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    network = Network().eval()
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {2: "height", 3: "width"}}}
    torch.onnx.export(network, (torch.rand(1, 3, 128, 128),), folder / "model.onnx", dynamo=False, **names)
    shapes = ["--minShapes", "x:1x3x128x128", "--optShapes", "x:1x3x1024x1024", "--maxShapes", "x:1x3x3072x3072"]
    built = halfwise("build", "model.onnx", "--precision", "fp16", *shapes, "-o", "model.engine")

    images = [torch.rand(1, 3, *size) for size in SIZES]
    (folder / "images").mkdir()
    for index, image in enumerate(images):
        np.savez(folder / f"images/{index}.npz", x=image.numpy())
    ran = halfwise("run", "model.engine", "--inputs", "images", "--save-outputs", "results")

    (library,) = prefix.glob("lib*/libhalfwise.so")
    flags = [f"-I{prefix}/include", f"-L{library.parent}", f"-Xlinker=-rpath={library.parent}", "-lhalfwise"]
    subprocess.run(["nvcc", "-O2", Path(__file__).with_suffix(".cpp"), *flags, "-o", folder / "shapes"], check=True)
    sides = [str(side) for size in SIZES for side in size]
    lines = subprocess.check_output([folder / "shapes", folder / "model.engine", *sides], text=True).splitlines()
    first, again = np.loadtxt(lines).reshape(2, len(SIZES), 2)

    print(f"Built in {built['seconds']:.1f} s. All the shapes together compiled {ran['compiled_kernels']} kernels.\n")
    print("| Image | Run | Extra, first use of the shape | Extra, later uses | Error |\n" + "|---" * 5 + "|")
    for index, (height, width) in enumerate(SIZES):
        with torch.no_grad():
            exact = network.cuda()(images[index].cuda()).cpu().numpy()
        error = np.linalg.norm(np.load(folder / f"results/{index}.npz")["y"] - exact) / np.linalg.norm(exact)
        seen, run = again[index]
        print(
            f"| {height} x {width} | {run:.2f} ms | {first[index].sum() - run:.0f} ms | {seen:.2f} ms | {error:.1e} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="an empty folder to leave the model and engine in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(args.prefix.resolve(), (args.keep or Path(scratch)).resolve())


if __name__ == "__main__":
    main()
