// Chooses tiles for kernels/tiled_product.cuh, and writes what it leaves to the generator.
#include "kernels/tiled_product.h"

#include <algorithm>
#include <bit>
#include <set>

#include "cuda/body_writer.h"
#include "cuda/generators.h"
#include "cuda/scalar_source.h"
#include "cuda/tiled_layout.h"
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

class TiledProduct {
 public:
  TiledProduct(const Operation& operation, const Setting& setting, TiledLayout layout)
      : operation_(operation),
        setting_(setting),
        layout_(std::move(layout)),
        rows_(operation.parts[0].body.split.outer) {}

  [[nodiscard]] std::vector<Variant> variants() const {
    std::vector<Variant> found;
    for (const Tile& tile : kTiles) {
      found.push_back({tile, 1, false});
      if (tile.groups > 1 && rows_ > tile.rows() && layout_.steps() > 2) found.push_back({tile, 1, true});
      for (int splits = 2; tile.groups == 1 && splits <= 8 && splits <= layout_.steps(); splits *= 2) {
        if (tiles({tile, 1, false}) * splits <= 2 * setting_.gpu.processors) found.push_back({tile, splits, false});
      }
    }
    for (Variant& variant : found) variant.cycles = forecast(variant);
    std::ranges::stable_sort(found, {}, &Variant::cycles);
    return found;
  }

  [[nodiscard]] Calls calls(const Variant& variant, Style style) const {
    Calls result;
    if (!layout_.widened.empty()) {
      result.list.emplace_back(widening_kernel(*operation_.parts[0].core, layout_, setting_, style));
      result.scratch_bytes = 2 * element_count(layout_.widened);
    }
    std::vector<Body> bodies;
    std::vector<View> views;
    for (const Part& part : operation_.parts) {
      for (const View& view : bodies.emplace_back(body_with_bias(part)).views()) views.push_back(view);
    }
    // Unrolled over a whole tile, an epilogue for any layout would take a minute to compile.
    SourceWriter out(setting_, std::min(style, Style::kAnySize), views);
    write_constants(out, variant.tile);
    write_parts(out, bodies, variant.tile);
    write_problem(out, variant);
    result.list.emplace_back(out.finish(std::string(kernels::hopper).append(kernels::tiled_product)));
    return result;
  }

 private:
  [[nodiscard]] int64_t tile_columns(const Tile& tile) const {
    int64_t count = 0;
    for (const Part& part : operation_.parts) count += ceil_div(part.body.split.inner, tile.columns);
    return count;
  }

  /// For all clusters together.
  [[nodiscard]] int64_t tiles(const Variant& variant) const {
    return ceil_div(rows_, variant.tile.rows() * (variant.paired ? 2 : 1)) * tile_columns(variant.tile);
  }

  /// A rough time, which ranks the variants. Its figures are an H100's.
  [[nodiscard]] double forecast(const Variant& variant) const {
    const Tile& tile = variant.tile;
    const double rows = tile.rows();
    const double columns = tile.columns;
    const double copying = (rows + columns / (variant.paired ? 1.5 : 1)) * 128 / 56;
    const double step = std::max({rows * columns / 32, rows * (1 + columns / 64), copying});
    const double sums = step * static_cast<double>(ceil_div(layout_.steps(), variant.splits));
    const double work = 6 + 1.5 * static_cast<double>(operation_.parts[0].body.cells.size());
    const double epilogue = 300 + rows * columns * work / 128 / variant.splits;
    const auto waves = static_cast<double>(ceil_div(tiles(variant) * variant.cluster(), setting_.gpu.processors));
    const bool overlaps = tile.turns || tile.groups == 1;
    const double each =
        overlaps ? std::max(sums, (sums + epilogue) / 2) * (tile.turns ? 1 : 1.15) : sums + 0.7 * epilogue;
    return (waves - 1) * each + sums + (overlaps ? 1 : 0.7) * epilogue +
           (variant.splits > 1 ? 1000
            : variant.paired   ? 500
                               : 0);
  }

  void write_constants(SourceWriter& out, const Tile& tile) const {
    out.call().threads = 128 * tile.groups + (tile.trades_registers() ? 128 : 32);
    out.line(
        "constexpr int kGroups = {}, kBlocks = {}, kColumns = {}, kThreads = {}, kResident = {}, kRegisters = "
        "{};\nconstexpr bool kTurns = {};",
        tile.groups, tile.blocks, tile.columns, out.call().threads, tile.resident(),
        tile.trades_registers() ? tile.registers() : 0, tile.turns);
    out.line("{}", wgmma_function("multiply", operation_.parts[0].core->inputs[1].dtype, tile.columns, false));
  }

