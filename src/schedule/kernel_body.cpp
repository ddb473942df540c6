#include "schedule/kernel_body.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "tensor/low_bit_types.h"

namespace halfwise {
namespace {

/// What a view with one element for each row looks like from every index.
std::optional<View> spread(const View& view, const AxisSplit& split) {
  std::optional<std::vector<View>> parts = view.factored({split.outer, 1, split.inner});
  if (!parts) return std::nullopt;
  (*parts)[1].shape = {split.length};
  (*parts)[1].strides = {0};
  return chained(*parts);
}

bool provides(const Store& store, const Expression& load, const AxisSplit& split) {
  if (store.per_row == load.per_row) return same_elements(store.view, load.view);
  const std::optional<View> seen = store.per_row ? spread(store.view, split) : std::nullopt;
  return seen && same_elements(*seen, load.view);
}

/// The expression of `body` that has the values of `load`, which is added if need be; -1 if it stores them in another
/// order.
int find_load(Body& body, const Body& first, const Expression& load) {
  bool stored = false;
  for (const Store& store : first.stores) {
    if (provides(store, load, body.split)) return store.expr;
    stored = stored || store.view.buffer == load.view.buffer;
  }
  return stored ? -1 : body.add(load);
}

/// Where an approximate expression divides by a literal that nothing else reads.
void multiply_by_reciprocals(Body& body) {
  std::vector<int> reads(body.exprs.size(), 0);
  for (const Expression& expr : body.exprs) {
    for (const int arg : expr.operands()) ++reads[arg];
  }
  for (const Store& store : body.stores) ++reads[store.expr];
  for (Expression& expr : body.exprs) {
    if (!expr.approximate || !expr.applies(Scalar::kDiv) || reads[expr.args[1]] > 1) continue;
    Tensor& literal = body.exprs[expr.args[1]].literal;
    if (literal.dtype() != DType::kF32 || !std::isnormal(1 / literal.elements<float>()[0])) continue;
    literal = Tensor::scalar(1 / literal.to_doubles()[0], DType::kF32);
    expr.op = Scalar::kMul;
  }
}

/// Finds cast(min(max(x, low), high)) into an 8-bit type whose range that is, with x rounded first for integers.
void find_saturating_casts(std::vector<Expression>& exprs) {
  const auto is_bound = [&](const Expression& expr, Scalar op, double bound) {
    return expr.applies(op) && exprs[expr.args[1]].kind == Expression::Kind::kLiteral &&
           exprs[expr.args[1]].literal.to_doubles()[0] == bound;
  };
  for (Expression& expr : exprs) {
    const bool is_whole = expr.dtype == DType::kI8 || expr.dtype == DType::kU8;
    if (!expr.applies(Scalar::kCast) || (!is_whole && expr.dtype != DType::kF8E4M3)) continue;
    const auto [low, high] = range_of(expr.dtype);
    const Expression& outer = exprs[expr.args[0]];
    if (outer.dtype != DType::kF32 || !is_bound(outer, Scalar::kMin, high)) continue;
    const Expression& inner = exprs[outer.args[0]];
    if (!is_bound(inner, Scalar::kMax, low)) continue;
    const Expression& steps = exprs[inner.args[0]];
    if (is_whole && !steps.applies(Scalar::kRound)) continue;
    expr.args[0] = is_whole ? steps.args[0] : inner.args[0];
    expr.saturates = true;
  }
}

/// Finds the SiLUs that are only scaled and added to on their way to a saturating cast.
void find_coarse_silus(Body& body) {
  std::vector<Expression>& exprs = body.exprs;
  std::vector<bool> fine(exprs.size(), false);
  for (const Store& store : body.stores) fine[store.expr] = true;
  for (size_t index = exprs.size(); index-- > 0;) {
    Expression& expr = exprs[index];
    const bool is_linear = expr.applies(Scalar::kCast) || expr.applies(Scalar::kMul) || expr.applies(Scalar::kAdd);
    for (const int arg : expr.operands()) fine[arg] = fine[arg] || (!expr.saturates && (fine[index] || !is_linear));
    if (fine[index] || !expr.applies(Scalar::kMul) || !expr.approximate || expr.dtype != DType::kF32) continue;
    for (const int side : {0, 1}) {
      const Expression& gate = exprs[body.unrounded(expr.args[1 - side])];
      if (expr.coarse || !gate.applies(Scalar::kSigmoid) ||
          body.unrounded(gate.args[0]) != body.unrounded(expr.args[side]))
        continue;
      std::swap(expr.args[0], expr.args[side]);
      expr.coarse = true;
    }
  }
}

Body gather_body(const Step& step, const AxisSplit& split) {
  View data = step.inputs[0];
  View indices = step.inputs[1];
  View output = step.output;
  data.shape = indices.shape = output.shape = {split.outer, indices.size(), split.inner};
  data.strides = {split.length * split.inner, 0, 1};
  indices.strides = {0, 1, 0};
  output.strides = row_major_strides(output.shape);
  const Expression load{
      .dtype = data.dtype, .view = data, .lookup = Lookup{indices, split.length, split.inner}, .origin = step.origin};
  return {{1, 1, output.size()}, {load}, {{0, output}}};
}

}  // namespace

bool Body::is_addressable() const {
  const auto fits = [&](const View& view, bool per_row) { return view.factored(extents(per_row)).has_value(); };
  return std::ranges::all_of(stores, [&](const Store& store) { return fits(store.view, store.per_row); }) &&
         std::ranges::all_of(exprs, [&](const Expression& expr) {
           return std::ranges::all_of(expr.views(), [&](const View& view) { return fits(view, expr.per_row); });
         });
}

bool Body::revisits() const {
  std::vector<bool> follows;  // a reduction
  for (const Expression& expr : exprs) {
    const bool reduces = expr.kind == Expression::Kind::kReduce;
    const bool is_after = std::ranges::any_of(expr.operands(), [&](int arg) { return follows[arg]; });
    if (is_after && (reduces || !expr.per_row)) return true;
    follows.push_back(is_after || reduces);
  }
  return std::ranges::any_of(stores, [&](const Store& store) { return !store.per_row && follows[store.expr]; });
}

bool Body::is_small() const {
  const bool holds_more = reduces() || std::ranges::count(exprs, Expression::Kind::kAccumulator, &Expression::kind) > 0;
  return exprs.size() <= 120 && views().size() <= (holds_more ? 12 : 20);
}

std::vector<View> Body::views() const {
  std::vector<View> found;
  for (const Expression& expr : exprs) {
    std::ranges::move(expr.views(), std::back_inserter(found));
  }
  for (const Store& store : stores) found.push_back(store.view);
  return found;
}

int Body::unrounded(int expr) const {
  while (exprs[expr].applies(Scalar::kCast) && exprs[expr].dtype == DType::kF32) expr = exprs[expr].args[0];
  return expr;
}

int Body::add(Expression expr) {
  for (int index = 0; expr.kind == Expression::Kind::kLoad && !expr.lookup && index < std::ssize(exprs); ++index) {
    const Expression& other = exprs[index];
    if (other.kind == expr.kind && !other.lookup && other.per_row == expr.per_row &&
        same_elements(other.view, expr.view))
      return index;
  }
  exprs.push_back(std::move(expr));
  return static_cast<int>(exprs.size()) - 1;
}

Body body_of(const Step& step) {
  using Kind = Expression::Kind;
  if (const auto* gather = std::get_if<kernel::Gather>(&step.kernel)) return gather_body(step, gather->split);
  Body body;
  const auto* map = std::get_if<kernel::Map>(&step.kernel);
  if (map == nullptr) {
    const bool is_conv = std::holds_alternative<kernel::Conv>(step.kernel);
    const View output = is_conv ? step.output.transposed(channels_last(rank_of(step.output.shape))) : step.output;
    body.split = {output.size() / output.shape.back(), 1, output.shape.back()};
    int last = body.add({.kind = Kind::kAccumulator, .dtype = DType::kF32, .origin = step.origin});
    if (is_half(output.dtype)) last = body.add({.kind = Kind::kApply, .dtype = output.dtype, .origin = step.origin});
    body.stores.push_back({last, output});
    return body;
  }
  body.exprs = map->exprs;
  for (Expression& expr : body.exprs) {
    if (expr.kind == Kind::kLoad) expr.view = step.inputs[expr.args[0]];
  }
  int last = static_cast<int>(body.exprs.size()) - 1;
  body.split = map->reduce ? map->split : AxisSplit{1, 1, step.output.size()};
  if (map->reduce) {
    last = body.add({.kind = Kind::kReduce,
                     .dtype = step.output.dtype,
                     .op = *map->reduce,
                     .args = {last},
                     .per_row = true,
                     .origin = step.origin});
  }
  body.stores.push_back(
      {last, map->reduce ? step.output.transposed(step.output.axis_order()) : step.output, body.reduces()});
  return body;
}

std::optional<Body> joined(const Body& first, const Body& second) {
  const bool on_rows = first.reduces() && !second.reduces() && second.size() == first.rows();
  if (!on_rows && second.size() != first.size()) return std::nullopt;
  if (first.reduces() && second.reduces() && first.split != second.split) return std::nullopt;
  Body body = first;
  if (second.reduces()) body.split = second.split;

  std::vector<int> places;
  for (Expression expr : second.exprs) {
    expr.per_row = expr.per_row || on_rows;
    for (size_t arg = 0; arg < expr.operands().size(); ++arg) expr.args[arg] = places[expr.args[arg]];
    places.push_back(expr.kind == Expression::Kind::kLoad ? find_load(body, first, expr) : body.add(std::move(expr)));
    if (places.back() < 0) return std::nullopt;
  }
  for (const Store& store : second.stores)
    body.stores.push_back({places[store.expr], store.view, store.per_row || on_rows});
  return body.is_addressable() ? std::optional(std::move(body)) : std::nullopt;
}

void apply_to_accumulator(Body& body, Scalar op, Expression operand) {
  const auto accumulator = std::ranges::find(body.exprs, Expression::Kind::kAccumulator, &Expression::kind);
  if (accumulator == body.exprs.end()) return;
  const int place = static_cast<int>(accumulator - body.exprs.begin());
  const auto shift = [&](int& index) { index += index >= place ? 2 : 0; };
  for (Expression& expr : body.exprs) std::ranges::for_each(std::span(expr.args).first(expr.operands().size()), shift);
  for (Store& store : body.stores) shift(store.expr);
  const Expression result{.kind = Expression::Kind::kApply,
                          .dtype = DType::kF32,
                          .op = op,
                          .args = {place, place + 1},
                          .origin = accumulator->origin};
  body.exprs.insert(accumulator + 1, {std::move(operand), result});
}

std::optional<Body> with_views(Body body, const std::function<std::optional<View>(const View&)>& change) {
  std::vector<View*> views;
  for (Expression& expr : body.exprs) std::ranges::copy(expr.views(), std::back_inserter(views));
  for (Store& store : body.stores) views.push_back(&store.view);
  for (View* view : views) {
    std::optional<View> changed = change(*view);
    if (!changed) return std::nullopt;
    *view = std::move(*changed);
  }
  return body;
}

void drop_unused(Body& body) {
  std::vector<bool> needed(body.exprs.size(), false);
  for (const Store& store : body.stores) needed[store.expr] = true;
  for (size_t index = needed.size(); index-- > 0;) {
    for (const int arg : body.exprs[index].operands()) needed[arg] = needed[arg] || needed[index];
  }
  std::vector<Expression> exprs = std::exchange(body.exprs, {});
  std::vector<int> places(exprs.size());
  for (size_t index = 0; index < exprs.size(); ++index) {
    if (!needed[index]) continue;
    Expression& expr = exprs[index];
    for (size_t arg = 0; arg < expr.operands().size(); ++arg) expr.args[arg] = places[expr.args[arg]];
    places[index] = body.add(std::move(expr));
  }
  for (Store& store : body.stores) store.expr = places[store.expr];
}

void keep_only(Body& body, int result) {
  body.stores = {{result, {}}};
  drop_unused(body);
  body.stores.clear();
}

void skip_inner_roundings(Body& body) {
  std::vector<Expression>& exprs = body.exprs;
  std::vector<bool> read(exprs.size(), false);
  for (const Expression& expr : exprs) {
    for (const int arg : expr.operands()) read[arg] = true;
  }
  // What is both stored and read must have one value: another kernel may compare it with what this one made of it.
  std::vector<bool> kept(exprs.size(), false);
  for (const Store& store : body.stores) kept[store.expr] = read[store.expr] && is_half(exprs[store.expr].dtype);
  std::set<int> narrow_nodes;
  for (size_t index = exprs.size(); index-- > 0;) {
    Expression& expr = exprs[index];
    for (const int arg : expr.operands()) kept[arg] = kept[arg] || (kept[index] && is_exact(expr.op));
    if (!expr.applies(Scalar::kCast) || !is_half(expr.dtype)) continue;
    const Expression& unrounded = exprs[expr.args[0]];
    if (unrounded.kind == Expression::Kind::kLoad || unrounded.origin != expr.origin || unrounded.dtype != DType::kF32)
      continue;
    narrow_nodes.insert(expr.origin);
    if (!kept[index]) expr.dtype = DType::kF32;
  }
  find_saturating_casts(exprs);
  for (const Expression& expr : exprs) {
    if (expr.saturates) narrow_nodes.insert(expr.origin);
  }
  for (Expression& expr : exprs) expr.approximate = is_half(expr.dtype) || narrow_nodes.contains(expr.origin);
  multiply_by_reciprocals(body);
  // Without stores, as for the scores of attention, the result is the last expression.
  if (body.stores.empty() || std::ranges::none_of(exprs, &Expression::saturates)) return;
  drop_unused(body);
  find_coarse_silus(body);
}

}  // namespace halfwise
