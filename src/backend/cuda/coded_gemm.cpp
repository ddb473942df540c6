// Writes what kernels/coded_gemm.cuh leaves to the generator.
#include "kernels/coded_gemm.h"

#include <algorithm>

#include "backend/cuda/block_codes_layout.h"
#include "backend/cuda/gemm_writer.h"
#include "backend/cuda/kernel_generators.h"
#include "backend/cuda/scalar_source.h"
#include "kernels/block_codes.h"

namespace halfwise::cuda {
namespace {

constexpr int64_t kMostDataBytes = 64 << 10;

int64_t rows_in_block(const GemmWriter& writer) {
  return std::min({int64_t{8}, writer.rows(), kMostDataBytes / (2 * writer.layout().tiling.data.shape[1])});
}

LaunchSequence coded_launches(const GemmWriter& writer, bool with_prologue, Specialization level) {
  constexpr int64_t kSumBytes = 4096;
  constexpr int64_t kMostPrefetched = 24 << 20;  // more would push itself out of the cache
  const int64_t rows = rows_in_block(writer);
  const auto blocks = [&](int across) { return ceil_div(writer.rows(), rows) * writer.tile_columns(16 * across); };
  // Two blocks on a processor leave room for one of the next kernel, which meanwhile fetches its weights.
  int across = 1;
  while (across < 8 && blocks(across) > 2 * int64_t{writer.gpu().processors}) across *= 2;

  SourceWriter out = writer.start(level, 16 * across, 0);
  out.line("constexpr int kAcross = {};\nconstexpr bool kHasPrologue = {};\n{}", across, with_prologue,
           mma_function(writer.type()));
  out.field("prefetches", describe_codes(out, writer.panels()) <= kMostPrefetched ? 1 : 0);
  out.field("block_rows", rows);
  View data = writer.layout().tiling.data;
  describe_image(out, data);
  if (with_prologue) {
    define_prologue(out, writer.operation(), kSumBytes);
  } else {
    out.line("FN void normalize(const Words&) {{}}");
  }
  out.launch().blocks = blocks(across);
  out.launch().shared_bytes = static_cast<int>(kSumBytes + rows * data.shape[1] * 2);
  return {{out.finish(fmt::format("{}{}", kernels::block_codes, kernels::coded_gemm))}};
}

}  // namespace

std::optional<Tactic> coded_gemm_tactic(const Operation& operation, const CodegenOptions& options, bool with_prologue) {
  constexpr int64_t kMostPasses = 16;  // over the weights
  const auto writer = std::make_shared<GemmWriter>(operation, options, GemmLayout::of(operation, options).value());
  const int64_t rows = rows_in_block(*writer);
  if (rows == 0 || (with_prologue && rows < writer->rows())) return std::nullopt;
  const std::string name = with_prologue ? "normalizing coded tiles" : "coded tiles";
  return Tactic{name,
                [writer, with_prologue](Specialization level) { return coded_launches(*writer, with_prologue, level); },
                name, writer->rows() <= kMostPasses * rows};
}

}  // namespace halfwise::cuda
