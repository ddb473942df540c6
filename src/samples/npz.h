// NumPy's .npz format: a zip archive of .npy files.
#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "tensor/tensor.h"

namespace halfwise {

/// Members that are not arrays of numbers are an error, unless there is `unreadable` to take their names and errors.
std::vector<NamedTensor> load_npz(const std::filesystem::path& path,
                                  std::map<std::string, std::string>* unreadable = nullptr);
/// `source` names the bytes in errors.
std::vector<NamedTensor> parse_npz(std::string_view bytes, const std::string& source,
                                   std::map<std::string, std::string>* unreadable = nullptr);

/// Writes the file whole or not at all.
void save_npz(const std::vector<NamedTensor>& arrays, const std::filesystem::path& path);

}  // namespace halfwise
