// The one interface that every device is behind.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "program/program.h"
#include "tensor/error.h"

namespace halfwise {

/// A program made ready for one back end, which it must not outlive.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Throws IndexError if the data holds an index that is out of range.
  virtual std::vector<Tensor> run(std::span<const Tensor> inputs) = 0;
};

/// Executables of one back end share its weights and working memory, so one runs at a time.
class Backend {
 public:
  virtual ~Backend() = default;
  /// "cpu" or "cuda".
  [[nodiscard]] virtual std::string_view kind() const = 0;
  /// For verdicts: "the CPU", "NVIDIA H100".
  [[nodiscard]] virtual std::string name() const = 0;
  virtual std::unique_ptr<Executable> compile(const Program& program, Numerics numerics) = 0;
};

class IndexError : public InputError {
 public:
  explicit IndexError(const std::string& node)
      : InputError("{}: an index is out of range; check the integer inputs of the samples", node) {}
};

}  // namespace halfwise
