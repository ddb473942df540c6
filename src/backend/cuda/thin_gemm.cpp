// Writes what kernels/thin_gemm.cuh leaves to the generator.
#include "kernels/thin_gemm.h"

#include <algorithm>

#include "backend/cuda/gemm_writer.h"
#include "backend/cuda/kernel_generators.h"

namespace halfwise::cuda {
namespace {

constexpr int64_t kThinRows = 16;
constexpr int kThinColumns = 32;

int64_t thin_blocks(const GemmWriter& writer) {
  return ceil_div(writer.rows(), kThinRows) * writer.tile_columns(kThinColumns);
}

constexpr int64_t kPrologueWarps = 8;
constexpr int64_t kWarpSumBytes = kThinRows * kThinColumns * 4;

LaunchSequence thin_launches(const GemmWriter& writer, bool with_prologue, Specialization level) {
  const bool slides = writer.layout().slides();
  const int64_t most_warps = with_prologue || slides ? kPrologueWarps : 12;  // as the registers allow
  const int64_t held = writer.splits_factors() && writer.layout().steps() <= most_warps ? 1 : 2;
  const int64_t rounds = ceil_div(writer.layout().steps(), held * most_warps);
  const int64_t warps =
      with_prologue ? kPrologueWarps : std::max<int64_t>(ceil_div(writer.layout().steps(), held * rounds), 2);
  SourceWriter out = writer.start(level, kThinColumns, 0);
  out.line("constexpr int kMostWarps = {}, kHeld = {};\nconstexpr bool kSlides = {};", most_warps, held, slides);
  out.launch().needs_cache = true;
  out.launch().blocks = thin_blocks(writer);
  out.launch().threads = static_cast<int>(32 * warps);
  out.launch().shared_bytes = static_cast<int>(warps * kWarpSumBytes);
  View data = writer.layout().tiling.data;
  if (with_prologue) {
    data.offset = define_prologue(out, writer.operation(), out.launch().shared_bytes).offset;
    data.buffer = kShared;
    out.launch().shared_bytes += static_cast<int>(data.byte_size());
  }
  out.line("FN void prologue(const Words& w) {{ {} }}", with_prologue ? "normalize(w); __syncthreads();" : "");
  describe_image(out, data);
  return writer.finish(level, out.finish(kernels::thin_gemm));
}

}  // namespace

std::optional<Tactic> thin_gemm_tactic(const Operation& operation, const CodegenOptions& options, bool with_prologue) {
  if (options.codes_of(*operation.parts[0].core) != nullptr)
    return coded_gemm_tactic(operation, options, with_prologue);
  constexpr size_t kMostPrologueBytes = size_t{64} << 10;  // every GPU from Ampere on has room for these and the sums
  std::optional<GemmLayout> layout = GemmLayout::of(operation, options);
  if (!layout || (with_prologue && layout->tiling.data.byte_size() > kMostPrologueBytes)) return std::nullopt;
  const auto writer = std::make_shared<GemmWriter>(operation, options, std::move(*layout));
  const std::string name = with_prologue ? "normalizing thin tiles" : "thin tiles";
  return Tactic{name,
                [writer, with_prologue](Specialization level) { return thin_launches(*writer, with_prologue, level); },
                name, writer->rows() <= 2 * kThinRows || thin_blocks(*writer) <= 6 * int64_t{options.gpu.processors}};
}

}  // namespace halfwise::cuda
