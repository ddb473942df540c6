// Deals the queries to warps for the two attention kernels, and writes what they leave to the generator.
#include <algorithm>
#include <set>

#include "backend/cuda/body_writer.h"
#include "backend/cuda/kernel_generators.h"
#include "backend/cuda/scalar_source.h"
#include "kernels/attention.h"
#include "kernels/hopper.h"
#include "kernels/hopper_attention.h"
#include "kernels/running_softmax.h"

namespace halfwise::cuda {
namespace {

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
                  operand("value", operation.parts[1].core->inputs[0], keys_)} {}

  [[nodiscard]] int64_t queries() const { return queries_; }
  [[nodiscard]] int64_t heads() const { return heads_; }

  /// The copy engine takes two axes of heads, and no stride of 0.
  [[nodiscard]] bool suits_hopper() const {
    return options_.gpu.architecture == 90 && std::ranges::all_of(operands_, [](const Operand& each) {
             return each.heads.shape.size() <= 2 && each.stride > 0 &&
                    std::ranges::all_of(each.heads.strides, [](int64_t stride) { return stride > 0; });
           });
  }

  [[nodiscard]] KernelLaunch by_groups(Specialization level, int64_t groups) const {
    constexpr int64_t kStages = 4;
    constexpr int64_t kTileBytes = int64_t{64} * 128;
    SourceWriter out = start(level, kStages, 2, groups * 64);
    out.line("{}\n{}\n{}", wgmma_function("score", type(), 64, false), wgmma_function("score", type(), 16, false),
             wgmma_function("weigh", type(), 64, true));
    KernelLaunch& launch = out.launch();
    for (const Operand& each : operands_) {
      View data = each.heads;
      data.shape.insert(data.shape.begin(), 2 - data.shape.size(), 1);
      data.strides.insert(data.strides.begin(), 2 - data.strides.size(), each.stride);
      data.shape.insert(data.shape.end(), {each.positions, each.features});
      data.strides.insert(data.strides.end(), {each.stride, 1});
      out.field(each.name + "_inner", data.shape[1]);
      out.divisor_field(each.name + "_outer", data.shape[1]);
      launch.tilings.push_back({data, 64});
    }
    const auto chunks = [&](size_t index) { return ceil_div(operands_[index].features, 64); };
    launch.threads = static_cast<int>(groups) * 128;
    launch.shared_bytes = static_cast<int>(
        1024 + kTileBytes * (groups * chunks(0) + std::min(kStages, ceil_div(keys_, 64)) * (chunks(1) + chunks(2))));
    return out.finish(fmt::format("{}{}{}", kernels::hopper, kernels::running_softmax, kernels::hopper_attention));
  }

  [[nodiscard]] KernelLaunch by_warps(Specialization level, int64_t warps) const {
    const auto runs = [&](size_t index) { return ceil_div(operands_[index].features, 32); };
    const bool narrow = runs(1) + runs(2) <= 4;
    const int64_t stages = narrow ? 3 : 2;
    SourceWriter out = start(level, stages, 8, warps * 16);
    out.line("constexpr int kResident = {};", narrow ? 2 : 1);
    out.line("{}", mma_function(type()));
    for (const Operand& each : operands_) {
      const std::string first = out.pointer(each.heads);
      out.line("FN const Half* {}_start(const Words& w, Index head) {{ return {} + Offset({}); }}", each.name, first,
               out.offset(each.heads, "head"));
      out.field(each.name + "_stride", each.stride, "Offset");
    }
    out.launch().threads = static_cast<int>(warps) * 32;
    out.launch().shared_bytes =
        static_cast<int>(std::min(stages, ceil_div(keys_, 64)) * 64 * ((runs(1) | 1) * 64 + runs(2) * 64 + 16));
    return out.finish(fmt::format("{}{}", kernels::running_softmax, kernels::attention));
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

  /// What both kernels need. A thread has `width` neighbours, and a block `block_queries`.
  [[nodiscard]] SourceWriter start(Specialization level, int64_t stages, int width, int64_t block_queries) const {
    std::vector<View> views = operation_.reads();
    for (const View& view : operation_.writes()) views.push_back(view);
    SourceWriter out(options_, level, views);
    out.line(
        "typedef {} Half;\nconstexpr int kKeyFeatures = {}, kValueFeatures = {}, kStages = {};\nconstexpr bool kSafe = "
        "{};",
        type_name(type()), operands_[1].features, operands_[2].features, stages,
        operation_.kind == Operation::Kind::kSafeAttention);
    BodyWriter(out, operation_.parts[0].body, width).define_struct("Scores");
    BodyWriter(out, operation_.parts[1].body, width).define_struct("Result");
    const int64_t blocks = ceil_div(queries_, block_queries);
    out.field("queries", queries_);
    out.field("keys", keys_);
    out.field("blocks_per_head", blocks);
    out.divisor_field("head_of", blocks);
    out.launch().blocks = heads_ * blocks;
    return out;
  }

  const Operation& operation_;
  const CodegenOptions& options_;
  int64_t heads_;
  int64_t queries_;
  int64_t keys_;
  std::array<Operand, 3> operands_;
};

}  // namespace

std::vector<Tactic> attention_tactics(const Operation& operation, const CodegenOptions& options) {
  const auto writer = std::make_shared<AttentionWriter>(operation, options);
  std::vector<Tactic> tactics;
  const bool fills_gpu =
      writer->queries() > 64 && writer->heads() * ceil_div(writer->queries(), 128) >= options.gpu.processors;
  for (const int64_t groups : {fills_gpu ? 2 : 1, fills_gpu ? 1 : 2}) {
    if (!writer->suits_hopper()) break;
    tactics.push_back(
        {fmt::format("attention {}x64", groups),
         [writer, groups](Specialization level) { return LaunchSequence{{writer->by_groups(level, groups)}}; },
         "groups"});
  }
  const int64_t needed = ceil_div(writer->queries(), 16);
  std::set<int64_t> seen;
  for (const int64_t most : {fills_gpu ? 8 : 4, fills_gpu ? 4 : 8}) {
    const int64_t warps =
        std::max<int64_t>(ceil_div(needed, ceil_div(needed, most)), 2);  // the blocks of a head are even
    if (!seen.insert(warps).second) continue;
    tactics.push_back(
        {fmt::format("attention {}x16", warps),
         [writer, warps](Specialization level) { return LaunchSequence{{writer->by_warps(level, warps)}}; }, "warps"});
  }
  return tactics;
}

}  // namespace halfwise::cuda
