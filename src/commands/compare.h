// The `compare` and `run` commands.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "commands/execution.h"
#include "measure/plain_precision.h"

namespace halfwise {

struct Comparison {
  std::string subject;  // what was judged: "plain FP16", or the other file
  Verdict verdict;
  bool has_shares = true;  // halfwise ran it, and counted its work
};

/// The model in FP32 against `other` as it is typed or, if that is empty, against itself in plain `precision`.
Comparison compare(const JobOptions& options, const std::filesystem::path& other);

/// Two sets of saved outputs, with no model: `other` against `options.model` as the reference. Without `other`, the
/// first runner in Polygraphy's results against the last.
Comparison compare_saved(const JobOptions& options, const std::filesystem::path& other);
/// The model, as `run` takes it, against saved outputs as the reference.
Comparison compare_with_saved(const JobOptions& options, const std::filesystem::path& reference);

struct RunResult {
  struct Output {
    std::string name;
    DType dtype = DType::kUndefined;
    Dims shape;         // on the first sample
    double lowest = 0;  // of the finite values
    double highest = 0;
    int64_t non_finite = 0;
  };
  std::string subject;
  Coverage coverage;
  std::vector<Output> outputs;
  std::filesystem::path saved_to;
  Execution::Notes notes;
  std::vector<NamedTensor> dumped = {};  // the last sample's outputs, if they are to be printed
  bool validates = false;

  /// False only if it validates, and an output is not finite.
  [[nodiscard]] bool passed() const;
};

/// Runs every sample. Outputs go to `destination`, as save_array_sets has it.
/// So do the inner tensors that match any of `patterns`.
RunResult run(const JobOptions& options, const std::filesystem::path& destination,
              const std::vector<std::string>& patterns, bool dumps = false);

/// `model` with tensors of its main graph as further outputs. That changes no result.
Model exposing(Model model, const std::vector<std::string>& tensors);
/// The node outputs that match shell patterns. Throws InputError if a pattern matches nothing.
std::vector<std::string> tensors_matching(const Graph& graph, const std::vector<std::string>& patterns);

}  // namespace halfwise
