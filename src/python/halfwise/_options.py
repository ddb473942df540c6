"""The keywords. Each is the flag of the same name, which `halfwise COMMAND --help` describes."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


class OnnxProgram(Protocol):
    """What torch.onnx.export returns."""

    @property
    def model_proto(self) -> ModelProto: ...


class Tensor(Protocol):
    def __dlpack_device__(self) -> Any: ...


PathLike = str | os.PathLike[str]
Model = PathLike | ModelProto | OnnxProgram
Feed = Mapping[str, Any]
Sample = PathLike | Feed | Tensor | Sequence[Any]
Samples = Sample | Iterable[Sample]
Outputs = list[dict[str, Any]]
Names = str | Sequence[str]
ByOutput = float | Mapping[str, float]


class SessionOptions(TypedDict, total=False):
    custom_ops: PathLike | Sequence[PathLike]
    device: str | int
    threads: int
    max_memory: int | str

    data_loader_script: PathLike
    prompts: PathLike
    tokenizer: PathLike
    save_inputs: PathLike
    shapes: str
    val_range: Names
    mean: float | Sequence[float]
    std: float | Sequence[float]
    white: float
    bgr: bool
    resize: Literal["stretch", "crop", "letterbox"]

    atol: ByOutput
    rtol: ByOutput
    check_error_stat: str | Mapping[str, str]
    error_quantile: ByOutput
    feedback: Names
    metric: Names | Callable[[Outputs, Outputs], float]
    """As in "cosine=0.999"; or a function of the outputs and FP32's, each a dict for each sample."""
    least: float
    """The score that such a function must reach."""
    labels: Samples
    class_axis: int
    mask_threshold: float

    boxes: str
    scores: str
    classes: str
    objectness: str
    box_format: Literal["xyxy", "xywh", "cxcywh"]
    score_format: Literal["probability", "sigmoid", "softmax"]
    background: Literal["none", "first", "last"]
    score_threshold: float
    nms_iou: float


class CallOptions(TypedDict, total=False):
    precision: Names
    calibrator: Literal["max", "percentile", "entropy", "mse", "extended"]
    accumulate: Literal["fp32", "fp16"]
    exact: bool
    target: str
    keep_fp32: Names
    force_low: Names
    json: PathLike
    html: PathLike
    progress: Callable[[str], object]
    """Is told each step."""
    flags: Sequence[str]
    """Flags as the command line has them."""


class FixOptions(CallOptions, total=False):
    gpu: str
    provider: str
    trtexec: str
    no_tf32: bool
    opset: int
    margin: float
    headroom: float
    max_shapes: str
    input_types: Names
    output_types: Names
    state_type: str
    samples_only: bool
    random_samples: bool
    observed: Samples
    observed_model: Model
    check: str
    round_weights: bool
    no_repair: bool
    time_limit: float
    save_plan: PathLike
    plan: PathLike


class ExplainOptions(CallOptions, total=False):
    observed: Samples
    observed_inputs: Samples
    repro: PathLike
    check: str
    input_types: Names


class CompareOptions(CallOptions, total=False):
    input_types: Names


class WithSession(SessionOptions, total=False):
    inputs: Samples


class FixAlone(WithSession, FixOptions): ...


class ExplainAlone(WithSession, ExplainOptions): ...


class CompareAlone(WithSession, CompareOptions, total=False):
    load_outputs: Samples
