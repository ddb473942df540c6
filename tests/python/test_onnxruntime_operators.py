"""ONNX Runtime's own operators, against its CPU provider, or against standard operators where that has no kernel."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import ROOT, assert_agree, make_model, normal, onnxruntime_outputs, with_contrib


def one_node(text, **values):
    """The model of a node such as "y = Gelu(x)", and its feed. Empty names stand for omitted inputs and outputs."""
    model = with_contrib(make_model(f"g () => () {{ {text} }}"))
    for name, value in values.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, value.shape))
    for name in filter(None, model.graph.node[-1].output):
        dtype = onnx.TensorProto.INT32 if name == "lengths" else onnx.TensorProto.FLOAT
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, dtype, None))
    return model, values


def noise(**shapes):
    return {name: normal(*shape, seed=seed, scale=0.7) for seed, (name, shape) in enumerate(shapes.items())}


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


MS = "com.microsoft"
X = (2, 5, 32)
PACKED = noise(x=X, w=(32, 96), b=(96,))
QKV = noise(q=X, k=(2, 7, 32), v=(2, 7, 16), b=(80,))
HOLES = ints([[0, 1, 1, 0, 1, 1, 1], [1, 1, 1, 1, 0, 0, 0]])
GROUPED = "GroupQueryAttention<num_heads=4, kv_num_heads=2"
PROMPT = noise(q=(2, 5, 64), k=X, v=X) | {"n": ints([4, 4]), "t": ints(5)}
STEP = noise(q=(2, 1, 64), k=(2, 1, 32), v=(2, 1, 32), pk=(2, 2, 6, 16), pv=(2, 2, 6, 16))
STEP |= {"n": ints([6, 3]), "t": ints(7)}
TABLES = noise(cos=(9, 8), sin=(9, 8))
NORM = noise(x=X, skip=X, g=(32,), b=(32,))
EMBED = noise(words=(9, 32), places=(7, 32), g=(32,), b=(32,)) | {"ids": ints([[1, 8, 3], [0, 2, 2]])}
CONV = noise(x=(1, 4, 6, 6), w=(8, 2, 3, 3), b=(8,))

CASES = {
    "y = Gelu(x)": noise(x=X),
    "y = BiasGelu(x, b)": noise(x=X, b=(32,)),
    "y = FastGelu(x)": noise(x=X),
    "y = FastGelu(x, b)": noise(x=X, b=(32,)),
    "y = QuickGelu(x)": noise(x=X),
    "y = QuickGelu<alpha=1.0>(x)": noise(x=X),
    "y = SkipLayerNormalization(x, skip, g, b)": NORM,
    "y = SkipLayerNormalization<epsilon=0.1>(x, skip, g)": noise(x=X, skip=(5, 32), g=(32,)),
    'y, "", "", sum = SkipLayerNormalization(x, skip, g, b, g)': NORM,
    'y, "", "", sum = SkipSimplifiedLayerNormalization<epsilon=0.1>(x, skip, g, b)': NORM,
    'y, lengths = EmbedLayerNormalization(ids, "", words, places, "", g, b)': EMBED,
    "y, lengths, sum = EmbedLayerNormalization<epsilon=0.1>(ids, kinds, words, places, words, g, b, mask, at)": EMBED
    | {"kinds": ints([[0, 0, 1], [0, 1, 1]]), "mask": ints([[1, 1, 0], [1, 1, 1]]), "at": ints([[6, 2, 4]])},
    "y = FusedMatMul<alpha=0.5, transA=1, transB=1>(a, b)": noise(a=(2, 4, 3), b=(5, 4)),
    "y = FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(a, b)": noise(a=(3, 2, 6, 4), b=(5, 2, 6, 4)),
    "y = TransposeMatMul<transA=1>(a, b)": noise(a=(4,), b=(4, 5)),
    'y = FusedGemm<activation="Relu", transB=1, beta=2.0>(a, b, c)': noise(a=(3, 4), b=(5, 4), c=(5,)),
    'y = FusedGemm<activation="LeakyRelu", activation_alpha=0.3>(a, b)': noise(a=(3, 4), b=(4, 5)),
    'y = FusedConv<activation="Clip", activation_params=[0.0, 1.5], group=2, strides=[2, 1]>(x, w, b)': CONV,
    'y = FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4], group=2>(x, w, b, z)': CONV
    | noise(z=(1, 8, 4, 4)),
    "y = Attention<num_heads=4>(x, w, b)": PACKED,
    "y = Attention<num_heads=2, scale=0.1, qkv_hidden_sizes=[40, 40, 16]>(x, w, b)": PACKED,
    "y = Attention<num_heads=4>(x, w, b, ends)": PACKED | {"ends": ints([3, 5])},
    "y = Attention<num_heads=4>(x, w, b, ends_and_starts)": PACKED | {"ends_and_starts": ints([3, 5, 0, 2])},
    "y = Attention<num_heads=4, mask_filter_value=-2.0>(x, w, b, flags)": PACKED | {"flags": HOLES[:, :5]},
    "y = Attention<num_heads=4>(x, w, b, rows)": PACKED | {"rows": ints(normal(2, 5, 5) > -0.5)},
    'y = Attention<num_heads=4>(x, w, b, "", "", bias)': PACKED | noise(bias=(2, 1, 5, 5)),
    "y, present = Attention<num_heads=4, unidirectional=1>(x, w, b, flags, past)": PACKED
    | noise(past=(2, 2, 4, 2, 8))
    | {"flags": HOLES},
    "y = MultiHeadAttention<num_heads=4>(q, k, v, b, flags)": QKV | {"flags": HOLES},
    "y = MultiHeadAttention<num_heads=4, scale=0.2>(q, k, v, b, ends, bias)": QKV
    | noise(bias=(1, 4, 5, 7))
    | {"ends": ints([7, 2])},
    "y = MultiHeadAttention<num_heads=4>(q, key_heads, value_heads)": noise(
        q=X, key_heads=(2, 4, 7, 8), value_heads=(2, 4, 7, 8)
    ),
    'y, keys, values = MultiHeadAttention<num_heads=4, unidirectional=1>(q, k, v, b, "", "", pk, pv)': noise(
        q=X, k=X, v=X, b=(96,), pk=(2, 4, 3, 8), pv=(2, 4, 3, 8)
    ),
    f'y, keys, values = {GROUPED}>(q, k, v, "", "", n, t)': PROMPT,
    f'y, keys, values = {GROUPED}, causal=0>(q, k, v, "", "", n, t)': PROMPT,
    f'y, keys, values = {GROUPED}, local_window_size=2, softcap=0.5>(q, k, v, "", "", n, t)': PROMPT,
    f'y, keys, values = {GROUPED}, smooth_softmax=1, scale=0.1>(q, k, v, "", "", n, t)': PROMPT,
    f'y, keys, values = {GROUPED}>(q, k, v, "", "", n, t, "", "", "", bias, sink)': PROMPT
    | noise(bias=(2, 1, 5, 5), sink=(4,)),
    f'y, keys, values = {GROUPED}, do_rotary=1>(qkv, "", "", "", "", n, t, cos, sin)': noise(qkv=(2, 5, 128))
    | TABLES
    | {"n": ints([4, 4]), "t": ints(5)},
    f"y, keys, values = {GROUPED}, do_rotary=1, rotary_interleaved=1>(q, k, v, pk, pv, n, t, cos, sin)": STEP | TABLES,
    f"y, keys, values = {GROUPED}, do_rotary=1>(q, k, v, pk, pv, n, t, cos, sin, at)": STEP
    | TABLES
    | {"at": ints([[2], [8]], np.int64)},
    f"y, keys, values = {GROUPED}>(q, k, v, roomy_keys, roomy_values, n, t)": noise(
        q=(1, 3, 64), k=(1, 3, 32), v=(1, 3, 32), roomy_keys=(1, 2, 9, 16), roomy_values=(1, 2, 9, 16)
    )
    | {"n": ints([6]), "t": ints(7)},
    "y = RotaryEmbedding(x, first, cos, sin)": noise(x=X) | TABLES | {"first": ints([3], np.int64)},
    "y = RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=16>(x, at, cos, sin)": TABLES
    | noise(x=(2, 2, 3, 24))
    | {"at": ints([[0, 4, 2], [8, 1, 1]], np.int64)},
}


def own_outputs(work, model, feed, device="cpu"):
    work.put(model, [feed])
    outputs = work.outputs(device=device)[0]
    assert work.read("report.json")["fallback_ops"] == []
    return outputs


@pytest.mark.parametrize("text", CASES)
def test_agrees_with_the_cpu_provider(work, device, text):
    model, feed = one_node(text.replace(" = ", f" = {MS}."), **CASES[text])
    assert_agree(own_outputs(work, model, feed, device), onnxruntime_outputs(model, feed), 2e-5)


@pytest.mark.parametrize("op", ["SimplifiedLayerNormalization", "LayerNormalization"])
def test_its_norms_in_the_default_domain(work, device, op):
    model, feed = one_node(f"y = {op}<axis=1, epsilon=0.1>(x, g)", **noise(x=X, g=(5, 32)))
    model.opset_import[0].version = 14
    assert_agree(own_outputs(work, model, feed, device), onnxruntime_outputs(model, feed), 2e-5)


def group_norm(x, g, b):
    groups = x.reshape(2, -1, 2, 4)
    groups = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    return groups.reshape(x.shape) * g + b


def silu(x):
    return x / (1 + np.exp(-x))


def computed(text, **values):
    return onnxruntime_outputs(*one_node(text, **values))["y"]


def attention_of(*parts):
    q, k, v = (part.reshape(2, -1, 32) for part in parts)
    return computed(f"y = {MS}.MultiHeadAttention<num_heads=4>(q, k, v)", q=q, k=k, v=v)


IMAGE = noise(x=(2, 3, 5, 8), g=(8,), b=(8,))
WITHOUT_CPU_KERNEL = {
    "y = GroupNorm<groups=2, activation=1>(x, g, b)": (IMAGE, lambda x, g, b: silu(group_norm(x, g, b))),
    "y = GroupNorm<groups=2, activation=0, channels_last=0>(x, g, b)": (
        IMAGE | noise(x=(2, 8, 3, 5)),
        lambda x, g, b: np.moveaxis(group_norm(np.moveaxis(x, 1, 3), g, b), 3, 1),
    ),
    "y = SkipGroupNorm<groups=2, activation=0>(x, g, b, skip, g)": (
        IMAGE | noise(skip=(2, 8)),
        lambda x, g, b, skip: group_norm(x + skip[:, None, None] + g, g, b),
    ),
    "y = BiasAdd(x, b, skip)": (noise(x=X, b=(32,), skip=X), lambda x, b, skip: x + b + skip),
    "y = BiasSplitGelu(x, b)": (
        noise(x=X, b=(32,)),
        lambda x, b: (x + b)[..., :16] * computed(f"y = {MS}.Gelu(x)", x=x + b)[..., 16:],
    ),
    "y = GemmFastGelu(x, w, b)": (PACKED, lambda x, w, b: computed(f"y = {MS}.FastGelu(x)", x=x @ w + b)),
    "y = NhwcConv<strides=[1, 2]>(x, w)": (
        noise(x=(2, 3, 5, 8), w=(4, 2, 3, 8)),
        lambda x, w: np.moveaxis(
            computed("y = Conv<strides=[1, 2]>(x, w)", x=np.moveaxis(x, 3, 1), w=np.moveaxis(w, 3, 1)), 1, 3
        ),
    ),
    "y = MultiHeadAttention<num_heads=4>(qkv)": (
        noise(qkv=(2, 5, 4, 3, 8)),
        lambda qkv: attention_of(*np.moveaxis(qkv, 3, 0)),
    ),
    "y = MultiHeadAttention<num_heads=4>(q, kv)": (
        noise(q=X, kv=(2, 7, 4, 2, 8)),
        lambda q, kv: attention_of(q, *np.moveaxis(kv, 3, 0)),
    ),
}


@pytest.mark.parametrize("text", WITHOUT_CPU_KERNEL)
def test_agrees_with_its_definition(work, device, text):
    values, definition = WITHOUT_CPU_KERNEL[text]
    model, feed = one_node(text.replace(" = ", f" = {MS}."), **values)
    assert_agree(own_outputs(work, model, feed, device), {"y": definition(**values)}, 2e-5)


def projection(*gains):
    return normal(64, 192, scale=1 / 8) * np.repeat(gains, 64).astype(np.float32)


# The inputs, the weights and the result of each fit FP16.
INNER_OVERFLOWS = {
    "skip sum": (
        "big = Mul(s, gain) t = com.microsoft.SkipLayerNormalization(big, big, g)",
        {"gain": 4e4, "g": np.ones(64)},
        "activation-overflow",
    ),
    "keys": (
        "t = com.microsoft.Attention<num_heads=4, scale=0.00001>(s, w, b)",
        {"w": projection(1, 9e4, 1), "b": np.zeros(192)},
        "activation-overflow",
    ),
    "scores": (
        "t = com.microsoft.Attention<num_heads=4, scale=0.00001>(s, w, b, flags)",
        {"w": projection(300, 300, 1), "b": np.zeros(192), "flags": np.ones((16, 8), np.int32)},
        "attention-score-overflow",
    ),
}


def put_between_products(work, body, weights):
    text = f"g (float[16,8,64] x) => (float[16,8,64] y) {{ h = MatMul(x, w1) s = Tanh(h) {body} y = MatMul(t, w2) }}"
    products = {"w1": normal(64, 64, seed=1, scale=1 / 8), "w2": normal(64, 64, seed=2, scale=1 / 8)}
    model = with_contrib(make_model(text, **products, **weights))
    work.put(model, [{"x": normal(16, 8, 64, seed=seed)} for seed in range(3)])


@pytest.mark.parametrize("place", INNER_OVERFLOWS)
def test_an_overflow_inside_one_is_seen_and_mended(work, place):
    body, weights, kind = INNER_OVERFLOWS[place]
    put_between_products(work, body, weights)
    cause = work.job("explain", "--atol", 0.05).report["causes"][0]
    assert (cause["tensor"], cause["kind"]) == ("t", kind)
    assert "inside it reach" in cause["evidence"]
    assert work.job("fix", "--atol", 0.05, "-o", "mixed.onnx", "--save-plan", "plan.json").status == 0
    precisions = {node["tensor"]: node["precision"] for node in work.plan()["nodes"]}
    assert precisions["t"] == "fp32"
    assert "fp16" in precisions.values()


def test_a_mask_in_an_attention_bias_is_blamed(work):
    body = """part = Slice(s, start, end, last) rows = Unsqueeze(part, one) mask = Where(shown, zero, lowest)
        bias = Add(mask, rows) t = com.microsoft.Attention<num_heads=4>(s, w, b, "", "", bias)"""
    shown = np.ones((16, 1, 8, 8), bool)
    shown[3] = False
    weights = {"shown": shown, "zero": 0.0, "lowest": -1e6, "w": projection(1, 1, 1), "b": np.zeros(192)}
    put_between_products(work, body, weights | {"start": [0], "end": [8], "last": [2], "one": [1]})
    assert work.job("explain", "--atol", 0.5).report["causes"][0]["kind"] == "mask-constant"


def test_fix_narrows_them_and_counts_their_work(work):
    body = "a = com.microsoft.Attention<num_heads=4>(s, w, b) t = com.microsoft.SkipLayerNormalization(a, s, g)"
    put_between_products(work, body, {"w": projection(1, 1, 1), "b": np.zeros(192), "g": np.ones(64)})
    assert work.job("fix", "--atol", 0.05, "-o", "mixed.onnx").report["half_macs"] == 1
    assert {weight.data_type for weight in work.mixed().graph.initializer} == {onnx.TensorProto.FLOAT16}
    share = work.job("fix", "--atol", 0.05, "-o", "mixed.onnx", "--keep-fp32", "Attention").report["half_macs"]
    assert share == pytest.approx(2 * 64 / (2 * 64 + 192 + 2 * 8), abs=0.01)


def test_the_schemas_are_the_generated_ones(tmp_path):
    kept = (ROOT / "src/ops/onnxruntime_schemas.inc").read_text()
    if onnxruntime.__version__ not in kept.splitlines()[0]:
        pytest.skip("they are from another version of ONNX Runtime")
    subprocess.run([sys.executable, ROOT / "cmake/generate_schemas.py", "--onnxruntime", tmp_path / "rows"], check=True)
    assert (tmp_path / "rows").read_text() == kept
