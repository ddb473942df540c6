#include <algorithm>

#include "backend/cuda/body_writer.h"
#include "backend/cuda/kernel_generators.h"

namespace halfwise::cuda {

namespace {

/// Scattered loads share their cache lines, while scattered stores each go to memory. So a body that transposes
/// visits its indices in the order of its last store.
Body in_store_order(const Body& body) {
  const View leader = body.stores.back().view.coalesced();
  Body result = body;
  bool possible = true;
  const auto reorder = [&](View& view) {
    const std::optional<View> reordered = view.rearranged(leader.shape, leader.axis_order());
    possible = possible && reordered;
    view = reordered.value_or(view);
  };
  for (Store& store : result.stores) reorder(store.view);
  for (Expression& expr : result.exprs) {
    if (expr.kind == Expression::Kind::kLoad) reorder(expr.view);
  }
  return possible ? result : body;
}

}  // namespace

KernelLaunch elementwise_kernel(const Body& given, const CodegenOptions& options, Specialization level) {
  const Body body = in_store_order(given);
  const std::vector<View> views = body.views();
  SourceWriter out(options, level, views);
  // A thread moves 16 bytes of the narrowest type, unless fewer would keep more of its views in whole words.
  const bool has_narrow = std::ranges::any_of(views, [](const View& view) { return size_of(view.dtype) < 4; });
  int width = 1;
  int most = 0;
  for (const int wanted : {has_narrow ? 8 : 4, 4}) {
    const int packed = body.size() % wanted == 0 ? BodyWriter(out, body, wanted, true).packed_views() : 0;
    if (packed > most) width = wanted;
    most = std::max(most, packed);
  }
  BodyWriter(out, body, width, true).define_struct("Body");
  out.open_kernel_for_each(body.size() / width);
  out.line(
      "Body::Loaded loaded;\nfloat none[{0}];\nBody::load(w, loaded, 0, i * {0});\nBody::finish(w, loaded, none, 0, i "
      "* {0}, true);",
      width);
  return out.finish();
}

}  // namespace halfwise::cuda
