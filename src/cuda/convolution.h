#pragma once

#include <map>
#include <memory>
#include <string>

#include "cuda/device.h"
#include "program/schedule.h"

struct cudnnContext;

namespace halfwise::cuda {

/// Convolutions through cuDNN, with only those engines that sum in FP32 and round once.
class Convolutions {
 public:
  explicit Convolutions(const Device& device);

  /// Empty if cuDNN has no such engine for the step.
  Launch prepare(const Step& step, Numerics numerics);

 private:
  [[nodiscard]] Launch plan(const Step& step, Numerics numerics) const;

  const Device& device_;
  std::shared_ptr<cudnnContext> handle_;
  std::map<std::string, Launch> plans_;  // by a description of the problem
};

}  // namespace halfwise::cuda
