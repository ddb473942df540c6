#include "backend/cuda/source_writer.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cuda/scalar_source.h"

namespace halfwise::cuda {
namespace {

constexpr int64_t kNarrowLimit = int64_t{1} << 30;

bool is_large(const View& view) {
  int64_t reach = 0;
  for (size_t axis = 0; axis < view.shape.size(); ++axis)
    reach += (view.shape[axis] - 1) * std::abs(view.strides[axis]);
  return std::max(reach, view.size()) >= kNarrowLimit;
}

/// What the prelude's `quotient` takes in place of a divisor: Granlund and Montgomery's multiplier and shift for
/// dividends below 2^31, or the rounded-up reciprocal for dividends whose product with the divisor is below 2^64.
int64_t magic_for(int64_t divisor, bool wide) {
  const auto by = static_cast<uint64_t>(divisor);
  if (wide) return static_cast<int64_t>(~uint64_t{0} / by + 1);
  const uint64_t shift = std::bit_width(by - 1);
  return static_cast<int64_t>(shift << 32 | ((((uint64_t{1} << shift) - by) << 32) / by + 1));
}

}  // namespace

SourceWriter::SourceWriter(const CodegenOptions& options, Specialization level, const std::vector<View>& views,
                           int64_t positions)
    : options_(options),
      level_(level),
      wide_(level == Specialization::kAnyLayout || positions >= kNarrowLimit || std::ranges::any_of(views, is_large)) {
  field("backward", 0, "bool");
  field("block", "w.backward() ? gridDim.x - 1 - blockIdx.x : blockIdx.x", "unsigned");
}

void SourceWriter::open_kernel() {
  line("extern \"C\" __global__ void __launch_bounds__(256) run(const __grid_constant__ Words w) {{\nawait_inputs();");
}

int SourceWriter::threads_for(int64_t count) const {
  // Smaller blocks spread a small job over more processors.
  return count < 64 * options_.gpu.processors ? 64 : count < 256 * options_.gpu.processors ? 128 : 256;
}

void SourceWriter::open_kernel_for_each(int64_t count) {
  open_kernel();
  launch_.threads = threads_for(count);
  launch_.blocks = ceil_div(count, launch_.threads);
  line("const Index i = Index(w.block()) * blockDim.x + threadIdx.x;\nif (i >= {}) return;", index(count));
}

std::string SourceWriter::word(int64_t value) {
  launch_.words.push_back(value);
  return fmt::format("w.at[{}]", launch_.words.size() - 1);
}

std::string SourceWriter::index(int64_t value) { return fmt::format("Index({})", word(value)); }

std::string SourceWriter::literal(const Tensor& value) {
  int64_t bits = 0;
  std::memcpy(&bits, value.bytes(), value.byte_size());
  if (value.dtype() == DType::kF32) return fmt::format("__int_as_float(int({}))", word(bits));
  return value.dtype() == DType::kF64 ? fmt::format("__longlong_as_double({})", word(bits)) : word(bits);
}

std::string SourceWriter::pointer(const View& view) {
  if (view.buffer == kShared)
    return fmt::format("(({}*)shared_memory() + {})", type_name(view.dtype), index(view.offset));
  launch_.addresses.emplace_back(launch_.words.size(), view);
  return fmt::format("in_global(({}*){})", type_name(view.dtype), word(0));
}

std::string SourceWriter::pointer(WeightPacking packing, std::string_view type) {
  launch_.addresses.emplace_back(launch_.words.size(), std::move(packing));
  return fmt::format("in_global((const {}*){})", type, word(0));
}

std::string SourceWriter::quotient(const std::string& dividend, int64_t divisor) {
  std::string& magic = divisors_[divisor];
  if (magic.empty() || level_ != Specialization::kThisShape) magic = word(magic_for(divisor, wide_));
  return fmt::format("quotient(Index({}), {})", dividend, magic);
}

std::string SourceWriter::offset(const View& view, const std::string& position, bool fixed) {
  // Each time that an axis starts over, the offset jumps by the difference between the next stride and its extent.
  const int64_t innermost = view.strides.empty() ? 0 : view.strides.back();
  std::vector<std::pair<int64_t, int64_t>> jumps;
  int64_t period = 1;
  for (int64_t axis = rank_of(view.shape) - 1; axis > 0; --axis) {
    period *= view.shape[axis];
    jumps.emplace_back(period, view.strides[axis - 1] - view.shape[axis] * view.strides[axis]);
  }
  // Jumps of nothing let one text serve views of several ranks.
  const bool tailored = level_ == Specialization::kThisShape || (fixed && level_ == Specialization::kAnySize);
  jumps.resize(std::max<size_t>(jumps.size(), tailored ? 0 : level_ == Specialization::kAnySize ? 1 : 3), {2, 0});
  std::string text = tailored && innermost == 0   ? "0"
                     : tailored && innermost == 1 ? position
                                                  : fmt::format("{} * {}", position, index(innermost));
  for (const auto& [every, jump] : jumps) {
    text += " + " + quotient(position, every);
    text += " * " + index(jump);
  }
  return text;
}

std::string SourceWriter::checked_index(const std::string& given, int64_t length, int origin) {
  const std::string flag = pointer(View{kFaultFlag, DType::kI32, 0, {}, {}});
  const std::string bound = word(length);
  return fmt::format("checked_index({}, {}, {}, int({}))", given, bound, flag, word(origin + 1));
}

void SourceWriter::field(std::string_view name, int64_t value, std::string_view type) {
  field(name, word(value), type);
}

void SourceWriter::field(std::string_view name, const std::string& expression, std::string_view type) {
  fields_ += fmt::format("FN {0} {1}() const {{ const Words& w = *this; return {2}; }}\n", type, name, expression);
}

void SourceWriter::divisor_field(std::string_view name, int64_t divisor) {
  fields_ += fmt::format("FN int {}(int n) const {{ const Words& w = *this; return quotient(unsigned(n), {}); }}\n",
                         name, word(magic_for(divisor, false)));
}

KernelLaunch SourceWriter::finish(std::string_view tail) {
  launch_.source =
      fmt::format("typedef {} Index;\ntypedef {} Offset;\nstruct Words {{\ni64 at[{}];\n{}}};\n{}{}",
                  wide_ ? "u64" : "unsigned", wide_ ? "i64" : "int", launch_.words.size(), fields_, text_, tail);
  return std::move(launch_);
}

}  // namespace halfwise::cuda
