// Deals the queries to warps for kernels/attention.cuh, and writes what it leaves to the generator.
#include <algorithm>
#include <set>

#include "cuda/body_writer.h"
#include "cuda/generators.h"
#include "cuda/scalar_source.h"
#include "kernels/attention.h"

namespace halfwise::cuda {
namespace {

KernelCall attention_kernel(const Operation& operation, const Setting& setting, Style style, int tiles, int64_t warps) {
  const Part& scores = operation.parts[0];
  const Part& result = operation.parts[1];
  const int64_t heads = scores.core->output.shape[0];
  const int64_t queries = scores.core->output.shape[1];
  const int64_t keys = scores.core->output.shape[2];
  const int64_t key_features = scores.core->inputs[0].size() / heads / queries;
  const int64_t value_features = result.body.split.inner;
  const std::string_view type = type_name(result.core->inputs[0].dtype);

  std::vector<View> views = operation.reads();
  for (const View& view : operation.writes()) views.push_back(view);
  SourceWriter out(setting, style, views);
  const int64_t runs = ceil_div(key_features, 32) + ceil_div(value_features, 32);
  const int64_t stages = runs <= 4 ? 3 : 2;
  out.line(
      "typedef {} Half;\nconstexpr int kTiles = {}, kKeyFeatures = {}, kValueFeatures = {}, kStages = {}, kResident = "
      "{};\nconstexpr bool kSafe = {};",
      type, tiles, key_features, value_features, stages, tiles == 1 && runs <= 4 ? 2 : 1,
      operation.kind == Operation::Kind::kSafeAttention);
  out.line(
      "FN void multiply(float (&d)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) "
      "{{\n"
      "asm(\"mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, "
      "{{%0, %1, %2, %3}};\"\n"
      ": \"+f\"(d[0]), \"+f\"(d[1]), \"+f\"(d[2]), \"+f\"(d[3]) : \"r\"(a0), \"r\"(a1), \"r\"(a2), \"r\"(a3), "
      "\"r\"(b0), \"r\"(b1));\n}}",
      type);
  const auto operand = [&](const char* name, const char* stride, const View& view, int64_t positions) {
    const std::vector<View> parts = view.factored({heads, positions, view.size() / heads / positions}).value();
    const std::string first = out.pointer(view);
    out.line("FN const Half* {}(const Words& w, Index head) {{ return {} + Offset({}); }}", name, first,
             out.offset(parts[0], "head"));
    out.field(stride, positions > 1 ? parts[1].strides[0] : 0, "Offset");
  };
  operand("queries_of", "query_stride", scores.core->inputs[0], queries);
  operand("keys_of", "key_stride", scores.core->inputs[1], keys);
  operand("values_of", "value_stride", result.core->inputs[0], keys);
  BodyWriter(out, scores.body, 8).define_struct("Scores");
  BodyWriter(out, result.body, 8).define_struct("Result");

  const int64_t blocks = ceil_div(queries, warps * tiles * 16);
  out.field("queries", queries);
  out.field("keys", keys);
  out.field("blocks_per_head", blocks);
  out.divisor_field("head_of", blocks);
  KernelCall& call = out.call();
  call.blocks = heads * blocks;
  call.threads = static_cast<int>(warps) * 32;
  const int64_t key_bytes = (ceil_div(key_features, 32) | 1) * 64 + ceil_div(value_features, 32) * 64 + 16;
  call.shared_bytes = static_cast<int>(std::min(stages, ceil_div(keys, 64)) * 64 * key_bytes);
  return out.finish(kernels::attention);
}

}  // namespace

std::vector<Candidate> attention_kernels(const Operation& operation, const Setting& setting) {
  const Dims& shape = operation.parts[0].core->output.shape;
  const bool narrow = operation.parts[1].body.split.inner <= 64 &&
                      operation.parts[0].core->inputs[0].size() <= 64 * shape[0] * shape[1];
  std::vector<Candidate> candidates;
  for (int tiles = 1; tiles <= (narrow ? 2 : 1); ++tiles) {
    const int64_t needed = ceil_div(shape[1], tiles * 16);
    std::set<int64_t> seen;
    for (const int64_t most : {4, 8, 2}) {
      const int64_t warps =
          std::max<int64_t>(ceil_div(needed, ceil_div(needed, most)), 2);  // the blocks of a head are even
      if (!seen.insert(warps).second) continue;
      candidates.push_back({fmt::format("attention {}x{}", warps, tiles * 16),
                            [&operation, &setting, tiles, warps](Style style) {
                              return Calls{{attention_kernel(operation, setting, style, tiles, warps)}};
                            },
                            fmt::format("attention {}", tiles)});
    }
  }
  return candidates;
}

}  // namespace halfwise::cuda
