"""All of ONNX's own node cases, but for those on strings, image decoding and training."""

import numpy as np
import onnx_cases
import pytest

CASES = onnx_cases.collect()


def marks_of(case):
    why = onnx_cases.reason_in(onnx_cases.DISPUTED, case)
    return [pytest.mark.xfail(reason=why, strict=True, raises=onnx_cases.WrongValuesError)] if why else []


@pytest.mark.parametrize("case", [pytest.param(case, id=case.name, marks=marks_of(case)) for case in CASES])
def test_case(work, case, device):
    outcome = onnx_cases.run(work, case, device)
    if words := onnx_cases.refusal_of(case):
        if outcome.status == 2:
            assert words in outcome.stderr
            return
        assert outcome.status == 0, outcome.stderr
        assert outcome.report["fallback_ops"]
    else:
        assert outcome.status == 0, outcome.stderr
        assert not outcome.report["fallback_ops"]
    onnx_cases.check(case, np.load(work / "y.npz"))


def test_nearly_all_cases_need_no_fallback():
    others = [case for case in CASES if onnx_cases.refusal_of(case) or onnx_cases.reason_in(onnx_cases.DISPUTED, case)]
    assert len(others) <= 0.05 * len(CASES)
