#include "cuda/kernel_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "cuda/scalar_source.h"
#include "program/arithmetic.h"
#include "tensor/error.h"

namespace halfwise::cuda {
namespace {

/// Whether every position and offset of the step fits 32 bits, in which a GPU divides much faster.
bool is_small(const Step& step) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  const auto small = [](const View& view) {
    int64_t reach = 0;
    for (size_t axis = 0; axis < view.shape.size(); ++axis)
      reach += (view.shape[axis] - 1) * std::abs(view.strides[axis]);
    return std::max(reach, view.size()) < kLimit;
  };
  const auto* map = std::get_if<kernel::Map>(&step.kernel);
  const int64_t folded = map != nullptr ? map->split.outer * map->split.length * map->split.inner : 0;
  return small(step.output) && std::ranges::all_of(step.inputs, small) && folded < kLimit;
}

/// Writes one kernel. In its text, in0, in1, ... and out are typed pointers, and Index is the type of positions.
class Writer {
 public:
  explicit Writer(const Step& step) : step_(step) {}

  GeneratedKernel run() {
    std::visit([this](const auto& kernel) { this->write(kernel); }, step_.kernel);
    const size_t inputs = step_.inputs.size();
    std::string head = fmt::format("typedef {} Index;\nstruct Words {{ i64 at[{}]; }};\n",
                                   is_small(step_) ? "int" : "i64", inputs + 2 + kernel_.words.size());
    head += fmt::format("extern \"C\" __global__ void __launch_bounds__({}) run(const Words w) {{\n", kBlockThreads);
    for (size_t input = 0; input < inputs; ++input) {
      head += fmt::format("const auto* __restrict__ in{0} = (const {1}*)w.at[{0}];\n", input,
                          type_name(step_.inputs[input].dtype));
    }
    head += fmt::format("typedef {} Out;\nOut* __restrict__ out = (Out*)w.at[{}];\n", type_name(step_.output.dtype),
                        inputs);
    kernel_.source = head + body_ + "}\n";
    return std::move(kernel_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    body_ += fmt::format(text, std::forward<Args>(args)...) + "\n";
  }

  /// Passes `value` as an argument, and returns the text that reads it.
  std::string word(int64_t value) {
    kernel_.words.push_back(value);
    return fmt::format("w.at[{}]", step_.inputs.size() + 1 + kernel_.words.size());
  }

  std::string size(int64_t value) { return fmt::format("Index({})", word(value)); }
  void declare(std::string_view name, int64_t value) { line("const Index {} = {};", name, size(value)); }

  /// Gives each of `count` items a thread, whose item is i.
  void thread_for_each(int64_t count) {
    kernel_.blocks = (count + kBlockThreads - 1) / kBlockThreads;
    line("const Index i = Index(blockIdx.x) * {} + threadIdx.x;", kBlockThreads);
    line("if (i >= {}) return;", size(count));
  }

  /// Defines c0, c1, ... as the coordinates of element i.
  void unravel(const Dims& shape) {
    line("Index rest = i;");
    for (size_t axis = shape.size() - 1; axis > 0; --axis)
      line("const Index c{0} = rest % {1}; rest /= {1};", axis, size(shape[axis]));
    line("const Index c0 = rest;");
  }

  std::string offset_in(const View& view) {
    std::string text = "0";
    for (size_t axis = 0; axis < view.strides.size(); ++axis) {
      if (view.strides[axis] != 0) text += fmt::format(" + c{} * {}", axis, size(view.strides[axis]));
    }
    return text;
  }

  std::string literal(const Tensor& value) {
    int64_t bits = 0;
    std::memcpy(&bits, value.bytes(), value.byte_size());
    if (value.dtype() == DType::kF32) return fmt::format("__int_as_float(int({}))", word(bits));
    return value.dtype() == DType::kF64 ? fmt::format("__longlong_as_double({})", word(bits)) : word(bits);
  }

  /// Defines t0, t1, ... at the current coordinates, and returns the name of the last.
  std::string evaluate(const std::vector<Term>& terms) {
    for (size_t index = 0; index < terms.size(); ++index) {
      const Term& term = terms[index];
      std::string value;
      if (term.kind == Term::Kind::kLoad) {
        value = fmt::format("in{}[{}]", term.args[0], offset_in(step_.inputs[term.args[0]]));
      } else if (term.kind == Term::Kind::kLiteral) {
        value = literal(term.literal);
      } else {
        std::vector<std::string> args;
        args.reserve(term.args.size());
        for (int arg = 0; arg < arity(term.op); ++arg) args.push_back(fmt::format("t{}", term.args[arg]));
        value = scalar_expression(term.op, compute_type(terms[term.args[args.size() - 1]].dtype), term.dtype, args);
      }
      line("const {1} t{0} = {1}({2});", index, type_name(compute_type(term.dtype)), value);
    }
    return fmt::format("t{}", terms.size() - 1);
  }

  void write(const kernel::Map& map) {
    if (map.fold) return write_fold(map, *map.fold);
    thread_for_each(step_.output.size());
    unravel(step_.output.shape);
    const std::string result = evaluate(map.terms);
    line("out[{}] = Out({});", offset_in(step_.output), result);
  }

  /// Each result is shared by `lanes` threads, which then merge their totals through shared memory.
  /// Neighbouring threads read neighbouring elements, whichever axis is innermost.
  void write_fold(const kernel::Map& map, Scalar op) {
    const auto [outer, length, inner] = map.split;
    const DType type = compute_type(map.terms.back().dtype);
    const auto at_least = [](int64_t count) {
      return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
    };
    const int64_t lanes = std::min(at_least((length + 3) / 4), kBlockThreads / std::min<int64_t>(at_least(inner), 32));
    const int64_t results = kBlockThreads / lanes;
    kernel_.blocks = (outer * inner + results - 1) / results;
    const auto merge = [&](const std::string& value) {
      line("total = T({});", scalar_expression(op, type, type, {"total", value}));
    };

    line("typedef {} T;\n__shared__ T shared[{}];", type_name(type), kBlockThreads);
    declare("length", length);
    declare("inner", inner);
    declare("lanes", lanes);
    declare("results", results);
    line("const Index apart = inner == 1 ? 1 : results, lane = threadIdx.x / apart % lanes;");
    line(
        "const Index result = Index(blockIdx.x) * results + (inner == 1 ? threadIdx.x / lanes : threadIdx.x % "
        "results);");
    line("const bool wanted = result < {};", size(outer * inner));
    line("T total = T({});", literal(identity_of(op, type)));
    line("for (Index along = lane; wanted && along < length; along += lanes) {{");
    line("const Index i = (result / inner * length + along) * inner + result % inner;");
    if (!step_.inputs.empty()) unravel(step_.inputs[0].shape);
    merge(evaluate(map.terms));
    line("}}\nfor (Index half = lanes / 2; half > 0; half /= 2) {{\nshared[threadIdx.x] = total;\n__syncthreads();");
    line("if (lane < half) {{ const T other = shared[threadIdx.x + half * apart];");
    merge("other");
    line("}}\n__syncthreads();\n}}\nif (wanted && lane == 0) out[result] = Out(total);");
  }

  /// Defines `place` as the checked position that the index `given` names along an axis of `length`.
  void check_index(std::string_view given) {
    line("i64 place = {};\nif (place < 0) place += length;", given);
    line("if (place < 0 || place >= length) {{ atomicCAS((int*)w.at[{}], 0, int({})); return; }}",
         step_.inputs.size() + 1, word(step_.origin + 1));
  }

  void declare(const AxisSplit& split) {
    declare("length", split.length);
    declare("inner", split.inner);
  }

  void write(const kernel::Gather& gather) {
    thread_for_each(step_.output.size());
    declare(gather.split);
    declare("count", step_.inputs[1].size());
    check_index("in1[i / inner % count]");
    line("out[i] = in0[(i / inner / count * length + place) * inner + i % inner];");
  }

  void write(const kernel::Scatter& scatter) {
    const bool assigns = scatter.op == Scalar::kSelect;
    // Updates that combine are applied by one thread in order, so that the result is the same on every run.
    thread_for_each(assigns ? step_.inputs[1].size() : scatter.split.outer * scatter.split.inner);
    declare(scatter.split);
    declare("count", step_.inputs[0].size());
    line("{}", assigns ? "{ const Index outer = i / inner / count, k = i / inner % count;"
                       : "for (Index outer = i / inner, k = 0; k < count; ++k) {");
    check_index("in0[k]");
    line("Out& old = out[(outer * length + place) * inner + i % inner];");
    line("const Out update = in1[(outer * count + k) * inner + i % inner];");
    const DType type = step_.output.dtype;
    line("old = Out({});\n}}", assigns ? "update" : scalar_expression(scatter.op, type, type, {"old", "update"}));
  }

  void write(const kernel::Scan& scan) {
    thread_for_each(scan.split.outer * scan.split.inner);
    declare(scan.split);
    const DType type = step_.inputs[0].dtype;
    line("typedef {} T;\nIndex at = i / inner * length * inner + i % inner;", type_name(type));
    line("T total = T(out[at] = Out(in0[at]));");
    line("for (Index k = 1; k < length; ++k) {{ at += inner; const T next = in0[at]; total = T(out[at] = Out({})); }}",
         scalar_expression(scan.op, type, type, {"total", "next"}));
  }

  /// Each element finds its own rank by counting those that come before it.
  void write(const kernel::Sort& sort) {
    thread_for_each(step_.output.size());
    declare(sort.split);
    line("const Index own = i / inner % length, start = i - own * inner;\nconst auto mine = in0[i];\nIndex rank = 0;");
    line("for (Index k = 0; k < length; ++k) {{ const auto other = in0[start + k * inner];");
    line("rank += sorts_below({0}, {1}) || (k < own && !sorts_below({1}, {0})); }}", sort.descending ? "mine" : "other",
         sort.descending ? "other" : "mine");
    line("out[start + rank * inner] = own;");
  }

  /// The direct sum, against which cuDNN's engines are checked, and which runs where none passes.
  void write(const kernel::Conv& conv) {
    const View& image = step_.inputs[0];
    const View& weights = step_.inputs[1];
    const int64_t rank = rank_of(image.shape);
    const int64_t last = rank - 1;
    thread_for_each(step_.output.size());
    unravel(permuted(step_.output.shape, channels_last(rank)));
    declare("reads", image.shape[1] / conv.geometry.groups);
    declare("writes", step_.output.shape[1] / conv.geometry.groups);
    line("const Index group = c{} / writes, own = c{} % writes;", last, last);
    const std::string filters = size(weights.strides[0]);
    line("const Index at0 = c0 * {} + group * reads, tap0 = {};", size(image.strides[0]),
         conv.transposed ? fmt::format("group * reads * {} + own", filters) : fmt::format("c{} * {}", last, filters));
    line("float total = 0;");
    for (int64_t axis = 1; axis < last; ++axis) {
      const std::string stride = size(conv.geometry.strides[axis - 1]);
      line("for (Index k = 0; k < {}; ++k) {{", size(weights.shape[axis + 1]));
      line("const Index shift = k * {} - {};", size(conv.geometry.dilations[axis - 1]),
           size(conv.geometry.pads_begin[axis - 1]));
      if (conv.transposed) {
        line("if ((c{0} - shift) % {1} != 0) continue;\nconst Index place = (c{0} - shift) / {1};", axis, stride);
      } else {
        line("const Index place = c{} * {} + shift;", axis, stride);
      }
      line("if (place < 0 || place >= {}) continue;", size(image.shape[axis + 1]));
      line("const Index at{0} = at{1} + place * {2}, tap{0} = tap{1} + k * {3};", axis, axis - 1,
           size(image.strides[axis + 1]), size(weights.strides[axis + 1]));
    }
    line("for (Index c = 0; c < reads; ++c) total = fmaf(float(in0[at{0} + c]), float(in1[tap{0} + c * {1}]), total);",
         last - 1, conv.transposed ? filters : "1");
    line("{}", std::string(last - 1, '}'));
    if (step_.inputs.size() > 2) line("total += float(in2[c{}]);", last);
    line("out[i] = Out(total);");
  }

  static void write(const kernel::MatMul& /*matmul*/) {
    throw InternalError("a matrix product is not a generated kernel");
  }

  const Step& step_;
  std::string body_;
  GeneratedKernel kernel_;
};

}  // namespace

GeneratedKernel generate_kernel(const Step& step) { return Writer(step).run(); }

}  // namespace halfwise::cuda
