// Elements are followed back from a result through the lowered program, in which every spelling has become the same few
// primitives. A tensor has a layout if the elements that were followed are where that layout would have them.
#include "rewrite/fused/attention_match.h"

#include <cmath>
#include <random>

#include "base/text.h"
#include "ops/heads.h"

namespace halfwise {
namespace {

/// From the cheapest to convert.
constexpr std::array<HeadLayout, 4> kOperandLayouts = {kJoinedHeads, "b t h f", "t b hf", "b h t f"};
constexpr std::array<HeadLayout, 6> kResultLayouts = {kJoinedHeads, "bt hf", "b t h f", "t b hf", "tb hf", "b h t f"};

/// Elements of a tensor of heads: the sizes of its four axes, and along each the index of every element.
struct HeadElements {
  static constexpr std::string_view kLetters = "bthf";
  Dims sizes;
  std::array<Dims, 4> indices;

  [[nodiscard]] Dims shape_in(HeadLayout layout) const {
    Dims shape = {1};
    for (const char letter : layout) {
      if (letter == ' ') {
        shape.push_back(1);
      } else {
        shape.back() *= sizes[kLetters.find(letter)];
      }
    }
    return shape;
  }

  [[nodiscard]] Dims positions_in(HeadLayout layout) const {
    Dims positions(indices[0].size(), 0);
    for (const char letter : layout) {
      const size_t axis = kLetters.find(letter);
      for (size_t at = 0; letter != ' ' && at < positions.size(); ++at)
        positions[at] = positions[at] * sizes[axis] + indices[axis][at];
    }
    return positions;
  }
};

bool is_matmul(Value value) { return value.instruction().as<prim::MatMul>() != nullptr; }

bool applies(Value value, Scalar op) {
  const auto* step = value.instruction().as<prim::Elementwise>();
  return step != nullptr && step->op == op;
}

/// The elements of one factor that elements of a product have in their sums, each at its place in `depths`.
Elements factor_of(const Elements& product, size_t side, const Dims& depths) {
  const Value factor = operand(product.value, side);
  const int64_t rows = product.value.size(-2);
  const int64_t columns = product.value.size(-1);
  const int64_t depth = operand(product.value, 0).size(-1);
  Dims positions = product.positions;
  for (size_t at = 0; at < positions.size(); ++at) {
    const int64_t row = positions[at] / columns;  // counted through the whole batch
    const int64_t matrix = factor.rank() == 2 ? 0 : row / rows;
    positions[at] =
        side == 0 ? row * depth + depths[at] : (matrix * depth + depths[at]) * columns + positions[at] % columns;
  }
  return {factor, std::move(positions)};
}

/// A tensor that was found on a trace, and the factor between it and the trace's start.
struct Source {
  HeadTensor tensor;
  double scale;
  bool operator==(const Source&) const = default;
};
using Sources = std::vector<Source>;

/// What one probe shows. Where an axis has a size of 1, several tensors seem to have a layout.
struct Sighting {
  AttentionMatch match;
  std::array<Sources, 3> operands;
  Sources packed_inputs;
};

void keep_common(Sources& kept, const Sources& other) {
  std::erase_if(kept, [&](const Source& source) { return std::ranges::count(other, source) == 0; });
}

class Matcher {
 public:
  // NOLINTNEXTLINE(cert-msc51-cpp): a model is always to match in the same way
  explicit Matcher(const ShapeProbe& probe) : probe_(probe) {}

  std::optional<Sighting> run(const HeadTensor& output) {
    const Value result = probe_.value(output.name);
    const Value last = root({result, {}}).value;
    if (result.size() == 0 || last.size() != result.size() || probe_.node(last) == nullptr) return std::nullopt;
    match_.output = output;
    const Node& node = *probe_.node(last);
    if (!(node.is("Attention") ? match_standard(node, result) : is_matmul(last) && match_split(last, result)))
      return std::nullopt;
    std::erase_if(sighting_.operands[2], [](const Source& source) { return source.scale != 1; });
    sighting_.match = match_;
    if (projected_ == 3) sighting_.match.packed = packed_;
    return sighting_;
  }

 private:
  [[nodiscard]] Elements root(Elements from) const { return probe_.trace(std::move(from)).back(); }

  [[nodiscard]] bool is_softmax(Value value) const {
    const Node* node = probe_.node(value);
    if (node == nullptr || !node->is("Softmax") || !applies(value, Scalar::kDiv)) return false;
    const Value total = root({operand(value, 1), {}}).value;
    const auto* reduction = total.instruction().as<prim::Reduce>();
    return value.size(-1) == 1 || (reduction != nullptr && reduction->axes == Dims{value.rank() - 1});
  }

