#pragma once

#include <memory>

#include "backend/gpu_backend.h"
#include "program/builder.h"

namespace halfwise {

/// The back ends of one job: the CPU, which computes every reference, and the one that runs the trials.
class Devices {
 public:
  /// `device` is "auto", "cpu", "cuda", "cuda:N" or "N", of which a bare "0" means auto. `threads` of 0 means all
  /// cores. Throws InputError for any other name, and, saying what is missing, if CUDA is asked for in vain.
  explicit Devices(std::string_view device, int threads = 0);

  [[nodiscard]] Backend& cpu() const { return *cpu_; }
  [[nodiscard]] Backend& chosen() const { return gpu_ ? *gpu_ : *cpu_; }
  /// Null unless that is a GPU.
  [[nodiscard]] GpuBackend* gpu() const { return gpu_.get(); }

  /// A builder that computes shapes on the CPU, and what depends on the data on `backend`.
  [[nodiscard]] std::unique_ptr<Builder> builder(std::span<const Tensor> inputs, Backend& backend,
                                                 Numerics numerics = {}) const;

 private:
  std::unique_ptr<Backend> cpu_;
  std::unique_ptr<GpuBackend> gpu_;
};

}  // namespace halfwise
