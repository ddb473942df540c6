#include "report/text.h"

#include <fmt/format.h>

#include "report/verdict_text.h"
#include "tensor/words.h"

namespace halfwise {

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
  text += default_tolerance_lines(verdict) + metric_lines(verdict);
  for (const OutputError& output : verdict.outputs) text += "\n" + output_details(output);
  return text;
}

std::string to_text(const BenchResult& result) {
  const auto milliseconds = [](double seconds) { return number(seconds * 1000) + " ms"; };
  const bool on_gpu = result.coverage.device == "cuda";
  return fmt::format("{} takes {} (the median of {}{}).\n", result.subject, milliseconds(result.percentile(50)),
                     counted(std::ssize(result.seconds), "run"), on_gpu ? " of a CUDA graph, without transfers" : "") +
         coverage_line("Timed on", result.coverage) +
         fmt::format("  least {}, mean {}, 90% {}, 99% {}; {} runs a second\n", milliseconds(result.percentile(0)),
                     milliseconds(result.mean()), milliseconds(result.percentile(90)),
                     milliseconds(result.percentile(99)), number(1 / result.mean()));
}

}  // namespace halfwise
