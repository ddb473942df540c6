// Reductions, norms and softmax. Some threads, the lanes, share each row. They pass over it once for each round of
// reductions, and once more for what follows. A short row stays in their registers meanwhile.
#include <algorithm>
#include <bit>

#include "backend/cuda/body_writer.h"
#include "backend/cuda/kernel_generators.h"
#include "backend/cuda/scalar_source.h"
#include "program/arithmetic.h"

namespace halfwise::cuda {
namespace {

constexpr int64_t kReduceThreads = 256;
constexpr int64_t kMostHeld = 4;           // runs of neighbours that a lane keeps in registers
constexpr int64_t kBusyThreads = 1 << 15;  // with fewer, most of a GPU is idle

/// How the rows are dealt to threads. Neighbouring threads read neighbouring elements, whichever axis is innermost.
struct ThreadMapping {
  ThreadMapping(const AxisSplit& split, Specialization level) : along_rows(split.inner == 1) {
    const int64_t innermost = along_rows ? split.length : split.inner;
    width = level == Specialization::kAnyLayout ? 1 : innermost % 8 == 0 ? 8 : innermost % 4 == 0 ? 4 : 1;
    groups = split.outer * split.inner / (along_rows ? 1 : width);
    runs = split.length / (along_rows ? width : 1);
    const auto at_least = [](int64_t count) {
      return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
    };
    const int64_t most =
        kReduceThreads / (along_rows ? 1 : std::min<int64_t>(at_least(split.inner / width), width == 1 ? 16 : 4));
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

class ReduceWriter {
 public:
  ReduceWriter(SourceWriter& out, const Body& body)
      : body_(body),
        mapping_(body.split, out.level()),
        held_(out.level() == Specialization::kThisShape && mapping_.runs_per_lane() <= kMostHeld
                  ? mapping_.runs_per_lane()
                  : 0),
        out_(out),
        writer_(out_, body, mapping_.width) {
    for (const Expression& expr : body.exprs) {
      int round = 0;
      for (const int arg : expr.operands()) round = std::max(round, rounds_[arg]);
      rounds_.push_back(round + (expr.kind == Expression::Kind::kReduce ? 1 : 0));
    }
    divisible_ = held_ == 0 && !body.revisits();
  }

  void define_function(std::string_view name) {
    divisible_ = false;
    out_.line("FN void {}(const Words& w) {{\nfor (Index block = 0; block < {}; ++block) {{", name,
              out_.index(blocks()));
    write_block();
    out_.line("}}\n}}");
  }

  LaunchSequence kernels() {
    out_.open_kernel();
    out_.line("const Index block = w.block();");
    write_block();
    KernelLaunch launch = out_.finish();
    launch.blocks = blocks();
    if (parts() == 1) return {{std::move(launch)}};
    KernelLaunch first = launch;
    first.blocks_y = parts();
    launch.words[parts_word_] = parts();
    return {{std::move(first), std::move(launch)}, static_cast<size_t>(scratch_bytes_)};
  }

 private:
  [[nodiscard]] int64_t blocks() const { return ceil_div(mapping_.groups, kReduceThreads / mapping_.lanes); }

  void write_block() {
    open();
    for (int round = 0; round <= std::ranges::max(rounds_); ++round) {
      write_rows(round);
      write_pass(round);
    }
  }

  /// Where rows are long and few, a first launch reduces this many parts of each, and a second launch reduces those.
  [[nodiscard]] int64_t parts() const {
    constexpr int64_t kFewestRuns = 16;
    const int64_t wanted =
        std::min(mapping_.runs_per_lane() / kFewestRuns, 8 * kBusyThreads / (mapping_.groups * mapping_.lanes));
    return divisible_ ? std::max<int64_t>(wanted, 1) : 1;
  }

  void open() {
    const auto shift = [&](int64_t power) { return out_.word(std::countr_zero(static_cast<uint64_t>(power))); };
    out_.line("const int lane_shift = {}, lanes = 1 << lane_shift;", shift(mapping_.lanes));
    if (mapping_.along_rows) {
      out_.line("const int apart = 1, lane = threadIdx.x & (lanes - 1), slot = threadIdx.x >> lane_shift;");
    } else {
      out_.line(
          "const int apart = 256 >> lane_shift, lane = threadIdx.x >> (8 - lane_shift), slot = threadIdx.x & (apart - "
          "1);");
    }
    out_.line("const Index group = block * (256 >> lane_shift) + slot, groups = {};", out_.index(mapping_.groups));
    out_.line("const bool live = group < groups;\nconst Index row = min(group, groups - 1) * {};", writer_.row_width());
    out_.line("const Index o = {};", mapping_.along_rows ? "row" : out_.quotient("row", body_.split.inner));
    out_.line("const Index n = row - o * {};", out_.index(body_.split.inner));
    out_.line("const Index runs = {};", out_.index(mapping_.runs));
    parts_word_ = out_.launch().words.size();
    out_.line("const Index parts = {};", out_.index(0));
    writer_.define_literals();
    for (int expr = 0; expr < std::ssize(body_.exprs) && held_ > 0; ++expr) {
      if (body_.exprs[expr].kind != Expression::Kind::kLoad || body_.exprs[expr].per_row) continue;
      out_.line("{} v{}[{}];", writer_.holder(expr), expr, held_);
      open_runs();
      writer_.load(expr, fmt::format("v{}[k]", expr));
      out_.line("}}");
    }
  }

  void open_runs() {
    const int step = mapping_.along_rows ? mapping_.width : 1;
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

  [[nodiscard]] std::string type_of(int expr) const { return type_name(compute_type(body_.exprs[expr].dtype)); }

  /// What is computed once for each row, when `round` rounds of reductions are done.
  void write_rows(int round) {
    for (int index = 0; index < std::ssize(body_.exprs); ++index) {
      const Expression& expr = body_.exprs[index];
      if (!expr.per_row || rounds_[index] != round ||
          (expr.kind != Expression::Kind::kLoad && expr.kind != Expression::Kind::kApply))
        continue;
      const std::string holder = fmt::format("v{}", index);
      if (expr.kind == Expression::Kind::kLoad) {
        out_.line("{} {};", writer_.holder(index), holder);
        writer_.load(index, holder);
      }
      out_.line("{0} r{1}[{2}];\nEACH(e, {2}) r{1}[e] = {3};", type_of(index), index, writer_.row_width(),
                writer_.text_of(index, holder));
    }
    for (const Store& store : body_.stores) {
      if (!store.per_row || rounds_[store.expr] != round) continue;
      out_.line("if (live && lane == 0) {{\n{0} s[{1}];\nEACH(e, {1}) s[e] = {2};", type_of(store.expr),
                writer_.row_width(), writer_.name_of(store.expr));
      writer_.store(store, "s");
      out_.line("}}");
    }
  }

  [[nodiscard]] std::string merged(int reduction, const std::string& left, const std::string& right) const {
    const Expression& expr = body_.exprs[reduction];
    const DType type = compute_type(expr.dtype);
    return fmt::format("{}({})", type_name(type),
                       scalar_expression(expr.op, type, type, {left, right}, expr.approximate));
  }

  /// One pass over the row: the next round of reductions, and the stores that need no more.
  void write_pass(int round) {
    std::vector<int> reductions;
    std::vector<int> roots;
    std::vector<const Store*> stores;
    for (int index = 0; index < std::ssize(body_.exprs); ++index) {
      const Expression& expr = body_.exprs[index];
      if (expr.kind != Expression::Kind::kReduce || rounds_[index] != round + 1) continue;
      reductions.push_back(index);
      roots.push_back(expr.args[0]);
      out_.line("{0} r{1}[{2}];\nEACH(e, {2}) r{1}[e] = {3};", type_of(index), index, writer_.row_width(),
                out_.literal(identity_of(expr.op, compute_type(expr.dtype))));
    }
    for (const Store& store : body_.stores) {
      if (!store.per_row && rounds_[store.expr] == round) roots.push_back(stores.emplace_back(&store)->expr);
    }
    if (roots.empty()) return;

    open_runs();
    const std::string statements = load_for(roots);
    for (size_t index = 0; index < stores.size(); ++index)
      out_.line("{} s{}[{}];", type_of(writer_.stored_expr(*stores[index])), index, mapping_.width);
    out_.line("EACH(e, {}) {{\n{}", mapping_.width, statements);
    for (const int reduction : reductions) {
      const std::string total = writer_.name_of(reduction);
      out_.line("{{ const auto next = {1}; {0} = inside ? next : {0}; }}", total,
                merged(reduction, total, writer_.name_of(body_.exprs[reduction].args[0])));
    }
    for (size_t index = 0; index < stores.size(); ++index)
      out_.line("s{}[e] = {};", index, writer_.name_of(writer_.stored_expr(*stores[index])));
    out_.line("}}\nif (live && inside) {{");
    for (size_t index = 0; index < stores.size(); ++index) writer_.store(*stores[index], fmt::format("s{}", index));
    out_.line("}}\n}}");
    for (const int reduction : reductions) finish_reduction(reduction);
    if (divisible_ && !reductions.empty()) out_.line("if (gridDim.y > 1) return;");
  }

  /// Loads what `roots` need and is not held, and returns the statements that compute them at e.
  std::string load_for(const std::vector<int>& roots) {
    std::vector<bool> needed(body_.exprs.size(), false);
    for (const int root : roots) needed[root] = true;
    for (size_t index = needed.size(); index-- > 0;) {
      const Expression& expr = body_.exprs[index];
      needed[index] = needed[index] && !expr.per_row && expr.kind != Expression::Kind::kLiteral;
      for (const int arg : expr.operands()) needed[arg] = needed[arg] || needed[index];
    }
    std::string statements;
    for (int index = 0; index < std::ssize(needed); ++index) {
      if (!needed[index]) continue;
      const std::string holder = fmt::format("v{}{}", index, held_ > 0 ? "[k]" : "");
      if (body_.exprs[index].kind == Expression::Kind::kLoad && held_ == 0) {
        out_.line("{} {};", writer_.holder(index), holder);
        writer_.load(index, holder);
      }
      statements += fmt::format("const auto t{} = {};\n", index, writer_.text_of(index, holder));
    }
    return statements;
  }

  void finish_reduction(int reduction) {
    const std::string total = fmt::format("r{}[e]", reduction);
    const int width = writer_.row_width();
    if (divisible_) {
      const DType type = compute_type(body_.exprs[reduction].dtype);
      const View partials{kScratch, type, scratch_bytes_ / static_cast<int64_t>(size_of(type)), {}, {}};
      scratch_bytes_ += parts() * body_.rows() * static_cast<int64_t>(sizeof(double));
      out_.line("{{\nauto* partial = {} + row;", out_.pointer(partials));
      out_.line("for (Index part = lane; part < parts; part += lanes) {{\nEACH(e, {}) {{", width);
      out_.line("const auto other = partial[part * groups * {} + e];\n{} = {};\n}}\n}}", width, total,
                merged(reduction, total, "other"));
    }
    out_.line("reduce_lanes(r{0}, lanes, apart, []({1} a, {1} b) {{ return {2}; }});", reduction, type_of(reduction),
              merged(reduction, "a", "b"));
    if (divisible_) {
      out_.line(
          "if (gridDim.y > 1 && live && lane == 0) EACH(e, {0}) partial[blockIdx.y * groups * {0} + e] = {1};\n}}",
          width, total);
    }
  }

  const Body& body_;
  ThreadMapping mapping_;
  int64_t held_;  // runs that each lane loads ahead of all passes; 0 if each pass loads its own
  SourceWriter& out_;
  BodyWriter writer_;
  std::vector<int> rounds_;  // by expression: how many rounds of reductions it needs
  bool divisible_ = false;
  size_t parts_word_ = 0;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

LaunchSequence reduce_kernels(const Body& body, const CodegenOptions& options, Specialization level) {
  SourceWriter out(options, level, body.views(), body.size());
  return ReduceWriter(out, body).kernels();
}

void define_reduce_function(SourceWriter& out, std::string_view name, const Body& body) {
  ReduceWriter(out, body).define_function(name);
}

}  // namespace halfwise::cuda
