#include "ops/schema.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace halfwise {
namespace {

// Sorted by name, then by version.
// NOLINTNEXTLINE(modernize-avoid-c-arrays): the compiler counts the rows
constexpr Schema kSchemas[] = {
#include "schemas.inc"
};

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

const Schema* find_schema(const Node& node, int64_t opset) {
  const auto key = [](const Schema& schema) { return std::tuple(schema.op, schema.since); };
  const Schema* after = std::ranges::upper_bound(kSchemas, std::tuple(std::string_view(node.op), opset), {}, key);
  return node.domain.empty() && after != std::begin(kSchemas) && (after - 1)->op == node.op ? after - 1 : nullptr;
}

}  // namespace halfwise
