#include "report/text.h"

#include <fmt/format.h>

#include "report/causes_text.h"
#include "report/verdict_text.h"
#include "tensor/words.h"

namespace halfwise {
namespace {

std::string shares_text(const Shares& shares) {
  const std::string elements = fmt::format("{} of the elements written", percent(shares.of_elements()));
  return shares.multiply_adds == 0
             ? elements
             : fmt::format("{} of the multiply-adds and {}", percent(shares.of_multiply_adds()), elements);
}

/// From trtexec's documented flags. Strong typing makes it obey the file's types; it is opt-in in 10 and always on
/// in 11.
std::string trtexec_command(const FixResult& result) {
  std::string command =
      fmt::format("trtexec {} --stronglyTyped --noTF32", shell_word("--onnx=" + result.path.string()));
  std::vector<std::string> shapes;
  for (const auto& [name, seen, dynamic] : result.verdict.coverage.inputs) {
    const std::string quoted = name.find_first_of(":,") == std::string::npos ? name : "'" + name + "'";
    if (dynamic && !seen[0].empty()) shapes.push_back(fmt::format("{}:{}", quoted, fmt::join(seen[0], "x")));
  }
  return shapes.empty() ? command : command + " " + shell_word(fmt::format("--shapes={}", fmt::join(shapes, ",")));
}

}  // namespace

std::string to_text(const RunResult& result) {
  std::string text = coverage_line(fmt::format("Ran {} on", result.subject), result.coverage);
  for (const RunResult::Output& output : result.outputs) {
    text += fmt::format("  {}: {} {}", output.name, name_of(output.dtype), to_string(output.shape));
    if (output.lowest <= output.highest)
      text += fmt::format(", from {} to {}", number(output.lowest), number(output.highest));
    text += output.non_finite > 0 ? fmt::format(", with {} NaN or infinite\n", grouped(output.non_finite)) : "\n";
  }
  return result.saved_to.empty() ? text : text + fmt::format("The outputs are in {}.\n", result.saved_to.string());
}

std::string to_text(const Comparison& comparison) {
  const Verdict& verdict = comparison.verdict;
  std::string text = headline(comparison.subject, verdict) + coverage_line("Checked on", verdict.coverage);
  if (!verdict.coverage.numerics.tf32) text += fmt::format("In 16 bits: {}.\n", shares_text(verdict.shares));
  text += default_tolerance_lines(verdict);
  for (const OutputError& output : verdict.outputs) text += "\n" + output_details(output);
  return text;
}

std::string to_text(const FixResult& result) {
  const Verdict& verdict = result.verdict;
  const std::string checked = coverage_line("Checked on", verdict.coverage) + default_tolerance_lines(verdict);
  if (!verdict.passed()) {
    return headline("even the model with every node in FP32", verdict) + checked +
           "Nothing was written. The tolerance is finer than FP32's own noise or than the model's output type; loosen "
           "it.\n\n" +
           output_details(verdict.worst());
  }
  std::string text = headline(result.path.string(), verdict) + checked + "\n";
  if (!result.findings.empty())
    text +=
        fmt::format("Plain {} fails, because:\n{}\n", name_of(result.precision), findings_text(result.findings, false));
  const auto row = [&](std::string_view label, const std::string& value) {
    text += fmt::format("  {:<11}{}\n", label, value);
  };
  const auto count = [](size_t value, std::string_view noun) { return counted(static_cast<int64_t>(value), noun); };
  row(fmt::format("In {}", name_of(result.precision)), shares_text(verdict.shares));
  row("Nodes", fmt::format("{} of {} in {}, with {}", result.half_nodes, result.nodes, name_of(result.precision),
                           count(result.casts, "Cast")));
  if (result.unreached_nodes > 0)
    row("Untested",
        fmt::format("{} in branches that no sample took, left in FP32", count(result.unreached_nodes, "node")));
  row("Margin", fmt::format("the search kept within {} times the limit, to allow for a GPU's order of summing",
                            number(result.aim)));
  if (result.half_nodes == 0) {
    return text +
           "\nThere is nothing to gain: no plan with 16-bit nodes is both faster and within the margin, so every node "
           "is FP32.\n";
  }
  row("Speed", fmt::format("about {:.1f} times FP32's on a GPU, estimated from bytes and multiply-adds",
                           result.estimated_speedup));
  return text + fmt::format("\nNext, build it with TensorRT 10 or later:\n  {}\n", trtexec_command(result));
}

}  // namespace halfwise
