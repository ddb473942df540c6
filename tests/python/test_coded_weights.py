"""An engine multiplies by weights of a few bits as the file holds them, in each of the forms that files have."""

import numpy as np
import pytest
from harness import assert_agree, make_model, normal, with_contrib
from onnx import TensorProto, helper

FILTERS, DEPTH = 136, 384
KINDS = {"INT4": (-8, 8), "UINT4": (0, 16), "INT8": (-128, 128), "UINT8": (0, 256)}
SIGNATURE = f"g (float16[rows,{DEPTH}] x) => (float16[rows,{FILTERS}] y)"


def drawn(low, high, block, has_zeros, usual_zero):
    """Codes, scales and zero points as [filters, ...], and the weights that they stand for."""
    random = np.random.default_rng(0)
    codes = random.integers(low, high, (FILTERS, DEPTH))
    scales = (random.uniform(-0.2, 0.2, (FILTERS, DEPTH // block)) / (high - low)).astype(np.float16)
    zeros = random.integers(low, high, scales.shape) if has_zeros else np.full(scales.shape, usual_zero)
    return codes, scales, zeros, (codes - zeros.repeat(block, 1)) * scales.astype(float).repeat(block, 1)


def dequantize_linear(kind, block, has_zeros, transposed):
    codes, scales, zeros, weights = drawn(*KINDS[kind], block, has_zeros, 0)
    laid_out = (lambda x: x) if transposed else np.transpose
    by_block = laid_out if block < DEPTH else np.ravel
    axes = f"axis={int(transposed)}, block_size={block}" if block < DEPTH else f"axis={int(not transposed)}"
    product = "Gemm<transB=1>" if transposed else "MatMul"
    body = f"w = DequantizeLinear<{axes}>(codes, scales{', zeros' * has_zeros}) y = {product}(x, w)"
    model = make_model(f"{SIGNATURE} {{ {body} }}", 21, scales=by_block(scales))
    for name, values in {"codes": laid_out(codes), "zeros": by_block(zeros)}.items():
        model.graph.initializer.append(
            helper.make_tensor(name, getattr(TensorProto, kind), values.shape, values.ravel())
        )
    return model, weights


def matmul_n_bits(bits, block, has_zeros):
    def packed(values):
        values = np.pad(values, ((0, 0), (0, -values.shape[1] % (8 // bits))))
        return (values.reshape(FILTERS, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)

    codes, scales, zeros, weights = drawn(0, 1 << bits, block, has_zeros, 1 << (bits - 1))
    sizes = f"K={DEPTH}, N={FILTERS}, bits={bits}, block_size={block}"
    body = f"y = com.microsoft.MatMulNBits<{sizes}>(x, codes, scales{', zeros' * has_zeros})"
    codes = packed(codes).reshape(FILTERS, DEPTH // block, -1)
    return with_contrib(
        make_model(f"{SIGNATURE} {{ {body} }}", codes=codes, scales=scales, zeros=packed(zeros))
    ), weights


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (dequantize_linear, ("INT4", 64, False, False)),
        (dequantize_linear, ("UINT4", 48, True, True)),
        (dequantize_linear, ("INT8", DEPTH, False, False)),
        (dequantize_linear, ("INT8", DEPTH, True, True)),
        (dequantize_linear, ("UINT8", 128, False, False)),
        (matmul_n_bits, (4, 32, False)),
        (matmul_n_bits, (4, 128, True)),
        (matmul_n_bits, (2, 16, True)),
        (matmul_n_bits, (8, 32, False)),
    ],
)
def test_few_rows_and_many_give_the_product(work, device, form, options):
    model, weights = form(*options)
    samples = [{"x": normal(rows, DEPTH, seed=rows).astype(np.float16)} for rows in (1, 13, 200)]
    work.put(model, samples)
    for sample, outputs in zip(samples, work.outputs(device=device), strict=True):
        assert_agree(outputs, {"y": (sample["x"] @ weights.T).astype(np.float16)}, 2e-3)
    if device == "cuda":
        assert [each["kernel"] for each in work.job("bench", "--profile", device=device).report["kernels"]] == [
            "coded tiles"
        ]


def test_an_engine_for_a_range_has_the_kernel_for_few_rows(work, device):
    model, weights = matmul_n_bits(4, 32, False)
    x = normal(13, DEPTH).astype(np.float16)
    work.put(model, [{"x": x}])
    shapes = [f"--{end}Shapes=x:{rows}x{DEPTH}" for end, rows in (("min", 1), ("opt", 512), ("max", 2048))]
    assert work.call("build", "model.onnx", *shapes, "--device", device, "-o", "model.engine").status == 0
    assert_agree(work.outputs(device=device, model="model.engine")[0], {"y": (x @ weights.T).astype(np.float16)}, 2e-3)
    if device == "cuda":
        report = work.job("bench", "--profile", device=device, model="model.engine").report
        assert (report["compiled_kernels"], report["kernels"][0]["kernel"]) == (0, "coded tiles")
