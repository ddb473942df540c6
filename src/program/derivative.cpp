#include "program/derivative.h"

#include <numbers>
#include <random>

#include "program/arithmetic.h"
#include "program/matmul_conv.h"
#include "program/movement.h"

namespace halfwise {
namespace {

/// The slope of y = op(x), or nothing where it is 0.
Value slope(Scalar op, Value x, Value y) {
  using enum Scalar;
  switch (op) {
    case kAbs: return select(x < 0.0, -1.0, 1.0);
    case kSqrt: return 0.5 / y;
    case kExp: return y;
    case kExpm1: return y + 1.0;
    case kLog: return 1.0 / x;
    case kLog1p: return 1.0 / (x + 1.0);
    case kSigmoid: return y * sigmoid(-x);  // y * (1 - y) is 0 long before the slope is
    case kTanh: return 1.0 - square(y);
    case kErf: return exp(-square(x)) * (2 * std::numbers::inv_sqrtpi);
    case kSin: return apply(kCos, x);
    case kCos: return -apply(kSin, x);
    case kTan: return 1.0 + square(y);
    case kAsin: return 1.0 / sqrt(1.0 - square(x));
    case kAcos: return -1.0 / sqrt(1.0 - square(x));
    case kAtan: return 1.0 / (1.0 + square(x));
    case kSinh: return apply(kCosh, x);
    case kCosh: return apply(kSinh, x);
    case kAsinh: return 1.0 / sqrt(square(x) + 1.0);
    case kAcosh: return 1.0 / sqrt(square(x) - 1.0);
    case kAtanh: return 1.0 / (1.0 - square(x));
    default: return {};
  }
}

/// The adjoint of operand `index` of one instruction, whose result is `y` with adjoint `g`. Nothing where it is 0.
/// Products use mul_or_zero, so that an infinite slope on a path that does not matter gives 0 and not NaN.
struct Adjoint {
  const std::vector<Value>& args;
  size_t index;
  Value y;
  Value g;

  [[nodiscard]] Value x() const { return args[index]; }
  [[nodiscard]] Value zeros(const Dims& shape) const { return filled(g.builder(), 0, g.dtype(), shape); }
  [[nodiscard]] Value where(Value condition) const { return select(condition, g, 0.0); }

  Value operator()(const prim::Elementwise& map) const {
    using enum Scalar;
    const bool first = index == 0;
    switch (map.op) {
      case kCast:
      case kRoundTf32:
      case kAdd: return g;
      case kNeg: return -g;
      case kSub: return first ? g : -g;
      case kMul:
      case kMulOrZero: return mul_or_zero(g, args[1 - index]);
      case kDiv: return mul_or_zero(g, first ? 1.0 / args[1] : -y / args[1]);
      case kPow:
        return mul_or_zero(g,
                           first ? args[1] * apply(kPow, args[0], args[1] - 1.0) : mul_or_zero(y, log(abs(args[0]))));
      case kFmod: return first ? g : mul_or_zero(g, (y - args[0]) / args[1]);
      case kMax: return where(first ? args[0] > args[1] : args[0] <= args[1]);
      case kMin: return where(first ? args[0] < args[1] : args[0] >= args[1]);
      case kSelect: return index == 1 ? where(args[0]) : select(args[0], 0.0, g);
      default: break;
    }
    const Value factor = slope(map.op, x(), y);
    return factor ? mul_or_zero(g, factor) : Value();
  }

  Value operator()(const prim::Reduce& reduction) const {
    if (reduction.op == Scalar::kAdd) return broadcast(g, x().shape());
    if (reduction.op == Scalar::kMul) return mul_or_zero(g * y, 1.0 / x());
    const Value chosen = equal(x(), y);
    return select(chosen, g / sum(chosen, reduction.axes), 0.0);  // ties share
  }

  Value operator()(const prim::Scan& running) const {
    const auto from_the_end = [&](Value v) {
      return flip(scan(Scalar::kAdd, flip(v, running.axis), running.axis), running.axis);
    };
    return running.op == Scalar::kAdd ? from_the_end(g) : mul_or_zero(from_the_end(g * y), 1.0 / x());
  }

