#include "schedule/attention_fusion.h"

#include <algorithm>
#include <cmath>

namespace halfwise {
namespace {

constexpr int64_t kMostFeatureBytes = 256;
constexpr int64_t kFeatureUnit = 8;  // 16 bytes

struct Softmax {
  int scores;
  bool zero_for_nan;
};

/// Finds exp(s - max(s)) / sum(exp(s - max(s))) among the expressions of a body, whatever casts stand between.
class SoftmaxFinder {
 public:
  explicit SoftmaxFinder(const Body& body) : body_(body) {}

  [[nodiscard]] std::optional<Softmax> at(int root) const {
    int weights = uncast(root);
    const bool guarded = expr(weights).applies(Scalar::kSelect);
    if (guarded) {
      if (!is_zero(arg(weights, 1)) || !tests_for_nan(arg(weights, 0), arg(weights, 2))) return std::nullopt;
      weights = arg(weights, 2);
    }
    if (!expr(weights).applies(Scalar::kDiv)) return std::nullopt;
    const int powers = arg(weights, 0);
    if (!expr(powers).applies(Scalar::kExp) || !reduces(arg(weights, 1), Scalar::kAdd, powers)) return std::nullopt;
    const int shifted = arg(powers, 0);
    if (!expr(shifted).applies(Scalar::kSub) || !reduces(arg(shifted, 1), Scalar::kMax, arg(shifted, 0)))
      return std::nullopt;
    return Softmax{expr(shifted).args[0], guarded};
  }

 private:
  [[nodiscard]] const Expression& expr(int index) const { return body_.exprs[index]; }
  [[nodiscard]] int arg(int index, int which) const { return uncast(expr(index).args[which]); }

  [[nodiscard]] int uncast(int index) const {
    while (expr(index).applies(Scalar::kCast) && widened(expr(index).dtype) == DType::kF32) index = expr(index).args[0];
    return index;
  }

  [[nodiscard]] bool is_zero(int index) const {
    return expr(index).kind == Expression::Kind::kLiteral && expr(index).literal.to_doubles()[0] == 0;
  }

  [[nodiscard]] bool tests_for_nan(int test, int value) const {
    if (!expr(test).applies(Scalar::kEqual) || !is_zero(arg(test, 1))) return false;
    const int same = arg(test, 0);
    return expr(same).applies(Scalar::kEqual) && arg(same, 0) == value && arg(same, 1) == value;
  }

  [[nodiscard]] bool reduces(int index, Scalar op, int value) const {
    return expr(index).kind == Expression::Kind::kReduce && expr(index).op == op && arg(index, 0) == value;
  }

  const Body& body_;
};

bool is_lone_matmul(const Operation& operation) {
  if (operation.kind != Operation::Kind::kPlain || operation.parts.size() != 1) return false;
  const std::optional<Step>& core = operation.parts[0].core;
  return core && std::holds_alternative<kernel::MatMul>(core->kernel) && size_of(core->inputs[0].dtype) > 1;
}

/// Whether `view` is rows of consecutive features, evenly spaced and aligned for 16-byte loads.
bool is_loadable(const View& view, const Dims& shape) {
  const std::optional<std::vector<View>> runs = view.factored(shape);
  const bool is_too_long = shape[2] * static_cast<int64_t>(size_of(view.dtype)) > kMostFeatureBytes;
  if (!runs || is_too_long || shape[2] % kFeatureUnit != 0 || view.offset % kFeatureUnit != 0) return false;
  const Dims strides = chained({(*runs)[0], (*runs)[1]}).strides;
  return (*runs)[2].strides == Dims{1} && (*runs)[1].strides.size() <= 1 &&
         std::ranges::all_of(strides, [](int64_t stride) { return stride % kFeatureUnit == 0; });
}

/// `view` of a constant, with its rows of `keys` elements padded to whole words, in a new buffer.
std::optional<View> with_padded_rows(const View& view, int64_t keys, Schedule& schedule) {
  constexpr int64_t kMostElements = 1 << 20;
  const Buffer buffer = schedule.buffers[view.buffer];
  std::optional<std::vector<View>> runs = view.factored({view.size() / keys, keys});
  if (!runs || !buffer.is_constant() || buffer.elements > kMostElements || buffer.elements % keys != 0 ||
      (*runs)[1].strides != Dims{1} || view.offset != 0)
    return std::nullopt;
  const int64_t padded = round_up(keys, kFeatureUnit);
  for (int64_t& stride : (*runs)[0].strides) {
    if (stride % keys != 0) return std::nullopt;
    stride = stride / keys * padded;
  }
  (*runs)[1].shape = {padded};
  View result = chained(*runs);
  const Tensor rows = buffer.constant.reshaped({buffer.elements / keys, keys}).tiled({buffer.elements / keys, padded});
  result.buffer = static_cast<int>(schedule.buffers.size());
  schedule.buffers.push_back({buffer.dtype, rows.size(), rows});
  return result;
}

/// Where the scores read only constant tables whose rows are not whole words, as in windows of 7 by 7, gives them
/// tables whose rows are. A kernel ignores the scores beyond the keys.
void align_tables(Body& scores, Schedule& schedule) {
  const int64_t keys = scores.split.inner;
  if (keys % kFeatureUnit == 0) return;
  std::optional<Body> aligned =
      with_views(scores, [&](const View& view) { return with_padded_rows(view, keys, schedule); });
  if (!aligned) return;
  scores = std::move(*aligned);
  scores.split.inner = round_up(keys, kFeatureUnit);
}

class Matcher {
 public:
  Matcher(std::vector<Operation>& operations, const Schedule& schedule)
      : operations_(operations), uses_(operations, schedule) {}

