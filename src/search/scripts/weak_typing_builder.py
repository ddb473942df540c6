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
        outputs = [layer.get_output(place) for place in range(layer.num_outputs)]
        floats = [place for place, tensor in enumerate(outputs) if tensor.dtype == trt.float32]
        if not floats or any(tensor.is_shape_tensor for tensor in outputs):
            continue
        # The parser may build a node from many layers, of which only one has the node's name.
        layer.precision = PRECISIONS.get(layer.name, trt.float32)
        for place in floats:
            layer.set_output_type(place, layer.precision)
