#include "rewrite/fused/shape_probes.h"

#include "base/error.h"
#include "ops/foreign.h"

namespace halfwise {
namespace {

/// At some shapes any node may do nothing, as a Concat with an empty cache does. So a trace passes only these.
bool is_traceable(const Visit& visit) {
  if (visit.node->is("Slice")) return visit.inputs[0].shape() != visit.outputs[0].shape();
  return visit.node->is_any({"Cast", "Div", "Dropout", "Einsum", "Expand", "Flatten", "Gather", "Gemm", "Identity",
                             "MatMul", "Mul", "Reshape", "Split", "Squeeze", "Transpose", "Unsqueeze"});
}

/// The position in a view's operand of an element of the view.
int64_t position_in_operand(Value view, int64_t position) {
  const Dims& shape = operand(view, 0).shape();
  Dims index = unravel(position, view.shape());
  if (const auto* transposed = view.instruction().as<prim::Transpose>())
    index = permuted(index, inverse_permutation(transposed->order));
  const auto* sliced = view.instruction().as<prim::Slice>();
  position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t along = index[index.size() - shape.size() + axis];
    if (sliced != nullptr) along = sliced->starts[axis] + along * sliced->steps[axis];
    position = position * shape[axis] + (shape[axis] == 1 ? 0 : along);
  }
  return position;
}

std::optional<Elements> step_back(Elements elements) {
  const Value value = elements.value;
  const Instruction& instruction = value.instruction();
  if (instruction.is_view() && instruction.as<prim::Window>() == nullptr) {
    for (int64_t& position : elements.positions)
      position = instruction.as<prim::Reshape>() != nullptr ? position : position_in_operand(value, position);
    elements.value = operand(value, 0);
    return elements;
  }
  const auto* step = instruction.as<prim::Elementwise>();
  if (step == nullptr || (step->op != Scalar::kMul && step->op != Scalar::kDiv)) return std::nullopt;
  for (const size_t side : {1, 0}) {
    const std::optional<double> number = static_number(operand(value, side));
    if (!number || (side == 0 && step->op == Scalar::kDiv)) continue;
    elements.scale *= step->op == Scalar::kMul ? *number : 1 / *number;
    elements.value = operand(value, 1 - side);
    return elements;
  }
  return std::nullopt;
}

template <class P, class Same>
bool both_are(const Instruction& left, const Instruction& right, Same same) {
  return left.as<P>() != nullptr && right.as<P>() != nullptr && same(*left.as<P>(), *right.as<P>());
}

bool is_same_step(const Instruction& left, const Instruction& right) {
  const auto always = [](const auto&, const auto&) { return true; };
  return left.shape == right.shape && left.dtype == right.dtype &&
         (both_are<prim::Reshape>(left, right, always) || both_are<prim::Broadcast>(left, right, always) ||
          both_are<prim::Elementwise>(left, right, [](auto& a, auto& b) { return a.op == b.op; }) ||
          both_are<prim::Transpose>(left, right, [](auto& a, auto& b) { return a.order == b.order; }) ||
          both_are<prim::Slice>(left, right,
                                [](auto& a, auto& b) { return a.starts == b.starts && a.steps == b.steps; }) ||
          both_are<prim::Constant>(left, right, [](auto& a, auto& b) { return a.tensor.identical(b.tensor); }));
}

bool is_same_within(Value left, Value right, int depth) {
  if (left.id() == right.id()) return true;
  if (depth == 0 || !is_same_step(left.instruction(), right.instruction())) return false;
  for (size_t index = 0; index < left.instruction().args.size(); ++index) {
    if (!is_same_within(operand(left, index), operand(right, index), depth - 1)) return false;
  }
  return true;
}

}  // namespace

Value operand(Value value, size_t index) { return {&value.builder(), value.instruction().args[index]}; }

