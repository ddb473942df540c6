"""Writes the table of what TensorRT's ONNX parser lacks, from docs/operators.md of onnx-tensorrt's releases.

python scripts/targets/parser_lists.py src/targets/tables/tensorrt.json 8.4/operators.md 10.15/operators.md
"""

import json
import re
import sys
from pathlib import Path


def read_list(text: str) -> tuple[int, dict[str, list[str]]]:
    """The version, as 806 for 8.6, and the operators that lack everything, FP16 or BF16."""
    version = re.search(r"TensorRT (\d+)\.(\d+) supports", text)
    if not version:
        raise ValueError("it does not say which version it is of")
    rows = re.findall(r"^\| *(\w+) *\| *([YN]) *\|([^|\n]*)", text, re.MULTILINE)
    floats = {op: set(re.findall(r"\w+", types)) for op, supported, types in rows if "FP32" in types}
    has_bf16 = any("BF16" in types for types in floats.values())
    return 100 * int(version[1]) + int(version[2]), {
        "lacks": sorted(op for op, supported, _ in rows if supported == "N"),
        "without_fp16": sorted(op for op, types in floats.items() if "FP16" not in types),
        "without_bf16": sorted(op for op, types in floats.items() if has_bf16 and "BF16" not in types),
    }


def main() -> None:
    output, *sources = map(Path, sys.argv[1:])
    lists = sorted(read_list(source.read_text()) for source in sources)
    lines = [json.dumps({"version": version, **operators}) for version, operators in lists]
    output.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
