// Deals the queries to warps for the attention kernels, and writes what they leave to the generator.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "backend/cuda/body_writer.h"
#include "backend/cuda/kernel_generators.h"
#include "backend/cuda/scalar_source.h"
#include "kernels/attention.h"
#include "kernels/attention_result.h"
#include "kernels/hopper.h"
#include "kernels/hopper_attention.h"
#include "kernels/key_tiles.h"
#include "kernels/mask_tiles.h"
#include "kernels/mma_attention.h"
#include "kernels/running_softmax.h"
#include "kernels/split_attention.h"

namespace halfwise::cuda {
namespace {

constexpr int64_t kTileKeys = 64;
constexpr int64_t kMostKeyTiles = 447;  // that a block can list
constexpr int64_t kSplitKeys = 32;

/// Whether a score that is minus infinity where Q times K is 0 is so for any finite product.
bool masks_any_product(const Body& scores) {
  std::vector<bool> varies;
  for (const Expression& expr : scores.exprs) {
    const auto count = std::ranges::count_if(expr.operands(), [&](int arg) { return varies[arg]; });
    varies.push_back(count > 0 || expr.kind == Expression::Kind::kAccumulator);
    if (count == 0) continue;
    const auto is_scale = [&](int arg) {
      return scores.exprs[arg].kind == Expression::Kind::kLiteral &&
             std::isnormal(scores.exprs[arg].literal.to_doubles()[0]);
    };
    const bool keeps = expr.op == Scalar::kCast || expr.op == Scalar::kAdd || expr.op == Scalar::kSub ||
                       (expr.op == Scalar::kSelect && !varies[expr.args[0]]) ||
                       (expr.op == Scalar::kDiv && is_scale(expr.args[1])) ||
                       (expr.op == Scalar::kMul && std::ranges::any_of(expr.operands(), is_scale));
    if (!keeps || widened(expr.dtype) != DType::kF32) return false;
  }
  return true;
}

/// The axes of a view along which it moves.
Dims moving_axes(const View& view) {
  Dims axes = sequence(0, rank_of(view.shape));
  std::erase_if(axes, [&](int64_t axis) { return view.strides[axis] == 0; });
  return axes;
}

/// How Hopper's kernel fills a processor.
struct GroupShape {
  int groups;    // of 64 queries in a block
  int resident;  // blocks
  int sharers;   // groups for the same queries
};

class AttentionWriter {
 public:
  AttentionWriter(const Operation& operation, const CodegenOptions& options)
      : operation_(operation),
        options_(options),
        heads_(operation.parts[0].core->output.shape[0]),
        queries_(operation.parts[0].core->output.shape[1]),
        keys_(operation.parts[0].core->output.shape[2]),
        operands_{operand("query", operation.parts[0].core->inputs[0], queries_),
                  operand("key", operation.parts[0].core->inputs[1], keys_),
                  operand("value", operation.parts[1].core->inputs[0], keys_)},
        sharers_(heads_sharing_mask()) {}

  [[nodiscard]] int64_t queries() const { return queries_; }
  [[nodiscard]] int64_t heads() const { return heads_; }
  [[nodiscard]] int64_t key_tiles() const { return ceil_div(keys_, kTileKeys); }

  /// The copy engine takes two axes of heads, besides those along which heads are shared.
  [[nodiscard]] bool suits_hopper() const {
    return options_.gpu.architecture == 90 && is_half(type()) && type() == value_type() &&
           std::ranges::all_of(operands_, [](const Operand& each) {
             return moving_axes(each.heads).size() <= 2 && each.stride > 0 &&
                    std::ranges::all_of(each.heads.strides, [](int64_t stride) { return stride >= 0; });
           });
  }

  /// Whether it pays to look for tiles that the mask hides.
  [[nodiscard]] bool skips() const { return sharers_ > 1; }

  /// That a processor has the registers for.
  [[nodiscard]] int64_t most_groups() const { return chunks(2) == 1 ? 4 : 2; }

