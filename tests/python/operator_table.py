"""Rewrites the table in docs/operators.md from runs of ONNX's node cases. It needs a GPU.

python tests/python/operator_table.py
"""

import re
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_cases
from harness import ROOT, Workspace, gpu_absence

FLOATS = {onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE}


def result_on(work, case, device):
    outcome = onnx_cases.run(work, case, device)
    if outcome.status != 0 or outcome.report["fallback_ops"]:
        return "refused"
    try:
        onnx_cases.check(case, np.load(work / "y.npz"))
    except onnx_cases.WrongValuesError:
        return "differs"
    return "host" if outcome.report.get("cpu_nodes") else "passes"


def results_of(case):
    """On the CPU, on the GPU, and whether `explain` takes floats back from its outputs to its inputs."""
    with tempfile.TemporaryDirectory() as folder:
        work = Workspace(Path(folder))
        cpu, gpu = (result_on(work, case, device) for device in ("cpu", "cuda"))
        sides = (case.model.graph.input, case.model.graph.output)
        smooth = all(any(port.type.tensor_type.elem_type in FLOATS for port in ports) for ports in sides)
        explained = smooth and work.call("explain", "model.onnx", "--inputs", "samples", "--device", "cpu").status < 2
    return cpu, gpu, explained


def table(cases, results):
    rows = defaultdict(list)
    for case, result in zip(cases, results, strict=True):
        if "expanded" not in case.name and result[0] != "refused":
            for op in set(onnx_cases.operators_of(case.model.graph)) - {".Constant"}:
                rows[op[1:]].append(result)
    lines = ["| Operator | Cases | CPU | GPU | Derivative |", "|---|---|---|---|---|"]
    for op, found in sorted(rows.items()):
        cpu, gpu = (Counter(result[side] for result in found) for side in (0, 1))
        on_gpu = f"{gpu['passes']}" + (f", and {gpu['host']} with the host" if gpu["host"] else "")
        lines.append(
            f"| {op} | {len(found)} | {cpu['passes']} | {on_gpu} | {'yes' if any(r[2] for r in found) else ''} |"
        )
    cpu, gpu = (Counter(result[side] for result in results) for side in (0, 1))
    summary = (
        f"Of the {len(cases):,} cases of onnx {onnx.__version__}, {cpu['passes']:,} ({cpu['passes'] / len(cases):.1%}) "
        f"pass on the CPU with no fallback.\nOn the GPU, {gpu['passes']:,} ({gpu['passes'] / len(cases):.1%}) pass on "
        f"its own kernels alone, and {gpu['host']} more with the host's help."
    )
    return "\n".join([summary, "", *lines])


def main():
    if gpu_absence():
        raise SystemExit(gpu_absence())
    cases = onnx_cases.collect()
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(results_of, cases))
    page = ROOT / "docs/operators.md"
    page.write_text(re.sub(r"(?s)(<!-- generated.*?-->\n).*", rf"\1\n{table(cases, results)}\n", page.read_text()))


if __name__ == "__main__":
    main()
