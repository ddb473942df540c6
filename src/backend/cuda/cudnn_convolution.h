#pragma once

#include <map>
#include <memory>
#include <string>

#include "backend/cuda/device.h"
#include "schedule/schedule.h"

struct cudnnContext;

namespace halfwise::cuda {

/// CudnnConvolutions through cuDNN, with only those engines that it says sum in FP32 and round once.
class CudnnConvolutions {
 public:
  explicit CudnnConvolutions(const Device& device);

  /// The engine that cuDNN ranks at `rank` among those that it can build; nothing if it has fewer.
  std::optional<LibraryKernel> prepare(const Step& step, Numerics numerics, int rank);
  [[nodiscard]] static size_t version();

 private:
  struct Engines;

  std::shared_ptr<cudnnContext> handle_;
  std::map<std::string, std::shared_ptr<Engines>> engines_;  // by convolution_id
};

/// The same for convolutions that differ only in their addresses.
std::string convolution_id(const Step& step, Numerics numerics);

}  // namespace halfwise::cuda
