// NumPy's .npz format: a zip archive of .npy files.
#pragma once

#include <filesystem>
#include <vector>

#include "tensor/tensor.h"

namespace halfwise {

std::vector<NamedTensor> load_npz(const std::filesystem::path& path);
/// `source` names the bytes in errors.
std::vector<NamedTensor> parse_npz(std::string_view bytes, const std::string& source);

/// Writes the file whole or not at all.
void save_npz(const std::vector<NamedTensor>& arrays, const std::filesystem::path& path);

}  // namespace halfwise
