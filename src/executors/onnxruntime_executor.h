// The user's own ONNX Runtime. It is a Python package, so halfwise's Python package supplies it.
#pragma once

#include <functional>
#include <optional>

#include "base/error.h"
#include "executors/executor.h"

namespace halfwise {

struct ProviderRequest {
  std::string provider;  // "CUDAExecutionProvider"
  bool use_tf32 = true;
  std::optional<int> gpu = {};
};

/// Throws InputError, saying what is missing, if that provider cannot run here.
using ProviderOpener = std::function<std::unique_ptr<Executor>(const ProviderRequest&)>;

/// For the whole process.
void set_provider_opener(ProviderOpener opener);

std::unique_ptr<Executor> open_provider(const ProviderRequest& request);

}  // namespace halfwise
