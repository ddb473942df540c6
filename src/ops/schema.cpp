#include "ops/schema.h"

#include <algorithm>
#include <bit>
#include <span>
#include <tuple>

namespace halfwise {
namespace {

// Sorted by name, then by version.
// NOLINTNEXTLINE(modernize-avoid-c-arrays): the compiler counts the rows
constexpr Schema kSchemas[] = {
#include "schemas.inc"
};
// NOLINTNEXTLINE(modernize-avoid-c-arrays): likewise
constexpr Schema kOnnxRuntimeSchemas[] = {
#include "ops/onnxruntime_schemas.inc"
};

constexpr uint32_t kPluginFloats = 1U << static_cast<int>(DType::kF32) | 1U << static_cast<int>(DType::kF16);
constexpr uint32_t kPluginInts = 1U << static_cast<int>(DType::kI32);
// NOLINTNEXTLINE(modernize-avoid-c-arrays): likewise
constexpr Schema kPluginSchemas[] = {
    {"BatchedNMSDynamic_TRT", 1, "aa", "baaa", 2, 2, 4, {kPluginFloats, kPluginInts}},
    {"BatchedNMS_TRT", 1, "aa", "baaa", 2, 2, 4, {kPluginFloats, kPluginInts}},
    {"EfficientNMS_TRT", 1, "aaa", "baab", 2, 3, 4, {kPluginFloats, kPluginInts}},
    {"MMCVDeformConv2d", 1, "a", "a", 3, 3, 1, {kPluginFloats}},
    {"MMCVModulatedDeformConv2d", 1, "a", "a", 4, 5, 1, {kPluginFloats}},
    {"MMCVRoiAlign", 1, "a", "a", 2, 2, 1, {kPluginFloats}},
    {"TRTInstanceNormalization", 1, "a", "a", 3, 3, 1, {kPluginFloats}},
    {"grid_sampler", 1, "a", "a", 2, 2, 1, {kPluginFloats}},
};

const Schema* find_in(std::span<const Schema> schemas, std::string_view op, int64_t opset) {
  const auto key = [](const Schema& schema) { return std::tuple(schema.op, schema.since); };
  const auto after = std::ranges::upper_bound(schemas, std::tuple(op, opset), {}, key);
  return after != schemas.begin() && (after - 1)->op == op ? &*(after - 1) : nullptr;
}

int variable_of(std::string_view letters, size_t index) {
  const char letter = letters[std::min(index, letters.size() - 1)];
  return letter >= 'a' ? letter - 'a' : Schema::kFree;
}

}  // namespace

int Schema::input_variable(size_t index) const { return variable_of(inputs, index); }

int Schema::output_variable(size_t index) const { return variable_of(outputs, index); }

bool Schema::allows(int variable, DType type) const {
  return variable == kFree || ((allowed[variable] >> static_cast<int>(type)) & 1U) != 0;
}

DType Schema::only_type(int variable) const {
  return std::has_single_bit(allowed[variable]) ? static_cast<DType>(std::countr_zero(allowed[variable]))
                                                : DType::kUndefined;
}

bool is_random(const Node& node) {
  return node.is_any(
      {"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli", "Multinomial"});
}

std::optional<size_t> attention_bias_input(const Node& node) {
  if (node.domain != kOnnxRuntimeDomain) return std::nullopt;
  if (node.op == "GroupQueryAttention") return 10;
  return node.op == "Attention" || node.op == "MultiHeadAttention" ? std::optional<size_t>(5) : std::nullopt;
}

std::string qualified_op(const Node& node) { return node.domain.empty() ? node.op : node.domain + "." + node.op; }

bool is_plugin(const Node& node) { return find_in(kPluginSchemas, node.op, 1) != nullptr; }

const Schema* find_schema(const Node& node, int64_t opset) {
  if (const Schema* plugin = find_in(kPluginSchemas, node.op, 1)) return plugin;
  const std::string op = qualified_op(node);
  const Schema* standard = find_in(kSchemas, op, opset);
  return standard != nullptr ? standard : find_in(kOnnxRuntimeSchemas, op, opset);
}

}  // namespace halfwise
