// The `verify` command.
#pragma once

#include "commands/compare.h"
#include "commands/explain.h"

namespace halfwise {

struct Verification {
  std::filesystem::path bundle;
  std::optional<Comparison> comparison;    // nothing if a bundle has not been run
  std::optional<Explanation> explanation;  // of a failure
  std::vector<std::string> warnings;

  [[nodiscard]] bool passed() const { return comparison && comparison->verdict.passed(); }
};

/// Judges what the user's runtime makes of `other`, or of the model itself if there is none.
Verification verify(const Session& session, const Options& options, const std::optional<LoadedFile>& other);

}  // namespace halfwise
