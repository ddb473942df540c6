// The `compare` command.
#pragma once

#include "commands/loading.h"

namespace halfwise {

struct Comparison {
  std::string subject;  // what was judged: "plain FP16", or the other file
  Verdict verdict;
  bool has_shares = true;  // halfwise ran it, and counted its work
};

/// The model in FP32 against `other` as it is typed or, without one, against itself in plain precision.
Comparison compare(const Session& shared, const Options& options, std::optional<LoadedFile> other);

/// Two files of saved outputs, with no model: the options' `other` against their `model` as the reference. Without
/// `other`, the first runner in Polygraphy's results against the last.
Comparison compare_saved(const Options& options);

/// The model, as `run` takes it, against the options' saved outputs as the reference.
Comparison compare_with_saved(const Options& options);

}  // namespace halfwise
