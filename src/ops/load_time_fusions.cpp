#include "ops/load_time_fusions.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <optional>
#include <unordered_set>

#include "base/text.h"
#include "graph/index.h"
#include "ops/schema.h"
#include "tensor/rounding.h"

namespace halfwise {
namespace {

/// Each step is an operator and its inputs. Of those, "#2" is the result of step 2, a capital is any tensor, a small
/// letter is a weight, and a number is a weight of that one value. The inputs of Add and Mul may come in either order.
struct LoadTimePattern {
  std::string_view fusion;  // its name in a table
  std::string_view steps;
  std::string_view fused;  // likewise, one step
};

constexpr std::array<LoadTimePattern, 12> kLoadTimePatterns = {{
    {"layer-norm", "ReduceMean X,Sub X #0,Pow #1 2,ReduceMean #2,Add #3 e,Sqrt #4,Div #1 #5,Mul #6 g,Add #7 b",
     "LayerNormalization X g b"},
    {"rms-norm", "Pow X 2,ReduceMean #0,Add #1 e,Sqrt #2,Div X #3,Mul #4 g", "SimplifiedLayerNormalization X g"},
    {"gelu", "Div X 1.414,Erf #0,Add #1 1,Mul X #2,Mul #3 0.5", "com.microsoft.Gelu X"},
    {"gelu", "Div X 1.414,Erf #0,Add #1 1,Mul X 0.5,Mul #3 #2", "com.microsoft.Gelu X"},
    {"swish", "Sigmoid X,Mul X #0", "com.microsoft.QuickGelu X"},
    {"swish", "Mul X s,Sigmoid #0,Mul X #1", "com.microsoft.QuickGelu X"},
    {"matmul-scale", "MatMul X Y,Mul #0 s", "com.microsoft.FusedMatMul X Y"},
    {"matmul-scale", "MatMul X Y,Div #0 d", "com.microsoft.FusedMatMul X Y"},
    {"matmul-scale", "Mul X s,MatMul #0 Y", "com.microsoft.FusedMatMul X Y"},
    {"matmul-scale", "Div X d,MatMul #0 Y", "com.microsoft.FusedMatMul X Y"},
    {"matmul-scale", "Mul Y s,MatMul X #0", "com.microsoft.FusedMatMul X Y"},
    {"matmul-scale", "Div Y d,MatMul X #0", "com.microsoft.FusedMatMul X Y"},
}};

/// From the words of a pattern to the tensors that they stand for.
using Captures = std::map<std::string, std::string>;

/// What follows a Conv, for each of its filters: (y - mean) * scale + shift.
struct Affine {
  std::vector<float> mean;
  std::vector<float> scale;
  std::vector<float> shift;
};

float to_fp16(double value) { return round_to(kFp16, static_cast<float>(value)); }

std::vector<float> fp32_elements(const Tensor& tensor) {
  const Tensor wide = tensor.converted(DType::kF32);
  return {wide.elements<float>().begin(), wide.elements<float>().end()};
}

class LoadTimeFuser {
 public:
  LoadTimeFuser(const Graph& graph, const KernelStyles& table, bool folds)
      : index_(graph), table_(table), folds_(folds), names_(graph) {
    for_each_graph(graph, [this](const Graph& scope) {
      for (const Port& output : scope.outputs) outputs_.insert(output.name);
    });
  }

  /// What is replaced is left without readers.
  Graph fuse(const Graph& graph) {
    Graph result = graph;
    std::map<std::string, Node> convolutions;  // as they are by now, by their output
    for (Node& node : result.nodes) {
      rewrite_subgraphs(node, [this](const Graph& nested) { return fuse(nested); });
      const auto conv = node.inputs.empty() ? convolutions.end() : convolutions.find(node.inputs[0]);
      if (conv != convolutions.end()) fold(conv->second, node, result);
      if (folds_ && node.is("Conv")) convolutions.emplace(node.id(), node);
      for (const LoadTimePattern& pattern : kLoadTimePatterns) {
        if (table_.fusions.contains(pattern.fusion) && node.domain.empty()) replace(pattern, node);
      }
    }
    return result;
  }

  [[nodiscard]] bool changed() const { return !taken_.empty(); }

 private:
  using Steps = std::vector<std::vector<std::string>>;

  [[nodiscard]] const Tensor* weight(const std::string& name) const {
    if (const auto found = added_.find(name); found != added_.end()) return &found->second;
    return index_.weight(name) != nullptr ? &index_.weight(name)->tensor : nullptr;
  }

  [[nodiscard]] std::optional<double> scalar(const std::string& name) const {
    const Tensor* tensor = weight(name);
    if (tensor == nullptr || tensor->size() != 1 || tensor->shape().size() > 1) return std::nullopt;
    return tensor->to_doubles()[0];
  }

