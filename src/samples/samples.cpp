#include "samples/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "samples/npz.h"
#include "tensor/error.h"
#include "tensor/words.h"

namespace halfwise {
namespace {

namespace fs = std::filesystem;

bool fits(const Dims& shape, const std::vector<Axis>& axes) {
  return std::ranges::equal(shape, axes,
                            [](int64_t size, const Axis& axis) { return axis.size.value_or(size) == size; });
}

std::string_view shape_advice(const Dims& shape, const std::vector<Axis>& axes) {
  Dims batched = shape;
  batched.insert(batched.begin(), 1);
  if (fits(batched, axes)) return "add a batch axis";
  if (!shape.empty() && fits({shape.begin() + 1, shape.end()}, axes)) return "save each sample in a file of its own";
  if (shape.size() == 4 && fits(permuted(shape, {0, 3, 1, 2}), axes)) return "move the channels first (NCHW)";
  if (shape.size() == 4 && fits(permuted(shape, {0, 2, 3, 1}), axes)) return "move the channels last (NHWC)";
  return "save it with that shape";
}

/// Floats may lose digits, as they would on their way into the model. No value may change in any other way.
Tensor with_type(const Tensor& given, const Port& input, const std::string& source) {
  if (given.dtype() == input.dtype) return given;
  Tensor converted = given.converted(input.dtype);
  const bool floats = is_float(given.dtype()) && is_float(input.dtype);
  const auto survives = [&](double before, double after) {
    return floats ? std::isfinite(before) == std::isfinite(after) : before == after;
  };
  // Integers for a float input are most often an image that was never scaled, so they are not converted.
  const bool same_kind = is_float(given.dtype()) == is_float(input.dtype);
  if (same_kind && std::ranges::equal(given.to_doubles(), converted.to_doubles(), survives)) return converted;
  throw InputError("input '{}' in '{}' is {}, but the model takes {}{}; save it with astype(numpy.{})", input.name,
                   source, name_of(given.dtype()), name_of(input.dtype),
                   same_kind ? ", which cannot hold its values" : "", name_of(input.dtype));
}

const Tensor& find_array(const std::vector<NamedTensor>& arrays, const Port& input, bool only_input,
                         const std::string& source) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : arrays) {
    if (name == input.name || (only_input && arrays.size() == 1 && name == "arr_0")) return tensor;
    names.push_back(fmt::format("'{}'", name));
  }
  throw InputError("'{}' lacks the model's input '{}' ({} {}); it holds {}. Save each array under its input's name",
                   source, input.name, name_of(input.dtype), input.shape_text(),
                   names.empty() ? "nothing" : fmt::to_string(fmt::join(names, ", ")));
}

}  // namespace

std::vector<fs::path> sample_files(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (entry.path().extension() == ".npz" && !hidden) files.push_back(entry.path());
  }
  if (error) throw InputError("cannot read the folder '{}': {}", path.string(), error.message());
  if (files.empty()) {
    throw InputError("there is no .npz file in '{}'; save each sample there with numpy.savez(file, **inputs)",
                     path.string());
  }
  std::ranges::sort(files);
  return files;
}

std::vector<Tensor> bind_inputs(const std::vector<NamedTensor>& arrays, const std::vector<Port>& inputs,
                                const std::string& source) {
  std::vector<Tensor> bound;
  for (const Port& input : inputs) {
    if (bits_of(input.dtype) == 0) {
      throw InputError("the model's input '{}' is not a tensor of numbers, so halfwise cannot feed it", input.name);
    }
    const Tensor& given = find_array(arrays, input, inputs.size() == 1, source);
    if (input.shape && !fits(given.shape(), *input.shape)) {
      throw InputError("input '{}' in '{}' has shape {}, but the model takes {}; {}", input.name, source,
                       to_string(given.shape()), input.shape_text(), shape_advice(given.shape(), *input.shape));
    }
    bound.push_back(with_type(given, input, source));
  }
  return bound;
}

std::vector<Sample> load_samples(const fs::path& path, const std::vector<Port>& inputs) {
  std::vector<Sample> samples;
  for (const fs::path& file : sample_files(path)) {
    samples.push_back({file.filename().string(), bind_inputs(load_npz(file), inputs, file.string())});
  }
  return samples;
}

Recording load_recording(const std::filesystem::path& path, const std::vector<Sample>& samples) {
  const std::vector<std::filesystem::path> files = sample_files(path);
  const auto file_of = [&](const Sample& sample) {
    return std::ranges::find(files, sample.name, [](const auto& file) { return file.filename().string(); });
  };
  const bool by_name =
      std::ranges::all_of(samples, [&](const Sample& sample) { return file_of(sample) != files.end(); });
  if (!by_name && files.size() != samples.size()) {
    throw InputError(
        "'{}' has {} for {}; give one .npz for each sample, and as --inputs only the samples that were run",
        path.string(), counted(std::ssize(files), "file"), counted(std::ssize(samples), "sample"));
  }
  Recording recording(samples.size());
  for (size_t index = 0; index < samples.size(); ++index) {
    for (auto& [name, tensor] : load_npz(by_name ? *file_of(samples[index]) : files[index]))
      recording[index].emplace(name, tensor);
  }
  return recording;
}

}  // namespace halfwise
