// Writes Attention where Q, K and V are projections of one tensor, and MultiHeadAttention elsewhere.
#include "ops/schema.h"
#include "rewrite/fused/attention_bias.h"

namespace halfwise {
namespace {

/// The node's result, and the views of it that nothing else reads.
std::vector<std::string> result_and_views(const Editor& editor, const Node& product) {
  std::vector<std::string> results = {product.id()};
  while (editor.is_private(results.back())) {
    const Node& reader = *editor.readers(results.back())[0];
    if (!editor.is_open(reader) ||
        !reader.is_any({"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity"}))
      break;
    results.push_back(reader.id());
  }
  return results;
}

/// Whether a Softmax is a few nodes before the tensor. Most products have none, and so need no probes.
bool follows_softmax(const Editor& editor, const std::string& tensor, int depth) {
  const Node* writer = editor.writer(tensor);
  if (writer == nullptr || depth == 0 || writer->inputs.empty() || is_matmul_or_conv(*writer)) return false;
  return writer->is("Softmax") || follows_softmax(editor, writer->inputs[writer->is("Where") ? 2 : 0], depth - 1);
}

/// Whether the node is a view of which nothing reads more than the shape.
bool is_only_for_shape(const Editor& editor, const Node& node) {
  return node.is_any({"Reshape", "Transpose"}) && !editor.escapes(node.id()) &&
         std::ranges::all_of(editor.readers(node.id()),
                             [&](const Node* reader) { return is_only_for_shape(editor, *reader); });
}

class AttentionWriter {
 public:
  explicit AttentionWriter(Fusion& fusion) : fusion_(fusion), editor_(fusion.editor), biases_(fusion) {}

  void visit(const Node& product) {
    constexpr int kMostViews = 8;
    const bool is_split =
        product.is_any({"MatMul", "Einsum"}) && follows_softmax(editor_, product.inputs[0], kMostViews);
    if (!editor_.is_open(product) || (!is_split && !product.is("Attention")) ||
        !can_write(editor_.context(), "MultiHeadAttention"))
      return;
    std::optional<AttentionMatch> match = match_attention(fusion_.probes, result_and_views(editor_, product));
    if (!match || editor_.writer(match->scores) == nullptr) return;
    std::vector<std::string> factors = editor_.writer(match->scores)->inputs;
    factors.push_back(product.inputs[1]);
    if (!encloses(*match, factors) ||
        !std::ranges::all_of(match->operands, [&](const HeadTensor& each) { return editor_.defines(each.name); }))
      return;
    if (match->packed && (!can_write(editor_.context(), "Attention") || !encloses(*match, {match->packed->input.name})))
      match->packed.reset();
    if (match->is_causal && (!match->packed || !match->terms.empty())) return;
    const std::optional<ScoreBias> bias = simplify_terms(fusion_, *match, match->packed.has_value());
    if (!bias) return;
    if (bias->blind == ScoreBias::Blind::kMeanValue && bias->varies_by_query) match->packed.reset();
    write(*match, *bias);
  }

 private:
  /// Whether the nodes from `starts` and the terms to the output may be replaced, and nothing else needs their values.
  bool encloses(const AttentionMatch& match, std::vector<std::string> starts) {
    const ShapeProbe& probe = fusion_.probes.all().front();
    for (const ScoreTerm& term : match.terms) starts.push_back(term.tensor);
    std::set<const Node*> inside;
    std::vector<std::string> pending = {match.output.name};
    while (!pending.empty()) {
      const std::string tensor = std::move(pending.back());
      pending.pop_back();
      const Value value = probe.value(tensor);
      if (!value || is_static(value) || std::ranges::count(starts, tensor) > 0) continue;
      const Node* writer = editor_.any_writer(tensor);
      if (writer == nullptr || editor_.context().options.frozen.contains(writer->id())) return false;
      if (inside.insert(writer).second) pending.insert(pending.end(), writer->inputs.begin(), writer->inputs.end());
    }
    const auto stays_inside = [&](const std::string& tensor) {
      return tensor == match.output.name ||
             (!editor_.escapes(tensor) && std::ranges::all_of(editor_.readers(tensor), [&](const Node* reader) {
               return inside.contains(reader) || is_only_for_shape(editor_, *reader);
             }));
    };
    return std::ranges::all_of(inside,
                               [&](const Node* node) { return std::ranges::all_of(node->outputs, stays_inside); });
  }

  Node reshaped(const std::string& tensor, const Dims& shape) {
    return {"Reshape", {tensor, fusion_.add_ints(tensor + "_shape", shape)}, {}};
  }

  std::string joined(const Node& before, const HeadTensor& source) {
    const std::string hint = source.name + "_joined";
    std::string tensor = source.name;
    if (!source.layout.starts_with("b t")) {
      const Dims order = source.layout.starts_with('t') ? Dims{1, 0, 2} : Dims{0, 2, 1, 3};
      tensor = editor_.add(before, hint, {"Transpose", {tensor}, {}, {{"perm", order}}});
    }
    return source.layout.ends_with("hf") ? tensor : editor_.add(before, hint, reshaped(tensor, {0, 0, -1}));
  }

