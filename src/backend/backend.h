// The one interface that every device is behind.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "program/program.h"

namespace halfwise {

/// Calls `timed`, which returns the seconds that it took, a few times to warm up and then for about `seconds`.
template <class Timed>
std::vector<double> repeat_for(double seconds, Timed timed) {
  constexpr size_t kFewest = 5;
  constexpr size_t kMost = 10000;
  std::vector<double> times;
  for (const double budget : {seconds / 5, seconds}) {
    times.clear();
    for (double spent = 0; times.size() < kFewest || (spent < budget && times.size() < kMost);)
      spent += times.emplace_back(timed());
  }
  std::ranges::sort(times);
  return times;
}

struct KernelTime {
  std::string kernel;
  std::string types;  // "float16, float32 -> float16"
  std::vector<std::string> nodes;
  double seconds = 0;
  int64_t multiply_adds = 0;
};

/// A program made ready for one back end, which it must not outlive.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Throws IndexError if the data holds an index that is out of range.
  virtual std::vector<Tensor> run(std::span<const Tensor> inputs) = 0;

  /// The seconds that each of many runs takes, ascending, for about `seconds` in all. A GPU copies the inputs and
  /// outputs, from and to pinned memory, only with `transfers`.
  virtual std::vector<double> time(std::span<const Tensor> inputs, double seconds, bool transfers) = 0;
  /// The time of each kernel. With `only_matmuls`, all but matmuls and convolutions may be left out.
  virtual std::vector<KernelTime> profile(std::span<const Tensor> inputs, bool only_matmuls) = 0;
};

/// Executables of one back end share its weights and working memory, so one runs at a time.
class Backend {
 public:
  virtual ~Backend() = default;
  /// "cpu" or "cuda".
  [[nodiscard]] virtual std::string_view kind() const = 0;
  /// For verdicts: "the CPU", "NVIDIA H100".
  [[nodiscard]] virtual std::string name() const = 0;
  /// The 8-bit types that it has matmuls and convolutions for.
  [[nodiscard]] virtual std::vector<DType> quantized_types() const { return {}; }
  virtual std::unique_ptr<Executable> compile(const Program& program, Numerics numerics) = 0;
};

class IndexError : public InputError {
 public:
  explicit IndexError(const std::string& node)
      : InputError("{}: an index is out of range; check the integer inputs of the samples", node) {}
};

}  // namespace halfwise
