#include "backend/cuda/body_writer.h"

#include <algorithm>

#include "backend/cuda/scalar_source.h"

namespace halfwise::cuda {

using ExprKind = Expression::Kind;

namespace {

/// The prelude's type that a saturating cast converts to.
std::string saturating_type(DType dtype) {
  return is_float(dtype) ? "nearest_e4m3" : "nearest<" + type_name(dtype) + ">";
}

}  // namespace

BodyWriter::BodyWriter(SourceWriter& out, const Body& body, int width, bool flat)
    : out_(out),
      body_(body),
      width_(width),
      flat_(flat),
      along_(body.reduces() && body.split.inner == 1 ? kLength : kInner) {}

std::vector<View> BodyWriter::runs_of(const View& view, bool per_row) const {
  return view.factored(flat_ ? Dims{1, 1, body_.size()} : body_.extents(per_row)).value();
}

BodyWriter::Mode BodyWriter::mode_of(const View& view, bool per_row) const {
  const int width = width_of(per_row);
  if (width == 1) return Mode::kOne;
  const std::vector<View> runs = runs_of(view, per_row);
  const View& run = runs[along_];
  if (out_.level() == Specialization::kAnyLayout || run.shape.empty()) return Mode::kEach;
  if (run.strides == Dims{0}) return Mode::kOne;
  if (run.shape.back() % width != 0) return Mode::kEach;
  if (run.strides.back() == 0) return Mode::kOne;
  if (width * size_of(view.dtype) < 4) return Mode::kEach;
  const int64_t unit = std::min<int64_t>(width, 16 / static_cast<int64_t>(size_of(view.dtype)));
  const auto unaligned =
      std::ranges::count_if(chained(runs).strides, [&](int64_t stride) { return stride % unit != 0; });
  return run.strides.back() == 1 && unaligned == 1 && view.offset % unit == 0 ? Mode::kPacked : Mode::kEach;
}

BodyWriter::Mode BodyWriter::mode_of(const Expression& load) const {
  const Mode mode = mode_of(load.view, load.per_row);
  if (!load.lookup) return mode;
  const bool shares_index = mode_of(load.lookup->indices, load.per_row) == Mode::kOne;
  return shares_index && (mode == Mode::kOne || load.lookup->stride % width_ == 0) ? mode : Mode::kEach;
}

bool BodyWriter::is_per_column(const Expression& load) const {
  if (out_.level() == Specialization::kAnyLayout || load.lookup || !out_.options().is_constant(load.view)) return false;
  return std::ranges::all_of(runs_of(load.view, load.per_row)[kOuter].strides, std::logical_not{});
}

int BodyWriter::scattered_accesses() const {
  return static_cast<int>(std::ranges::count_if(body_.exprs,
                                                [&](const Expression& expr) {
                                                  return expr.kind == ExprKind::kLoad && mode_of(expr) == Mode::kEach;
                                                }) +
                          std::ranges::count_if(body_.stores, [&](const Store& store) {
                            return mode_of(store.view, store.per_row) == Mode::kEach;
                          }));
}

int BodyWriter::loaded_registers() const {
  int count = 0;
  for (const Expression& expr : body_.exprs) {
    if (expr.kind != ExprKind::kLoad) continue;
    const Mode mode = mode_of(expr);
    const int bytes = static_cast<int>(size_of(expr.view.dtype));
    count += (mode == Mode::kOne ? 1 : width_) * (mode == Mode::kPacked ? bytes : std::max(bytes, 4)) / 4;
  }
  return count;
}

std::string BodyWriter::address(const View& view, bool per_row, Mode mode) {
  const auto [known, added] = addresses_.try_emplace(&view);
  if (!added) return known->second;
  const std::vector<View> runs = runs_of(view, per_row);
  const std::array varies = {!flat_, body_.reduces() && !per_row, along_ == kInner};
  std::string offset = "0";
  for (const Axis axis : {kOuter, kLength, kInner}) {
    if (!varies[axis]) continue;
    std::string position(1, "oln"[axis]);
    if (axis == along_ && mode == Mode::kEach)
      position = fmt::format("min({} + e, {})", position, out_.index(runs[axis].size() - 1));
    offset += " + " + out_.offset(runs[axis], position, axis == kInner && !flat_ && !body_.reduces());
  }
  return known->second = fmt::format("({} + Offset({}))", out_.pointer(view), offset);
}

std::string BodyWriter::address(const Expression& load) {
  std::string start = address(load.view, load.per_row, mode_of(load));
  if (!load.lookup) return start;
  const std::string index = address(load.lookup->indices, load.per_row, mode_of(load));
  const std::string place = out_.checked_index("*" + index, load.lookup->length, load.origin);
  return fmt::format("({} + {} * {})", start, place, out_.word(load.lookup->stride));
}

std::string BodyWriter::holder(int expr) const {
  const Expression& load = body_.exprs[expr];
  const Mode mode = mode_of(load);
  return fmt::format("{}<{}, {}>", mode == Mode::kPacked ? "Pack" : "Loose", type_name(load.view.dtype),
                     mode == Mode::kOne ? 1 : width_);
}

void BodyWriter::load(int expr, const std::string& into) {
  const Expression& load = body_.exprs[expr];
  const Mode mode = mode_of(load);
  const std::string from = address(load);
  if (mode == Mode::kPacked) {
    out_.line("{}.load<{}>({});", into, out_.options().is_constant(load.view), from);
  } else {
    out_.line("EACH(e, {}) {}.values[e] = *{};", mode == Mode::kOne ? 1 : width_, into, from);
  }
}

void BodyWriter::define_literals() {
  for (size_t index = 0; index < body_.exprs.size(); ++index) {
    const Expression& expr = body_.exprs[index];
    if (expr.kind == ExprKind::kLiteral)
      out_.line("const {} t{} = {};", type_name(compute_type(expr.dtype)), index, out_.literal(expr.literal));
  }
}

std::string BodyWriter::name_of(int expr) const {
  if (!body_.exprs[expr].per_row || body_.exprs[expr].kind == ExprKind::kLiteral) return fmt::format("t{}", expr);
  return fmt::format("r{}[{}]", expr, row_width() == 1 ? "0" : "e");
}

std::string BodyWriter::shortened_sum(const Expression& sum) const {
  if (!sum.applies(Scalar::kAdd) || !sum.approximate || sum.dtype != DType::kF32) return "";
  for (const int side : {0, 1}) {
    const Expression& term = body_.exprs[body_.unrounded(sum.args[side])];
    const Expression& other = body_.exprs[body_.unrounded(sum.args[1 - side])];
    if (term.kind != ExprKind::kApply || term.dtype != DType::kF32 || term.coarse || term.per_row != sum.per_row)
      continue;
    const Expression& first = body_.exprs[term.args[0]];
    const bool scales_own_sum = first.kind == ExprKind::kAccumulator && first.origin == term.origin;
    if (term.op == Scalar::kMul && (term.approximate || scales_own_sum))
      return fmt::format("fmaf({}, {}, {})", name_of(term.args[0]), name_of(term.args[1]), name_of(sum.args[1 - side]));
    if (term.op == Scalar::kErf && term.approximate && other.kind == ExprKind::kLiteral &&
        other.literal.to_doubles()[0] == 1)
      return fmt::format("approx_one_plus_erf({})", name_of(term.args[0]));
  }
  return "";
}

std::string BodyWriter::text_of(int index, const std::string& holder) const {
  const Expression& expr = body_.exprs[index];
  std::string value = expr.kind == ExprKind::kLoad ? holder + "[e]" : fmt::format("acc[{} + e]", expr.args[0] * width_);
  if (expr.saturates) {
    value = fmt::format("{}({})", saturating_type(expr.dtype), name_of(expr.args[0]));
  } else if (expr.applies(Scalar::kCast) && expr.dtype == DType::kF32 &&
             (body_.exprs[expr.args[0]].dtype == DType::kI8 || body_.exprs[expr.args[0]].dtype == DType::kU8)) {
    value = fmt::format("float_of_byte({})", name_of(expr.args[0]));
  } else if (expr.coarse) {
    value = fmt::format("coarse_silu({})", name_of(expr.args[0]));
  } else if (std::string shorter = shortened_sum(expr); !shorter.empty()) {
    value = std::move(shorter);
  } else if (expr.kind == ExprKind::kApply) {
    std::vector<std::string> args;
    for (const int arg : expr.operands()) args.push_back(name_of(arg));
    value = scalar_expression(expr.op, compute_type(body_.exprs[expr.operands().back()].dtype), expr.dtype, args,
                              expr.approximate);
  }
  return fmt::format("{}({})", type_name(compute_type(expr.dtype)), value);
}

int BodyWriter::stored_expr(const Store& store) const {
  const Expression& expr = body_.exprs[store.expr];
  const bool only_rounds = expr.applies(Scalar::kCast) && is_half(expr.dtype) && expr.dtype == store.view.dtype &&
                           compute_type(body_.exprs[expr.args[0]].dtype) == DType::kF32;
  return only_rounds || expr.saturates ? expr.args[0] : store.expr;
}

void BodyWriter::store(const Store& store, const std::string& values) {
  const Mode mode = mode_of(store.view, store.per_row);
  const std::string type(body_.exprs[store.expr].saturates ? saturating_type(store.view.dtype)
                                                           : type_name(store.view.dtype));
  const std::string to = fmt::format("(({}*){})", type, address(store.view, store.per_row, mode));
  if (mode == Mode::kPacked) {
    out_.line("Pack<{}, {}>::store({}, {});", type, width_, to, values);
  } else if (mode == Mode::kOne) {
    out_.line("*{} = {}({}[0]);", to, type, values);
  } else {
    out_.line("EACH(e, {}) if ({} + e < {}) *{} = {}({}[e]);", width_, "oln"[along_],
              out_.index(runs_of(store.view, store.per_row)[along_].size()), to, type, values);
  }
}

void BodyWriter::define_struct(std::string_view name, const std::string& members) {
  const int count = static_cast<int>(body_.exprs.size());
  out_.line("struct {} {{\n{}\nstruct Loaded {{", name, members);
  for (int expr = 0; expr < count; ++expr) {
    if (body_.exprs[expr].kind == ExprKind::kLoad) out_.line("{} v{};", holder(expr), expr);
  }
  const int64_t accumulators =
      std::max<int64_t>(std::ranges::count(body_.exprs, ExprKind::kAccumulator, &Expression::kind), 1);
  out_.line(
      "}};\nstatic FN void load(const Words& w, Loaded& in, Index o, Index n, const Loaded* above = nullptr) {{\n"
      "n /= {};",
      accumulators);
  for (int expr = 0; expr < count; ++expr) {
    if (body_.exprs[expr].kind != ExprKind::kLoad) continue;
    if (is_per_column(body_.exprs[expr])) out_.line("if (above) in.v{0} = above->v{0}; else", expr);
    load(expr, fmt::format("in.v{}", expr));
  }
  out_.line(
      "}}\nstatic FN void finish(const Words& w, const Loaded& in, float (&acc)[{}], Index o, Index n, bool live) "
      "{{\nn /= {};",
      width_ * accumulators, accumulators);
  define_literals();
  for (size_t index = 0; index < body_.stores.size(); ++index)
    out_.line("{} s{}[{}];", type_name(compute_type(body_.exprs[stored_expr(body_.stores[index])].dtype)), index,
              width_);
  out_.line("EACH(e, {}) {{", width_);
  for (int expr = 0; expr < count; ++expr) {
    if (body_.exprs[expr].kind != ExprKind::kLiteral)
      out_.line("const auto t{} = {};", expr, text_of(expr, fmt::format("in.v{}", expr)));
  }
  for (size_t index = 0; index < body_.stores.size(); ++index)
    out_.line("s{}[e] = t{};", index, stored_expr(body_.stores[index]));
  if (body_.stores.empty()) out_.line("acc[e] = t{};", count - 1);
  out_.line("}}\nif (!live) return;");
  for (size_t index = 0; index < body_.stores.size(); ++index) store(body_.stores[index], fmt::format("s{}", index));
  out_.line("}}\n}};");
}

Body body_with_bias(const Part& part) {
  Body body = part.body;
  if (part.core->inputs.size() < 3) return body;
  View bias = part.core->inputs[2];
  bias.shape = {body.split.outer, body.split.inner};
  bias.strides = {0, 1};
  apply_to_accumulator(body, Scalar::kAdd, {.dtype = bias.dtype, .view = bias});
  return body;
}

}  // namespace halfwise::cuda
