"""Tensors of any library, on the host or on a GPU."""

import sys
from typing import Any

from halfwise._results import InputError

# DLPack's numbers.
HOST, CUDA = 1, 2
LEGACY_DEFAULT_STREAM = 1


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == CUDA


def as_numpy(value: Any) -> Any:
    """Takes what NumPy does, and any DLPack tensor. One on a GPU is copied to the host."""
    import numpy  # here, so that the command line starts without it

    if hasattr(value, "detach"):  # PyTorch exports no tensor that has a gradient, and NumPy takes no BF16
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    if hasattr(value, "__dlpack__") and not isinstance(value, numpy.ndarray):
        on_host = value.__dlpack_device__()[0] == HOST
        value = numpy.from_dlpack(value) if on_host else numpy.from_dlpack(value, device="cpu")
    array = numpy.asarray(value)
    if array.dtype.name == "bfloat16":
        array = array.astype("float32")
    if array.dtype.kind not in "fiub":
        raise InputError(f"an input has the NumPy type {array.dtype}; give floats, integers or booleans")
    return array.astype(array.dtype.name, order="C", copy=False)


def capsule_of(tensor: Any) -> object:
    """The library makes the legacy default stream wait for whatever is still computing the tensor."""
    return (tensor.detach() if hasattr(tensor, "detach") else tensor).__dlpack__(stream=LEGACY_DEFAULT_STREAM)


def in_library_of(example: object, tensor: object) -> Any:
    """A DLPack tensor, as one of the same library as `example` if that has `from_dlpack`."""
    namespace = getattr(example, "__array_namespace__", None)
    library = namespace() if namespace else sys.modules[type(example).__module__.partition(".")[0]]
    return library.from_dlpack(tensor) if hasattr(library, "from_dlpack") else tensor