  void write_parts(SourceWriter& out, const std::vector<Body>& bodies, const Tile& tile) const {
    constexpr int kOtherRegisters = 40;
    for (size_t index = 0; index < bodies.size(); ++index) {
      BodyWriter writer(out, bodies[index], 8);
      const int registers = std::max(writer.loaded_registers(), 1);
      const int spare = tile.registers() - tile.sums() - kOtherRegisters - (tile.groups == 1 ? 16 : 0);
      writer.define_struct(
          fmt::format("Body{}", index),
          fmt::format(
              "static constexpr int kAhead = {}, kMore = {};\nstatic FN int columns(const Words& w) {{ return {}; }}",
              std::max(spare / registers, 1), 1 + 8 / registers, out.word(bodies[index].split.inner)));
    }
    const Dims starts = first_filters(operation_);
    out.line("template <class Work> FN void with_part(const Words& w, int tile, Work work) {{");
    for (size_t index = 0; index < bodies.size(); ++index) {
      const bool last = index + 1 == bodies.size();
      const std::string count = last ? "" : out.word(ceil_div(bodies[index].split.inner, tile.columns));
      if (!last) out.line("if (tile < int({}))", count);
      out.line("return work(Body{}(), tile * kColumns, int({}));", index, out.word(starts[index]));
      if (!last) out.line("tile -= int({});", count);
    }
    out.line("}}");
  }

  void write_problem(SourceWriter& out, const Variant& variant) const {
    constexpr int kBarrierBytes = 1024;
    constexpr int64_t kMostStages = 16;
    const Tile& tile = variant.tile;
    KernelCall& call = out.call();
    call.tilings.emplace_back(layout_.tiling).rows = tile.rows();
    call.cluster = variant.cluster();
    const int processors = setting_.gpu.processors;
    const int64_t wanted = tiles(variant) * call.cluster;
    call.blocks = variant.splits > 1
                      ? wanted
                      : std::min<int64_t>(wanted, processors * tile.resident() / call.cluster * call.cluster);
    // A small launch leaves room for the next kernel's blocks, which meanwhile fetch their weights.
    const int64_t sharers = tile.groups > 1 ? 1 : std::max<int64_t>(ceil_div(call.blocks, processors), 2);
    const int fixed = kBarrierBytes + (variant.splits > 1 ? 64 * tile.columns * 4 : 0);
    const int stage_bytes = (tile.rows() + tile.columns) * 128;
    const int64_t steps = ceil_div(layout_.steps(), variant.splits) * ceil_div(wanted, call.blocks);
    const int64_t room = (setting_.gpu.shared_bytes + kBarrierBytes) / sharers - kBarrierBytes - fixed;
    const int64_t stages = std::min({room / stage_bytes, std::max<int64_t>(steps, 2), kMostStages});
    call.shared_bytes = fixed + static_cast<int>(stages) * stage_bytes;

    const Tiling& tiling = layout_.tiling;
    const auto sliding = [&](const Dims& values, size_t axis) { return layout_.slides() ? values[axis] : 0; };
    for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int64_t>>{
             {"rows", rows_},
             {"tiles", tiles(variant)},
             {"tile_columns", tile_columns(tile)},
             {"steps", layout_.steps()},
             {"stages", stages},
             {"cluster_shift", std::countr_zero(static_cast<unsigned>(call.cluster))},
             {"paired", variant.paired},
             {"prefetches", rows_ <= 4 * tile.rows()},
             {"slides", layout_.slides()},
             {"chunks", layout_.chunks()},
             {"taps_x", layout_.taps[1]},
             {"height", layout_.places[0]},
             {"width", layout_.places[1]},
             {"dilation_y", layout_.dilations[0]},
             {"dilation_x", layout_.dilations[1]},
             {"stride_x", sliding(tiling.strides, 0)},
             {"stride_y", sliding(tiling.strides, 1)},
             {"pad_x", -sliding(tiling.lowest, 0)},
             {"pad_y", -sliding(tiling.lowest, 1)}}) {
      out.field(name, value);
    }
    out.field("step_bytes", first_filters(operation_).back() * 128, "i64");
    out.field("weights", out.pointer(packed_weights(operation_, layout_, setting_), "char"), "const char*");
    for (const auto& [name, value] : {std::pair("tile_row", tile_columns(tile)),
                                      {"tap_of", layout_.chunks()},
                                      {"tap_row", layout_.taps[1]},
                                      {"line_of", layout_.places[1]},
                                      {"image_of", layout_.places[0]}}) {
      out.divisor_field(name, value);
    }
  }

  const Operation& operation_;
  const Setting& setting_;
  TiledLayout layout_;
  int64_t rows_;
};

}  // namespace

std::vector<Candidate> tiled_products(const Operation& operation, const Setting& setting) {
  constexpr size_t kMostTimedTiles = 7;  // each takes a second or two to compile
  std::optional<TiledLayout> layout = TiledLayout::of(operation, setting);
  if (!layout) return {};
  const auto product = std::make_shared<TiledProduct>(operation, setting, std::move(*layout));
  const std::vector<Variant> variants = product->variants();
  std::vector<Candidate> candidates;
  std::set<std::string> timed;
  for (const Variant& variant : variants) {
    const std::string family = variant.tile.name();
    if (timed.size() < kMostTimedTiles && variant.cycles < 2 * variants[0].cycles) timed.insert(family);
    candidates.push_back({family + (variant.paired       ? ", paired"
                                    : variant.splits > 1 ? fmt::format(", split {}", variant.splits)
                                                         : ""),
                          [product, variant](Style style) { return product->calls(variant, style); }, family,
                          timed.contains(family)});
  }
  return candidates;
}

}  // namespace halfwise::cuda
