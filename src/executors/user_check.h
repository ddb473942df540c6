#pragma once

#include <filesystem>
#include <string>

#include "base/shell.h"
#include "graph/graph.h"
#include "samples/arrays.h"

namespace halfwise {

/// The user's own test of a model: a shell command, in which {model} and {inputs} stand for paths. It passes by
/// exiting with 0. What it prints goes to stderr.
class UserCheck {
 public:
  /// Throws InputError if the command has no {model}.
  explicit UserCheck(std::string command);

  /// Throws InputError if the command cannot be started, and Cancelled on Ctrl-C.
  [[nodiscard]] bool passes(const std::filesystem::path& model, const std::filesystem::path& inputs) const;
  [[nodiscard]] bool passes(const Model& model, const std::filesystem::path& inputs) const;
  [[nodiscard]] bool passes(const Model& model, const std::vector<NamedTensor>& inputs) const;

  /// What {inputs} is to stand for: the user's own path if there is one, and else a folder that the samples are saved
  /// in.
  [[nodiscard]] std::filesystem::path path_of(const Data& given, const std::vector<ArraySet>& samples) const;

 private:
  std::string command_;
  TemporaryFolder folder_;  // for the files that the command is given
};

}  // namespace halfwise
