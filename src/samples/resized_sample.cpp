#include "samples/resized_sample.h"

#include <cmath>
#include <set>

#include "base/error.h"
#include "samples/input_shapes.h"

namespace halfwise {
namespace {

/// Along each axis that counts, every further element is one more than the one before it.
Tensor continued(const Tensor& given, const Dims& shape) {
  Tensor tiled = given.tiled(shape);
  const Dims strides = row_major_strides(shape);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] <= given.shape()[axis] || !counts_along(given, axis)) continue;
    std::vector<double> values = tiled.to_doubles();
    for (int64_t at = 0; at < tiled.size(); ++at) {
      if (at / strides[axis] % shape[axis] >= given.shape()[axis]) values[at] = values[at - strides[axis]] + 1;
    }
    tiled = Tensor::of_doubles(values, shape).converted(given.dtype());
  }
  return tiled;
}

/// `tensor`, unless it is a list of lengths of an axis that grows. `grown` maps old sizes to new ones.
Tensor with_lengths_grown(const Tensor& tensor, const std::map<int64_t, int64_t>& grown) {
  if (tensor.shape().size() > 1 || tensor.size() == 0 ||
      (tensor.dtype() != DType::kI32 && tensor.dtype() != DType::kI64))
    return tensor;
  Dims lengths = tensor.to_ints();
  const auto axis = grown.find(std::ranges::max(lengths));
  if (axis == grown.end()) return tensor;
  for (int64_t& length : lengths) length += axis->second - axis->first;
  return Tensor::of_ints(lengths, tensor.shape()).converted(tensor.dtype());
}

}  // namespace

std::map<std::string, std::vector<InputAxis>> dynamic_axes(const std::vector<Port>& inputs) {
  std::map<std::string, std::vector<InputAxis>> axes;
  for (size_t input = 0; input < inputs.size(); ++input) {
    const std::vector<Axis> shape = inputs[input].shape.value_or(std::vector<Axis>{});
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const bool named = !shape[axis].name.empty() && shape[axis].name != "?";
      if (!shape[axis].size)
        axes[named ? shape[axis].name : fmt::format("axis {} of {}", axis, inputs[input].name)].push_back(
            {input, axis});
    }
  }
  return axes;
}

bool counts_along(const Tensor& tensor, int64_t axis) {
  const std::vector<double> values = tensor.to_doubles();
  const int64_t stride = row_major_strides(tensor.shape())[axis];
  const int64_t size = tensor.shape()[axis];
  int64_t steps = 0;
  int64_t rises = 0;
  for (int64_t at = 0; at < tensor.size(); ++at) {
    if (values[at] != std::floor(values[at])) return false;
    if (at / stride % size == 0) continue;
    ++steps;
    rises += values[at] == values[at - stride] + 1 ? 1 : 0;
  }
  return size > 2 && 2 * rises > steps;
}

Sample resized(const Sample& sample, const std::vector<Dims>& shapes) {
  std::map<int64_t, int64_t> grown;
  for (size_t index = 0; index < shapes.size(); ++index) {
    for (size_t axis = 1; axis < shapes[index].size(); ++axis) {
      const int64_t size = sample.inputs[index].shape()[axis];
      if (size > 1 && shapes[index][axis] > size) grown.emplace(size, shapes[index][axis]);
    }
  }
  Sample result{sample.name, {}};
  for (size_t index = 0; index < shapes.size(); ++index)
    result.inputs.push_back(with_lengths_grown(continued(sample.inputs[index], shapes[index]), grown));
  return result;
}

Sample doubled(const Sample& sample, const std::vector<InputAxis>& axes) {
  std::vector<Dims> shapes = shapes_of(sample.inputs);
  for (const auto& [input, axis] : axes) shapes[input][axis] *= 2;
  return resized(sample, shapes);
}

Sample stretched(const Sample& sample, const std::vector<Port>& inputs, const std::string& shapes) {
  const std::vector<Dims> wanted = resolve_shapes(inputs, shapes, shapes_of(sample.inputs));
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (sample.inputs[index].size() == 0 && element_count(wanted[index]) > 0) {
      throw InputError("the input '{}' is empty in '{}', so it cannot be repeated; add a sample of the largest shape",
                       inputs[index].name, sample.name);
    }
  }
  return {sample.name + " at the largest shape", resized(sample, wanted).inputs};
}

std::vector<Sample> larger_samples(const Sample& sample, const std::vector<Port>& inputs, bool all_at_once) {
  std::vector<std::vector<InputAxis>> ways(2);  // all but the first axes, and all
  for (const auto& [name, places] : dynamic_axes(inputs)) {
    const bool leads = std::ranges::all_of(places, [](const InputAxis& place) { return place.axis == 0; });
    const bool is_batch = leads && std::ranges::all_of(places, [&](const InputAxis& place) {
                            return sample.inputs[place.input].shape()[0] == 1;
                          });
    if (is_batch) continue;
    for (size_t way = leads ? 1 : 0; way < 2 && all_at_once; ++way)
      ways[way].insert(ways[way].end(), places.begin(), places.end());
    ways.insert(leads ? ways.end() : ways.begin() + 2, places);
  }
  std::vector<Sample> samples;
  std::set<std::vector<Dims>> shapes = {shapes_of(sample.inputs)};
  for (const std::vector<InputAxis>& axes : ways) {
    Sample larger = doubled(sample, axes);
    if (shapes.insert(shapes_of(larger.inputs)).second) samples.push_back(std::move(larger));
  }
  return samples;
}

}  // namespace halfwise
