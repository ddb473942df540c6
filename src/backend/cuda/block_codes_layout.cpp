#include "backend/cuda/block_codes_layout.h"

#include <numeric>

#include "kernels/block_codes.h"
#include "kernels/expand_codes.h"

namespace halfwise::cuda {
namespace {

constexpr int64_t kTileFilters = 16;
constexpr int64_t kStepTerms = 64;

int64_t blocks_in_step(const BlockCodes& matrix) { return kStepTerms / std::gcd(matrix.block, kStepTerms); }

/// The FP16 number that the kernel subtracts from a code of a lane's first or second filter.
uint16_t offset_of(const BlockCodes& matrix, int zero, int64_t second) {
  return stored_bits(matrix) == 4 && second != 0 ? 0x5400 | zero << 4 : 0x6400 | zero;
}

/// Puts one filter into its tile, at `place` among the 16. `scales` are the matrix's, in FP16.
void pack_filter(const BlockCodes& matrix, const Tensor& scales, int64_t filter, int64_t place, std::byte* tile) {
  const int bits = stored_bits(matrix);
  const int64_t second = place / 8;
  const int64_t blocks = blocks_in_step(matrix);
  for (int64_t first = 0; first < matrix.depth; first += kStepTerms, tile += step_bytes_of(matrix)) {
    for (int64_t term = 0; term < kStepTerms; ++term) {
      const int64_t lane = place % 8 * 4 + term / 4 % 4;
      const int64_t word = (term / 16 * 4 + term % 4) * bits / 16;
      const int64_t shift = bits == 4 ? term % 2 * 16 + term / 2 % 2 * 8 + second * 4 : second * 16 + term % 2 * 8;
      reinterpret_cast<uint32_t*>(tile)[(word / 4 * 32 + lane) * 4 + word % 4] |=
          static_cast<uint32_t>(matrix.codes.at(filter, first + term, matrix.bits)) << shift;
    }
    auto* own = reinterpret_cast<uint16_t*>(tile + kTileFilters * kStepTerms * bits / 8) + place % 8 * 2 + second;
    for (int64_t index = 0; index < blocks; ++index) {
      const int64_t block = (first + index * kStepTerms / blocks) / matrix.block;
      own[index * kTileFilters] =
          scales.elements<uint16_t>()[filter * matrix.scale_filter_stride + block * matrix.scale_stride];
      if (matrix.has_zeros())
        own[(blocks + index) * kTileFilters] = offset_of(matrix, matrix.zeros.at(filter, block, matrix.bits), second);
    }
  }
}

int64_t tile_bytes_of(const BlockCodes& matrix) { return matrix.depth / kStepTerms * step_bytes_of(matrix); }

Tensor pack_panels(const std::vector<Panel>& panels, const CodegenOptions& options) {
  const Dims starts = first_filters(panels);
  const int64_t tile_bytes = tile_bytes_of(*options.codes_of(*panels[0].cores[0]));
  Tensor packed = Tensor::zeros(DType::kU8, {starts.back() / kTileFilters, tile_bytes});
  for (size_t index = 0; index < panels.size(); ++index) {
    const Panel& panel = panels[index];
    const Dims numbers = panel.filter_numbers();
    for (int64_t which = 0; which < std::ssize(panel.cores); ++which) {
      const BlockCodes& matrix = *options.codes_of(*panel.cores[which]);
      const Tensor scales = matrix.scales.converted(DType::kF16);
      const int64_t first = panel.cores[which]->inputs[1].offset / matrix.depth;
      // The filters of a tile share bytes, so one thread has them all.
#pragma omp parallel for schedule(static, kTileFilters)
      for (int64_t column = 0; column < std::ssize(numbers); ++column) {
        const int64_t place = starts[index] + panel.place_of(column, which);
        pack_filter(matrix, scales, first + numbers[column], place % kTileFilters,
                    packed.bytes() + place / kTileFilters * tile_bytes);
      }
    }
  }
  return packed;
}

}  // namespace

int64_t step_bytes_of(const BlockCodes& matrix) {
  return kTileFilters * (kStepTerms * stored_bits(matrix) / 8 + blocks_in_step(matrix) * (matrix.has_zeros() ? 4 : 2));
}

void describe_codes(SourceWriter& out, const std::vector<Panel>& panels) {
  const CodegenOptions& options = out.options();
  WeightPacking packing{{}, "codes", [panels, &options] { return pack_panels(panels, options); }};
  for (const Panel& panel : panels) {
    const View filters = panel.filters.coalesced();
    packing.recipe += fmt::format(";{}{}", to_string(filters.shape), to_string(filters.strides));
    for (const Step* core : panel.cores) {
      const BlockCodes& matrix = *options.codes_of(*core);
      packing.recipe += fmt::format(" {} {} {} {} {} {}", core->inputs[1].offset, matrix.depth, matrix.block,
                                    matrix.bits, matrix.codes.stride, matrix.codes.per_byte);
      packing.sources.insert(packing.sources.end(), {matrix.codes.bytes, matrix.scales});
      if (matrix.has_zeros()) packing.sources.push_back(matrix.zeros.bytes);
    }
  }
  const BlockCodes& any = *options.codes_of(*panels[0].cores[0]);
  out.line("constexpr int kBits = {}, kBlocks = {};\nconstexpr bool kHasZeros = {};", stored_bits(any),
           blocks_in_step(any), any.has_zeros());
  out.field("codes", out.pointer(std::move(packing), "uint4"), "const uint4*");
  out.field("offsets", offset_of(any, any.common_zero, 0) | offset_of(any, any.common_zero, 1) << 16, "unsigned");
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
