// Runs the samples to learn the scales that 8-bit products need.
#pragma once

#include "measure/session.h"
#include "rewrite/quantize/quantization.h"
#include "rewrite/repair/repairs.h"

namespace halfwise {

/// Of each fan-out's tensor.
std::vector<ChannelStatistics> measure_channels(const Session& session, const Model& model,
                                                const std::vector<FanOut>& fans);

struct CalibrationOptions {
  DType type = DType::kI8;
  DType around = DType::kF32;
  Calibrator calibrator = Calibrator::kMax;
  /// The nodes that may read 8 bits. An Add has no filters.
  std::function<bool(const Node&, const Filters*)> allows;
  /// Whether to look for more than plain quantization has: residual Adds, and uneven channels.
  bool refines = false;
  /// Whether to make a repair, given whether it would help.
  std::function<bool(const Repair&, bool helps)> repairs = [](const Repair&, bool) { return false; };
  /// Whether a tensor that cannot be negative takes UINT8 in place of INT8, and so has twice the codes.
  bool has_unsigned = false;
};

/// `model` is FP32.
Quantization calibrate(const Session& session, const Model& model, const CalibrationOptions& options);

}  // namespace halfwise