  /// `resident` blocks share a processor. Each takes all the shared memory that this leaves it.
  [[nodiscard]] LaunchSequence by_groups(Specialization level, GroupShape shape) const {
    const int64_t groups = shape.groups;
    const int64_t resident = shape.resident;
    constexpr int64_t kTileBytes = kTileKeys * 128;
    SourceWriter out = start(level, 2, groups * 64);
    out.line("{}\n{}\n{}", wgmma_function("score", type(), 64, false), wgmma_function("score", type(), 16, false),
             wgmma_function("weigh", type(), 64, true));
    out.line("constexpr int kSharers = {}, kMostThreads = {};", shape.sharers,
             groups == 4          ? 640
             : most_groups() == 4 ? 512
                                  : 384);
    for (const Operand& each : operands_) describe_tiles(out, each);
    KernelLaunch& launch = out.launch();
    const int64_t items = launch.blocks;
    if (!skips() && shape.sharers == 1) launch.blocks = std::min(items, resident * options_.gpu.processors);
    const int64_t turns = ceil_div(items, launch.blocks);
    // Q must stay until the last stage of its keys is left.
    const auto slots = [&](int64_t stages) { return std::min(turns, 1 + ceil_div(stages - 1, key_tiles())); };
    const auto bytes = [&](int64_t stages) {
      return 1024 + kTileBytes * (slots(stages) * groups * chunks(0) + stages * (chunks(1) + chunks(2)));
    };
    int64_t stages = std::min<int64_t>(8, std::max<int64_t>(turns * key_tiles(), 2));
    while (stages > 2 && bytes(stages) + 1024 > (options_.gpu.shared_bytes + 1024) / resident) --stages;
    stages = std::max<int64_t>(stages / shape.sharers, 1) * shape.sharers;  // a group must see each lap of its stages
    out.field("stages", stages);
    out.field("slots", slots(stages));
    launch.threads = static_cast<int>(groups) * shape.sharers * 128 + (groups == 4 ? 128 : 32);
    launch.shared_bytes = static_cast<int>(bytes(stages));
    return after_mask_tiles(
        level, groups * 64,
        out.finish(fmt::format("{}{}{}{}{}", kernels::hopper, kernels::running_softmax, kernels::attention_result,
                               kernels::key_tiles, kernels::hopper_attention)));
  }

  [[nodiscard]] LaunchSequence by_warps(Specialization level, int64_t warps) const {
    const int64_t stages = is_narrow() ? 3 : 2;
    SourceWriter out = start(level, 8, warps * 16);
    out.line("constexpr int kKeys = {}, kStages = {}, kResident = {};", kTileKeys, stages, is_narrow() ? 2 : 1);
    define_multiplies(out);
    describe_rows(out);
    out.launch().threads = static_cast<int>(warps) * 32;
    out.launch().shared_bytes = static_cast<int>(std::min(stages, key_tiles()) * kTileKeys * bytes_per_key());
    return after_mask_tiles(level, warps * 16,
                            out.finish(fmt::format("{}{}{}{}{}", kernels::running_softmax, kernels::attention_result,
                                                   kernels::key_tiles, kernels::mma_attention, kernels::attention)));
  }

  /// The blocks that can share the keys of 16 queries, while the GPU has processors for them.
  [[nodiscard]] int64_t most_splits() const {
    constexpr int64_t kMostSplits = 32;
    const int64_t room = options_.gpu.processors / (heads_ * ceil_div(queries_, 16));
    return std::min({room, ceil_div(keys_, 4 * kSplitKeys), kMostSplits});
  }
  [[nodiscard]] bool fits_one_round() const { return keys_ <= most_split_warps() * kSplitKeys; }

