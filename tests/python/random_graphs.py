"""Random valid models, with samples. A seed always gives the same one.

The operators are continuous, so that two correct runtimes agree. Beside single nodes there are the spellings that the
repairs look for, and scales that strain FP16's range.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

BATCH = "N"


class Graph:
    """Every value is [N, C, H, W], where only N is dynamic."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick([11, 13, 14, 17, 18, 20, 21])
        self.nodes, self.weights, self.count = [], [], 0
        self.shapes = {"x": (self.pick([3, 8, 16, 24]), self.pick([1, 4, 7, 12]), self.pick([6, 16, 33]))}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def constant(self, value, dtype=np.float32):
        tensor = numpy_helper.from_array(np.asarray(value, dtype), self.name())
        if self.random.random() < 0.2:
            self.nodes.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        else:
            self.weights.append(tensor)
        return tensor.name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def normal(self, *shape, scale=1.0):
        return self.constant(self.random.standard_normal(shape) * scale)

    def positive(self, *shape):
        return self.constant(np.exp(self.random.standard_normal(shape) / 2))

    def node(self, op, *inputs, **attributes):
        output = self.name()
        self.nodes.append(
            helper.make_node(op, inputs, [output], self.pick(["", f"/{op}/{output}", output]), **attributes)
        )
        return output

    def reduce(self, op, x, axes):
        if self.opset >= (13 if op == "ReduceSum" else 18):
            return self.node(op, x, self.ints(*axes))
        return self.node(op, x, axes=axes)

    def partner(self, x):
        return self.pick([name for name, shape in self.shapes.items() if shape == self.shapes[x]])


def activation(g, x, shape):
    ops = ["Relu", "Tanh", "Sigmoid", "Elu", "LeakyRelu", "Softplus", "Erf", "Abs", "Neg", "HardSigmoid", "Softsign"]
    return g.node(g.pick(ops + ["HardSwish"] * (g.opset >= 14) + ["Gelu", "Mish"] * (g.opset >= 20)), x), shape


def gelu(g, x, shape):
    erf = g.node("Erf", g.node("Div", x, g.constant(2**0.5)))
    return g.node("Mul", g.node("Mul", x, g.node("Add", erf, g.constant(1))), g.constant(0.5)), shape


def clip(g, x, shape):
    return g.node("Clip", x, g.constant(-1.5), g.constant(6)), shape


def binary(g, x, shape):
    return g.node(g.pick(["Add", "Add", "Sub", "Max", "Min"]), x, g.node("Tanh", g.partner(x))), shape


def gate(g, x, shape):
    return g.node("Mul", x, g.node("Sigmoid", g.pick([g.node("GlobalAveragePool", x), g.partner(x)]))), shape


def affine(g, x, shape):
    sizes = g.pick([(), (shape[0], 1, 1), (shape[2],), (1, *shape)])
    return g.node(
        g.pick(["Add", "Sub"]), g.node(g.pick(["Mul", "Div"]), x, g.positive(*sizes)), g.normal(*sizes)
    ), shape


