#pragma once

#include <filesystem>

#include "graph/graph.h"

namespace halfwise {

/// Reads an ONNX file and its external data, which is mapped rather than copied. Constant nodes become weights.
/// Throws InputError if the file is not a well-formed model.
Model load_model(const std::filesystem::path& path);

/// Protobuf cannot hold more than 2 GiB.
constexpr size_t kMostInlineBytes = size_t{1900} << 20;

/// Writes `model`, whole or not at all. Weights of more than `most_inline_bytes` in all go to "<path>.data".
void save_model(const Model& model, const std::filesystem::path& path, size_t most_inline_bytes = kMostInlineBytes);

}  // namespace halfwise
