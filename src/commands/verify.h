// The `verify` command.
#pragma once

#include "commands/compare.h"
#include "commands/explain.h"
#include "executors/bundle.h"

namespace halfwise {

struct VerifyOptions {
  RuntimeChoice runtime;
  std::filesystem::path bundle;  // if this is set, nothing is run here
};

struct Verification {
  std::filesystem::path bundle;
  std::optional<Comparison> comparison;    // nothing if a bundle was only written
  std::optional<Explanation> explanation;  // of a failure
  std::vector<std::string> warnings;

  [[nodiscard]] bool passed() const { return !comparison || comparison->verdict.passed(); }
};

/// Judges what the user's runtime makes of `other`, or of the model itself if that is empty.
Verification verify(const JobOptions& options, const std::filesystem::path& other, const VerifyOptions& how);

}  // namespace halfwise