  /// Looks through Where(IsNaN(x), 0, x).
  Elements unguarded(Elements from) {
    Elements found = root(std::move(from));
    if (!applies(found.value, Scalar::kSelect) || static_number(operand(found.value, 1)) != 0.0) return found;
    const Node* where = probe_.node(found.value);
    const Node* test = where->is("Where") ? probe_.node(probe_.value(where->inputs[0])) : nullptr;
    if (test == nullptr || !test->is("IsNaN") || test->inputs[0] != where->inputs[2]) return found;
    match_.zero_for_nan = true;
    return root({operand(found.value, 2), found.positions, found.scale});
  }

  Dims random_indices(int64_t size, size_t count) {
    Dims indices(count);
    for (int64_t& index : indices) index = static_cast<int64_t>(random_() % size);
    return indices;
  }

  /// Every feature of every head, a few times over, each of some token of some sequence.
  HeadElements sample(int64_t tokens, int64_t features) {
    constexpr int64_t kFewest = 64;
    const int64_t width = match_.heads * features;
    const int64_t count = std::max(width, kFewest);
    HeadElements elements{{scores_shape_[0], tokens, match_.heads, features},
                          {random_indices(scores_shape_[0], count), random_indices(tokens, count), {}, {}}};
    for (int64_t at = 0; at < count; ++at) {
      elements.indices[2].push_back(at % width / features);
      elements.indices[3].push_back(at % features);
    }
    return elements;
  }

  [[nodiscard]] Dims score_positions(HeadElements queries, const HeadElements& keys) const {
    queries.sizes[3] = scores_shape_[3];
    queries.indices[3] = keys.indices[1];
    return queries.positions_in("b h t f");
  }

  /// Follows scores back to their product, and notes the masks and biases on the way.
  std::optional<Elements> product_before(const Elements& from, std::vector<ScoreTerm>& terms) const {
    const Elements found = root(from);
    const Node* node = probe_.node(found.value);
    if (node == nullptr || is_static(found.value) || found.value.size() != from.value.size()) return std::nullopt;
    if (is_matmul(found.value)) return found;
    const Dims joined = {scores_shape_[0] * scores_shape_[1], scores_shape_[2], scores_shape_[3]};
    const bool joins_batch = found.value.shape() == joined;
    if (!node->is_any({"Add", "Where", "Max"}) || found.positions != from.positions ||
        found.value.instruction().args.size() != node->inputs.size() ||
        (!joins_batch && found.value.shape() != scores_shape_))
      return std::nullopt;
    const size_t first = node->is("Where") ? 1 : 0;
    for (const size_t side : {first, first + 1}) {
      const size_t other = 2 * first + 1 - side;
      const double filler = static_number(operand(found.value, other)).value_or(0) * found.scale;
      if (!node->is("Add") && filler > kHidingScore) continue;
      std::optional<Elements> product =
          product_before({operand(found.value, side), found.positions, found.scale}, terms);
      if (!product) continue;
      using enum ScoreTerm::Kind;
      if (node->is("Add")) terms.push_back({node->inputs[other], kAdded, found.scale, joins_batch});
      if (node->is("Where")) terms.push_back({node->inputs[0], side == 1 ? kShows : kHides, filler, joins_batch});
      return product;
    }
    return std::nullopt;
  }

  bool match_scores(Value scores) {
    std::vector<ScoreTerm> unused;
    const std::optional<Elements> whole = product_before({scores, {}}, unused);
    if (!whole) return false;
    const HeadElements queries = sample(scores_shape_[2], operand(whole->value, 0).size(-1));
    HeadElements keys = queries;
    keys.sizes[1] = scores_shape_[3];
    keys.indices[1] = random_indices(keys.sizes[1], queries.indices[1].size());
    const std::optional<Elements> sums = product_before({scores, score_positions(queries, keys)}, match_.terms);
    if (!sums) return false;
    match_.scale = sums->scale;
    match_.scores = probe_.node(sums->value)->id();
    // An Einsum may have the keys first.
    const Elements first = factor_of(*sums, 0, queries.indices[3]);
    const Elements second = factor_of(*sums, 1, queries.indices[3]);
    const bool swapped = probe_.node(sums->value)->is("Einsum") && sources_of(first, queries).empty();
    note_operand(0, swapped ? second : first, queries);
    note_operand(1, swapped ? first : second, keys);
    packed_.scale *= sums->scale;
    return true;
  }

