"""Records what one of ONNX Runtime's providers loads, and what its FP16 kernels compute. fit.py makes a table of it.

    python scripts/targets/record.py cuda|webgpu recording.npz

It needs numpy, onnx and the runtime, but not halfwise. See docs/targets.md.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from probes import Probe, fusion_probes, kernel_probes
from providers import PROVIDERS, describe, open_session, run
from registry import list_kernels

FAULTY = 0.02  # of the RMS value, which is far beyond the error of TF32


def is_wrong_in_fp32(probe: Probe, provider: str) -> bool:
    """Such a kernel has a fault, and its errors say nothing of how it rounds."""
    model, feed = probe.model(np.float32), probe.feed(np.float32)
    try:
        exact = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(None, feed)[0]
    except Exception:  # there is no kernel for the CPU to hold it against
        return False
    error = open_session(model, provider).run(None, feed)[0] - exact
    return bool(np.linalg.norm(error) > FAULTY * np.linalg.norm(exact))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("provider", choices=PROVIDERS)
    parser.add_argument("recording", type=Path)
    args = parser.parse_args()

    probes = kernel_probes()
    _keeps_the_device_open = open_session(probes[0].model(), args.provider)
    fusions = {probe.name: run(probe.model(), args.provider, probe.feed())[1] for probe in fusion_probes()}
    outputs: dict[str, Any] = {}
    faults = set()
    for probe in probes:
        try:
            if is_wrong_in_fp32(probe, args.provider):
                faults.add(probe.name)
            else:
                outputs[probe.key()] = open_session(probe.model(), args.provider).run(None, probe.feed())[0]
        except Exception as error:  # onnxruntime's errors share no base class
            print(f"{probe.name} did not run: {str(error).strip()[-150:]}")
    facts = {"runtime": describe(args.provider), "faults": sorted(faults), "fusions": fusions}
    np.savez_compressed(args.recording, facts=json.dumps(facts | list_kernels(args.provider)), **outputs)


if __name__ == "__main__":
    main()
