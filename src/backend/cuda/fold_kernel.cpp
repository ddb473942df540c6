// Reductions, norms and softmax. Some threads, the lanes, share each row. They pass over it once for each round of
// folds, and once more for what follows. A short row stays in their registers meanwhile.
#include <algorithm>
#include <bit>

#include "backend/cuda/body_writer.h"
#include "backend/cuda/generators.h"
#include "backend/cuda/scalar_source.h"
#include "program/arithmetic.h"

namespace halfwise::cuda {
namespace {

constexpr int64_t kFoldThreads = 256;
constexpr int64_t kMostHeld = 4;           // runs of neighbours that a lane keeps in registers
constexpr int64_t kBusyThreads = 1 << 15;  // with fewer, most of a GPU is idle

/// How the rows are dealt to threads. Neighbouring threads read neighbouring elements, whichever axis is innermost.
struct Dealing {
  Dealing(const AxisSplit& split, Style style) : along_rows(split.inner == 1) {
    const int64_t innermost = along_rows ? split.length : split.inner;
    width = style == Style::kAnyLayout ? 1 : innermost % 8 == 0 ? 8 : innermost % 4 == 0 ? 4 : 1;
    groups = split.outer * split.inner / (along_rows ? 1 : width);
    runs = split.length / (along_rows ? width : 1);
    const auto at_least = [](int64_t count) {
      return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
    };
    const int64_t most =
        kFoldThreads / (along_rows ? 1 : std::min<int64_t>(at_least(split.inner / width), width == 1 ? 16 : 4));
    if (along_rows)
      lanes = std::min(most, std::max(at_least(ceil_div(runs, kMostHeld)), std::min<int64_t>(at_least(runs), 4)));
    while (lanes < most && lanes < runs && groups * lanes < (along_rows ? kBusyThreads / 2 : 2 * kBusyThreads))
      lanes *= 2;
  }

  [[nodiscard]] int64_t runs_per_lane() const { return ceil_div(runs, lanes); }

  bool along_rows;
  int width;
  int64_t groups;  // of rows that go through the same threads
  int64_t runs;    // of neighbours, in one row
  int64_t lanes = 1;
};

class FoldWriter {
 public:
  FoldWriter(const Body& body, const Setting& setting, Style style)
      : body_(body),
        dealing_(body.split, style),
        held_(style == Style::kTailored && dealing_.runs_per_lane() <= kMostHeld ? dealing_.runs_per_lane() : 0),
        out_(setting, style, body.views(), body.size()),
        writer_(out_, body, dealing_.width) {
    for (const Cell& cell : body.cells) {
      int round = 0;
      for (const int arg : cell.operands()) round = std::max(round, rounds_[arg]);
      rounds_.push_back(round + (cell.kind == Cell::Kind::kFold ? 1 : 0));
    }
    const auto comes_after = [&](const Store& store) { return !store.per_row && rounds_[store.cell] > 0; };
    divisible_ = held_ == 0 && std::ranges::count(body.cells, Cell::Kind::kFold, &Cell::kind) == 1 &&
                 std::ranges::none_of(body.stores, comes_after);
  }

  Calls run() {
    open();
    for (int round = 0; round <= std::ranges::max(rounds_); ++round) {
      write_rows(round);
      write_pass(round);
    }
    KernelCall call = out_.finish();
    call.blocks = ceil_div(dealing_.groups, kFoldThreads / dealing_.lanes);
    if (parts() == 1) return {{std::move(call)}};
    KernelCall first = call;
    first.blocks_y = parts();
    call.words[parts_word_] = parts();
    return {{std::move(first), std::move(call)}, static_cast<size_t>(parts() * body_.rows()) * sizeof(double)};
  }

 private:
  /// Where rows are long and few, a first launch folds this many parts of each, and a second launch folds those.
  [[nodiscard]] int64_t parts() const {
    constexpr int64_t kFewestRuns = 16;
    const int64_t wanted =
        std::min(dealing_.runs_per_lane() / kFewestRuns, 8 * kBusyThreads / (dealing_.groups * dealing_.lanes));
    return divisible_ ? std::max<int64_t>(wanted, 1) : 1;
  }

