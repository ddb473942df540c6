// An exporter reads sizes off whatever tensor is at hand. One inside a fused operator would go on being computed for
// that.
#include "rewrite/fused/fusion.h"

namespace halfwise {
namespace {

using Names = std::unordered_set<std::string>;

/// The tensors whose values, and not just shapes, the outputs depend on.
Names needed_values(Editor& editor) {
  Names needed;
  std::vector<std::string> pending;
  for (const Node* node : editor.nodes())
    std::ranges::copy_if(node->outputs, std::back_inserter(pending),
                         [&](const auto& name) { return editor.escapes(name); });
  while (!pending.empty()) {
    const std::string tensor = std::move(pending.back());
    pending.pop_back();
    const Node* writer = editor.any_writer(tensor);
    if (needed.insert(tensor).second && writer != nullptr && !writer->is("Shape"))
      pending.insert(pending.end(), writer->inputs.begin(), writer->inputs.end());
  }
  return needed;
}

struct KnownSize {
  Fusion::Size size;
  Sizes sizes;
};

/// The dynamic axes of the nearest needed tensors that `tensor` comes from, and then their products in pairs.
std::vector<KnownSize> sizes_before(Fusion& fusion, const Names& needed, const std::string& tensor) {
  std::vector<KnownSize> known;
  std::vector<std::string> sources = {tensor};
  for (size_t next = 0; next < sources.size(); ++next) {  // NOLINT(modernize-loop-convert): the loop appends
    const std::string source = sources[next];
    const Node* writer = fusion.editor.any_writer(source);
    if (writer != nullptr && !needed.contains(source)) {
      for (const std::string& input : writer->inputs) {
        if (std::ranges::count(sources, input) == 0) sources.push_back(input);
      }
      continue;
    }
    const std::vector<Sizes> axes = fusion.probes.axes(source).value_or(std::vector<Sizes>());
    for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
      if (!is_fixed(axes[axis])) known.push_back({{1, {{source, axis}}}, axes[axis]});
    }
  }
  for (size_t first = 0, singles = known.size(); first < singles; ++first) {
    for (size_t second = 0; second < first; ++second) {
      KnownSize product = known[first];
      product.size.axes.push_back(known[second].size.axes[0]);
      std::ranges::transform(product.sizes, known[second].sizes, product.sizes.begin(), std::multiplies());
      known.push_back(std::move(product));
    }
  }
  return known;
}

std::optional<Fusion::Size> spell(const Sizes& wanted, const std::vector<KnownSize>& known) {
  if (is_fixed(wanted)) return Fusion::Size{wanted[0]};
  if (const auto same = std::ranges::find(known, wanted, &KnownSize::sizes); same != known.end()) return same->size;
  for (const KnownSize& each : known) {
    const int64_t factor = wanted.back() / std::max<int64_t>(each.sizes.back(), 1);
    if (std::ranges::equal(wanted, each.sizes, [&](int64_t size, int64_t part) { return size == factor * part; }))
      return Fusion::Size{factor, each.size.axes};
  }
  return std::nullopt;
}

}  // namespace

void release_shape_sources(Fusion& fusion) {
  Editor& editor = fusion.editor;
  const Names needed = needed_values(editor);
  for (Node* node : editor.nodes()) {
    if (!node->is("Shape") || !needed.contains(node->id()) || needed.contains(node->inputs[0]) ||
        editor.any_writer(node->inputs[0]) == nullptr || !fusion.probes.has(node->id()) ||
        !fusion.probes.axes(node->inputs[0]))
      continue;
    const std::vector<Sizes> wanted = fusion.probes.elements(node->id());
    const std::vector<KnownSize> known = sizes_before(fusion, needed, node->inputs[0]);
    std::vector<Fusion::Size> sizes;
    for (const Sizes& each : wanted) {
      if (const std::optional<Fusion::Size> size = spell(each, known)) sizes.push_back(*size);
    }
    if (sizes.size() == wanted.size())
      editor.replace(*node, {"Identity", {fusion.add_shape(*node, node->id() + "_derived", sizes)}, {}});
  }
}

}  // namespace halfwise
