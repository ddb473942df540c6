// What a model's tensors are at several input shapes, found by lowering it without data.
#pragma once

#include <deque>

#include "graph/graph.h"
#include "ops/lowering.h"
#include "rewrite/tensor_ranges.h"
#include "runtime/devices.h"

namespace halfwise {

/// Some elements of a value, by their row-major positions, and the factor that they have on the way to where they
/// were traced from.
struct Elements {
  Value value;
  Dims positions;
  double scale = 1;
};

/// The model at one set of input shapes, as far as the first node whose shapes depend on the data.
class ShapeProbe {
 public:
  ShapeProbe(const Model& model, const Types& types, const std::vector<Dims>& shapes, const Devices& devices);

  /// How many nodes of the main graph were lowered.
  [[nodiscard]] size_t reach() const { return reach_; }
  /// Nothing for a tensor beyond the reach.
  [[nodiscard]] Value value(const std::string& tensor) const;
  /// Empty for a value inside a node.
  [[nodiscard]] std::string name(Value value) const;
  /// The node that computes the value; null for an input or a weight.
  [[nodiscard]] const Node* node(Value value) const;

  /// The same elements in each value before them, through views and products with a number. It starts with `from`.
  [[nodiscard]] std::vector<Elements> trace(Elements from) const;

 private:
  std::unique_ptr<Builder> builder_;
  std::unordered_map<std::string, Value> values_;
  std::unordered_map<ValueId, std::string> names_;
  std::unordered_map<ValueId, const Node*> nodes_;
  std::unordered_set<ValueId> opaque_;  // results that a trace must not pass
  size_t reach_ = 0;
};

/// One size on each probe.
using Sizes = std::vector<int64_t>;

inline bool is_fixed(const Sizes& sizes) { return std::ranges::count(sizes, sizes[0]) == std::ssize(sizes); }

/// Probes at a sample's shapes, and with each dynamic axis changed in turn, as far as the model accepts that.
/// What holds on all of them is taken to hold for any shape. They are made when first asked for.
class ShapeProbes {
 public:
  ShapeProbes(Model model, const Ranges& ranges, const Devices& devices);

  [[nodiscard]] const std::deque<ShapeProbe>& all();
  [[nodiscard]] bool has(const std::string& tensor);
  /// The sizes of each axis. Nothing unless every probe has the tensor, with one rank.
  [[nodiscard]] std::optional<std::vector<Sizes>> axes(const std::string& tensor);

  /// Likewise, each element of a vector that follows from shapes, and has one length on every probe.
  [[nodiscard]] std::vector<Sizes> elements(const std::string& tensor);

 private:
  /// Axes that change together, as (input, axis).
  using Group = std::vector<std::pair<size_t, size_t>>;

  [[nodiscard]] std::vector<Group> dynamic_groups(bool by_name) const;
  bool try_sizes(const Group& group, int64_t times, int64_t plus);
  bool vary(const Group& group);

  Model model_;
  Types types_;
  const Devices& devices_;
  std::vector<Dims> shapes_;  // of the last probe
  std::deque<ShapeProbe> probes_;
};

Value operand(Value value, size_t index);
inline bool is_static(Value value) { return value.builder().is_static(value); }
/// The elements of a value that follows from constants and shapes.
Tensor static_elements(Value value);
/// The number that a value has everywhere, if it is one that is broadcast.
std::optional<double> static_number(Value value);
/// Whether two values come from the same values by the same few views and elementwise steps.
bool is_same_computation(Value left, Value right);

}  // namespace halfwise
