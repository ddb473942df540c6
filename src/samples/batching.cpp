#include "samples/batching.h"

#include <fmt/format.h>

#include <set>

#include "base/error.h"

namespace halfwise {
namespace {

/// An array as `count` samples of `shape`.
struct Batching {
  Dims shape;
  int64_t count = 1;
};

bool is_batch(const Axis& axis) {
  std::string name = axis.name;
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name == "n" || name == "b" || name.find("batch") != std::string::npos;
}

/// With an axis of 1 put in. Where it could go in several places, the axes' names decide.
std::optional<Batching> with_batch_axis(const Dims& shape, const Port& input, const std::string& source) {
  std::set<Dims> possible;
  std::set<Dims> named;
  for (int64_t axis = 0; axis <= rank_of(shape); ++axis) {
    Dims batched = shape;
    batched.insert(batched.begin() + axis, 1);
    if (!fits(batched, input)) continue;
    possible.insert(batched);
    if (input.shape && is_batch((*input.shape)[axis])) named.insert(batched);
  }
  if (possible.empty()) return std::nullopt;
  if (possible.size() == 1 || named.size() == 1) return Batching{*(named.size() == 1 ? named : possible).begin()};
  throw InputError(
      "input '{}' in '{}' has shape {}, and the model takes {}, so it could mean {} or {}; save it with all its axes",
      input.name, source, to_string(shape), input.shape_text(), to_string(*possible.begin()),
      to_string(*possible.rbegin()));
}

std::optional<Batching> batching_of(const Dims& shape, const Port& input, const std::string& source) {
  if (!input.shape || fits(shape, input)) return Batching{shape};
  if (shape.size() < input.shape->size()) return with_batch_axis(shape, input, source);
  if (element_count(shape) == 0) return std::nullopt;
  Dims one(shape.begin() + 1, shape.end());
  if (fits(one, input)) return Batching{one, shape[0]};
  const int64_t batch = input.shape->empty() ? 0 : input.shape->front().size.value_or(0);
  one.insert(one.begin(), batch);
  if (batch > 0 && shape[0] % batch == 0 && fits(one, input)) return Batching{one, shape[0] / batch};
  return std::nullopt;
}

}  // namespace

bool fits(const Dims& shape, const Port& input) {
  return !input.shape || std::ranges::equal(shape, *input.shape, [](int64_t size, const Axis& axis) {
    return axis.size.value_or(size) == size;
  });
}

std::vector<std::vector<Tensor>> read_as_samples(const std::vector<Tensor>& arrays, const std::vector<Port>& inputs,
                                                 const std::string& source) {
  std::vector<Batching> batchings;
  for (size_t index = 0; index < arrays.size(); ++index) {
    const std::optional<Batching> batching = batching_of(arrays[index].shape(), inputs[index], source);
    if (!batching) return {arrays};
    batchings.push_back(*batching);
    if (batching->count == batchings[0].count) continue;
    throw InputError(
        "'{}' has {} samples' worth of '{}' and {} of '{}', so it is unclear which go together; save each sample in a "
        "file of its own",
        source, batchings[0].count, inputs[0].name, batching->count, inputs[index].name);
  }
  std::vector<std::vector<Tensor>> samples(batchings.empty() ? 1 : batchings[0].count);
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    for (size_t index = 0; index < arrays.size(); ++index) {
      const Tensor& all = arrays[index];
      if (samples.size() == 1) {
        samples[0].push_back(all.reshaped(batchings[index].shape));
        continue;
      }
      const Tensor& own = samples[sample].emplace_back(all.dtype(), batchings[index].shape);
      std::copy_n(all.bytes() + sample * own.byte_size(), own.byte_size(), own.bytes());
    }
  }
  return samples;
}

}  // namespace halfwise
