// Recognises an operator that an exporter split into small ones.
//
// Exporters spell each in many ways, so none is listed. Any run of small nodes from one tensor to another is a
// candidate, and it is run beside the standard operator on test values.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "rewrite/repair/graph_editor.h"

namespace halfwise {
namespace {

struct Form {
  enum class Family : uint8_t { kActivation, kNorm, kSoftmax };
  const char* op;
  int64_t since;
  Family family;
  const char* marks;  // the operators of which a spelling has at least one
  const char* parts;  // and those that it may have besides
  const char* approximate = nullptr;
};

using enum Form::Family;
constexpr const char* kNormParts = "Add Sub Mul Div Pow Reciprocal Sqrt Neg Max Relu";
constexpr const char* kSoftmaxParts = "Sub Mul Div Reciprocal Exp ReduceMax ReduceSum Softmax";
constexpr std::array<Form, 8> kForms = {{
    {"Gelu", 20, kActivation, "Erf", "Add Mul Div"},
    {"Gelu", 20, kActivation, "Tanh", "Add Mul Div Pow", "tanh"},
    {"HardSwish", 14, kActivation, "Clip HardSigmoid", "Add Mul Div Relu"},
    {"Softplus", 1, kActivation, "Log", "Add Exp"},
    {"LayerNormalization", 17, kNorm, "ReduceMean ReduceSum", kNormParts},
    {"RMSNormalization", 23, kNorm, "ReduceMean ReduceSum", kNormParts},
    {"Softmax", 11, kSoftmax, "Exp", kSoftmaxParts},
    {"LogSoftmax", 11, kSoftmax, "Log", kSoftmaxParts},
}};

bool lists(const char* words, const Node& node) {
  return (" " + std::string(words) + " ").find(" " + node.op + " ") != std::string::npos;
}

/// Nodes that compute one tensor from one other and from weights, with nothing else reading what lies between.
struct Region {
  std::string input;
  std::vector<Node> nodes;
};

/// The regions that end at `last` and could spell `form`, smallest first.
std::vector<Region> regions_ending_at(const Editor& editor, const Node& last, const Form& form) {
  constexpr size_t kMostNodes = 16;
  const auto fits = [&](const Node* node) {
    return node != nullptr && (lists(form.marks, *node) || lists(form.parts, *node));
  };
  std::vector<Region> regions;
  std::vector<const Node*> inside;
  std::set<std::string> border;
  for (const Node* next = fits(&last) ? &last : nullptr; next != nullptr && inside.size() < kMostNodes;) {
    inside.insert(inside.begin(), next);
    border.erase(next->id());
    std::ranges::copy_if(next->inputs, std::inserter(border, border.end()),
                         [&](const std::string& input) { return !input.empty() && editor.constant(input) == nullptr; });
    const bool marked = std::ranges::any_of(inside, [&](const Node* node) { return lists(form.marks, *node); });
    if (border.size() == 1 && inside.size() > 1 && marked && editor.range(*border.begin()).is_fp32) {
      Region& region = regions.emplace_back(Region{*border.begin(), {}});
      for (const Node* node : inside) region.nodes.push_back(*node);
    }
    const auto enclosed = std::ranges::find_if(border, [&](const std::string& tensor) {
      return fits(editor.writer(tensor)) && !editor.escapes(tensor) &&
             std::ranges::all_of(editor.readers(tensor),
                                 [&](const Node* reader) { return std::ranges::count(inside, reader) > 0; });
    });
    next = enclosed == border.end() ? nullptr : editor.writer(*enclosed);
  }
  return regions;
}

/// The axes that every reduction of the region works along and keeps; empty if they do not agree.
Dims reduced_axes(const Editor& editor, const Region& region, int64_t rank) {
  std::set<Dims> all;
  for (const Node& node : region.nodes) {
    Dims axes = node.get<Dims>("axes", {});
    if (node.is("Softmax")) {
      axes = {node.get<int64_t>("axis", editor.context().opset < 13 ? 1 : -1)};
    } else if (!node.op.starts_with("Reduce")) {
      continue;
    } else if (node.inputs.size() > 1 && editor.constant(node.inputs[1]) != nullptr) {
      axes = editor.constant(node.inputs[1])->to_ints();
    }
    if (node.get<int64_t>("keepdims", 1) == 0) return {};
    for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
    std::ranges::sort(axes);
    all.insert(axes);
  }
  return all.size() == 1 ? *all.begin() : Dims{};
}

/// The standard node that a region may equal, the weights that it needs, and values to test it on.
struct Guess {
  Node node;
  std::vector<NamedTensor> weights;
  std::vector<Tensor> probes;
};

/// Uneven values around `centre`.
Tensor wave(const Dims& shape, double centre, double size) {
  std::vector<float> values(element_count(shape));
  for (size_t at = 0; at < values.size(); ++at)
    values[at] = static_cast<float>(centre + size * std::sin(1 + 2.4 * static_cast<double>(at)));
  return Tensor::of_floats(values, shape);
}

bool guess_activation(const Editor& editor, const Region& region, Dims shape, Guess& guess) {
  for (const Node& node : region.nodes) {
    for (const std::string& input : node.inputs) {
      if (editor.constant(input) != nullptr && editor.constant(input)->size() != 1) return false;
    }
  }
  std::vector<float> values;
  for (int step = -64; step <= 64; ++step) values.push_back(static_cast<float>(step) / 8);
  // A Clip far out must show too. Softplus is fused because it overflows out there.
  for (int power = 4; power < 40 && !guess.node.is("Softplus"); power += 2)
    values.insert(values.end(), {std::ldexp(1.0F, power), std::ldexp(-1.0F, power)});
  shape.assign(shape.size(), 1);
  shape.back() = std::ssize(values);
  guess.probes = {Tensor::of_floats(values, shape)};
  return true;
}

/// The scale has one value for each element that is normalized, which shows that their number is fixed.
bool guess_norm(const Editor& editor, const Region& region, Dims shape, Guess& guess) {
  const Dims axes = reduced_axes(editor, region, rank_of(shape));
  if (axes.empty() || axes != sequence(axes[0], rank_of(shape))) return false;
  const Dims normalized(shape.begin() + axes[0], shape.end());
  std::optional<Tensor> scale;
  std::optional<Tensor> bias;
  double epsilon = 0;
  for (const Node& node : region.nodes) {
    for (const std::string& input : node.inputs) {
      const Tensor* weight = editor.constant(input);
      if (weight == nullptr || weight->dtype() != DType::kF32) continue;
      if (weight->size() == 1 && node.is("Add")) epsilon = weight->elements<float>()[0];
      if (weight->size() == 1) continue;
      if (weight->size() != element_count(normalized)) return false;
      (node.is("Mul") ? scale : bias) = weight->reshaped(normalized);
    }
  }
  if (!scale || epsilon <= 0 || (bias && guess.node.is("RMSNormalization"))) return false;
  guess.node.attributes = {{"axis", axes[0] - rank_of(shape)}, {"epsilon", static_cast<float>(epsilon)}};
  guess.weights = {{guess.node.id() + "_scale", *scale}};
  if (bias) guess.weights.push_back({guess.node.id() + "_bias", *bias});
  std::fill(shape.begin(), shape.begin() + axes[0], 1);
  for (const double size : {std::sqrt(epsilon), 1.0, 1e4}) guess.probes.push_back(wave(shape, size / 2, size));
  return true;
}

bool guess_softmax(const Editor& editor, const Region& region, Dims shape, Guess& guess) {
  const Dims axes = reduced_axes(editor, region, rank_of(shape));
  const bool last = axes == Dims{rank_of(shape) - 1};
  if (axes.size() != 1 || (!last && editor.context().opset < 13)) return false;
  guess.node.attributes = {{"axis", last ? int64_t{-1} : axes[0]}};
  shape.assign(shape.size(), 1);
  shape[axes[0]] = 7;
  guess.probes = {wave(shape, 1, 3), wave(shape, -20, 10)};
  return true;
}

bool agrees(const Tensor& got, const Tensor& wanted) {
  if (got.shape() != wanted.shape()) return false;
  return std::ranges::equal(got.to_doubles(), wanted.to_doubles(),
                            [](double a, double b) { return std::abs(a - b) <= 1e-5 * (1 + std::abs(b)); });
}

std::optional<Guess> recognise(const Editor& editor, const Region& region, const Form& form) {
  const Dims shape = editor.range(region.input).shape;
  Guess guess{{form.op, {region.input}, region.nodes.back().outputs}, {}, {}};
  if (form.approximate != nullptr) guess.node.attributes["approximate"] = std::string(form.approximate);
  constexpr std::array kGuessers = {guess_activation, guess_norm, guess_softmax};
  try {
    if (shape.empty() || !kGuessers[static_cast<size_t>(form.family)](editor, region, shape, guess))
      return std::nullopt;
    Node standard = guess.node;
    for (const NamedTensor& weight : guess.weights) standard.inputs.push_back(weight.name);
    for (const Tensor& probe : guess.probes) {
      std::vector<NamedTensor> inputs = {{region.input, probe}};
      const Tensor got = editor.evaluate(region.nodes, editor.context().opset, inputs)[0];
      inputs.insert(inputs.end(), guess.weights.begin(), guess.weights.end());
      if (!agrees(got, editor.evaluate({standard}, std::max<int64_t>(form.since, 13), inputs)[0])) return std::nullopt;
    }
  } catch (const InputError&) {
    return std::nullopt;  // its weights fit only other shapes
  }
  return guess;
}

/// Whether the target takes the operator apart again, into the very steps that overflow.
bool is_undone(const Form& form, const Target& target) {
  const KernelStyles* styles = target.styles();
  return styles != nullptr && styles->by_operator.contains(form.op) && styles->by_operator.at(form.op).literal;
}

bool fuse(Editor& editor, Node& last, const Form& form) {
  EditContext& context = editor.context();
  for (const Region& region : regions_ending_at(editor, last, form)) {
    const bool overflows =
        std::ranges::any_of(region.nodes, [&](const Node& node) { return editor.overflows(node.id()); });
    if (!overflows && !context.options.digits) continue;
    const std::optional<Guess> guess = recognise(editor, region, form);
    if (!guess ||
        !editor.decide({Repair::Kind::kFuse, last.id(), 0, form.op}, !is_undone(form, context.options.target)))
      continue;
    std::vector<std::string> inputs = guess->node.inputs;
    for (const auto& [name, tensor] : guess->weights) inputs.push_back(editor.add_weight(name, tensor));
    editor.replace(last, {form.op, inputs, {}, guess->node.attributes});
    context.needed_opset = std::max(context.needed_opset, form.since);
    return true;
  }
  return false;
}

}  // namespace

std::optional<Spelled> spelled_as(const Editor& editor, const Node& last, std::string_view op) {
  if (last.is(op)) {
    Spelled whole{{last.op, {last.inputs[0]}, last.outputs, last.attributes}, {}};
    for (const std::string& input : std::span(last.inputs).subspan(1)) {
      if (input.empty()) continue;
      if (editor.constant(input) == nullptr) return std::nullopt;
      whole.weights.push_back({input, *editor.constant(input)});
    }
    return whole;
  }
  for (const Form& form : kForms) {
    if (form.op != op) continue;
    for (const Region& region : regions_ending_at(editor, last, form)) {
      const std::optional<Guess> guess = recognise(editor, region, form);
      if (!guess) continue;
      Spelled spelled{guess->node, guess->weights, 0};
      for (const Node& node : region.nodes) spelled.reads += std::ranges::count(node.inputs, region.input);
      return spelled;
    }
  }
  return std::nullopt;
}

void fuse_operators(Editor& editor) {
  const EditContext& context = editor.context();
  const std::vector<Node*> nodes = editor.nodes();
  // From the end, so that a norm is found with its bias.
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (const Form& form : kForms) {
      const bool exists =
          form.since <= std::max(context.opset, context.options.newest_opset) &&
          context.options.target.has_kernel("", form.op, std::max(context.opset, form.since), DType::kF32);
      if (exists && editor.is_open(**node) && fuse(editor, **node, form)) break;
    }
  }
}

}  // namespace halfwise