  void open() {
    out_.open_kernel();
    const auto shift = [&](int64_t power) { return out_.word(std::countr_zero(static_cast<uint64_t>(power))); };
    out_.line("const int lane_shift = {}, lanes = 1 << lane_shift;", shift(dealing_.lanes));
    if (dealing_.along_rows) {
      out_.line("const int apart = 1, lane = threadIdx.x & (lanes - 1), slot = threadIdx.x >> lane_shift;");
    } else {
      out_.line(
          "const int apart = 256 >> lane_shift, lane = threadIdx.x >> (8 - lane_shift), slot = threadIdx.x & (apart - "
          "1);");
    }
    out_.line("const Index group = Index(blockIdx.x) * (256 >> lane_shift) + slot, groups = {};",
              out_.index(dealing_.groups));
    out_.line("const bool live = group < groups;\nconst Index row = min(group, groups - 1) * {};", writer_.row_width());
    out_.line("const Index o = {};", dealing_.along_rows ? "row" : out_.quotient("row", body_.split.inner));
    out_.line("const Index n = row - o * {};", out_.index(body_.split.inner));
    out_.line("const Index runs = {};", out_.index(dealing_.runs));
    parts_word_ = out_.call().words.size();
    out_.line("const Index parts = {};", out_.index(0));
    writer_.define_literals();
    for (int cell = 0; cell < std::ssize(body_.cells) && held_ > 0; ++cell) {
      if (body_.cells[cell].kind != Cell::Kind::kLoad || body_.cells[cell].per_row) continue;
      out_.line("{} v{}[{}];", writer_.holder(cell), cell, held_);
      open_runs();
      writer_.load(cell, fmt::format("v{}[k]", cell));
      out_.line("}}");
    }
  }

  void open_runs() {
    const int step = dealing_.along_rows ? dealing_.width : 1;
    if (held_ > 0) {
      out_.line("EACH(k, {}) {{\nconst Index run = lane + k * lanes;", held_);
      out_.line("const bool inside = run < runs;\nconst Index l = min(run, runs - 1) * {};", step);
    } else {
      out_.line(
          "#pragma unroll 4\nfor (Index run = blockIdx.y * lanes + lane; run < (parts > 0 ? 0 : runs); run += "
          "gridDim.y * lanes) {{");
      out_.line("const bool inside = true;\nconst Index l = run * {};", step);
    }
  }

  [[nodiscard]] std::string type_of(int cell) const { return type_name(compute_type(body_.cells[cell].dtype)); }

  /// What is computed once for each row, when `round` rounds of folds are done.
  void write_rows(int round) {
    for (int index = 0; index < std::ssize(body_.cells); ++index) {
      const Cell& cell = body_.cells[index];
      if (!cell.per_row || rounds_[index] != round ||
          (cell.kind != Cell::Kind::kLoad && cell.kind != Cell::Kind::kApply))
        continue;
      const std::string holder = fmt::format("v{}", index);
      if (cell.kind == Cell::Kind::kLoad) {
        out_.line("{} {};", writer_.holder(index), holder);
        writer_.load(index, holder);
      }
      out_.line("{0} r{1}[{2}];\nEACH(e, {2}) r{1}[e] = {3};", type_of(index), index, writer_.row_width(),
                writer_.expression(index, holder));
    }
    for (const Store& store : body_.stores) {
      if (!store.per_row || rounds_[store.cell] != round) continue;
      out_.line("if (live && lane == 0) {{\n{0} s[{1}];\nEACH(e, {1}) s[e] = {2};", type_of(store.cell),
                writer_.row_width(), writer_.name_of(store.cell));
      writer_.store(store, "s");
      out_.line("}}");
    }
  }

  [[nodiscard]] std::string merged(int fold, const std::string& left, const std::string& right) const {
    const Cell& cell = body_.cells[fold];
    const DType type = compute_type(cell.dtype);
    return fmt::format("{}({})", type_name(type), scalar_expression(cell.op, type, type, {left, right}, cell.rough));
  }

