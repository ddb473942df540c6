"""Converts models with halfwise and its peers, runs every file on ONNX Runtime's CUDA provider, and prints the tables.

    python benchmarks/peers.py WORK FOLDER... [--batch roberta=32] [--program build/halfwise] [--atol 0.01]

Each folder holds model.onnx, samples/ and, if there are any, unseen/. The stages can also run apart. The first needs no
GPU, and leaves in WORK all that the second needs:

    pip install onnxruntime nvidia-modelopt onnx-graphsurgeon onnxconverter-common onnxscript onnxslim polygraphy lief
    python benchmarks/peers.py WORK FOLDER... --stages convert

    pip install onnx onnxruntime-gpu
    python benchmarks/peers.py WORK --stages measure print
"""

import argparse
import collections
import dataclasses
import json
import math
import os
import shutil
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import converters
import onnxruntime
from cuda_provider import SAMPLE_SETS, Measurement, Worker

STAGES = ["convert", "measure", "print"]
ORIGINAL, OURS = "model", "for_onnxruntime"
TITLES = {  # by the name of the file
    ORIGINAL: "Original",
    "plain_fp16": "Plain FP16",
    "optimizer": "ORT's optimizer",
    "autocast": "AutoCast",
    OURS: "halfwise for ORT",
    "for_default": "halfwise, default target",
}


def convert(work: Path, folders: list[Path], program: str, atol: float, only: list[str]) -> None:
    tools: dict[str, converters.Converter] = {
        "plain_fp16": converters.plain_fp16,
        "optimizer": converters.optimizer,
        "autocast": converters.autocast,
        OURS: converters.halfwise(program, "--atol", str(atol), "--target", "onnxruntime"),
        "for_default": converters.halfwise(program, "--atol", str(atol)),
    }
    for folder in folders:
        copy = work / folder.name
        copy.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / "model.onnx", copy / "model.onnx")
        for name in SAMPLE_SETS:
            (copy / name).mkdir(exist_ok=True)
            for sample in (folder / name).glob("*.npz"):
                shutil.copyfile(sample, copy / name / sample.name)
        for name in only:
            print(f"converting {folder.name}: {TITLES[name]}", file=sys.stderr)
            converters.run_apart(tools[name], copy, copy / f"{name}.onnx")


def measure(folders: list[Path], atol: float, batches: dict[str, int]) -> None:
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        sys.exit("ONNX Runtime has no CUDA provider here; install onnxruntime-gpu, or run only --stages convert")

    def load(folder: Path) -> Worker:
        files = [folder / f"{name}.onnx" for name in TITLES]
        return Worker([file for file in files if file.exists()], atol, batches.get(folder.name))

    together = (os.cpu_count() or 1) // 2 + 1
    for first in range(0, len(folders), together):
        group = folders[first : first + together]
        print("measuring", *(folder.name for folder in group), file=sys.stderr)
        with ThreadPoolExecutor(together) as pool:
            workers = list(pool.map(load, group))
        for folder, worker in zip(group, workers, strict=True):
            files = {name: dataclasses.asdict(result) for name, result in worker.finish().items()}
            (folder / "measured.json").write_text(json.dumps({"batch": batches.get(folder.name), "files": files}))


