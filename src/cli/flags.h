// The name and the help of each option. The command line's flags and Python's keywords are both made from these.
#pragma once

#include <variant>

#include "driver/command.h"
#include "halfwise/options.h"

namespace halfwise {

/// A field that has a grammar of its own, or is one of some `choices`.
struct TextField {
  std::function<void(const std::string&)> take;  // throws InputError
  std::vector<std::string> choices = {};
  bool repeats = false;
};

struct Flag {
  using Field = std::variant<bool*, int*, double*, std::optional<double>*, std::optional<int64_t>*,
                             std::optional<uint64_t>*, std::string*, std::filesystem::path*, std::vector<std::string>*,
                             std::vector<double>*, ByOutput<double>*, ModelFile*, Data*, TextField>;

  std::string names;  // "-o,--output"; without dashes, it is positional
  Field field;
  const char* type_name;
  const char* help;
  const char* group;
  bool splits_at_commas = false;

  /// "max_shapes" for --maxShapes.
  [[nodiscard]] std::string keyword() const;
};

/// Those that say which model, samples, criteria and machine a session has. They point into `options`.
std::vector<Flag> session_flags(Command command, Options& options);

/// The command's other flags.
std::vector<Flag> command_flags(Command command, Options& options);

}  // namespace halfwise
