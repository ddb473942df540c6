// The `compare` and `run` commands.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "compare/execution.h"

namespace halfwise {

struct Comparison {
  std::string subject;  // what was judged: "plain FP16", or the other file
  Verdict verdict;
};

/// The model in FP32 against `other` as it is typed or, if that is empty, against itself in plain `precision`.
Comparison compare(const JobOptions& options, const std::filesystem::path& other);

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
};

/// Runs every sample. Outputs go to the .npz file `destination`, or into that folder if there are several samples.
/// So do the inner tensors that match any of `patterns`.
RunResult run(const JobOptions& options, const std::filesystem::path& destination,
              const std::vector<std::string>& patterns);

/// `model`, of which `wide` is the widened form, in plain 16-bit precision. TF32 is a way to run the model as it is.
Model in_precision(const Model& model, const Model& wide, Precision precision);
/// "plain FP16".
std::string plain(Precision precision);

/// `model` with tensors of its main graph as further outputs. That changes no result.
Model exposing(Model model, const std::vector<std::string>& tensors);
/// The node outputs that match shell patterns. Throws InputError if a pattern matches nothing.
std::vector<std::string> tensors_matching(const Graph& graph, const std::vector<std::string>& patterns);

/// Throws InputError if `output` cannot be written, or is one of the files that the job reads.
void check_destination(const JobOptions& options, const std::filesystem::path& output);

}  // namespace halfwise