  bool match_split(Value product, Value result) {
    const HeadLayout layout = match_.output.layout;
    const Value weights = unguarded({operand(product, 0), {}}).value;
    if (!is_softmax(weights) || weights.rank() < 3 || weights.size() != operand(product, 0).size()) return false;
    const int64_t matrices = element_count(weights.shape(), 0, weights.rank() - 2);
    match_.value_features = product.size(-1);
    const std::vector<std::string> axes = split(layout, ' ');
    if (std::ssize(axes) != result.rank()) return false;
    match_.heads = axes.back() == "hf" ? result.size(-1) / match_.value_features
                                       : result.size(std::ranges::find(axes, "h") - axes.begin());
    if (match_.heads == 0 || matrices % match_.heads != 0) return false;
    scores_shape_ = {matrices / match_.heads, match_.heads, weights.size(-2), weights.size(-1)};

    const HeadElements outputs = sample(weights.size(-2), match_.value_features);
    if (outputs.shape_in(layout) != result.shape()) return false;
    const Elements sums = root({result, outputs.positions_in(layout)});
    HeadElements values = outputs;
    values.sizes[1] = weights.size(-1);
    values.indices[1] = random_indices(values.sizes[1], outputs.indices[1].size());
    const Elements met = unguarded(factor_of(sums, 0, values.indices[1]));
    if (sums.scale != 1 || met.scale != 1 || met.positions != score_positions(outputs, values)) return false;
    note_operand(2, factor_of(sums, 1, values.indices[1]), values);
    return match_scores(probe_.value(probe_.node(weights)->inputs[0]));
  }

  bool match_standard(const Node& node, Value result) {
    const bool has_heads = probe_.value(node.inputs[0]).rank() == 4;
    const HeadLayout layout = has_heads ? "b h t f" : kJoinedHeads;
    const auto input = [&](size_t index) { return probe_.value(node.inputs[index]); };
    const auto is_plain = [&](const char* window) { return node.get<int64_t>(window, -1) < 0; };
    match_.heads = has_heads ? input(0).size(1) : node.get<int64_t>("q_num_heads", 0);
    if (node.outputs.size() > 1 || node.inputs.size() > 4 || node.get("softcap", 0.0F) != 0 ||
        !is_plain("left_window_size") || !is_plain("right_window_size") ||
        match_.heads != (has_heads ? input(1).size(1) : node.get<int64_t>("kv_num_heads", 0)))
      return false;
    scores_shape_ = {input(0).size(0), match_.heads, input(0).size(-2), input(1).size(-2)};
    const auto features = [&](size_t index) { return input(index).size(-1) / (has_heads ? 1 : match_.heads); };
    match_.value_features = features(2);
    const HeadElements outputs = sample(scores_shape_[2], features(2));
    if (outputs.shape_in(match_.output.layout) != result.shape()) return false;
    const Elements written = root({result, outputs.positions_in(match_.output.layout)});
    if (written.scale != 1 || written.positions != outputs.positions_in(layout)) return false;
    for (size_t place = 0; place < 3; ++place) {
      const HeadElements read = sample(input(place).size(-2), features(place));
      if (read.shape_in(layout) != input(place).shape()) return false;
      note_operand(place, {input(place), read.positions_in(layout)}, read);
    }
    if (const Value mask = node.inputs.size() > 3 ? input(3) : Value()) {
      if (mask.rank() == 0 || mask.size(-1) != scores_shape_[3]) return false;
      if (mask.dtype() != DType::kF32 && mask.dtype() != DType::kBool) return false;
      match_.terms = {mask.dtype() == DType::kF32 ? ScoreTerm{node.inputs[3]}
                                                  : ScoreTerm{node.inputs[3], ScoreTerm::Kind::kShows, kMasked}};
    }
    match_.scale = node.get("scale", 1 / std::sqrt(static_cast<float>(features(0))));
    packed_.scale *= match_.scale;
    match_.scores = node.id();
    match_.zero_for_nan = true;
    match_.is_causal = node.get<int64_t>("is_causal", 0) != 0;
    return true;
  }

  /// In the order of their layouts, and then the earliest first.
  [[nodiscard]] Sources sources_of(const Elements& from, const HeadElements& wanted) const {
    const std::vector<Elements> path = probe_.trace(from);
    Sources sources;
    for (const HeadLayout layout : kOperandLayouts) {
      const Dims shape = wanted.shape_in(layout);
      const Dims positions = wanted.positions_in(layout);
      for (auto step = path.rbegin(); step != path.rend(); ++step) {
        if (step->value.shape() == shape && step->positions == positions && !probe_.name(step->value).empty())
          sources.push_back({{probe_.name(step->value), layout}, step->scale});
      }
    }
    return sources;
  }

