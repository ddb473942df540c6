#include <algorithm>

#include "cuda/body_writer.h"
#include "cuda/generators.h"

namespace halfwise::cuda {

KernelCall map_kernel(const Body& body, const Setting& setting, Style style) {
  const std::vector<View> views = body.views();
  SourceWriter out(setting, style, views);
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
