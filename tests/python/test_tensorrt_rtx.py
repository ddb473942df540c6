"""NVIDIA's TensorRT for RTX builds engines with no GPU, so it can show that it accepts what `fix` writes. Slow."""

import pytest
from faults import FAULTS

trt = pytest.importorskip("tensorrt_rtx")

MODELS = ["basic_pitch", "cifar10_cnn", "dnsmos", "dtln_stage2", "fastestdet", "gtcrn", "magika", "ppocrv4_det"]
MODELS += ["silero_vad", "superres_espcn", "ultraface", "yunet"]


def builds(path, sample):
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network()
    if not trt.OnnxParser(network, logger).parse_from_file(str(path)):
        return False
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *[sample[tensor.name].ravel().tolist()] * 3)
        elif -1 in tensor.shape:
            profile.set_shape(tensor.name, *[sample[tensor.name].shape] * 3)
    config.add_optimization_profile(profile)
    return builder.build_serialized_network(network, config) is not None


def check_fixed(work, atol):
    assert work.job("fix", "--atol", atol, "-o", "mixed.onnx").status == 0
    if not builds(work / "mixed.onnx", work.samples()[0]):
        assert not builds(work / "model.onnx", work.samples()[0])
        pytest.skip("it does not build the original either")


@pytest.mark.parametrize("name", MODELS)
def test_a_real_model(work, models, name):
    work.link(models / name)
    check_fixed(work, 0.01)


@pytest.mark.parametrize(
    "name", ["layer norm with Pow", "residual stream", "mask times the lowest float", "convolution"]
)
def test_a_repaired_fault(work, name):
    work.put(FAULTS[name].model(), FAULTS[name].samples())
    check_fixed(work, FAULTS[name].atol)
