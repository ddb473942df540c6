"""Arrays as the extension takes and gives them: ONNX's number for the type, the shape, and the bytes."""

from typing import Any

from halfwise._results import InputError

Packed = tuple[int, Any, Any]

DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64",
}  # fmt: skip
CODES = {name: code for code, name in DTYPES.items()}


def as_numpy(value: Any) -> Any:
    """Takes what NumPy does, and any DLPack tensor. One on a GPU is copied to the host."""
    import numpy  # here, so that the command line starts without it

    if hasattr(value, "detach"):  # PyTorch exports no tensor that has a gradient, and NumPy takes no BF16
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    if hasattr(value, "__dlpack__") and not isinstance(value, numpy.ndarray):
        on_host = value.__dlpack_device__()[0] == 1
        value = numpy.from_dlpack(value) if on_host else numpy.from_dlpack(value, device="cpu")
    array = numpy.asarray(value)
    name = "float32" if array.dtype.name == "bfloat16" else array.dtype.name
    if name not in CODES:
        raise InputError(f"an input has the NumPy type {array.dtype}; give floats, integers or booleans")
    return array.astype(name, copy=False)


def pack(value: Any) -> Packed:
    array = as_numpy(value)
    return CODES[array.dtype.name], array.shape, array.ravel().view("uint8")


def unpack(packed: Packed) -> Any:
    """A view that cannot be written to."""
    code, shape, data = packed
    return data.view(DTYPES[code]).reshape(shape)