  bool binds(const Steps& steps, const std::string& word, const std::string& tensor, Captures& captures) const {
    if (std::isdigit(word[0]) != 0) return std::abs(scalar(tensor).value_or(NAN) / std::stod(word) - 1) < 1e-3;
    if (const auto [bound, added] = captures.emplace(word, tensor); !added) return bound->second == tensor;
    if (word[0] != '#')
      return std::isupper(word[0]) != 0 ||
             (weight(tensor) != nullptr && widened(weight(tensor)->dtype()) == DType::kF32);
    const Node* node = index_.writer(tensor);
    return node != nullptr && !taken_.contains(tensor) && matches(steps, std::stoul(word.substr(1)), *node, captures);
  }

  bool matches(const Steps& steps, size_t step, const Node& node, Captures& captures) const {
    const std::vector<std::string>& words = steps[step];
    const size_t count = words.size() - 1;
    if (!node.is(words[0]) || node.inputs.size() < count) return false;
    for (size_t turn = 0; turn < (node.is_any({"Add", "Mul"}) ? 2 : 1); ++turn) {
      Captures tried = captures;
      size_t bound = 0;
      while (bound < count && binds(steps, words[bound + 1], node.inputs[(bound + turn) % count], tried)) ++bound;
      if (bound < count) continue;
      captures = std::move(tried);
      return true;
    }
    return false;
  }

  /// The first of the axes, if they are the last ones, counted from the end, and are kept.
  [[nodiscard]] std::optional<int64_t> normalized_axis(const Node& mean) const {
    const Tensor* given = mean.inputs.size() > 1 ? weight(mean.inputs[1]) : nullptr;
    const Dims axes = given != nullptr ? given->to_ints() : mean.get<Dims>("axes", {});
    if (axes.empty() || axes != sequence(-rank_of(axes), 0) || mean.get<int64_t>("keepdims", 1) == 0)
      return std::nullopt;
    return axes[0];
  }

  /// Gives `fused` the attributes that the matched nodes imply. False if they do not agree, or others read them.
  bool complete(const Captures& captures, const Node& last, Node& fused) const {
    std::unordered_set<std::string> members = {last.id()};
    for (const auto& [word, tensor] : captures) {
      if (word[0] == '#') members.insert(tensor);
    }
    const auto is_member = [&](const GraphIndex::Read& read) { return members.contains(read.node->id()); };
    if (fused.op == "QuickGelu") fused.attributes["alpha"] = 1.0F;
    for (const auto& [word, tensor] : captures) {
      if (word == "e" || word == "s" || word == "d") {
        const std::optional<double> value = scalar(tensor);
        if (!value) return false;
        fused.attributes[word == "e" ? "epsilon" : "alpha"] = static_cast<float>(word == "d" ? 1 / *value : *value);
      }
      if (word[0] != '#') continue;
      if (outputs_.contains(tensor) || !std::ranges::all_of(index_.reads(tensor), is_member)) return false;
      if (!index_.writer(tensor)->is("ReduceMean")) continue;
      const std::optional<int64_t> axis = normalized_axis(*index_.writer(tensor));
      if (!axis || fused.get("axis", *axis) != *axis) return false;
      fused.attributes["axis"] = *axis;
    }
    return true;
  }

  void replace(const LoadTimePattern& pattern, Node& last) {
    const std::string_view last_step = pattern.steps.substr(pattern.steps.rfind(',') + 1);
    if (!last_step.starts_with(last.op + " ")) return;
    Steps steps;
    for (const std::string& step : split(pattern.steps, ',')) steps.push_back(split(step, ' '));
    Captures captures;
    if (!matches(steps, steps.size() - 1, last, captures)) return;
    const std::vector<std::string> words = split(pattern.fused, ' ');
    const size_t dot = words[0].rfind('.');
    Node fused{words[0].substr(dot + 1),
               {},
               last.outputs,
               {},
               last.name,
               words[0].substr(0, dot == std::string::npos ? 0 : dot)};
    for (size_t index = 1; index < words.size(); ++index) fused.inputs.push_back(captures.at(words[index]));
    if (!complete(captures, last, fused)) return;
    taken_.insert(last.id());
    last = std::move(fused);
  }

