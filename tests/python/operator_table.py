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

# The host computes these. For other operators, it at most reads a value that decides a shape or a branch.
ON_HOST = {"BitCast", "Compress", "NonMaxSuppression", "NonZero", "Pack", "Unique", "Unpack"}


def result_on(work, case, device):
    outcome = onnx_cases.run(work, case, device)
    if outcome.status != 0 or outcome.report["fallback_ops"]:
        return "refused"
    try:
        onnx_cases.check(case, np.load(work / "y.npz"))
    except onnx_cases.WrongValuesError:
        return "differs"
    if device == "cuda" and ON_HOST & {op[1:] for op in onnx_cases.operators_of(case.model.graph)}:
        return "host"
    return "reads" if outcome.report.get("cpu_nodes") else "passes"


def results_of(case):
    with tempfile.TemporaryDirectory() as folder:
        return [result_on(Workspace(Path(folder)), case, device) for device in ("cpu", "cuda")]


def has_derivative(op):
    """Every primitive has one, so this is whether floats can pass through the operator."""
    schema = onnx.defs.get_schema(op)
    takes, gives = (any("(float)" in str(port.types) for port in ports) for ports in (schema.inputs, schema.outputs))
    return gives and (takes or op == "If")


def table(cases, results):
    rows = defaultdict(list)
    for case, result in zip(cases, results, strict=True):
        if "expanded" not in case.name and result[0] != "refused":
            for op in set(onnx_cases.operators_of(case.model.graph)) - {".Constant"}:
                rows[op[1:]].append(result)
    lines = ["| Operator | Cases | CPU | GPU | Derivative |", "|---|---|---|---|---|"]
    for op, found in sorted(rows.items()):
        cpu, gpu = (Counter(result[side] for result in found) for side in (0, 1))
        on_gpu = f"{gpu['host']}, on the host" if gpu["host"] else gpu["passes"] + gpu["reads"]
        lines.append(f"| {op} | {len(found)} | {cpu['passes']} | {on_gpu} | {'yes' if has_derivative(op) else ''} |")
    cpu, gpu = (Counter(result[side] for result in results) for side in (0, 1))
    own = gpu["passes"] + gpu["reads"]
    summary = (
        f"Of the {len(cases):,} cases of onnx {onnx.__version__}, {cpu['passes']:,} ({cpu['passes'] / len(cases):.1%}) "
        f"pass on the CPU with no fallback. On the GPU, {own:,} ({own / len(cases):.1%}) pass with its\nown kernels, "
        f"and {gpu['host']} more with a node on the host. In {gpu['reads']} of the former, the host reads a value that "
        "decides a shape or a\nbranch, such as the sizes that a case feeds to Reshape as an input."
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
