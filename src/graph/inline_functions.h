#pragma once

namespace onnx {
class ModelProto;
}

namespace halfwise {

/// Replaces each call of a model-local function by its body, so that every node can have a precision of its own.
void inline_functions(onnx::ModelProto& model);

}  // namespace halfwise
