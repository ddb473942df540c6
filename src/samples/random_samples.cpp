#include "samples/random_samples.h"

#include <charconv>
#include <cmath>
#include <random>

#include "base/error.h"
#include "base/text.h"
#include "graph/index.h"
#include "tensor/low_bit_types.h"

namespace halfwise {
namespace {

/// An integer input takes both ends.
struct ValueRange {
  double low;
  double high;
};

std::pair<std::string, ValueRange> parse_range(const std::string& entry) {
  const auto malformed = [&] {
    return InputError("--val-range '{}' is not a range; write it as in [0,1] or image:[0,255]", entry);
  };
  const size_t open = entry.rfind('[');
  if (open == std::string::npos || !entry.ends_with(']') || (open > 0 && entry[open - 1] != ':')) throw malformed();
  std::vector<double> ends;
  for (std::string text : split(entry.substr(open + 1, entry.size() - open - 2), ',')) {
    std::erase(text, ' ');
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), ends.emplace_back());
    if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(ends.back())) throw malformed();
  }
  if (ends.size() != 2 || ends[0] > ends[1]) throw malformed();
  return {entry.substr(0, open == 0 ? 0 : open - 1), {ends[0], ends[1]}};
}

/// The rows of the smallest table that the tensor's values look up, if they look up any.
std::optional<int64_t> rows_looked_up(const GraphIndex& index, const std::string& tensor) {
  std::optional<int64_t> fewest;
  std::vector<std::string> copies = {tensor};
  std::unordered_set<std::string> seen;
  for (size_t next = 0; next < copies.size(); ++next) {  // NOLINT(modernize-loop-convert): the loop appends
    for (const GraphIndex::Read& read : index.reads(copies[next])) {
      const Node& node = *read.node;
      const Weight* table = node.is("Gather") && read.index == 1 ? index.weight(node.inputs[0]) : nullptr;
      if (table != nullptr && !table->tensor.shape().empty()) {
        const Dims& shape = table->tensor.shape();
        const int64_t rows = shape[static_cast<size_t>(node.get<int64_t>("axis", 0) + rank_of(shape)) % shape.size()];
        fewest = std::min(fewest.value_or(rows), rows);
      }
      const bool moves = node.is("Concat") ||
                         (read.index == 0 && node.is_any({"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape",
                                                          "Slice", "Squeeze", "Transpose", "Unsqueeze"}));
      if (moves && seen.insert(node.id()).second) copies.push_back(node.id());
    }
  }
  return fewest;
}

ValueRange usual_range(const GraphIndex& index, const Port& input) {
  if (const std::optional<int64_t> rows = rows_looked_up(index, input.name))
    return {0, static_cast<double>(std::max<int64_t>(*rows - 1, 0))};
  if (input.name.find("mask") != std::string::npos) return {1, 1};
  if (is_float(input.dtype)) return {0, 1};
  if (input.dtype == DType::kU8 || input.dtype == DType::kI8)
    return {range_of(input.dtype).first, range_of(input.dtype).second};
  return {1, 1};  // which serves as a mask, a length, a count and an index
}

std::vector<ValueRange> value_ranges(const Graph& graph, const std::vector<std::string>& entries) {
  const GraphIndex index(graph);
  std::vector<ValueRange> ranges;
  for (const Port& input : graph.inputs) ranges.push_back(usual_range(index, input));
  std::vector<bool> named(ranges.size(), false);
  for (const std::string& entry : entries) {
    const auto [name, range] = parse_range(entry);
    bool found = false;
    for (size_t place = 0; place < ranges.size(); ++place) {
      const Port& input = graph.inputs[place];
      if (name.empty() ? !is_float(input.dtype) : !matches(name, input.name)) continue;
      found = true;
      if (name.empty() && named[place]) continue;
      named[place] = !name.empty();
      ranges[place] = range;
    }
    if (!found)
      throw InputError("--val-range '{}' applies to no {}input; give an input's name, as `halfwise inspect` lists it",
                       entry, name.empty() ? "float " : "");
  }
  return ranges;
}

Tensor random_tensor(const Port& input, const Dims& shape, ValueRange range, std::mt19937& engine) {
  if (bits_of(input.dtype) == 0)
    throw InputError("the model's input '{}' is not a tensor of numbers, so halfwise cannot feed it", input.name);
  const bool whole = !is_float(input.dtype);
  const std::vector<double> ends = Tensor::of_doubles({range.low, range.high}, {2}).converted(input.dtype).to_doubles();
  if (whole ? ends != std::vector{range.low, range.high} : !std::isfinite(ends[1] - ends[0])) {
    throw InputError("the input '{}' is {}, which cannot hold {} and {}; change its --val-range", input.name,
                     name_of(input.dtype), range.low, range.high);
  }
  Tensor values(DType::kF64, shape);
  for (double& value : values.elements<double>()) {
    const double share = static_cast<double>(engine()) * 0x1p-32;
    value = range.low + (whole ? std::floor(share * (range.high - range.low + 1)) : share * (range.high - range.low));
  }
  return values.converted(input.dtype);
}

}  // namespace

std::vector<Sample> generate_samples(const Graph& graph, const std::vector<Dims>& shapes,
                                     const std::vector<std::string>& ranges, size_t count) {
  const std::vector<ValueRange> bounds = value_ranges(graph, ranges);
  std::vector<Sample> samples(count);
  for (size_t number = 0; number < count; ++number) {
    std::mt19937 engine(number);
    samples[number].name = fmt::format("generated-{}", number);
    for (size_t place = 0; place < shapes.size(); ++place)
      samples[number].inputs.push_back(random_tensor(graph.inputs[place], shapes[place], bounds[place], engine));
  }
  return samples;
}

}  // namespace halfwise