  Value operator()(const prim::Reshape& /*view*/) const { return reshape(g, x().shape()); }
  Value operator()(const prim::Transpose& view) const { return transpose(g, inverse_permutation(view.order)); }

  Value operator()(const prim::Broadcast& /*view*/) const {
    const int64_t added = g.rank() - x().rank();
    Dims axes;
    for (int64_t axis = 0; axis < g.rank(); ++axis) {
      if (axis < added || x().size(axis - added) == 1) axes.push_back(axis);
    }
    return reshape(sum(g, axes), x().shape());
  }

  Value operator()(const prim::Slice& view) const {
    Value result = g;
    for (int64_t axis = 0; axis < g.rank(); ++axis) {
      const int64_t start = view.starts[axis];
      const int64_t count = g.size(axis);
      if (view.steps[axis] == 1) {
        result = pad(result, axis, start, x().size(axis) - start - count, zeros({}));
      } else {
        Dims places = sequence(0, count);
        for (int64_t& place : places) place = start + place * view.steps[axis];
        result = add_at(result, axis, int_vector(g.builder(), places));
      }
    }
    return result;
  }

  Value operator()(const prim::Window& view) const {
    Dims places;
    for (int64_t start = 0; start < g.size(view.axis); ++start) {
      for (int64_t k = 0; k < g.size(-1); ++k) places.push_back(start * view.stride + k * view.dilation);
    }
    Dims shape = x().shape();
    shape[view.axis] = rank_of(places);
    return add_at(reshape(move_axis(g, -1, view.axis + 1), shape), view.axis, int_vector(g.builder(), places));
  }

  Value operator()(const prim::Concat& join) const {
    int64_t start = 0;
    for (size_t before = 0; before < index; ++before) start += args[before].size(join.axis);
    return slice(g, join.axis, start, x().size(join.axis));
  }

  Value operator()(const prim::Gather& pick) const { return add_at(g, pick.axis, args[1]); }

  Value operator()(const prim::Scatter& put) const {
    const auto at_indices = [&](Value v) { return gather(v, put.axis, args[1]); };
    const bool data = index == 0;
    switch (put.op) {
      case Scalar::kSelect: return data ? scatter(g, put.axis, args[1], zeros(args[2].shape()), put.op) : at_indices(g);
      case Scalar::kAdd: return data ? g : at_indices(g);
      case Scalar::kMul: return mul_or_zero(data ? g * y : at_indices(g * y), 1.0 / x());
      default: return data ? where(equal(x(), y)) : select(equal(x(), at_indices(y)), at_indices(g), 0.0);
    }
  }

  Value operator()(const prim::MatMul& /*matmul*/) const {
    if (index == 0) return matmul(g, matrix_transpose(args[1]));
    if (args[1].rank() == args[0].rank()) return matmul(matrix_transpose(args[0]), g);
    const int64_t rows = g.size() / g.size(-1);
    return matmul(matrix_transpose(reshape(args[0], {rows, args[0].size(-1)})), reshape(g, {rows, g.size(-1)}));
  }

  Value operator()(const prim::Conv& convolution) const {
    if (index == 0)
      return conv_transpose(g, args[1], convolution.geometry, {x().shape().begin() + 2, x().shape().end()});
    if (index == 1) return conv_weights(args[0], g, convolution.geometry);
    Dims axes = sequence(0, g.rank());
    std::erase(axes, 1);
    return reshape(sum(g, axes), x().shape());
  }

  Value operator()(const prim::ConvTranspose& convolution) const {
    return index == 0 ? conv(g, args[1], {}, convolution.geometry) : conv_weights(g, args[0], convolution.geometry);
  }

