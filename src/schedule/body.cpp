#include "schedule/body.h"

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

bool provides(const Store& store, const Cell& load, const AxisSplit& split) {
  if (store.per_row == load.per_row) return same_elements(store.view, load.view);
  const std::optional<View> seen = store.per_row ? spread(store.view, split) : std::nullopt;
  return seen && same_elements(*seen, load.view);
}

/// The cell of `body` that has the values of `load`, which is added if need be; -1 if it stores them in another order.
int find_load(Body& body, const Body& first, const Cell& load) {
  bool stored = false;
  for (const Store& store : first.stores) {
    if (provides(store, load, body.split)) return store.cell;
    stored = stored || store.view.buffer == load.view.buffer;
  }
  if (stored) return -1;
  const auto shadow = std::ranges::find_if(body.cells, [&](const Cell& cell) {
    return cell.kind == Cell::Kind::kLoad && cell.per_row == load.per_row && same_elements(cell.view, load.view);
  });
  return shadow != body.cells.end() ? static_cast<int>(shadow - body.cells.begin()) : body.add(load);
}

/// Where a rough cell divides by a literal that nothing else reads.
void multiply_by_reciprocals(Body& body) {
  std::vector<int> reads(body.cells.size(), 0);
  for (const Cell& cell : body.cells) {
    for (const int arg : cell.operands()) ++reads[arg];
  }
  for (const Store& store : body.stores) ++reads[store.cell];
  for (Cell& cell : body.cells) {
    if (!cell.rough || !cell.applies(Scalar::kDiv) || reads[cell.args[1]] > 1) continue;
    Tensor& literal = body.cells[cell.args[1]].literal;
    if (literal.dtype() != DType::kF32 || !std::isnormal(1 / literal.elements<float>()[0])) continue;
    literal = Tensor::scalar(1 / literal.to_doubles()[0], DType::kF32);
    cell.op = Scalar::kMul;
  }
}

/// Finds cast(min(max(x, low), high)) into an 8-bit type whose range that is, with x rounded first for integers.
void find_saturating_casts(std::vector<Cell>& cells) {
  const auto is_bound = [&](const Cell& cell, Scalar op, double bound) {
    return cell.applies(op) && cells[cell.args[1]].kind == Cell::Kind::kLiteral &&
           cells[cell.args[1]].literal.to_doubles()[0] == bound;
  };
  for (Cell& cell : cells) {
    if (!cell.applies(Scalar::kCast) || (cell.dtype != DType::kI8 && cell.dtype != DType::kF8E4M3)) continue;
    const auto [low, high] = range_of(cell.dtype);
    const Cell& outer = cells[cell.args[0]];
    if (outer.dtype != DType::kF32 || !is_bound(outer, Scalar::kMin, high)) continue;
    const Cell& inner = cells[outer.args[0]];
    if (!is_bound(inner, Scalar::kMax, low)) continue;
    const Cell& steps = cells[inner.args[0]];
    if (cell.dtype == DType::kI8 && !steps.applies(Scalar::kRound)) continue;
    cell.args[0] = cell.dtype == DType::kI8 ? steps.args[0] : inner.args[0];
    cell.saturates = true;
  }
}

bool is_addressable(const Body& body) {
  const auto fits = [&](const auto& access) { return access.view.factored(body.extents(access.per_row)).has_value(); };
  return std::ranges::all_of(body.stores, fits) && std::ranges::all_of(body.cells, [&](const Cell& cell) {
           return cell.kind != Cell::Kind::kLoad || fits(cell);
         });
}

}  // namespace

std::span<const int> Cell::operands() const {
  return {args.data(), static_cast<size_t>(kind == Kind::kApply ? arity(op) : kind == Kind::kFold ? 1 : 0)};
}

std::vector<View> Body::views() const {
  std::vector<View> found;
  for (const Cell& cell : cells) {
    if (cell.kind == Cell::Kind::kLoad) found.push_back(cell.view);
  }
  for (const Store& store : stores) found.push_back(store.view);
  return found;
}

int Body::add(Cell cell) {
  cells.push_back(std::move(cell));
  return static_cast<int>(cells.size()) - 1;
}

