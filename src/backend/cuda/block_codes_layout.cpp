#include "backend/cuda/block_codes_layout.h"

#include "kernels/block_codes.h"
#include "kernels/expand_codes.h"

namespace halfwise::cuda {
namespace {

constexpr int64_t kTileFilters = 16;
constexpr int64_t kStepTerms = 64;

int stored_bits(const BlockCodes& matrix) { return matrix.bits <= 4 ? 4 : 8; }

/// The FP16 number that the kernel subtracts from a code of a lane's first or second filter.
uint16_t offset_of(const BlockCodes& matrix, int zero, int64_t second) {
  return stored_bits(matrix) == 4 && second != 0 ? 0x5400 | zero << 4 : 0x6400 | zero;
}

/// Calls `put` with each filter's matrix, its number there, and its number among those of all panels.
template <class Put>
void for_each_filter(const std::vector<Panel>& panels, const CodegenOptions& options, Put put) {
  const Dims starts = first_filters(panels);
  for (size_t index = 0; index < panels.size(); ++index) {
    const Panel& panel = panels[index];
    const Dims numbers = panel.filter_numbers();
    for (int64_t which = 0; which < std::ssize(panel.cores); ++which) {
      const BlockCodes& matrix = *options.codes_of(*panel.cores[which]);
      const Tensor scales = matrix.scales.converted(DType::kF16);
      const int64_t first = panel.cores[which]->inputs[1].offset / matrix.depth;
      const int64_t tile_columns = kTileFilters / std::ssize(panel.cores);
      // The filters of a tile share bytes, so one thread has them all.
#pragma omp parallel for schedule(static, tile_columns)
      for (int64_t column = 0; column < std::ssize(numbers); ++column)
        put(matrix, scales, first + numbers[column], starts[index] + panel.place_of(column, which));
    }
  }
}

Tensor code_words(const std::vector<Panel>& panels, const CodegenOptions& options) {
  const BlockCodes& any = *options.codes_of(*panels[0].cores[0]);
  const int bits = stored_bits(any);
  const int64_t step_words = kTileFilters * kStepTerms * bits / 32;
  const int64_t tile_words = any.depth / kStepTerms * step_words;
  Tensor packed = Tensor::zeros(DType::kU32, {first_filters(panels).back() / kTileFilters, tile_words});
  for_each_filter(panels, options, [&](const BlockCodes& matrix, const Tensor&, int64_t filter, int64_t place) {
    const int64_t second = place / 8 % 2;
    uint32_t* tile = packed.elements<uint32_t>().data() + place / kTileFilters * tile_words;
    for (int64_t term = 0; term < matrix.depth; ++term) {
      const int64_t lane = place % 8 * 4 + term / 16 % 4;
      const int64_t word = term % 16 / (16 / bits);
      const int64_t shift = bits == 4 ? term % 2 * 16 + term / 2 % 2 * 8 + second * 4 : second * 16 + term % 2 * 8;
      tile[term / kStepTerms * step_words + (word / 4 * 32 + lane) * 4 + word % 4] |=
          static_cast<uint32_t>(matrix.codes.at(filter, term, matrix.bits)) << shift;
    }
  });
  return packed;
}

/// As [tile, block, pair of filters]: their two scales, and then their two offsets if those differ by block.
Tensor scale_words(const std::vector<Panel>& panels, const CodegenOptions& options) {
  const BlockCodes& any = *options.codes_of(*panels[0].cores[0]);
  const int64_t width = any.has_zeros() ? 4 : 2;
  Tensor packed = Tensor::zeros(DType::kU16, {first_filters(panels).back() / kTileFilters, any.blocks(), 8, width});
  for_each_filter(panels, options, [&](const BlockCodes& matrix, const Tensor& scales, int64_t filter, int64_t place) {
    const int64_t second = place / 8 % 2;
    for (int64_t block = 0; block < matrix.blocks(); ++block) {
      const int64_t at = ((place / kTileFilters * matrix.blocks() + block) * 8 + place % 8) * width + second;
      packed.elements<uint16_t>()[at] =
          scales.elements<uint16_t>()[filter * matrix.scale_filter_stride + block * matrix.scale_stride];
      if (matrix.has_zeros())
        packed.elements<uint16_t>()[at + 2] = offset_of(matrix, matrix.zero(filter, block), second);
    }
  });
  return packed;
}

}  // namespace

int64_t describe_codes(SourceWriter& out, const std::vector<Panel>& panels) {
  const CodegenOptions& options = out.options();
  WeightPacking codes{{}, "codes", [panels, &options] { return code_words(panels, options); }};
  WeightPacking scales{{}, "scales", [panels, &options] { return scale_words(panels, options); }};
  for (const Panel& panel : panels) {
    for (const Step* core : panel.cores) {
      const BlockCodes& matrix = *options.codes_of(*core);
      const std::string recipe =
          fmt::format(";{}{} {} {} {} {} {} {} {}", to_string(panel.filters.shape), to_string(panel.filters.strides),
                      panel.cores.size(), core->inputs[1].offset, matrix.depth, matrix.block, matrix.bits,
                      matrix.codes.stride, matrix.codes.per_byte);
      codes.recipe += recipe;
      scales.recipe += recipe;
      codes.sources.push_back(matrix.codes.bytes);
      scales.sources.push_back(matrix.scales);
      if (matrix.has_zeros()) scales.sources.push_back(matrix.zeros.bytes);
    }
  }
  const BlockCodes& any = *options.codes_of(*panels[0].cores[0]);
  out.line("constexpr int kBits = {};\nconstexpr bool kHasZeros = {};", stored_bits(any), any.has_zeros());
  out.field("codes", out.pointer(std::move(codes), "uint4"), "const uint4*");
  out.field("scales", out.pointer(std::move(scales), "unsigned"), "const unsigned*");
  out.field("offsets", offset_of(any, any.common_zero, 0) | offset_of(any, any.common_zero, 1) << 16, "unsigned");
  out.field("blocks", any.blocks());
  out.divisor_field("block_of", any.block);
  return first_filters(panels).back() * any.depth * stored_bits(any) / 8;
}

LaunchSequence expanding_kernel(const std::vector<Panel>& panels, const CodegenOptions& options) {
  SourceWriter out(options, Specialization::kAnySize, {});
  describe_codes(out, panels);
  const int64_t steps = options.codes_of(*panels[0].cores[0])->depth / kStepTerms;
  const int64_t tiles = first_filters(panels).back() / kTileFilters;
  out.field("steps", steps);
  out.field("tiles", tiles);
  out.divisor_field("tile_of", steps);
  out.field("expanded", fmt::format("(uint4*){}", out.pointer(View{kScratch, DType::kU8, 0, {}, {}})), "uint4*");
  out.launch().blocks = ceil_div(tiles * steps, 8);
  return {{out.finish(fmt::format("{}{}", kernels::block_codes, kernels::expand_codes))},
          static_cast<size_t>(packed_bytes(panels, steps))};
}

}  // namespace halfwise::cuda