  /// Layers that share their weights share the packed ones too.
  std::string shared_weight(const std::string& hint, const Tensor& tensor) {
    const auto same =
        std::ranges::find_if(weights_, [&](const NamedTensor& each) { return each.tensor.identical(tensor); });
    if (same != weights_.end()) return same->name;
    return weights_.emplace_back(NamedTensor{editor_.add_weight(hint, tensor), tensor}).name;
  }

  Node packed_node(const Node& last, const AttentionMatch::Packed& packed) {
    std::vector<float> bias;
    Dims widths;
    for (const Projection& projection : packed.projections) {
      bias.insert(bias.end(), projection.bias.begin(), projection.bias.end());
      widths.push_back(std::ssize(projection.columns));
    }
    Tensor all;
    size_t start = 0;
    for (const Projection& projection : packed.projections) {
      const Tensor part = weights_of(fusion_.probes.all().front(), projection);
      if (start == 0) all = Tensor(DType::kF32, {part.shape()[0], std::ssize(bias)});
      for (int64_t row = 0; row < part.shape()[0]; ++row) {
        const std::span<float> from = part.elements<float>().subspan(row * part.shape()[1]);
        std::ranges::transform(projection.columns, all.elements<float>().subspan(row * bias.size() + start).begin(),
                               [&](int64_t column) { return from[column]; });
      }
      start += projection.columns.size();
    }
    Node node{"Attention",
              {joined(last, packed.input), shared_weight(last.id() + "_qkv_weights", all),
               shared_weight(last.id() + "_qkv_bias", Tensor::of_floats(bias, {std::ssize(bias)}))},
              {},
              {{"scale", static_cast<float>(packed.scale)}}};
    if (widths[2] != widths[0]) node.attributes["qkv_hidden_sizes"] = widths;
    return node;
  }

  /// A query of zeros attends evenly. Where the operator makes its own queries, all of a blind sequence's tokens become
  /// their mean, and so do its values.
  std::string evened_if_blind(const Node& before, const std::string& input, const std::string& bias, bool is_packed) {
    const std::string hint = input + "_evened";
    if (!is_packed) return editor_.add(before, hint, {"Mul", {input, biases_.sighted(before, bias, DType::kF32)}, {}});
    const std::string mean = editor_.add(before, hint, {"MatMul", {biases_.even_attention(before, bias), input}, {}});
    return editor_.add(before, hint, {"Where", {biases_.sighted(before, bias, DType::kBool), input, mean}, {}});
  }

  void write(const AttentionMatch& match, const ScoreBias& bias) {
    Node& last = *editor_.writer(match.output.name);
    if (!decide_fusion(editor_, last, match.packed ? "Attention" : "MultiHeadAttention")) return;
    Node node = match.packed ? packed_node(last, *match.packed)
                             : Node{"MultiHeadAttention", {}, {}, {{"scale", static_cast<float>(match.scale)}}};
    for (size_t place = 0; place < 3 && !match.packed; ++place)
      node.inputs.push_back(joined(last, match.operands[place]));
    node.domain = kOnnxRuntimeDomain;
    node.attributes["num_heads"] = match.heads;
    if (match.is_causal || bias.is_causal) node.attributes["unidirectional"] = int64_t{1};

    const auto size = [&](size_t place, char letter) {
      const HeadTensor& source = match.packed ? match.packed->input : match.operands[place];
      return fusion_.size_of_axis(source.name, static_cast<int64_t>(source.layout.find(letter) / 2));
    };
    const std::string added = biases_.bias(last, bias.terms, {size(0, 'b'), {match.heads}, size(0, 't'), size(1, 't')});
    if (!added.empty()) node.inputs.insert(node.inputs.end(), {"", "", added});

    if (bias.blind == ScoreBias::Blind::kMeanValue)
      node.inputs[0] = evened_if_blind(last, node.inputs[0], added, match.packed.has_value());

    // Each further step moves the one before it into a node of its own.
    const auto so_far = [&] { return editor_.add(last, last.id() + "_joined", node); };
    const HeadLayout layout = match.output.layout;
    if (bias.blind == ScoreBias::Blind::kZeros)
      node = {"Mul", {so_far(), biases_.sighted(last, added, DType::kF32)}, {}};
    if (!layout.ends_with("hf")) node = reshaped(so_far(), {0, 0, match.heads, match.value_features});
    if (layout.starts_with('t')) node = {"Transpose", {so_far()}, {}, {{"perm", Dims{1, 0, 2}}}};
    if (layout.starts_with("b h")) node = {"Transpose", {so_far()}, {}, {{"perm", Dims{0, 2, 1, 3}}}};
    if (layout[1] != ' ') node = reshaped(so_far(), {-1, match.heads * match.value_features});
    editor_.replace(last, std::move(node));
  }

  Fusion& fusion_;
  Editor& editor_;
  BiasWriter biases_;
  std::vector<NamedTensor> weights_;
};

}  // namespace

void fuse_attention_nodes(Fusion& fusion) {
  AttentionWriter writer(fusion);
  for (const Node* node : fusion.editor.nodes()) writer.visit(*node);
}

}  // namespace halfwise