  /// Nothing unless it is an FP16 weight with a value for each filter, along the channels; or, for a Mul, a scalar.
  [[nodiscard]] std::vector<float> per_filter(const Node& node, size_t input, const Dims& filters) const {
    const Tensor* tensor = input < node.inputs.size() ? weight(node.inputs[input]) : nullptr;
    if (tensor == nullptr || tensor->dtype() != DType::kF16) return {};
    if (node.is("Mul") && tensor->shape().empty()) return std::vector(filters[0], fp32_elements(*tensor)[0]);
    const Dims& shape = tensor->shape();
    const int64_t channel_axis = node.is_any({"Add", "Mul"}) ? rank_of(shape) + 1 - rank_of(filters) : 0;
    const bool fits = tensor->size() == filters[0] && (channel_axis == 0 || channel_axis == 1) && !shape.empty() &&
                      shape[channel_axis] == filters[0];
    return fits ? fp32_elements(*tensor) : std::vector<float>();
  }

  [[nodiscard]] std::optional<Affine> affine_of(const Node& node, const Dims& filters) const {
    const std::vector<float> zeros(filters[0], 0);
    Affine affine;
    if (node.is("Mul") && table_.fusions.contains("conv-mul")) {
      affine = {zeros, per_filter(node, 1, filters), zeros};
    } else if (node.is("Add") && table_.fusions.contains("conv-add")) {
      affine = {zeros, std::vector<float>(filters[0], 1), per_filter(node, 1, filters)};
    } else if (node.is("BatchNormalization") && node.outputs.size() == 1 &&
               table_.fusions.contains("conv-batch-norm")) {
      affine = {per_filter(node, 3, filters), per_filter(node, 1, filters), per_filter(node, 2, filters)};
      const std::vector<float> variance = per_filter(node, 4, filters);
      affine.scale.resize(std::min(affine.scale.size(), variance.size()));
      for (size_t filter = 0; filter < affine.scale.size(); ++filter)
        affine.scale[filter] =
            to_fp16(affine.scale[filter] / to_fp16(std::sqrt(to_fp16(variance[filter] + node.get("epsilon", 1e-5F)))));
    }
    if (affine.mean.empty() || affine.scale.empty() || affine.shift.empty()) return std::nullopt;
    return affine;
  }

  /// Makes `next` the Conv that computes both.
  void fold(const Node& conv, Node& next, Graph& graph) {
    const Tensor* weights = weight(conv.inputs[1]);
    if (weights == nullptr || weights->dtype() != DType::kF16 || weights->shape().size() < 3 || weights->size() == 0 ||
        outputs_.contains(conv.id()) || index_.reads(conv.id()).size() != 1)
      return;
    const Dims shape = weights->shape();
    const bool has_bias = conv.inputs.size() > 2 && !conv.inputs[2].empty();
    std::vector<float> bias = has_bias ? per_filter(conv, 2, shape) : std::vector<float>(shape[0], 0);
    const std::optional<Affine> affine = affine_of(next, shape);
    if (!affine || bias.empty()) return;
    std::vector<float> values = fp32_elements(*weights);
    const size_t run = values.size() / bias.size();
    for (size_t at = 0; at < values.size(); ++at) values[at] *= affine->scale[at / run];
    for (size_t filter = 0; filter < bias.size(); ++filter)
      bias[filter] =
          to_fp16(to_fp16(bias[filter] - affine->mean[filter]) * affine->scale[filter]) + affine->shift[filter];
    const auto add_weight = [&](const std::vector<float>& elements, const Dims& sizes) {
      graph.weights.push_back(
          {names_.fresh(next.id() + "_folded"), Tensor::of_floats(elements, sizes).converted(DType::kF16)});
      return added_.emplace(graph.weights.back().name, graph.weights.back().tensor).first->first;
    };
    taken_.insert(next.id());
    next = {"Conv",
            {conv.inputs[0], add_weight(values, shape), add_weight(bias, {shape[0]})},
            next.outputs,
            conv.attributes,
            conv.name};
  }

  GraphIndex index_;
  const KernelStyles& table_;
  bool folds_;  // into convolutions
  NameSource names_;
  std::unordered_set<std::string> outputs_;  // of every scope
  std::unordered_set<std::string> taken_;    // the ids of the nodes that were replaced
  std::map<std::string, Tensor> added_;
};

Model fused_model(Model model, const KernelStyles* styles, bool folds) {
  if (styles == nullptr || styles->fusions.empty()) return model;
  LoadTimeFuser fuser(model.graph, *styles, folds);
  Graph graph = fuser.fuse(model.graph);
  if (!fuser.changed()) return model;
  remove_unused(graph);
  model.graph = std::move(graph);
  model.opsets.emplace(kOnnxRuntimeDomain, 1);
  return model;
}

}  // namespace

Model with_patterns_fused(Model model, const KernelStyles* styles) {
  return fused_model(std::move(model), styles, false);
}

Model as_loaded(Model model, const KernelStyles* styles) { return fused_model(std::move(model), styles, true); }

}  // namespace halfwise
