#include "backend/cuda/body_writer.h"

#include <algorithm>

#include "backend/cuda/scalar_source.h"

namespace halfwise::cuda {

using CellKind = Cell::Kind;

namespace {

/// The prelude's type that a saturating cast converts to.
std::string_view saturating_type(DType dtype) { return dtype == DType::kI8 ? "nearest_i8" : "nearest_e4m3"; }

}  // namespace

BodyWriter::BodyWriter(SourceWriter& out, const Body& body, int width, bool flat)
    : out_(out),
      body_(body),
      width_(width),
      flat_(flat),
      along_(body.folds() && body.split.inner == 1 ? kLength : kInner) {}

std::vector<View> BodyWriter::runs_of(const View& view, bool per_row) const {
  return view.factored(flat_ ? Dims{1, 1, body_.size()} : body_.extents(per_row)).value();
}

BodyWriter::Mode BodyWriter::mode_of(const View& view, bool per_row) const {
  const int width = width_of(per_row);
  if (width == 1) return Mode::kOne;
  const std::vector<View> runs = runs_of(view, per_row);
  const View& run = runs[along_];
  if (out_.style() == Style::kAnyLayout || run.shape.empty()) return Mode::kEach;
  if (run.strides == Dims{0}) return Mode::kOne;
  if (run.shape.back() % width != 0) return Mode::kEach;
  if (run.strides.back() == 0) return Mode::kOne;
  if (width * size_of(view.dtype) < 4) return Mode::kEach;
  const int64_t unit = std::min<int64_t>(width, 16 / static_cast<int64_t>(size_of(view.dtype)));
  const auto unaligned =
      std::ranges::count_if(chained(runs).strides, [&](int64_t stride) { return stride % unit != 0; });
  return run.strides.back() == 1 && unaligned == 1 && view.offset % unit == 0 ? Mode::kPacked : Mode::kEach;
}

int BodyWriter::packed_views() const {
  return static_cast<int>(
      std::ranges::count_if(body_.views(), [&](const View& view) { return mode_of(view, false) == Mode::kPacked; }));
}

int BodyWriter::loaded_registers() const {
  int count = 0;
  for (const Cell& cell : body_.cells) {
    if (cell.kind != CellKind::kLoad) continue;
    const Mode mode = mode_of(cell.view, cell.per_row);
    const int bytes = static_cast<int>(size_of(cell.view.dtype));
    count += (mode == Mode::kOne ? 1 : width_) * (mode == Mode::kPacked ? bytes : std::max(bytes, 4)) / 4;
  }
  return count;
}

std::string BodyWriter::address(const View& view, bool per_row) {
  const auto [known, added] = addresses_.try_emplace(&view);
  if (!added) return known->second;
  const std::vector<View> runs = runs_of(view, per_row);
  const std::array varies = {!flat_, body_.folds() && !per_row, along_ == kInner};
  std::string offset = "0";
  for (const Axis axis : {kOuter, kLength, kInner}) {
    if (!varies[axis]) continue;
    std::string position(1, "oln"[axis]);
    if (axis == along_ && mode_of(view, per_row) == Mode::kEach)
      position = fmt::format("min({} + e, {})", position, out_.index(runs[axis].size() - 1));
    offset += " + " + out_.offset(runs[axis], position, axis == kInner && !flat_ && !body_.folds());
  }
  return known->second = fmt::format("({} + Offset({}))", out_.pointer(view), offset);
}

std::string BodyWriter::holder(int cell) const {
  const Cell& load = body_.cells[cell];
  const Mode mode = mode_of(load.view, load.per_row);
  return fmt::format("{}<{}, {}>", mode == Mode::kPacked ? "Pack" : "Loose", type_name(load.view.dtype),
                     mode == Mode::kOne ? 1 : width_);
}

void BodyWriter::load(int cell, const std::string& into) {
  const Cell& load = body_.cells[cell];
  const Mode mode = mode_of(load.view, load.per_row);
  const std::string from = address(load.view, load.per_row);
  if (mode == Mode::kPacked) {
    out_.line("{}.load<{}>({});", into, out_.setting().is_constant(load.view), from);
  } else {
    out_.line("EACH(e, {}) {}.values[e] = *{};", mode == Mode::kOne ? 1 : width_, into, from);
  }
}

void BodyWriter::define_literals() {
  for (size_t index = 0; index < body_.cells.size(); ++index) {
    const Cell& cell = body_.cells[index];
    if (cell.kind == CellKind::kLiteral)
      out_.line("const {} t{} = {};", type_name(compute_type(cell.dtype)), index, out_.literal(cell.literal));
  }
}

std::string BodyWriter::name_of(int cell) const {
  if (!body_.cells[cell].per_row || body_.cells[cell].kind == CellKind::kLiteral) return fmt::format("t{}", cell);
  return fmt::format("r{}[{}]", cell, row_width() == 1 ? "0" : "e");
}

const Cell* BodyWriter::scaling_before(const Cell& sum) const {
  if (!sum.applies(Scalar::kAdd) || !sum.rough || sum.dtype != DType::kF32) return nullptr;
  const Cell* term = &body_.cells[sum.args[0]];
  while (term->applies(Scalar::kCast) && term->dtype == DType::kF32) term = &body_.cells[term->args[0]];
  if (!term->applies(Scalar::kMul) || term->dtype != DType::kF32) return nullptr;
  const Cell& product = body_.cells[term->args[0]];
  return product.kind == CellKind::kProduct && product.origin == term->origin ? term : nullptr;
}

std::string BodyWriter::expression(int index, const std::string& holder) const {
  const Cell& cell = body_.cells[index];
  std::string value = cell.kind == CellKind::kLoad ? holder + "[e]" : "product[e]";
  if (cell.saturates) {
    value = fmt::format("{}({})", saturating_type(cell.dtype), name_of(cell.args[0]));
  } else if (cell.applies(Scalar::kCast) && cell.dtype == DType::kF32 &&
             body_.cells[cell.args[0]].dtype == DType::kI8) {
    value = fmt::format("float_of_byte({})", name_of(cell.args[0]));
  } else if (const Cell* scaling = scaling_before(cell)) {
    value =
        fmt::format("fmaf({}, {}, {})", name_of(scaling->args[0]), name_of(scaling->args[1]), name_of(cell.args[1]));
  } else if (cell.kind == CellKind::kApply) {
    std::vector<std::string> args;
    for (const int arg : cell.operands()) args.push_back(name_of(arg));
    value = scalar_expression(cell.op, compute_type(body_.cells[cell.operands().back()].dtype), cell.dtype, args,
                              cell.rough);
  }
  return fmt::format("{}({})", type_name(compute_type(cell.dtype)), value);
}

int BodyWriter::stored_cell(const Store& store) const {
  const Cell& cell = body_.cells[store.cell];
  const bool only_rounds = cell.applies(Scalar::kCast) && is_half(cell.dtype) && cell.dtype == store.view.dtype &&
                           compute_type(body_.cells[cell.args[0]].dtype) == DType::kF32;
  return only_rounds || cell.saturates ? cell.args[0] : store.cell;
}

void BodyWriter::store(const Store& store, const std::string& values) {
  const Mode mode = mode_of(store.view, store.per_row);
  const std::string type(body_.cells[store.cell].saturates ? saturating_type(store.view.dtype)
                                                           : type_name(store.view.dtype));
  const std::string to = fmt::format("(({}*){})", type, address(store.view, store.per_row));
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
  const int count = static_cast<int>(body_.cells.size());
  out_.line("struct {} {{\n{}\nstruct Loaded {{", name, members);
  for (int cell = 0; cell < count; ++cell) {
    if (body_.cells[cell].kind == CellKind::kLoad) out_.line("{} v{};", holder(cell), cell);
  }
  out_.line("}};\nstatic FN void load(const Words& w, Loaded& in, Index o, Index n) {{");
  for (int cell = 0; cell < count; ++cell) {
    if (body_.cells[cell].kind == CellKind::kLoad) load(cell, fmt::format("in.v{}", cell));
  }
  out_.line(
      "}}\nstatic FN void finish(const Words& w, const Loaded& in, float (&product)[{}], Index o, Index n, bool live) "
      "{{",
      width_);
  define_literals();
  for (size_t index = 0; index < body_.stores.size(); ++index)
    out_.line("{} s{}[{}];", type_name(compute_type(body_.cells[stored_cell(body_.stores[index])].dtype)), index,
              width_);
  out_.line("EACH(e, {}) {{", width_);
  for (int cell = 0; cell < count; ++cell) {
    if (body_.cells[cell].kind != CellKind::kLiteral)
      out_.line("const auto t{} = {};", cell, expression(cell, fmt::format("in.v{}", cell)));
  }
  for (size_t index = 0; index < body_.stores.size(); ++index)
    out_.line("s{}[e] = t{};", index, stored_cell(body_.stores[index]));
  if (body_.stores.empty()) out_.line("product[e] = t{};", count - 1);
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
  follow_product(body, Scalar::kAdd, {.dtype = bias.dtype, .view = bias});
  return body;
}

}  // namespace halfwise::cuda
