#include <algorithm>

#include "backend/cuda/body_writer.h"
#include "backend/cuda/kernel_generators.h"

namespace halfwise::cuda {

namespace {

/// Scattered loads share their cache lines, while scattered stores each go to memory. So a body that transposes
/// visits its indices in the order of its last store.
Body in_store_order(const Body& body) {
  const View leader = body.stores.back().view.coalesced();
  return with_views(body, [&](const View& view) { return view.rearranged(leader.shape, leader.axis_order()); })
      .value_or(body);
}

/// A thread moves 16 bytes of the narrowest type, unless fewer would keep more of its views in whole words.
int width_for(SourceWriter& out, const Body& body) {
  const bool has_narrow = std::ranges::any_of(body.views(), [](const View& view) { return size_of(view.dtype) < 4; });
  int width = 1;
  auto fewest = std::ranges::count(body.exprs, Expression::Kind::kLoad, &Expression::kind) + std::ssize(body.stores);
  for (const int wanted : {has_narrow ? 8 : 4, 4}) {
    const int64_t scattered =
        body.size() % wanted == 0 ? BodyWriter(out, body, wanted, true).scattered_accesses() : fewest;
    if (scattered < fewest) width = wanted;
    fewest = std::min(fewest, scattered);
  }
  return width;
}

}  // namespace

KernelLaunch elementwise_kernel(std::span<const Part> parts, const CodegenOptions& options, Specialization level) {
  std::vector<Body> bodies;
  std::vector<View> views;
  for (const Part& part : parts)
    std::ranges::move(bodies.emplace_back(in_store_order(part.body)).views(), std::back_inserter(views));
  SourceWriter out(options, level, views);
  std::vector<int> widths;
  int64_t threads = 0;
  for (const Body& body : bodies) {
    const int width = widths.emplace_back(width_for(out, body));
    BodyWriter(out, body, width, true).define_struct(fmt::format("Body{}", widths.size() - 1));
    threads += body.size() / width;
  }
  // Each body has a run of blocks.
  KernelLaunch& launch = out.launch();
  launch.threads = out.threads_for(threads);
  launch.blocks = 0;
  out.open_kernel();
  for (size_t index = 0; index < bodies.size(); ++index) {
    const int64_t count = bodies[index].size() / widths[index];
    const std::string first = out.index(launch.blocks);
    // A large body needs more loads under way than a GPU has threads.
    const int runs = level == Specialization::kThisShape && count >= (1 << 20) ? 16 / std::max(widths[index], 4) : 1;
    launch.blocks += ceil_div(count, int64_t{runs} * launch.threads);
    if (index + 1 < bodies.size()) out.line("if (w.block() < {})", out.index(launch.blocks));
    out.line("return run_body<Body{}, {}, {}>(w, w.block() - {}, {});", index, widths[index], runs, first,
             out.index(count));
  }
  return out.finish();
}

}  // namespace halfwise::cuda
