// The whole C++ interface: fix, explain and compare here, and engines in engine.h. It needs C++17.
//
//   halfwise::Options options;
//   options.model = {"model.onnx"};
//   options.inputs = {{"samples/"}};
//   options.criteria.atol = {{"", 0.01}};
//   options.output = "mixed.onnx";
//   std::cout << halfwise::fix(options).text;
#pragma once

#include "halfwise/engine.h"
#include "halfwise/options.h"

#pragma GCC visibility push(default)
namespace halfwise {
inline namespace v1 {

struct Result {
  bool passed = false;
  std::string text;  // as the command prints it
  std::string json;  // as --json writes it
  /// The ONNX file from a `fix` that passed and was given no `output`.
  std::string model = {};
};

/// Each does what the command of its name does. It throws Error for bad input, and if it is cancelled. A missed
/// tolerance throws nothing.
[[gnu::visibility("default")]] Result fix(const Options& options);
[[gnu::visibility("default")]] Result explain(const Options& options);
[[gnu::visibility("default")]] Result compare(const Options& options);

}  // namespace v1
}  // namespace halfwise
#pragma GCC visibility pop