def convolution(g, x, shape):
    channels, height, width = shape
    size, stride, groups = g.pick([1, 3]), g.pick([1, 1, 2]), g.pick([1, 1, channels])
    filters = channels if groups > 1 else g.pick([8, 16, 20])
    weights = g.normal(filters, channels // groups, size, size, scale=(channels // groups * size * size) ** -0.5)
    bias = [g.normal(filters)] * g.pick([0, 1])
    y = g.node("Conv", x, weights, *bias, pads=[size // 2] * 4, strides=[stride] * 2, group=groups)
    return y, (filters, -(-height // stride), -(-width // stride))


def upsampling(g, x, shape):
    if shape[1] * shape[2] > 100:
        return pooling(g, x, shape)
    if g.pick([True, False]):
        weights = g.normal(shape[0], shape[0], 2, 2, scale=shape[0] ** -0.5)
        y = g.node("ConvTranspose", x, weights, strides=[2, 2])
    else:
        y = g.node("Resize", x, g.constant([]), g.constant([1, 1, 2, 2]), mode=g.pick(["nearest", "linear"]))
    return y, (shape[0], 2 * shape[1], 2 * shape[2])


def pooling(g, x, shape):
    return g.node(g.pick(["MaxPool", "AveragePool"]), x, kernel_shape=[3, 3], pads=[1] * 4), shape


def batch_norm(g, x, shape):
    x, shape = g.pick([convolution, convolution, activation])(g, x, shape)
    channels = shape[0]
    statistics = [g.positive(channels), g.normal(channels), g.normal(channels), g.positive(channels)]
    return g.node("BatchNormalization", x, *statistics), shape


def linear(g, x, shape):
    width = g.pick([8, 32, 40])
    y = g.node("MatMul", x, g.normal(shape[2], width, scale=shape[2] ** -0.5))
    return g.pick([y, g.node("Add", y, g.normal(width))]), (*shape[:2], width)


def gemm(g, x, shape):
    weights = g.normal(16, shape[2], scale=shape[2] ** -0.5)
    y = g.node("Gemm", g.node("Flatten", x, axis=3), weights, g.normal(16), transB=1, alpha=g.pick([1.0, 0.5]))
    return g.node("Reshape", y, g.ints(-1, *shape[:2], 16)), (*shape[:2], 16)


def norm(g, x, shape):
    """Of values with a spread, so that it magnifies no noise."""
    x = g.node("Add", x, g.normal(*shape))
    if shape[2] < 6:
        return x, shape
    if g.pick([True, False, False]):
        x = g.node("Mul", x, g.constant(400))
    if g.opset >= 17 and g.pick([True, False]):
        return g.node("LayerNormalization", x, g.positive(shape[2]), g.normal(shape[2])), shape
    if g.pick([True, True, False]):
        x = g.node("Sub", x, g.reduce("ReduceMean", x, [-1]))
    square = g.node("Pow", x, g.constant(2)) if g.pick([True, False]) else g.node("Mul", x, x)
    variance = g.node("Add", g.reduce("ReduceMean", square, [-1]), g.constant(g.pick([1e-5, 1e-12])))
    return g.node("Mul", g.node("Div", x, g.node("Sqrt", variance)), g.positive(shape[2])), shape


def attention(g, x, shape):
    keys = g.node("Transpose", g.node("Tanh", g.partner(x)), perm=[0, 1, 3, 2])
    scores = g.node("Div", g.node("MatMul", x, keys), g.constant(shape[2] ** 0.5))
    if g.pick([True, False]):
        hidden = g.pick([-1e4, -1e9, np.finfo(np.float32).min])
        scores = g.node("Add", scores, g.constant(np.triu(np.full((shape[1], shape[1]), hidden), 1)))
    return g.node("MatMul", g.node("Softmax", scores, axis=-1), x), shape


def loud(g, x, shape):
    """Beyond FP16's range, and back."""
    scale = g.pick([3e3, 1e5, 1e-6])
    first, second = (g.normal(shape[2], shape[2], scale=factor * shape[2] ** -0.5) for factor in (scale, 1 / scale))
    return g.node("MatMul", g.node("Relu", g.node("MatMul", x, first)), second), shape


def centring(g, x, shape):
    op = g.pick(["ReduceMean", "ReduceMax", "ReduceSum", "ReduceL2"])
    return g.node("Sub", x, g.node("Tanh", g.reduce(op, x, g.pick([[1], [2, 3], [-1]])))), shape


def transposition(g, x, shape):
    order = [int(axis) for axis in g.random.permutation(3)]
    return g.node("Transpose", x, perm=[0, *(axis + 1 for axis in order)]), tuple(shape[axis] for axis in order)


def reshaping(g, x, shape):
    batch = g.node("Gather", g.node("Shape", x), g.ints(0))
    turned = (shape[0], shape[2], shape[1])
    return g.node("Reshape", x, g.node("Concat", batch, g.ints(*turned), axis=0)), turned


def cut_and_join(g, x, shape):
    axis = g.pick([1, 2, 3])
    kept = -(-shape[axis - 1] // 2)
    part = g.node("Slice", x, g.ints(0), g.ints(2**62), g.ints(axis), g.ints(2))
    joined = tuple(size + kept * (place == axis) for place, size in enumerate(shape, 1))
    return (g.node("Concat", part, g.partner(x), axis=axis), joined) if max(joined) < 64 else (x, shape)


def branch(g, x, shape):
    def arm():
        outer, g.nodes = g.nodes, []
        y = g.node("Identity", g.pick([activation, gelu, affine, loud, norm])(g, x, shape)[0])
        nodes, g.nodes = g.nodes, outer
        return helper.make_graph(nodes, g.name(), [], [helper.make_tensor_value_info(y, TensorProto.FLOAT, None)])

    is_single = g.node("Equal", g.node("Gather", g.node("Shape", x), g.ints(0)), g.ints(1))
    return g.node("If", is_single, then_branch=arm(), else_branch=arm()), shape


LAYERS = [
    activation, activation, gelu, clip, binary, binary, gate, affine, convolution, convolution, upsampling, pooling,
    batch_norm, linear, linear, gemm, norm, norm, attention, loud, centring, transposition, reshaping, cut_and_join,
    branch,
]  # fmt: skip


def random_case(seed):
    """A model and its samples."""
    g = Graph(seed)
    x = "x"
    for _ in range(g.random.integers(3, 12)):
        y, shape = g.pick(LAYERS)(g, x, g.shapes[x])
        g.shapes[y] = shape
        x = g.pick([y, y, y, y, x])
    outputs = {g.node("Add", name, g.normal(g.shapes[name][2])): g.shapes[name] for name in (y, g.pick(list(g.shapes)))}
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [BATCH, *shape]) for name, shape in ports.items()]
        for ports in ({"x": g.shapes["x"]}, outputs)
    )
    graph = helper.make_graph(g.nodes, "random", inputs, outputs, g.weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", g.opset)])
    return model, [{"x": g.random.standard_normal((batch, *g.shapes["x"])).astype(np.float32)} for batch in (1, 2, 2)]
