#pragma once

#include <nanobind/nanobind.h>

#include "cli/flags.h"
#include "python/arrays.h"

namespace halfwise {

/// Options that were filled in from Python's keywords, and the Python objects that they refer to.
/// It must be made, copied and destroyed under the GIL.
class KeywordOptions {
 public:
  /// Which of a command's flags may be given.
  enum Scope : uint8_t { kSession = 1, kCall = 2, kBoth = kSession | kCall };

  static std::vector<Flag> flags_of(Command command, Scope scope, Options& options);

  /// The values are as halfwise._arguments makes them. Raises TypeError for another keyword, or a value of a wrong
  /// type.
  void set(Command command, Scope scope, const nanobind::dict& keywords);

  Options options;

 private:
  void set(const Flag& flag, nanobind::handle value);
  void set_data(Data& data, nanobind::handle value);
  void set_metric(nanobind::handle function, double least);

  std::vector<nanobind::object> kept_;
  std::vector<HostArray> arrays_;
};

}  // namespace halfwise