  /// Fuses the attention that ends in the operation `last`, if there is one.
  void try_at(int last) {
    if (!is_lone_matmul(operations_[last])) return;
    Part values = operations_[last].parts[0];
    const View weights = values.core->inputs[0];
    const int softmax = writer_for(weights, last);
    if (softmax < 0 || operations_[softmax].parts[0].core) return;
    const Body& rows = operations_[softmax].parts[0].body;
    const AxisSplit split{weights.shape[0] * weights.shape[1], weights.shape[2], 1};
    if (rows.split != split || !same_elements(rows.stores[0].view, weights)) return;
    for (const View& read : operations_[softmax].reads()) {
      const int first = writer_for(read, softmax);
      if (first < 0 || !is_lone_matmul(operations_[first])) continue;
      Part scores = operations_[first].parts[0];
      if (scores.core->output.shape != weights.shape) continue;
      const std::optional<bool> zero_for_nan = keep_scores(scores.body, rows);
      replaced_ = {first, softmax};
      if (!zero_for_nan || !take_operands(scores, values, first, last)) continue;

      Operation& fused = operations_[last];
      fused.kind = *zero_for_nan ? Operation::Kind::kSafeAttention : Operation::Kind::kAttention;
      fused.parts = {std::move(scores), std::move(values)};
      for (const int index : replaced_) {
        fused.take_origins(operations_[index]);
        operations_[index] = {};
      }
      return;
    }
  }

 private:
  /// The operation that writes nothing but `view`, for one use by `reader`; or -1.
  [[nodiscard]] int writer_for(const View& view, int reader) const {
    const int writer = uses_.private_writer(view.buffer);
    if (writer < 0 || operations_[writer].writes().size() != 1) return -1;
    const std::vector<View> reads = operations_[reader].reads();
    return std::ranges::count(reads, view.buffer, &View::buffer) == 1 ? writer : -1;
  }

  /// Extends `body` by what `rows` does ahead of its softmax. Returns whether that softmax turns NaN into zeros.
  static std::optional<bool> keep_scores(Body& body, const Body& rows) {
    std::optional<Body> all = joined(body, rows);
    const std::optional<Softmax> softmax = all ? SoftmaxFinder(*all).at(all->stores.back().expr) : std::nullopt;
    if (!softmax) return std::nullopt;
    all->split = body.split;
    keep_only(*all, softmax->scores);
    if (std::ranges::any_of(all->exprs, &Expression::per_row) || widened(all->exprs.back().dtype) != DType::kF32)
      return std::nullopt;
    body = std::move(*all);
    return softmax->zero_for_nan;
  }

  /// Reads Q, K and V from where they were before any copy that only gathers the heads, or scales Q or K.
  bool take_operands(Part& scores, Part& values, int first, int last) {
    double scale = 1;
    const auto take = [&](View view, int reader, bool may_scale) -> std::optional<View> {
      const int writer = writer_for(view, reader);
      const std::optional<Copy> copy = writer < 0 ? std::nullopt : as_copy(operations_[writer], view);
      if (copy && copy->source.dtype == view.dtype && is_loadable(copy->source, view.shape) &&
          (copy->scale == 1 || (may_scale && std::isnormal(static_cast<float>(scale * copy->scale))))) {
        scale *= copy->scale;
        replaced_.push_back(writer);
        return copy->source;
      }
      return is_loadable(view, view.shape) ? std::optional(view) : std::nullopt;
    };
    const std::optional<View> queries = take(scores.core->inputs[0], first, true);
    const std::optional<View> keys = take(scores.core->inputs[1].transposed({0, 2, 1}), first, true);
    const std::optional<View> contents = take(values.core->inputs[1], last, false);
    if (!queries || !keys || !contents) return false;
    scores.core->inputs = {*queries, *keys};
    values.core->inputs = {*contents};
    if (scale != 1) {
      apply_to_accumulator(
          scores.body, Scalar::kMul,
          {.kind = Expression::Kind::kLiteral, .dtype = DType::kF32, .literal = Tensor::scalar(scale, DType::kF32)});
    }
    return true;
  }

  std::vector<Operation>& operations_;
  BufferUses uses_;
  std::vector<int> replaced_;
};

}  // namespace

void fuse_attention(std::vector<Operation>& operations, Schedule& schedule) {
  Matcher matcher(operations, schedule);
  for (int index = 0; index < std::ssize(operations); ++index) matcher.try_at(index);
  for (Operation& operation : operations) {
    if (operation.is_attention()) align_tables(operation.parts[0].body, schedule);
  }
}

}  // namespace halfwise