Tensor static_elements(Value value) {
  if (const auto* constant = value.instruction().as<prim::Constant>()) return constant->tensor;
  // The builder turns what it computes into a constant. Asking for a view keeps the way that the value came about.
  return value.builder().known(value.builder().emit(prim::Reshape{}, {value}, value.dtype(), value.shape()));
}

std::optional<double> static_number(Value value) {
  while (value.size() > 1 && value.instruction().is_view()) value = operand(value, 0);
  if (value.size() != 1 || !is_static(value)) return std::nullopt;
  return static_elements(value).to_doubles()[0];
}

bool is_same_computation(Value left, Value right) {
  constexpr int kDeepest = 20;
  return is_same_within(left, right, kDeepest);
}

ShapeProbe::ShapeProbe(const Model& model, const Types& types, const std::vector<Dims>& shapes,
                       const Devices& devices) {
  std::vector<Tensor> inputs;
  inputs.reserve(shapes.size());
  for (size_t index = 0; index < shapes.size(); ++index)
    inputs.emplace_back(model.graph.inputs[index].dtype, shapes[index], nullptr);
  builder_ = devices.builder(inputs, devices.cpu());
  builder_->forbid_guards();
  Lowering lowering(model, types, *builder_, {});
  lowering.separate_reads();  // so that no two computed tensors are one value
  try {
    lowering.lower_model();
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the reach tells how far it came
  }
  const auto define = [&](const std::string& tensor, Value value) {
    if (!value) return;
    values_[tensor] = value;
    names_.emplace(value.id(), tensor);
  };
  for (size_t index = 0; index < shapes.size(); ++index)
    define(model.graph.inputs[index].name, builder_->inputs()[index]);
  for (const Visit& visit : lowering.visits()) {
    if (visit.node != &model.graph.nodes[reach_]) continue;  // it is in a subgraph
    if (is_foreign(*visit.node, model.opset())) break;
    ++reach_;
    for (ValueId id = visit.begin; id < visit.end; ++id) nodes_[id] = visit.node;
    for (size_t index = 0; index < visit.inputs.size(); ++index) {
      if (visit.inputs[index]) values_.emplace(visit.node->inputs[index], visit.inputs[index]);  // a weight
    }
    for (size_t index = 0; index < visit.outputs.size(); ++index) {
      define(visit.node->outputs[index], visit.outputs[index]);
      if (visit.outputs[index] && !is_traceable(visit)) opaque_.insert(visit.outputs[index].id());
    }
  }
}

Value ShapeProbe::value(const std::string& tensor) const {
  const auto found = values_.find(tensor);
  return found == values_.end() ? Value() : found->second;
}

std::string ShapeProbe::name(Value value) const {
  const auto found = names_.find(value.id());
  return found == names_.end() ? "" : found->second;
}

const Node* ShapeProbe::node(Value value) const {
  const auto found = nodes_.find(value.id());
  return found == nodes_.end() ? nullptr : found->second;
}

std::vector<Elements> ShapeProbe::trace(Elements from) const {
  std::vector<Elements> path = {std::move(from)};
  while (!opaque_.contains(path.back().value.id())) {
    std::optional<Elements> earlier = step_back(path.back());
    if (!earlier) break;
    path.push_back(std::move(*earlier));
  }
  return path;
}

ShapeProbes::ShapeProbes(Model model, const Ranges& ranges, const Devices& devices)
    : model_(std::move(model)), types_(infer_types(model_)), devices_(devices) {
  for (const Port& input : model_.graph.inputs) shapes_.push_back(ranges.at(input.name).shape);
}

