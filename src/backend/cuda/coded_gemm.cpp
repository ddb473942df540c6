// Writes what kernels/coded_gemm.cuh leaves to the generator.
#include "kernels/coded_gemm.h"

#include <algorithm>

#include "backend/cuda/block_codes_layout.h"
#include "backend/cuda/gemm_writer.h"
#include "backend/cuda/kernel_generators.h"
#include "kernels/block_codes.h"

namespace halfwise::cuda {
namespace {

constexpr int64_t kCodedStages = 3;

/// Of the sums and of the warps' rings.
int64_t bytes_before_data(const GemmWriter& writer, int64_t warps, int64_t stages) {
  constexpr int64_t kSumBytes = 8 * 16 * 4;
  const BlockCodes& matrix = *writer.codes();
  return warps * (kSumBytes + stages * (16 / stored_bits(matrix)) * step_bytes_of(matrix));
}

/// Of one block.
int64_t most_rows(const GemmWriter& writer) {
  constexpr int64_t kForReductions = 4096;
  constexpr int64_t kMostDataBytes = 64 << 10;
  const int64_t room = writer.gpu().shared_bytes - bytes_before_data(writer, 8, kCodedStages) - kForReductions;
  return std::min<int64_t>(8, std::min(room, kMostDataBytes) / (2 * writer.codes()->depth));
}

LaunchSequence coded_launches(const GemmWriter& writer, bool with_prologue, Specialization level) {
  const int64_t rows = std::min(most_rows(writer), writer.rows());
  const auto blocks = [&](int across) { return writer.tile_columns(16 * across); };
  // Two blocks on a processor leave room for one of the next kernel, which meanwhile fetches its weights.
  int across = 1;
  while (across < 8 && blocks(across) > 2 * int64_t{writer.gpu().processors}) across *= 2;

  const int64_t steps = writer.layout().steps();
  const int64_t row_bytes = writer.codes()->depth * 2;
  const bool has_room = bytes_before_data(writer, 16, 2) + most_rows(writer) * row_bytes <= writer.gpu().shared_bytes;
  const int warps = !with_prologue && has_room && steps >= 64 && blocks(across) <= writer.gpu().processors ? 16 : 8;
  const int64_t rounds = ceil_div(ceil_div(steps, warps / across), 16 / stored_bits(*writer.codes()));
  const int64_t stages =
      std::min(level == Specialization::kThisShape ? rounds : kCodedStages, warps == 8 ? kCodedStages : 2);
  const int64_t first_data_byte = bytes_before_data(writer, warps, stages);

  SourceWriter out = writer.start(level, 16 * across, 0);
  out.line("constexpr int kWarps = {}, kAcross = {}, kStages = {};\nconstexpr bool kHasPrologue = {};", warps, across,
           stages, with_prologue);
  out.divisor_field("row_of", steps * 8);
  describe_codes(out, writer.panels());
  out.field("block_rows", rows);
  View data = writer.layout().tiling.data;
  describe_image(out, data);
  if (with_prologue) {
    define_prologue(out, writer.operation(), first_data_byte);
  } else {
    out.line("FN void normalize(const Words&) {{}}");
  }
  out.launch().blocks = ceil_div(writer.rows(), rows) * blocks(across);
  out.launch().shared_bytes = static_cast<int>(first_data_byte + rows * row_bytes);
  out.launch().threads = 32 * warps;
  return {{out.finish(fmt::format("{}{}", kernels::block_codes, kernels::coded_gemm))}};
}

}  // namespace

std::optional<Tactic> coded_gemm_tactic(const Operation& operation, const CodegenOptions& options, bool with_prologue) {
  constexpr int64_t kMostPasses = 16;  // over the weights
  const auto writer = std::make_shared<GemmWriter>(operation, options, GemmLayout::of(operation, options).value());
  const int64_t rows = most_rows(*writer);
  if (rows == 0 || (with_prologue && rows < writer->rows())) return std::nullopt;
  const std::string name = with_prologue ? "normalizing coded tiles" : "coded tiles";
  return Tactic{name,
                [writer, with_prologue](Specialization level) { return coded_launches(*writer, with_prologue, level); },
                name, writer->rows() <= kMostPasses * rows, !with_prologue};
}

}  // namespace halfwise::cuda
