// Models and tensors as a caller gives them: in files, or in its own memory, which must last until the call returns.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace halfwise {
inline namespace v1 {

struct ModelFile {
  std::filesystem::path path;
  /// The file's contents. If they are given, the path is only a name for reports.
  std::string_view bytes = {};

  [[nodiscard]] bool empty() const { return path.empty() && bytes.empty(); }
};

/// A dense row-major tensor on the host.
struct Array {
  std::string name;  // may be empty for a model with one input
  std::string type;  // NumPy's name: "float32", "int64", "bool"
  std::vector<std::int64_t> shape;
  const void* data = nullptr;
};

/// The inputs, or the outputs, of each sample.
using Arrays = std::vector<std::vector<Array>>;

/// Some samples' tensors: first those in files or folders, and then those in memory.
struct Data {
  std::vector<std::filesystem::path> paths;
  Arrays arrays = {};

  [[nodiscard]] bool empty() const { return paths.empty() && arrays.empty(); }
  /// For messages.
  [[nodiscard]] std::string name() const { return paths.empty() ? "the arrays" : paths[0].string(); }
};

/// How photos become samples. Each value is (pixel - mean) / deviation.
struct ImageOptions {
  enum class Resize : std::uint8_t { kStretch, kCrop, kLetterbox };

  /// One value, or one for each channel in the model's order.
  std::vector<double> mean;
  std::vector<double> deviation;
  /// What white is, before the mean is taken off. By default 255 for integers or if a mean or deviation is above 1;
  /// else 1.
  std::optional<double> white;
  bool bgr = false;
  std::optional<Resize> resize;

  [[nodiscard]] bool are_given() const { return !mean.empty() || !deviation.empty() || white || bgr || resize; }
};

}  // namespace v1
}  // namespace halfwise
