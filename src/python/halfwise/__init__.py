"""Finds why an ONNX model fails in FP16, and writes a mixed-precision model that passes.

The interface is the `halfwise` command, which is also `python -m halfwise`.
"""

from halfwise import _core, _foreign

_foreign.install()

__version__: str = _core.version
__all__ = ["__version__"]