Body body_of(const Step& step) {
  using Kind = Cell::Kind;
  Body body;
  const auto* map = std::get_if<kernel::Map>(&step.kernel);
  if (map == nullptr) {
    const bool is_conv = std::holds_alternative<kernel::Conv>(step.kernel);
    const View output = is_conv ? step.output.transposed(channels_last(rank_of(step.output.shape))) : step.output;
    body.split = {output.size() / output.shape.back(), 1, output.shape.back()};
    int last = body.add({.kind = Kind::kProduct, .dtype = DType::kF32, .origin = step.origin});
    if (is_half(output.dtype)) last = body.add({.kind = Kind::kApply, .dtype = output.dtype, .origin = step.origin});
    body.stores.push_back({last, output});
    return body;
  }
  for (const Term& term : map->terms) {
    Cell cell{.dtype = term.dtype, .op = term.op, .args = term.args, .literal = term.literal, .origin = term.origin};
    if (term.kind == Term::Kind::kLoad) {
      cell.view = step.inputs[term.args[0]];
    } else {
      cell.kind = term.kind == Term::Kind::kLiteral ? Kind::kLiteral : Kind::kApply;
    }
    body.add(std::move(cell));
  }
  int last = static_cast<int>(body.cells.size()) - 1;
  body.split = map->fold ? map->split : AxisSplit{1, 1, step.output.size()};
  if (map->fold) {
    last = body.add({.kind = Kind::kFold,
                     .dtype = step.output.dtype,
                     .op = *map->fold,
                     .args = {last},
                     .per_row = true,
                     .origin = step.origin});
  }
  body.stores.push_back(
      {last, map->fold ? step.output.transposed(step.output.axis_order()) : step.output, body.folds()});
  return body;
}

std::optional<Body> joined(const Body& first, const Body& second) {
  const bool on_rows = first.folds() && !second.folds() && second.size() == first.rows();
  if (!on_rows && second.size() != first.size()) return std::nullopt;
  if (first.folds() && second.folds() && first.split != second.split) return std::nullopt;
  Body body = first;
  if (second.folds()) body.split = second.split;

  std::vector<int> places;
  for (Cell cell : second.cells) {
    cell.per_row = cell.per_row || on_rows;
    for (size_t arg = 0; arg < cell.operands().size(); ++arg) cell.args[arg] = places[cell.args[arg]];
    places.push_back(cell.kind == Cell::Kind::kLoad ? find_load(body, first, cell) : body.add(std::move(cell)));
    if (places.back() < 0) return std::nullopt;
  }
  for (const Store& store : second.stores)
    body.stores.push_back({places[store.cell], store.view, store.per_row || on_rows});
  return is_addressable(body) ? std::optional(std::move(body)) : std::nullopt;
}

void follow_product(Body& body, Scalar op, Cell operand) {
  const auto product = std::ranges::find(body.cells, Cell::Kind::kProduct, &Cell::kind);
  if (product == body.cells.end()) return;
  const int place = static_cast<int>(product - body.cells.begin());
  const auto shift = [&](int& index) { index += index >= place ? 2 : 0; };
  for (Cell& cell : body.cells) std::ranges::for_each(cell.args, shift);
  for (Store& store : body.stores) shift(store.cell);
  const Cell result{.kind = Cell::Kind::kApply,
                    .dtype = DType::kF32,
                    .op = op,
                    .args = {place, place + 1},
                    .origin = product->origin};
  body.cells.insert(product + 1, {std::move(operand), result});
}

void keep_only(Body& body, int result) {
  body.stores.clear();
  std::vector<bool> needed(body.cells.size(), false);
  needed[result] = true;
  for (size_t index = needed.size(); index-- > 0;) {
    for (const int arg : body.cells[index].operands()) needed[arg] = needed[arg] || needed[index];
  }
  std::vector<Cell> cells = std::exchange(body.cells, {});
  std::vector<int> places(cells.size());
  for (size_t index = 0; index < cells.size(); ++index) {
    if (!needed[index]) continue;
    Cell& cell = cells[index];
    for (size_t arg = 0; arg < cell.operands().size(); ++arg) cell.args[arg] = places[cell.args[arg]];
    places[index] = body.add(std::move(cell));
  }
}

void relax(Body& body) {
  std::vector<Cell>& cells = body.cells;
  std::vector<bool> read(cells.size(), false);
  for (const Cell& cell : cells) {
    for (const int arg : cell.operands()) read[arg] = true;
  }
  // What is both stored and read must have one value: another kernel may compare it with what this one made of it.
  std::vector<bool> kept(cells.size(), false);
  for (const Store& store : body.stores) kept[store.cell] = read[store.cell] && is_half(cells[store.cell].dtype);
  std::set<int> narrow_nodes;
  for (size_t index = cells.size(); index-- > 0;) {
    Cell& cell = cells[index];
    for (const int arg : cell.operands()) kept[arg] = kept[arg] || (kept[index] && is_exact(cell.op));
    if (!cell.applies(Scalar::kCast) || !is_half(cell.dtype)) continue;
    const Cell& unrounded = cells[cell.args[0]];
    if (unrounded.kind == Cell::Kind::kLoad || unrounded.origin != cell.origin || unrounded.dtype != DType::kF32)
      continue;
    narrow_nodes.insert(cell.origin);
    if (!kept[index]) cell.dtype = DType::kF32;
  }
  find_saturating_casts(cells);
  for (const Cell& cell : cells) {
    if (cell.saturates) narrow_nodes.insert(cell.origin);
  }
  for (Cell& cell : cells) cell.rough = is_half(cell.dtype) || narrow_nodes.contains(cell.origin);
  multiply_by_reciprocals(body);
}

}  // namespace halfwise
