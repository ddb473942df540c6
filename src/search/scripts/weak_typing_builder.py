"""halfwise's plan for TensorRT's builder without strong typing. halfwise has not run this on TensorRT.

Parse the FP32 model beside this file, then call apply_plan(network, config).
"""

import tensorrt as trt

PRECISIONS: "dict[str, trt.DataType]" = {
    # @PRECISIONS@
}


def apply_plan(network: "trt.INetworkDefinition", config: "trt.IBuilderConfig") -> None:
    # @FLAGS@
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        if layer.name not in PRECISIONS:
            continue
        layer.precision = PRECISIONS[layer.name]
        for output in range(layer.num_outputs):
            if layer.get_output(output).dtype == trt.float32:
                layer.set_output_type(output, PRECISIONS[layer.name])
