// Chooses tiles for kernels/hopper_gemm.cuh, and writes what it leaves to the generator.
#include "kernels/hopper_gemm.h"

#include <algorithm>
#include <bit>
#include <set>

#include "backend/cuda/gemm_writer.h"
#include "backend/cuda/kernel_generators.h"
#include "backend/cuda/scalar_source.h"
#include "kernels/hopper.h"

namespace halfwise::cuda {
namespace {

/// What is fixed when the kernel is compiled.
struct Tile {
  int groups;
  int blocks;
  int columns;
  bool turns;

  [[nodiscard]] int rows() const { return 64 * blocks * (turns ? 1 : groups); }
  [[nodiscard]] int sums() const { return blocks * columns / 2; }
  [[nodiscard]] bool trades_registers() const { return groups > 1 && sums() > 64; }
  /// Blocks on one processor.
  [[nodiscard]] int resident() const { return groups > 1 ? 1 : columns > 64 ? 2 : 3; }
  [[nodiscard]] int registers() const {
    return groups == 3 ? 160 : trades_registers() ? 232 : resident() == 3 ? 128 : 168;
  }
  [[nodiscard]] std::string name() const {
    return fmt::format("tiles {}x{}{}", rows(), columns, turns ? " in turns" : "");
  }
};

constexpr std::array<Tile, 16> kTiles = {{
    {1, 1, 32, false},
    {1, 1, 64, false},
    {1, 1, 128, false},
    {2, 1, 64, true},
    {2, 2, 32, true},
    {2, 2, 64, true},
    {2, 1, 128, true},
    {2, 2, 96, true},
    {2, 2, 128, true},
    {2, 1, 256, true},
    {2, 1, 128, false},
    {2, 1, 192, false},
    {2, 1, 256, false},
    {2, 2, 128, false},
    {3, 1, 128, false},
    {3, 1, 192, false},
}};

/// What is chosen at each launch.
struct Variant {
  Tile tile;
  int splits;   // blocks that share each sum
  bool paired;  // two blocks share each copy of the weights
  double cycles = 0;

  [[nodiscard]] int cluster() const { return paired ? 2 : splits; }
};

class HopperGemm {
 public:
  explicit HopperGemm(GemmWriter writer) : writer_(std::move(writer)) {}

  [[nodiscard]] std::vector<Variant> variants() const {
    std::vector<Variant> found;
    for (const Tile& tile : kTiles) {
      found.push_back({tile, 1, false});
      if (tile.groups > 1 && writer_.rows() > tile.rows() && writer_.layout().steps() > 2)
        found.push_back({tile, 1, true});
      for (int splits = 2; tile.groups == 1 && splits <= 8 && splits <= writer_.layout().steps(); splits *= 2) {
        if (tiles({tile, 1, false}) * splits <= 2 * writer_.gpu().processors) found.push_back({tile, splits, false});
      }
    }
    for (Variant& variant : found) variant.cycles = forecast(variant);
    std::ranges::stable_sort(found, {}, &Variant::cycles);
    return found;
  }

  [[nodiscard]] LaunchSequence launches(const Variant& variant, Specialization level) const {
    constexpr int kOtherRegisters = 40;
    const Tile& tile = variant.tile;
    SourceWriter out = writer_.start(level, tile.columns,
                                     tile.registers() - tile.sums() - kOtherRegisters - (tile.groups == 1 ? 16 : 0));
    write_constants(out, tile);
    write_problem(out, variant);
    return writer_.finish(level, out.finish(std::string(kernels::hopper).append(kernels::hopper_gemm)));
  }

 private:
  /// For all clusters together.
  [[nodiscard]] int64_t tiles(const Variant& variant) const {
    return ceil_div(writer_.rows(), variant.tile.rows() * (variant.paired ? 2 : 1)) *
           writer_.tile_columns(variant.tile.columns);
  }

  /// A rough time, which ranks the variants. Its figures are an H100's.
  [[nodiscard]] double forecast(const Variant& variant) const {
    const Tile& tile = variant.tile;
    const double rows = tile.rows();
    const double columns = tile.columns;
    const double copying = (rows + columns / (variant.paired ? 1.5 : 1)) * 128 / 56;
    const double step = std::max({rows * columns / 32, rows * (1 + columns / 64), copying});
    const double sums = step * static_cast<double>(ceil_div(writer_.layout().steps(), variant.splits));
    const double work = 6 + 1.5 * static_cast<double>(writer_.operation().parts[0].body.exprs.size());
    const double epilogue = 300 + rows * columns * work / 128 / variant.splits;
    const auto waves = static_cast<double>(ceil_div(tiles(variant) * variant.cluster(), writer_.gpu().processors));
    const bool overlaps = tile.turns || tile.groups == 1;
    const double each =
        overlaps ? std::max(sums, (sums + epilogue) / 2) * (tile.turns ? 1 : 1.15) : sums + 0.7 * epilogue;
    return (waves - 1) * each + sums + (overlaps ? 1 : 0.7) * epilogue +
           (variant.splits > 1 ? 1000
            : variant.paired   ? 500
                               : 0);
  }

