// Chooses tiles for kernels/ampere_gemm.cuh, and writes what it leaves to the generator.
#include "kernels/ampere_gemm.h"

#include <algorithm>

#include "backend/cuda/gemm_writer.h"
#include "backend/cuda/kernel_generators.h"

namespace halfwise::cuda {
namespace {

struct WarpTile {
  int down;
  int across;
  int blocks;
  int runs;
  int stages;

  [[nodiscard]] int rows() const { return 16 * blocks * down; }
  [[nodiscard]] int columns() const { return 32 * runs * across; }
  [[nodiscard]] int shared_bytes() const { return stages * (rows() + columns()) * 128; }
};

constexpr std::array<WarpTile, 7> kWarpTiles = {{{4, 2, 4, 2, 3},
                                                 {2, 2, 4, 2, 3},
                                                 {2, 2, 4, 1, 3},
                                                 {2, 2, 2, 1, 3},
                                                 {4, 1, 2, 1, 3},
                                                 {4, 1, 1, 1, 4},
                                                 {2, 1, 1, 1, 6}}};

int64_t count_tiles(const GemmWriter& writer, const WarpTile& tile) {
  return ceil_div(writer.rows(), tile.rows()) * writer.tile_columns(tile.columns());
}

/// A rough time, which ranks the tiles. A step is bound by the tensor cores, by shared memory or by the copying.
double forecast_cycles(const GemmWriter& writer, const WarpTile& tile) {
  const double area = tile.rows() * tile.columns();
  const double fragments = tile.down * tile.across * (tile.blocks + 2 * tile.runs) * 16;
  const double step =
      std::max({area / (writer.splits_factors() ? 4 : 16), fragments + 200, (tile.rows() + tile.columns()) * 4.0});
  const double epilogue =
      500 + area * (6 + 1.5 * static_cast<double>(writer.operation().parts[0].body.exprs.size())) / 128;
  return static_cast<double>(ceil_div(count_tiles(writer, tile), writer.gpu().processors)) *
         (step * static_cast<double>(writer.layout().steps()) + epilogue);
}

LaunchSequence ampere_launches(const GemmWriter& writer, const WarpTile& tile, Specialization level) {
  SourceWriter out = writer.start(level, tile.columns(), 48);
  out.line("constexpr int kDown = {}, kAcross = {}, kBlocks = {}, kRuns = {}, kStages = {};", tile.down, tile.across,
           tile.blocks, tile.runs, tile.stages);
  describe_image(out, writer.layout().tiling.data);
  out.launch().blocks = count_tiles(writer, tile);
  out.launch().threads = 32 * tile.down * tile.across;
  out.launch().shared_bytes = tile.shared_bytes();
  return writer.finish(level, out.finish(kernels::ampere_gemm));
}

}  // namespace

std::vector<Tactic> ampere_gemm_tactics(const Operation& operation, const CodegenOptions& options) {
  constexpr size_t kMostTimed = 4;
  std::optional<GemmLayout> layout = GemmLayout::of(operation, options);
  if (!layout) return {};
  const auto writer = std::make_shared<GemmWriter>(operation, options, std::move(*layout));
  std::vector<WarpTile> tiles(kWarpTiles.begin(), kWarpTiles.end());
  std::erase_if(tiles, [&](const WarpTile& tile) {
    const bool spills = writer->splits_factors() && tile.blocks * tile.runs > 2;
    return spills || tile.shared_bytes() > options.gpu.shared_bytes;
  });
  std::ranges::stable_sort(tiles, {}, [&](const WarpTile& tile) { return forecast_cycles(*writer, tile); });
  std::vector<Tactic> tactics;
  for (const WarpTile& tile : tiles) {
    const std::string name = fmt::format("warps {}x{}", tile.rows(), tile.columns());
    tactics.push_back({name, [writer, tile](Specialization level) { return ampere_launches(*writer, tile, level); },
                       name, tactics.size() < kMostTimed});
  }
  return tactics;
}

}  // namespace halfwise::cuda
