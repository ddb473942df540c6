// The nodes of a term are run on test masks, with the shapes that they read made up to match.
#include "rewrite/fused/key_padding.h"

#include <cmath>

#include "base/error.h"

namespace halfwise {
namespace {

/// What computes a term from one input of the model and from shapes.
struct MaskProgram {
  std::vector<Node> nodes;
  std::vector<const Node*> shapes;
  std::set<std::string> inputs;
  std::set<const Node*> seen;

  /// False if the nodes are too many for a mask.
  bool add(const Editor& editor, const std::string& tensor) {
    constexpr size_t kMostNodes = 200;
    if (tensor.empty() || editor.constant(tensor) != nullptr) return true;
    const Node* writer = editor.any_writer(tensor);
    if (writer == nullptr) inputs.insert(tensor);
    if (writer == nullptr || !seen.insert(writer).second) return true;
    if (seen.size() > kMostNodes || !writer->subgraphs().empty() ||
        editor.context().options.frozen.contains(writer->id()))
      return false;
    if (writer->is("Shape")) {
      shapes.push_back(writer);
    } else if (std::ranges::all_of(writer->inputs, [&](const std::string& input) { return add(editor, input); })) {
      nodes.push_back(*writer);
    } else {
      return false;
    }
    return true;
  }
};

/// What a Shape gives if the mask has `shape`. Throws InputError for a dynamic size that is none of the mask's.
Tensor shape_beside(ShapeProbes& probes, const Node& node, const std::vector<Sizes>& mask_axes, const Dims& shape) {
  Dims result;
  for (const Sizes& sizes : probes.elements(node.id())) {
    const auto axis = std::ranges::find(mask_axes, sizes);
    if (!is_fixed(sizes) && axis == mask_axes.end()) throw InputError("it is not of the mask's shape");
    result.push_back(is_fixed(sizes) ? sizes[0] : shape[axis - mask_axes.begin()]);
  }
  return Tensor::of_ints(result, {std::ssize(result)});
}

/// What the term adds to the score of a key whose flag is 0. Nothing unless that is one number, and others get 0.
std::optional<double> hidden_score(const Tensor& values, const ScoreTerm& term, const Dims& flags, const Dims& shape) {
  const Dims& given = values.shape();
  if (given.size() != 4 || given[0] != shape[0] || given[3] != shape[1]) return std::nullopt;
  std::optional<double> hidden;
  const std::span<float> numbers = values.elements<float>();
  for (int64_t row = 0, rows = values.size() / shape[1]; row < rows; ++row) {
    const int64_t sequence = row / (rows / shape[0]);
    for (int64_t key = 0; key < shape[1]; ++key) {
      const double added = term.added_by(numbers[row * shape[1] + key]);
      const bool shows = flags[sequence * shape[1] + key] != 0;
      if (!shows && !hidden) hidden = added;
      if (added != (shows ? 0 : *hidden)) return std::nullopt;
    }
  }
  return hidden;
}

}  // namespace

std::optional<ScoreTerm> as_key_padding(Fusion& fusion, const ScoreTerm& term) {
  // A sliding window hides nothing in a short sequence. This one is longer than any encoder's window.
  constexpr int64_t kLong = 4200;
  MaskProgram program;
  if (term.joins_batch || !program.add(fusion.editor, term.tensor) || program.inputs.size() != 1 ||
      program.shapes.empty())
    return std::nullopt;
  const std::string& mask = *program.inputs.begin();
  const std::vector<Sizes> axes = fusion.probes.axes(mask).value_or(std::vector<Sizes>());
  if (axes.size() != 2 ||
      !std::ranges::all_of(program.seen, [&](const Node* node) { return fusion.probes.has(node->id()); }))
    return std::nullopt;
  program.nodes.push_back({"Cast",
                           {term.tensor},
                           {fusion.editor.context().names.fresh("added")},
                           {{"to", static_cast<int64_t>(DType::kF32)}}});
  std::set<double> scores;
  for (Dims shape : {Dims{3, 7}, Dims{1, kLong}}) {
    if (is_fixed(axes[0])) shape = {axes[0][0], shape[1] / static_cast<int64_t>(std::sqrt(axes[0][0])) + 2};
    if (is_fixed(axes[1])) shape[1] = axes[1][0];
    Dims flags = sequence(0, element_count(shape));
    for (int64_t& flag : flags) flag = std::sin(2.4 * static_cast<double>(flag)) > 0 ? 1 : 0;
    try {
      std::vector<NamedTensor> inputs = {
          {mask, Tensor::of_ints(flags, shape).converted(fusion.probes.all().front().value(mask).dtype())}};
      for (const Node* node : program.shapes)
        inputs.push_back({node->id(), shape_beside(fusion.probes, *node, axes, shape)});
      const Tensor values = fusion.editor.evaluate(program.nodes, fusion.editor.context().opset, inputs)[0];
      scores.insert(hidden_score(values, term, flags, shape).value_or(0));
    } catch (const InputError&) {
      return std::nullopt;
    }
    if (scores.size() > 1 || *scores.begin() > kHidingScore) return std::nullopt;
  }
  return ScoreTerm{mask, ScoreTerm::Kind::kKeyFlags, *scores.begin()};
}

}  // namespace halfwise