@dataclass
class Row:
    name: str
    files: dict[str, Measurement]
    printed: float | None  # the speed-up in halfwise's report
    batch: int | None

    @classmethod
    def read(cls, folder: Path) -> "Row":
        measured = json.loads((folder / "measured.json").read_text())
        files = {name: Measurement("no file") for name in TITLES}
        files |= {name: Measurement(**fields) for name, fields in measured["files"].items()}
        report = folder / f"{OURS}.json"
        plan = json.loads(report.read_text()).get("plan") if report.exists() else None
        return cls(folder.name, files, plan and plan["estimated_speedup"], measured["batch"])

    def passes(self, file: str) -> bool:
        return not self.files[file].problem and max(self.files[file].errors.values()) <= 1

    def speedup(self, file: str, suffix: str = "") -> float | None:
        """Under a CUDA graph if both files allow one."""
        ours, original = self.files[file].seconds, self.files[ORIGINAL].seconds
        modes = [mode for mode in ("graph" + suffix, "stream" + suffix) if mode in ours and mode in original]
        return original[modes[0]] / ours[modes[0]] if modes else None

    def error_cell(self, file: str) -> str:
        result = self.files[file]
        errors = " / ".join(f"{error:.3g}" if error >= 10 else f"{error:.2f}" for error in result.errors.values())
        errors = f"**{errors}**" if self.passes(file) else errors.replace("inf", "not finite")
        return result.problem or errors + ("" if result.use_tf32 else "; TF32 off")

    def speed_cell(self, file: str, suffix: str) -> str:
        speedup, seconds = self.speedup(file, suffix), self.files[file].seconds
        if speedup is None:
            return ""
        if file == ORIGINAL:
            graph = seconds.get("graph" + suffix)
            return f"{1000 * graph:.3f} ms" if graph else f"{1000 * seconds['stream' + suffix]:.3f} ms, no graph"
        fallen = collections.Counter(self.files[file].on_cpu) - collections.Counter(self.files[ORIGINAL].on_cpu)
        note = f"; {fallen.total()} on the CPU" if fallen else ""
        return (f"**{speedup:.2f}**" if self.passes(file) else f"{speedup:.2f}") + note


def print_table(header: list[str], rows: list[list[str]]) -> None:
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, *rows)]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n")


def mean_cell(speedups: list[float | None]) -> str:
    known = [speedup for speedup in speedups if speedup]
    return f"{statistics.geometric_mean(known):.2f} of {len(known)}" if known else ""


def print_tables(rows: list[Row]) -> None:
    print("The worst error over the limit, on the samples / on unseen inputs. Bold passes on both.\n")
    errors = [[row.name, *map(row.error_cell, TITLES)] for row in rows]
    passes = [f"{sum(row.passes(file) for row in rows)} of {len(rows)}" for file in TITLES]
    print_table(["Model", *TITLES.values()], [*errors, ["Passes", *passes]])

    print("The original's time, and each file's speed-up over it. Bold passes.\n")
    speeds = []
    for row in rows:
        printed = f"{row.printed:.2f}" if row.printed else ""
        speeds.append([row.name, *(row.speed_cell(file, "") for file in TITLES), printed])
        if row.batch:
            speeds.append([f"{row.name}, batch {row.batch}", *(row.speed_cell(file, " batch") for file in TITLES), ""])
    means = [mean_cell([row.speedup(file) for row in rows]) for file in list(TITLES)[1:]]
    speeds.append(["Geometric mean", "", *means, mean_cell([row.printed for row in rows])])
    print_table(["Model", *TITLES.values(), "Printed for ORT"], speeds)

    near = sum(abs((row.printed or math.inf) / (row.speedup(OURS) or math.nan) - 1) <= 0.25 for row in rows)
    print(f"The printed speed-up is within 25% of the measured one for {near} of {len(rows)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="a folder for the converted files and their measurements")
    parser.add_argument("folders", type=Path, nargs="*", help="by default, those that are in WORK")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--converters", nargs="+", choices=list(TITLES)[1:], default=list(TITLES)[1:])
    parser.add_argument(
        "--batch", action="append", default=[], metavar="NAME=N", help="also time that model at batch N"
    )
    parser.add_argument("--program", default="halfwise")
    parser.add_argument("--atol", type=float, default=0.01)
    args = parser.parse_args()
    if "convert" in args.stages:
        convert(args.work, args.folders, args.program, args.atol, args.converters)
    names = [folder.name for folder in args.folders] or sorted(
        file.parent.name for file in args.work.glob("*/model.onnx")
    )
    if not names:
        parser.error(f"there are no models in {args.work}; name their folders, and run the convert stage")
    folders = [args.work / name for name in names]
    if "measure" in args.stages:
        measure(folders, args.atol, {name: int(size) for name, size in (each.split("=") for each in args.batch)})
    if "print" in args.stages:
        print_tables([Row.read(folder) for folder in folders])


if __name__ == "__main__":
    main()