  [[nodiscard]] LaunchSequence by_keys(Specialization level, int64_t splits) const {
    SourceWriter out = start(level, 8, 16);
    out.line("constexpr int kKeys = {}, kMostWarps = {};", kSplitKeys, most_split_warps());
    define_multiplies(out);
    describe_rows(out);
    out.field("splits", splits, "unsigned");
    out.field("partials", out.pointer(View{kScratch, DType::kU8, 0, {}, {}}), "u8*");
    const int64_t steps = ceil_div(keys_, kSplitKeys * splits);
    const int64_t warps = ceil_div(steps, ceil_div(steps, most_split_warps()));
    KernelLaunch launch = out.finish(fmt::format("{}{}{}{}", kernels::running_softmax, kernels::attention_result,
                                                 kernels::mma_attention, kernels::split_attention));
    KernelLaunch merging = launch;
    launch.blocks_y = splits;
    launch.threads = static_cast<int>(warps) * 32;
    launch.shared_bytes = static_cast<int>(warps * kSplitKeys * bytes_per_key());
    if (splits == 1) return {{std::move(launch)}};
    merging.threads = static_cast<int>(std::min(2 * runs(2), most_split_warps())) * 32;
    const auto scratch_bytes = static_cast<size_t>(launch.blocks * splits * (2048 * runs(2) + 512));
    return {{std::move(launch), std::move(merging)}, scratch_bytes};
  }

 private:
  struct Operand {
    std::string name;
    View heads;  // the first element of each
    int64_t positions;
    int64_t stride;  // between positions
    int64_t features;
  };

  [[nodiscard]] Operand operand(const char* name, const View& view, int64_t positions) const {
    const int64_t features = view.size() / heads_ / positions;
    const std::vector<View> runs = view.factored({heads_, positions, features}).value();
    return {name, runs[0], positions, positions > 1 ? runs[1].strides[0] : features, features};
  }

  [[nodiscard]] DType type() const { return operands_[0].heads.dtype; }
  [[nodiscard]] DType value_type() const { return operands_[2].heads.dtype; }
  [[nodiscard]] bool is_wide() const { return !is_half(type()) || !is_half(value_type()); }

  /// Of 32 features and of 64, in an operand.
  [[nodiscard]] int64_t runs(size_t index) const { return ceil_div(operands_[index].features, 32); }
  [[nodiscard]] int64_t chunks(size_t index) const { return ceil_div(operands_[index].features, 64); }
  [[nodiscard]] bool is_narrow() const { return runs(1) + runs(2) <= 4 && !is_wide(); }
  [[nodiscard]] int64_t bytes_per_key() const {
    const auto size = [](DType of) { return static_cast<int64_t>(size_of(of)); };
    return (ceil_div(operands_[1].features * size(type()), 64) | 1) * 64 + runs(2) * 32 * size(value_type()) + 16;
  }
  [[nodiscard]] int64_t most_split_warps() const {
    const int64_t by_registers = is_narrow() ? 20 : is_wide() ? 8 : 12;
    return std::min(by_registers, options_.gpu.shared_bytes / (kSplitKeys * bytes_per_key()));
  }

  void define_multiplies(SourceWriter& out) const {
    for (const auto& [name, dtype] : {std::pair("of_keys", type()), {"of_values", value_type()}}) {
      out.line("namespace {} {{\n{}\ntypedef {} Sum;\n}}", name, mma_function(dtype),
               sum_type(dtype, options_.numerics));
    }
  }

  /// How many neighbouring heads have the same large mask of queries by keys; 0 if there is none.
  [[nodiscard]] int64_t heads_sharing_mask() const {
    constexpr int64_t kFewest = 512;
    const Body& scores = operation_.parts[0].body;
    if (std::min(queries_, keys_) < kFewest || key_tiles() > kMostKeyTiles || !masks_any_product(scores)) return 0;
    int64_t sharers = heads_;
    bool has_mask = false;
    for (const View& view : scores.views()) {
      const std::optional<std::vector<View>> axes = view.factored({heads_, queries_, scores.split.inner});
      if (!axes) return 0;
      const View heads = (*axes)[0].coalesced();
      sharers = std::gcd(sharers, heads.strides.back() == 0 ? heads.shape.back() : 1);
      has_mask = has_mask || (!moving_axes((*axes)[1]).empty() && !moving_axes((*axes)[2]).empty());
    }
    return has_mask ? sharers : 0;
  }

