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

  /// The first engine, in cuDNN's order of preference, that agrees with the generated kernel `direct`; or else that.
  Launch prepare(const Step& step, Numerics numerics, const Launch& direct);

 private:
  [[nodiscard]] Launch plan(const Step& step, Numerics numerics, const Launch& direct) const;

  const Device& device_;
  std::shared_ptr<cudnnContext> handle_;
  std::map<std::string, Launch> plans_;  // by a description of the problem
};

}  // namespace halfwise::cuda