  void note_operand(size_t place, const Elements& from, const HeadElements& wanted) {
    sighting_.operands[place] = sources_of(from, wanted);
    const Elements found = root(from);
    if (scores_shape_[2] != scores_shape_[3] || (place == 2 && found.scale != 1)) return;
    Projection& projection = packed_.projections[place];
    const auto width = static_cast<size_t>(wanted.sizes[2] * wanted.sizes[3]);
    projection.bias.assign(width, 0);
    Elements sums{found.value, found.positions};
    if (applies(found.value, Scalar::kAdd)) {
      const size_t side = is_static(operand(found.value, 0)) ? 0 : 1;
      const Elements bias = root({operand(found.value, side), found.positions});
      sums = root({operand(found.value, 1 - side), found.positions});
      // It must be the same for every token.
      if (!is_static(bias.value) || bias.value.rank() == 0 || bias.value.size() != bias.value.size(-1) ||
          bias.value.size() != sums.value.size(-1) || bias.value.size() != found.value.size(-1))
        return;
      const std::vector<double> numbers = static_elements(bias.value).to_doubles();
      for (size_t at = 0; at < width; ++at)
        projection.bias[at] = static_cast<float>(numbers[bias.positions[at]] * bias.scale);
    }
    if (sums.scale != 1 || !is_matmul(sums.value) || operand(sums.value, 1).rank() != 2 ||
        root({operand(sums.value, 1), {}}).value.instruction().as<prim::Constant>() == nullptr)
      return;
    projection.node = probe_.node(sums.value)->id();
    for (size_t at = 0; at < width; ++at) projection.columns.push_back(sums.positions[at] % sums.value.size(-1));

    HeadElements tokens = wanted;  // as one head
    tokens.sizes[2] = 1;
    tokens.sizes[3] = operand(sums.value, 0).size(-1);
    tokens.indices[2].assign(tokens.indices[2].size(), 0);
    tokens.indices[3] = random_indices(tokens.sizes[3], tokens.indices[3].size());
    Sources inputs = sources_of(factor_of(sums, 0, tokens.indices[3]), tokens);
    std::erase_if(inputs, [](const Source& source) { return source.scale != 1; });
    if (projected_++ == 0) sighting_.packed_inputs = inputs;
    keep_common(sighting_.packed_inputs, inputs);
    packed_.scale *= found.scale;
  }

  const ShapeProbe& probe_;
  std::mt19937_64 random_;
  Dims scores_shape_;  // batch, heads, queries, keys
  AttentionMatch match_;
  AttentionMatch::Packed packed_;
  int projected_ = 0;
  Sighting sighting_;
};

std::optional<AttentionMatch> match_at(ShapeProbes& probes, const HeadTensor& output) {
  std::optional<Sighting> all;
  for (const ShapeProbe& probe : probes.all()) {
    std::optional<Sighting> one = Matcher(probe).run(output);
    if (!one) return std::nullopt;
    if (!all) all = one;
    if (all->match.packed != one->match.packed) all->match.packed = one->match.packed = std::nullopt;
    if (all->match != one->match) return std::nullopt;
    for (size_t place = 0; place < 3; ++place) keep_common(all->operands[place], one->operands[place]);
    keep_common(all->packed_inputs, one->packed_inputs);
  }
  AttentionMatch& match = all->match;
  for (size_t place = 0; place < 3; ++place) {
    if (all->operands[place].empty()) return std::nullopt;
    match.operands[place] = all->operands[place][0].tensor;
    match.scale *= all->operands[place][0].scale;
  }
  if (all->packed_inputs.empty()) match.packed.reset();
  if (match.packed) match.packed->input = all->packed_inputs[0].tensor;
  return match.scale > 0 ? std::optional(match) : std::nullopt;
}

}  // namespace

std::optional<AttentionMatch> match_attention(ShapeProbes& probes, const std::vector<std::string>& results) {
  // The last views come first, since one of [batch * heads, tokens, features] also passes for a single head.
  for (const HeadLayout layout : kResultLayouts) {
    for (auto result = results.rbegin(); result != results.rend(); ++result) {
      if (!probes.has(*result)) continue;
      std::optional<AttentionMatch> match = match_at(probes, {*result, layout});
      if (match && (match->heads > 1 || result == results.rbegin())) return match;
    }
  }
  return std::nullopt;
}

Tensor weights_of(const ShapeProbe& probe, const Projection& projection) {
  Value value = probe.value(projection.node);
  while (!is_matmul(value)) value = operand(value, 0);  // past a Gemm's bias, or an Einsum's views
  return static_elements(operand(value, 1));
}

}  // namespace halfwise