  /// What all kernels need. A thread has `width` neighbouring scores, and a block `block_queries`.
  [[nodiscard]] SourceWriter start(Specialization level, int width, int64_t block_queries) const {
    std::vector<View> views = operation_.reads();
    for (const View& view : operation_.writes()) views.push_back(view);
    SourceWriter out(options_, level, views);
    out.line("typedef {} Key;\ntypedef {} Value;\nconstexpr bool kIsWide = {};", type_name(type()),
             type_name(value_type()), is_wide());
    out.line("constexpr int kKeyFeatures = {}, kValueFeatures = {};", operands_[1].features, operands_[2].features);
    out.line("constexpr int kMostTiles = {}, kUniform = 1, kMasked = 2;\nconstexpr bool kSafe = {}, kSkips = {};",
             kMostKeyTiles, operation_.kind == Operation::Kind::kSafeAttention, skips());
    const Body& scores = operation_.parts[0].body;
    std::string all_loads =
        "template <class L, class Test> static FN bool all_loads(const L& a, int e, const L& b, Test test) { return "
        "true";
    for (size_t expr = 0; expr < scores.exprs.size(); ++expr) {
      if (scores.exprs[expr].kind == Expression::Kind::kLoad)
        all_loads += fmt::format(" & test(a.v{0}[e], b.v{0}[0])", expr);
    }
    BodyWriter(out, scores, width).define_struct("Scores", all_loads + "; }");
    BodyWriter(out, operation_.parts[1].body, 8).define_struct("Result");
    const int64_t blocks = ceil_div(queries_, block_queries);
    out.field("queries", queries_);
    out.field("keys", keys_);
    out.field("blocks_per_head", blocks);
    out.divisor_field("head_of", blocks);
    out.field("items", heads_ * blocks);
    out.launch().blocks = heads_ * blocks;

    const int64_t sharers = std::max<int64_t>(sharers_, 1);
    out.field("kinds", out.pointer(View{kScratch, DType::kU8, 0, {}, {}}), "u8*");
    out.field("finite", out.pointer(View{kScratch, DType::kU8, heads_ / sharers * blocks * key_tiles(), {}, {}}),
              "const u8*");
    out.divisor_field("plane_of", sharers);
    out.field("heads_per_plane", sharers);
    return out;
  }

  void describe_rows(SourceWriter& out) const {
    for (const Operand& each : operands_) {
      const std::string first = out.pointer(each.heads);
      out.line("FN const {}* {}_start(const Words& w, Index head) {{ return {} + Offset({}); }}",
               type_name(each.heads.dtype), each.name, first, out.offset(each.heads, "head"));
      out.field(each.name + "_stride", each.stride, "Offset");
    }
  }

  static void describe_tiles(SourceWriter& out, const Operand& each) {
    const Dims axes = moving_axes(each.heads);
    View data = each.heads;
    data.shape = {1, 1, each.positions, each.features};
    data.strides = {each.stride, each.stride, each.stride, 1};
    std::array<std::string, 2> coordinates;
    for (size_t inward = 0; inward < 2; ++inward) {
      View counter = each.heads;
      std::ranges::fill(counter.strides, 0);
      if (inward < axes.size()) {
        const int64_t axis = axes[axes.size() - 1 - inward];
        data.shape[1 - inward] = each.heads.shape[axis];
        data.strides[1 - inward] = each.heads.strides[axis];
        counter.strides[axis] = 1;
      }
      coordinates[inward] = out.offset(counter, "head");
    }
    out.line("FN int2 {}_head(const Words& w, Index head) {{ return {{int({}), int({})}}; }}", each.name,
             coordinates[0], coordinates[1]);
    out.launch().tilings.push_back({data, 64});
  }

