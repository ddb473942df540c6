"""What the jobs return and raise."""

import html
from dataclasses import dataclass
from typing import Any


class InputError(ValueError):
    """A bad file, argument or input. The message names the cause and the next step."""


class InternalError(RuntimeError):
    """A fault in halfwise."""


@dataclass(frozen=True)
class Cause:
    """One place where error is made. See docs/explain.md for the kinds."""

    kind: str
    tensor: str
    node: str
    op: str
    evidence: str
    repair: str


@dataclass(frozen=True, repr=False)
class Result:
    """It prints as the command does, and is true if it passed."""

    text: str
    report: dict[str, Any]
    """All that `--json` writes; see docs/reports.md."""
    model: Any = None
    """The onnx.ModelProto from a `fix` that passed and was given no output path."""

    @property
    def passed(self) -> bool:
        return bool(self.report["passed"])

    @property
    def error_over_limit(self) -> float:
        """The worst error as a multiple of its limit; infinite for NaN."""
        value = self.report["error_over_limit"]
        return float("inf") if value is None else float(value)

    @property
    def causes(self) -> list[Cause]:
        """Worst first."""
        return [Cause(*(cause[name] for name in Cause.__dataclass_fields__)) for cause in self.report.get("causes", [])]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_html_(self) -> str:
        verdict, _, rest = html.escape(self.text).partition("\n")
        border = f"border-left: 5px solid {'#15803d' if self.passed else '#c62828'}; padding-left: 10px"
        return f'<div style="{border}"><b>{verdict}</b><pre style="white-space: pre-wrap">{rest}</pre></div>'
