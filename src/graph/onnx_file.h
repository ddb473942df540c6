#pragma once

#include <filesystem>

#include "graph/graph.h"

namespace halfwise {

/// Reads an ONNX file and its external data, which is mapped rather than copied. Constant nodes become weights.
/// Throws InputError if the file is not a well-formed model.
Model load_model(const std::filesystem::path& path);

/// Likewise, from the bytes of a file at `path`.
Model parse_model(std::string_view bytes, const std::filesystem::path& path);

/// A file that holds one TensorProto, as those of ONNX's test data sets do.
NamedTensor load_tensor(const std::filesystem::path& path);

/// Protobuf cannot hold more than 2 GiB.
constexpr size_t kMostInlineBytes = size_t{1900} << 20;

/// Writes `model`, whole or not at all. Weights of more than `most_inline_bytes` in all go to "<path>.data".
void save_model(const Model& model, const std::filesystem::path& path, size_t most_inline_bytes = kMostInlineBytes);

bool fits_one_file(const Model& model);

/// The bytes of an ONNX file with all weights inside. Throws InputError if they are too many.
std::string serialize_model(const Model& model);

}  // namespace halfwise