  /// One pass over the row: the next round of folds, and the stores that need no more.
  void write_pass(int round) {
    std::vector<int> folds;
    std::vector<int> roots;
    std::vector<const Store*> stores;
    for (int index = 0; index < std::ssize(body_.cells); ++index) {
      const Cell& cell = body_.cells[index];
      if (cell.kind != Cell::Kind::kFold || rounds_[index] != round + 1) continue;
      folds.push_back(index);
      roots.push_back(cell.args[0]);
      out_.line("{0} r{1}[{2}];\nEACH(e, {2}) r{1}[e] = {3};", type_of(index), index, writer_.row_width(),
                out_.literal(identity_of(cell.op, compute_type(cell.dtype))));
    }
    for (const Store& store : body_.stores) {
      if (!store.per_row && rounds_[store.cell] == round) roots.push_back(stores.emplace_back(&store)->cell);
    }
    if (roots.empty()) return;

    open_runs();
    const std::string statements = load_for(roots);
    for (size_t index = 0; index < stores.size(); ++index)
      out_.line("{} s{}[{}];", type_of(writer_.stored_cell(*stores[index])), index, dealing_.width);
    out_.line("EACH(e, {}) {{\n{}", dealing_.width, statements);
    for (const int fold : folds) {
      const std::string total = writer_.name_of(fold);
      out_.line("{{ const auto next = {1}; {0} = inside ? next : {0}; }}", total,
                merged(fold, total, writer_.name_of(body_.cells[fold].args[0])));
    }
    for (size_t index = 0; index < stores.size(); ++index)
      out_.line("s{}[e] = {};", index, writer_.name_of(writer_.stored_cell(*stores[index])));
    out_.line("}}\nif (live && inside) {{");
    for (size_t index = 0; index < stores.size(); ++index) writer_.store(*stores[index], fmt::format("s{}", index));
    out_.line("}}\n}}");
    for (const int fold : folds) finish_fold(fold);
  }

  /// Loads what `roots` need and is not held, and returns the statements that compute them at e.
  std::string load_for(const std::vector<int>& roots) {
    std::vector<bool> needed(body_.cells.size(), false);
    for (const int root : roots) needed[root] = true;
    for (size_t index = needed.size(); index-- > 0;) {
      const Cell& cell = body_.cells[index];
      needed[index] = needed[index] && !cell.per_row && cell.kind != Cell::Kind::kLiteral;
      for (const int arg : cell.operands()) needed[arg] = needed[arg] || needed[index];
    }
    std::string statements;
    for (int index = 0; index < std::ssize(needed); ++index) {
      if (!needed[index]) continue;
      const std::string holder = fmt::format("v{}{}", index, held_ > 0 ? "[k]" : "");
      if (body_.cells[index].kind == Cell::Kind::kLoad && held_ == 0) {
        out_.line("{} {};", writer_.holder(index), holder);
        writer_.load(index, holder);
      }
      statements += fmt::format("const auto t{} = {};\n", index, writer_.expression(index, holder));
    }
    return statements;
  }

  void finish_fold(int fold) {
    const std::string total = fmt::format("r{}[e]", fold);
    const int width = writer_.row_width();
    if (divisible_) {
      out_.line("auto* partial = {} + row;",
                out_.pointer(View{kScratch, compute_type(body_.cells[fold].dtype), 0, {}, {}}));
      out_.line("for (Index part = lane; part < parts; part += lanes) {{\nEACH(e, {}) {{", width);
      out_.line("const auto other = partial[part * groups * {} + e];\n{} = {};\n}}\n}}", width, total,
                merged(fold, total, "other"));
    }
    out_.line("fold_lanes(r{0}, lanes, apart, []({1} a, {1} b) {{ return {2}; }});", fold, type_of(fold),
              merged(fold, "a", "b"));
    if (divisible_) {
      out_.line(
          "if (gridDim.y > 1) {{\nif (live && lane == 0) {{ EACH(e, {0}) partial[blockIdx.y * groups * {0} + e] = {1}; "
          "}}\nreturn;\n}}",
          width, total);
    }
  }

  const Body& body_;
  Dealing dealing_;
  int64_t held_;  // runs that each lane loads ahead of all passes; 0 if each pass loads its own
  SourceWriter out_;
  BodyWriter writer_;
  std::vector<int> rounds_;  // by cell: how many rounds of folds it needs
  bool divisible_ = false;
  size_t parts_word_ = 0;
};

}  // namespace

Calls fold_kernels(const Body& body, const Setting& setting, Style style) {
  return FoldWriter(body, setting, style).run();
}

}  // namespace halfwise::cuda