  /// The function can only be run. So it is run again on a slightly changed operand, which tells how large the
  /// adjoint's elements are on the whole. They get that size and random signs, which is all that independent errors
  /// feel.
  Value operator()(const prim::Host& host) const {
    std::minstd_rand random(g.builder().size());
    const auto signs = [&] {
      Tensor tensor(DType::kF32, x().shape());
      for (float& sign : tensor.elements<float>()) sign = (random() & 1024U) != 0 ? 1 : -1;
      return g.builder().constant(tensor);
    };
    const auto squares = [](Value v) { return reduce_all(Scalar::kAdd, select(abs(v) < INFINITY, square(v), 0.0)); };
    std::vector<Value> changed = args;
    changed[index] = cast(x() * (1.0 + signs() * 0x1p-10), x().dtype());
    const Value cause = squares(changed[index] - x());
    const Value effect = squares(mul_or_zero(g, g.builder().emit(host, changed, y.dtype(), y.shape()) - y));
    return signs() * select(cause > 0.0, sqrt(effect / cause), 0.0);
  }

  Value operator()(const prim::Input& /*leaf*/) const { return {}; }
  Value operator()(const prim::Constant& /*leaf*/) const { return {}; }
  Value operator()(const prim::CodedWeights& /*leaf*/) const { return {}; }
  Value operator()(const prim::Sort& /*discrete*/) const { return {}; }

  /// Sums `parts` into zeros as long as x along `axis`.
  [[nodiscard]] Value add_at(Value parts, int64_t axis, Value places) const {
    Dims shape = parts.shape();
    shape[axis] = x().size(axis);
    return scatter(zeros(shape), axis, places, parts, Scalar::kAdd);
  }

  /// The adjoint of the weights, x(), of a convolution that reads `input` and whose result has the adjoint `output`.
  [[nodiscard]] Value conv_weights(Value input, Value output, const ConvGeometry& geometry) const {
    const Dims kernel(x().shape().begin() + 2, x().shape().end());
    const int64_t batch = output.size(0);
    const int64_t groups = geometry.groups;
    const int64_t places = element_count(output.shape(), 2, output.rank());
    const Value seen = reshape(patches(input, kernel, geometry, zeros({})),
                               {batch, groups, x().size(1), places, element_count(kernel)});
    const Value columns = reshape(transpose(seen, {1, 0, 3, 2, 4}), {groups, batch * places, x().size() / x().size(0)});
    const Value by_group = reshape(output, {batch, groups, x().size(0) / groups, places});
    const Value rows = reshape(transpose(by_group, {1, 2, 0, 3}), {groups, x().size(0) / groups, batch * places});
    return reshape(matmul(rows, columns), x().shape());
  }
};

/// Which values can have an adjoint: floats that are neither constants nor views of them.
std::vector<bool> differentiable(const Builder& builder, ValueId count) {
  std::vector<bool> result(count);
  for (ValueId id = 0; id < count; ++id) {
    const Instruction& instruction = builder[id];
    result[id] = instruction.is_view() ? result[instruction.args[0]]
                                       : is_float(instruction.dtype) && instruction.as<prim::Constant>() == nullptr;
  }
  return result;
}

}  // namespace

void pull_back(Builder& builder, ValueId count, const std::vector<Seed>& seeds,
               const std::function<void(Value, const std::vector<Value>&)>& visit) {
  const std::vector<bool> wanted = differentiable(builder, count);
  std::vector<std::vector<Value>> adjoints(count);
  const auto add = [&](Value value, size_t pass, Value part) {
    if (!part) return;
    std::vector<Value>& totals = adjoints[value.id()];
    totals.resize(seeds[0].weights.size());
    part = cast(part, compute_type(value.dtype()));
    totals[pass] = totals[pass] ? totals[pass] + part : part;
  };
  for (const auto& [output, weights] : seeds) {
    for (size_t pass = 0; pass < weights.size() && wanted[output.id()]; ++pass) add(output, pass, weights[pass]);
  }
  for (ValueId id = count - 1; id >= 0; --id) {
    if (adjoints[id].empty()) continue;
    const Value y(&builder, id);
    visit(y, adjoints[id]);
    std::vector<Value> args;
    for (const ValueId arg : builder[id].args) args.emplace_back(&builder, arg);
    for (size_t index = 0; index < args.size(); ++index) {
      for (size_t pass = 0; pass < adjoints[id].size() && wanted[args[index].id()]; ++pass) {
        add(args[index], pass, std::visit(Adjoint{args, index, y, adjoints[id][pass]}, builder[id].primitive));
      }
    }
  }
}

}  // namespace halfwise
