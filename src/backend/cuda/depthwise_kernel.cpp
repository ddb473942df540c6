// Chooses tiles for kernels/depthwise.cuh, and writes what it leaves to the generator.
#include <algorithm>
#include <cmath>

#include "backend/cuda/body_writer.h"
#include "backend/cuda/gemm_writer.h"
#include "backend/cuda/kernel_generators.h"
#include "backend/cuda/scalar_source.h"
#include "kernels/depthwise.h"

namespace halfwise::cuda {
namespace {

struct PixelTile {
  int high;
  int wide;
  int channels;
};

constexpr std::array<PixelTile, 5> kPixelTiles = {{{2, 4, 4}, {1, 7, 4}, {2, 7, 4}, {4, 4, 4}, {2, 2, 8}}};

/// The kernel multiplies the padding, as zeros, which is right only for finite weights.
bool suits_depthwise(const Step& core, const CodegenOptions& options) {
  constexpr int64_t kMostTaps = 81;
  const auto* conv = std::get_if<kernel::Conv>(&core.kernel);
  const View& image = core.inputs[0];
  const View& weights = core.inputs[1];
  if (conv == nullptr || conv->transposed || conv->geometry.dilations != Dims{1, 1} || options.numerics.exact ||
      !options.is_constant(weights))
    return false;
  const Tensor& stored = options.schedule.buffers[weights.buffer].constant;
  const int64_t channels = image.shape[1];
  return conv->geometry.groups == channels && weights.shape[0] == channels && channels % 4 == 0 &&
         image.offset % 8 == 0 && image.dtype == weights.dtype && widened(image.dtype) == DType::kF32 &&
         image.strides[1] == 1 && stored.size() == weights.size() && weights.size() <= kMostTaps * channels &&
         std::ranges::max(conv->geometry.strides) <= 2 && core.output.size() < int64_t{1} << 31 &&
         std::ranges::all_of(stored.to_doubles(), [](double weight) { return std::isfinite(weight); });
}

KernelLaunch depthwise_kernel(const Part& part, const PixelTile& tile, const CodegenOptions& options,
                              Specialization level) {
  const View& image = part.core->inputs[0];
  const View& weights = part.core->inputs[1];
  const Dims& result = part.core->output.shape;
  const ConvGeometry& geometry = std::get<kernel::Conv>(part.core->kernel).geometry;
  const Body body = body_with_bias(part);
  std::vector<View> views = body.views();
  views.push_back(image);
  SourceWriter out(options, std::min(level, Specialization::kAnySize), views);
  out.line("typedef {} Element;\nconstexpr int kHigh = {}, kWide = {}, kChannels = {};", type_name(image.dtype),
           tile.high, tile.wide, tile.channels);
  out.line("constexpr int kTapsY = {}, kTapsX = {}, kStrideY = {}, kStrideX = {};", weights.shape[2], weights.shape[3],
           geometry.strides[0], geometry.strides[1]);
  BodyWriter(out, body, tile.channels).define_struct("Body");

  const Tensor& stored = options.schedule.buffers[weights.buffer].constant;
  const Dims by_channel = {result[1], weights.size() / result[1]};
  const WeightPacking by_tap{{stored}, fmt::format("by tap {}", result[1]), [=] {
                               return stored.reshaped(by_channel).transposed({1, 0}).converted(DType::kF32);
                             }};
  out.field("weights", out.pointer(by_tap, "float"), "const float*");
  describe_image(out, image.transposed(channels_last(4)));
  const int64_t tiles_y = ceil_div(result[2], tile.high);
  const int64_t tiles_x = ceil_div(result[3], tile.wide);
  for (const auto& [name, value] : {std::pair("images", result[0]),
                                    {"height", result[2]},
                                    {"width", result[3]},
                                    {"tiles_y", tiles_y},
                                    {"tiles_x", tiles_x},
                                    {"pad_y", geometry.pads_begin[0]},
                                    {"pad_x", geometry.pads_begin[1]}}) {
    out.field(name, value);
  }
  out.divisor_field("tile_of", result[1] / tile.channels);
  out.divisor_field("line_of", tiles_x);
  out.divisor_field("image_of", tiles_y);
  out.launch().needs_cache = true;
  out.launch().threads = 128;
  out.launch().blocks = ceil_div(result[0] * tiles_y * tiles_x * (result[1] / tile.channels), out.launch().threads);
  return out.finish(kernels::depthwise);
}

}  // namespace

std::vector<Tactic> depthwise_tactics(const Operation& operation, const CodegenOptions& options) {
  if (operation.parts.size() > 1 || !suits_depthwise(*operation.parts[0].core, options)) return {};
  std::vector<Tactic> tactics;
  for (const PixelTile& tile : kPixelTiles) {
    if (operation.parts[0].body.split.inner % tile.channels != 0) continue;
    const std::string name = fmt::format("depthwise {}x{}x{}", tile.high, tile.wide, tile.channels);
    tactics.push_back({name,
                       [&, tile](Specialization level) {
                         return LaunchSequence{{depthwise_kernel(operation.parts[0], tile, options, level)}};
                       },
                       name});
  }
  return tactics;
}

}  // namespace halfwise::cuda