/// Exporters often give equal axes different names, so they are also grouped by their sizes, with batches apart.
std::vector<ShapeProbes::Group> ShapeProbes::dynamic_groups(bool by_name) const {
  std::map<std::string, Group> groups;
  for (size_t input = 0; input < shapes_.size(); ++input) {
    const auto& declared = model_.graph.inputs[input].shape;
    for (size_t axis = 0; axis < shapes_[input].size(); ++axis) {
      const Axis known = declared && axis < declared->size() ? (*declared)[axis] : Axis();
      if (known.size) continue;
      const std::string name = known.name.empty() ? fmt::format("{} {}", input, axis) : known.name;
      groups[by_name ? name : fmt::format("{} {}", axis > 0, shapes_[input][axis])].emplace_back(input, axis);
    }
  }
  std::vector<Group> result;
  result.reserve(groups.size());
  for (auto& [key, group] : groups) result.push_back(std::move(group));
  return result;
}

bool ShapeProbes::try_sizes(const Group& group, int64_t times, int64_t plus) {
  std::vector<Dims> shapes = shapes_;
  for (const auto& [input, axis] : group) {
    shapes[input][axis] = shapes[input][axis] * times + plus;
    if (shapes[input][axis] < 2) return false;  // an axis of 1 would be broadcast
  }
  if (probes_.emplace_back(model_, types_, shapes, devices_).reach() < probes_.front().reach()) {
    probes_.pop_back();
    return false;
  }
  shapes_ = std::move(shapes);
  return true;
}

/// By a little, which breaks any proportion, and by a lot, which shows behind a stride. A length may be at its limit,
/// and an image may need to stay a multiple of its patches.
bool ShapeProbes::vary(const Group& group) {
  const bool a_little = try_sizes(group, 1, 2 + std::ssize(probes_) / 2) || try_sizes(group, 1, -1);
  const auto [input, axis] = group[0];
  const bool a_lot =
      try_sizes(group, 2, 0) || try_sizes(group, 1, -shapes_[input][axis] / 2) || try_sizes(group, 1, -32);
  return a_little || a_lot;
}

const std::deque<ShapeProbe>& ShapeProbes::all() {
  if (!probes_.empty()) return probes_;
  probes_.emplace_back(model_, types_, shapes_, devices_);
  const std::vector<Group> by_size = dynamic_groups(false);
  std::vector<Group> stuck;
  for (const Group& group : by_size) {
    if (!vary(group)) stuck.push_back(group);
  }
  // Some change only with another, as a mask's length does with that of a cache.
  for (size_t first = 0; first < stuck.size(); ++first) {
    for (size_t second = 0; second < first; ++second) {
      Group both = stuck[first];
      both.insert(both.end(), stuck[second].begin(), stuck[second].end());
      try_sizes(both, 1, 3);
    }
  }
  constexpr size_t kMostNames = 12;  // more are the axes of one cache for each layer
  const std::vector<Group> by_name = dynamic_groups(true);
  for (const Group& group : by_name) {
    if (by_name.size() <= kMostNames && std::ranges::count(by_size, group) == 0) vary(group);
  }
  return probes_;
}

bool ShapeProbes::has(const std::string& tensor) {
  return std::ranges::all_of(all(), [&](const ShapeProbe& probe) { return static_cast<bool>(probe.value(tensor)); });
}

std::vector<Sizes> ShapeProbes::elements(const std::string& tensor) {
  std::vector<Sizes> result(all().front().value(tensor).size());
  for (const ShapeProbe& probe : all()) {
    const Dims numbers = static_elements(probe.value(tensor)).to_ints();
    for (size_t place = 0; place < result.size(); ++place)
      result[place].push_back(place < numbers.size() ? numbers[place] : -1);
  }
  return result;
}

std::optional<std::vector<Sizes>> ShapeProbes::axes(const std::string& tensor) {
  if (!has(tensor)) return std::nullopt;
  std::vector<Sizes> result(all().front().value(tensor).rank());
  for (const ShapeProbe& probe : all()) {
    const Dims& shape = probe.value(tensor).shape();
    if (shape.size() != result.size()) return std::nullopt;
    for (size_t axis = 0; axis < shape.size(); ++axis) result[axis].push_back(shape[axis]);
  }
  return result;
}

}  // namespace halfwise