  void write_constants(SourceWriter& out, const Tile& tile) const {
    out.launch().threads = 128 * tile.groups + (tile.trades_registers() ? 128 : 32);
    out.line(
        "constexpr int kGroups = {}, kBlocks = {},  kThreads = {}, kResident = {}, kRegisters = "
        "{};\nconstexpr bool kTurns = {};",
        tile.groups, tile.blocks, out.launch().threads, tile.resident(), tile.trades_registers() ? tile.registers() : 0,
        tile.turns);
    const GemmLayout& layout = writer_.layout();
    out.line("constexpr int kSlices = {};",
             std::min<int64_t>(ceil_div(4 * layout.tiling.data.shape.back(), layout.step_terms()), 4));
    out.line("{}", wgmma_function("multiply", writer_.type(), tile.columns, false));
  }

  void write_problem(SourceWriter& out, const Variant& variant) const {
    constexpr int kBarrierBytes = 1024;
    constexpr int64_t kMostStages = 16;
    const Tile& tile = variant.tile;
    KernelLaunch& launch = out.launch();
    launch.tilings.emplace_back(writer_.layout().tiling).rows = tile.rows();
    launch.cluster = variant.cluster();
    const int processors = writer_.gpu().processors;
    const int64_t wanted = tiles(variant) * launch.cluster;
    launch.blocks = variant.splits > 1
                        ? wanted
                        : std::min<int64_t>(wanted, processors * tile.resident() / launch.cluster * launch.cluster);
    // A small launch leaves room for the next kernel's blocks, which meanwhile fetch their weights.
    const int64_t sharers = tile.groups > 1 ? 1 : std::max<int64_t>(ceil_div(launch.blocks, processors), 2);
    const int fixed = kBarrierBytes + (variant.splits > 1 ? 64 * tile.columns * 4 : 0);
    const int stage_bytes = (tile.rows() + tile.columns) * 128;
    const int64_t steps = ceil_div(writer_.layout().steps(), variant.splits) * ceil_div(wanted, launch.blocks);
    const int64_t room = (writer_.gpu().shared_bytes + kBarrierBytes) / sharers - kBarrierBytes - fixed;
    const int64_t stages = std::min({room / stage_bytes, std::max<int64_t>(steps, 2), kMostStages});
    launch.shared_bytes = fixed + static_cast<int>(stages) * stage_bytes;

    out.field("tiles", tiles(variant));
    out.field("stages", stages);
    out.field("cluster_shift", std::countr_zero(static_cast<unsigned>(launch.cluster)));
    out.field("paired", variant.paired ? 1 : 0);
    out.field("prefetches", writer_.rows() <= 4 * int64_t{tile.rows()} ? 1 : 0);
    out.field("slides", writer_.layout().slides() ? 1 : 0);
  }

  GemmWriter writer_;
};

}  // namespace

std::vector<Tactic> hopper_gemm_tactics(const Operation& operation, const CodegenOptions& options) {
  constexpr size_t kMostTimedTiles = 7;  // each takes a second or two to compile
  std::optional<GemmLayout> layout = GemmLayout::of(operation, options);
  if (!layout || options.gpu.architecture != 90 || layout->tiling.data.dtype == DType::kF32) return {};
  const auto gemm = std::make_shared<HopperGemm>(GemmWriter(operation, options, std::move(*layout)));
  const std::vector<Variant> variants = gemm->variants();
  std::vector<Tactic> tactics;
  std::set<std::string> timed;
  for (const Variant& variant : variants) {
    const std::string family = variant.tile.name();
    if (timed.size() < kMostTimedTiles && variant.cycles < 2 * variants[0].cycles) timed.insert(family);
    tactics.push_back({family + (variant.paired       ? ", paired"
                                 : variant.splits > 1 ? fmt::format(", split {}", variant.splits)
                                                      : ""),
                       [gemm, variant](Specialization level) { return gemm->launches(variant, level); }, family,
                       timed.contains(family)});
  }
  return tactics;
}

}  // namespace halfwise::cuda