  /// `attention`, after the launch that classifies its tiles, if it skips any.
  [[nodiscard]] LaunchSequence after_mask_tiles(Specialization level, int64_t block_queries,
                                                KernelLaunch attention) const {
    if (!skips()) return {{std::move(attention)}};
    SourceWriter out = start(level, 8, block_queries);
    out.line("constexpr bool kConstantMask = {};",
             std::ranges::all_of(operation_.parts[0].body.views(),
                                 [&](const View& view) { return options_.is_constant(view); }));
    describe_rows(out);
    out.field("planes", heads_ / sharers_);
    out.field("block_queries", block_queries);
    const int64_t tiles = (heads_ / sharers_ * ceil_div(queries_, block_queries) + heads_) * key_tiles();
    out.launch().blocks = tiles;
    out.launch().threads = 128;
    return {{out.finish(fmt::format("{}{}", kernels::running_softmax, kernels::mask_tiles)), std::move(attention)},
            static_cast<size_t>(tiles)};
  }

  const Operation& operation_;
  const CodegenOptions& options_;
  int64_t heads_;
  int64_t queries_;
  int64_t keys_;
  std::array<Operand, 3> operands_;
  int64_t sharers_;
};

}  // namespace

std::vector<Tactic> attention_tactics(const Operation& operation, const CodegenOptions& options) {
  const auto writer = std::make_shared<AttentionWriter>(operation, options);
  std::vector<Tactic> tactics;
  const bool fills_gpu = !writer->skips() && writer->queries() > 64 &&
                         writer->heads() * ceil_div(writer->queries(), 128) >= options.gpu.processors;
  const int64_t runs = writer->heads() * ceil_div(writer->queries(), 64);
  for (const GroupShape shape :
       {GroupShape{1, 3, 1}, {1, 2, 1}, {2, 1, 1}, {3, 1, 1}, {4, 1, 1}, {1, 1, 2}, {1, 1, 3}}) {
    if (!writer->suits_hopper() || shape.groups * shape.resident * shape.sharers > writer->most_groups() ||
        shape.groups > ceil_div(writer->queries(), 64) || shape.sharers > writer->key_tiles())
      continue;
    const std::string name = shape.sharers > 1
                                 ? fmt::format("attention 1x64, split {}", shape.sharers)
                                 : fmt::format("attention {}x64, {} at once", shape.groups, shape.resident);
    tactics.push_back({name, [writer, shape](Specialization level) { return writer->by_groups(level, shape); },
                       shape.groups < 4 && shape.sharers == 1 ? "groups" : name,
                       shape.sharers == 1 || writer->skips() || runs <= 3 * int64_t{options.gpu.processors}});
  }
  const int64_t needed = ceil_div(writer->queries(), 16);
  std::set<int64_t> seen;
  for (const int64_t most : {fills_gpu ? 8 : 4, fills_gpu ? 4 : 8}) {
    const int64_t warps =
        std::max<int64_t>(ceil_div(needed, ceil_div(needed, most)), 2);  // the blocks of a head are even
    if (!seen.insert(warps).second) continue;
    tactics.push_back({fmt::format("attention {}x16", warps),
                       [writer, warps](Specialization level) { return writer->by_warps(level, warps); }, "warps"});
  }
  const auto add_split = [&](int64_t splits) {
    const Tactic tactic{fmt::format("attention 16, split {}", splits),
                        [writer, splits](Specialization level) { return writer->by_keys(level, splits); }, "keys",
                        writer->heads() * needed <= 2 * int64_t{options.gpu.processors}};
    tactics.insert(needed == 1 && tactic.promising ? tactics.begin() : tactics.end(), tactic);
  };
  if (writer->most_splits() > 1 && writer->fits_one_round()) add_split(writer->most_splits());
  add_split(1);
  if (writer->most_splits() > 1 && !writer->fits_one_round()) add_split(writer->most_splits());
  return tactics;
}

}  // namespace halfwise::cuda
