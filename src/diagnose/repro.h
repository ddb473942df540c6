#pragma once

#include <filesystem>

#include "diagnose/cause.h"
#include "executors/user_check.h"
#include "measure/reference.h"

namespace halfwise {

struct Repro {
  std::filesystem::path folder;
  size_t nodes = 0;
};

/// Writes into `folder` the smallest part of the model that it finds to still show `cause`: model.onnx in FP32,
/// narrow.onnx as the subject types it, and inputs.npz with the reference's own values where the part begins.
Repro write_repro(const Reference& reference, const PlannedModel& planned, const Cause& cause, const Sample& sample,
                  const std::filesystem::path& folder);

/// Likewise, for the smallest part whose narrow form still fails the user's check, whatever the reason.
/// Throws InputError if the whole model passes it.
Repro write_repro(const Reference& reference, const PlannedModel& planned, const UserCheck& check, const Sample& sample,
                  const std::filesystem::path& folder);

}  // namespace halfwise
