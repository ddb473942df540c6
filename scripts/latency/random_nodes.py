"""Single nodes of random sizes, like those of trained models, for time_nodes.py to time."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

Shape = list[int]
MOST_ELEMENTS = 2**24
MOST_MULTIPLY_ADDS = 2e10


@dataclass
class Probe:
    op: str
    inputs: list[Shape | dict[str, Any] | None]  # a float tensor's shape, or a constant, or an omitted input
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    domain: str = ""


def constant(values: object, dtype: str = "int64") -> dict[str, Any]:
    return {"values": values, "dtype": dtype}


def between(random: Random, low: float, high: float) -> int:
    """Uniform in its logarithm."""
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def channels(random: Random, most: int = 512) -> int:
    if random.random() < 0.2:
        return between(random, 1, 64)
    return random.choice([n for n in (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024) if n <= most])


def image(random: Random, depth: int) -> Shape:
    side = between(random, 5, max(8, min(400, 2000 / math.sqrt(depth))))
    return [random.choice([1, 1, 1, 1, 1, 4, 16]), depth, side, side]


def tokens(random: Random) -> Shape:
    return [random.choice([1, 1, 2, 8, 32]), between(random, 1, 512), random.choice([32, 128, 256, 384, 768, 1024])]


def tensor(random: Random) -> Shape:
    return image(random, channels(random))


def unary(random: Random) -> Probe:
    op = random.choice(["Relu", "Sigmoid", "Tanh", "Erf", "Neg", "Clip", "HardSigmoid", "Cast", "Cast", "Cast"])
    return Probe(op, [tensor(random)])


def binary(random: Random) -> Probe:
    shape = tensor(random)
    other = random.choice([shape, shape, [], [shape[1], 1, 1], shape[-1:], [*shape[:-1], 1]])
    return Probe(random.choice(["Add", "Mul", "Sub", "Div", "Add", "Mul", "Pow", "Max"]), [shape, other])


def quantization(random: Random) -> Probe:
    return Probe(random.choice(["QuantizeLinear", "DequantizeLinear"]), [tensor(random), [], constant(0, "int8")])


def movement(random: Random) -> Probe:
    shape = tensor(random)
    orders = [[0, 2, 3, 1], [0, 3, 1, 2], [0, 2, 1, 3], [0, 1, 3, 2]]
    return random.choice(
        [
            Probe("Transpose", [shape], {"perm": random.choice(orders)}),
            Probe("Transpose", [shape], {"perm": random.choice(orders)}),
            Probe("Concat", [shape, shape], {"axis": random.choice([1, 3])}),
            Probe("Concat", [shape, [*shape[:3], 3]], {"axis": 3}),
            Probe("Split", [shape], {"axis": 2, "num_outputs": 2}, outputs=2),
            Probe("Slice", [shape, constant([1]), constant([-1]), constant([random.choice([2, 3])])]),
            Probe("Gather", [shape, constant([0, 2, 1])], {"axis": 2}),
            Probe("Pad", [shape, constant([0, 0, 1, 1] * 2)]),
            Probe("Expand", [[*shape[:3], 1], constant(shape)]),
            Probe("Resize", [shape, None, constant([1, 1, 2, 2], "float32")], {"mode": "nearest"}),
            Probe("ScatterND", [shape, constant([[0, 0]]), [1, *shape[2:]]]),
            Probe("Reshape", [shape, constant([-1])]),
        ]
    )


def reduction(random: Random) -> Probe:
    shape, rows = tensor(random), tokens(random)
    op = random.choice(["ReduceMean", "ReduceSum", "ReduceMax"])
    window = random.choice([2, 3])
    return random.choice(
        [
            Probe(op, [rows, constant([-1])]),
            Probe(op, [shape, constant(random.choice([[1], [2], [2, 3], [1, 2, 3]]))]),
            Probe(random.choice(["GlobalAveragePool", "GlobalMaxPool"]), [shape]),
            Probe(
                random.choice(["MaxPool", "AveragePool"]), [shape], {"kernel_shape": [window] * 2, "strides": [2, 2]}
            ),
        ]
    )


def normalization(random: Random) -> Probe:
    shape, rows = tensor(random), tokens(random)
    return random.choice(
        [
            Probe("Softmax", [[rows[0], 12, rows[1], rows[1]]]),
            Probe("LayerNormalization", [rows, rows[-1:], rows[-1:]]),
            Probe("SkipLayerNormalization", [rows, rows, *[rows[-1:]] * 3], domain="com.microsoft"),
            Probe("BiasGelu", [[*rows[:2], 4 * rows[2]], [4 * rows[2]]], domain="com.microsoft"),
            Probe("BatchNormalization", [shape, *[shape[1:2]] * 4]),
            Probe("InstanceNormalization", [shape, *[shape[1:2]] * 2]),
        ]
    )


def matmul(random: Random) -> Probe:
    rows = random.choice([1, between(random, 2, 256), between(random, 64, 8192), between(random, 64, 8192)])
    depth = channels(random, 1024) * random.choice([1, 1, 4])
    columns = channels(random, 1024) * random.choice([1, 1, 4])
    heads, length, size = between(random, 3, 384), 8 * between(random, 1, 192), random.choice([32, 64])
    length += random.choice([0, 0, 1, 4])
    return random.choice(
        [
            Probe("MatMul", [[rows, depth], [depth, columns]]),
            Probe("MatMul", [[rows, depth], [depth, columns]]),
            Probe("Gemm", [[rows, depth], [depth, columns], [columns]]),
            Probe("MatMul", [[heads, length, size], [heads, size, length]]),
            Probe("MatMul", [[heads, length, length], [heads, length, size]]),
        ]
    )


def attention(random: Random) -> Probe:
    batch, length = random.choice([1, 1, 2, 8, 32]), between(random, 16, 2048)
    heads = random.choice([3, 6, 8, 12, 16])
    width = heads * random.choice([32, 64, 64])
    rows = [batch, length, width]
    bias = random.choice([None, [batch, 1, length, length]])
    packed = Probe("Attention", [rows, [width, 3 * width], [3 * width], None, None, bias])
    probe = random.choice([packed, Probe("MultiHeadAttention", [rows, rows, rows, None, None, bias])])
    return Probe(probe.op, probe.inputs, {"num_heads": heads}, domain="com.microsoft")


def convolution(random: Random) -> Probe:
    kind = random.choice(["pointwise"] * 4 + ["dense"] * 4 + ["depthwise"] * 3 + ["stem", "line", "transposed"])
    inputs, outputs = random.choice([1, 3]) if kind == "stem" else channels(random), channels(random)
    shape, stride = image(random, inputs), random.choice([1, 1, 1, 2])
    window = [1 if kind == "pointwise" else random.choice([3, 3, 3, 3, 5, 7])] * 2
    groups = 1
    if kind == "depthwise":
        groups = outputs = inputs
    if kind == "line":
        inputs = random.choice([1, inputs])
        shape = [1, inputs, 1, between(random, 4, 65536 / math.sqrt(inputs))]
        window = [1, between(random, 3, 256 if inputs == 1 else 9)]
    attributes = {"group": groups, "strides": [stride] * 2, "pads": [size // 2 for size in window] * 2}
    bias: list[Shape] = [[outputs]] if random.random() < 0.7 else []
    if kind == "transposed":
        size = random.choice([2, 3, 4])
        return Probe("ConvTranspose", [shape, [inputs, outputs, size, size], *bias], {"strides": [stride] * 2})
    if kind == "pointwise":
        attributes["strides"] = [1, 1]
    return Probe("Conv", [shape, [outputs, inputs // groups, *window], *bias], attributes)


def recurrence(random: Random) -> Probe:
    op, gates = random.choice([("LSTM", 4), ("GRU", 3)])
    steps, batch, hidden = between(random, 1, 128), between(random, 1, 32), 2 ** random.randint(2, 9)
    directions = random.choice([1, 1, 2])
    attributes = {"hidden_size": hidden, "direction": "forward" if directions == 1 else "bidirectional"}
    weights = {"shape": [directions, gates * hidden, hidden]}  # which the runtime packs when it loads them
    biases = {"shape": [directions, 2 * gates * hidden]}
    attributes |= {"linear_before_reset": 1} if op == "GRU" else {}
    return Probe(op, [[steps, batch, hidden], weights, weights, biases], attributes)


def size_of(probe: Probe) -> float:
    """As a part of the largest that is timed."""
    shapes = [shape for shape in probe.inputs if isinstance(shape, list)]
    first = math.prod(shapes[0])
    sizes, multiply_adds = [math.prod(shape) for shape in shapes], 0
    if probe.op in ("Conv", "ConvTranspose"):
        sizes.append(first // shapes[0][1] * shapes[1][0 if probe.op == "Conv" else 1])
        multiply_adds = first // shapes[0][1] * sizes[1]
    elif probe.op in ("MatMul", "Gemm"):
        sizes.append(first // shapes[0][-1] * shapes[1][-1])
        multiply_adds = first * shapes[1][-1]
    elif "num_heads" in probe.attributes:
        sizes.append(shapes[0][0] * shapes[0][1] ** 2 * probe.attributes["num_heads"])
    return max(max(sizes) / MOST_ELEMENTS, multiply_adds / MOST_MULTIPLY_ADDS)


SHARES: dict[Callable[[Random], Probe], float] = {
    unary: 5,
    binary: 5,
    quantization: 1,
    movement: 8,
    reduction: 8,
    normalization: 10,
    matmul: 22,
    attention: 4,
    convolution: 35,
    recurrence: 2,
}


def draw(random: Random) -> Probe:
    """Sizes that are even in their logarithms seldom fill the GPU, so some probes are the largest of several."""
    family = random.choices(list(SHARES), list(SHARES.values()))[0]
    fitting = (probe for probe in map(family, itertools.repeat(random)) if size_of(probe) <= 1)
    return max(itertools.islice(fitting, random.choice([1, 1, 8])), key=size_of)
