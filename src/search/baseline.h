#pragma once

#include "measure/session.h"
#include "search/latency_model.h"

namespace halfwise {

/// What the latency model says of a file as it will be written.
struct SpeedEstimate {
  double speedup = 1;
  // The options of ONNX Runtime's CUDA provider that are worth setting for it.
  bool cuda_graph = false;
  bool prefer_nhwc = false;
};

/// What a speed-up is over: the user's own file on the target with its defaults, TF32 included. It is compared with
/// another model under a CUDA graph if both allow one, and else without.
class Baseline {
 public:
  Baseline(const Session& session, Target target, MeasuredRates rates = {});

  /// The latency model by which `model` compares. That must outlive it.
  [[nodiscard]] LatencyModel latency_of(const Model& model, bool use_tf32 = true) const;
  /// For a time from such a latency model.
  [[nodiscard]] double speedup(const LatencyModel& latency, double seconds) const;
  [[nodiscard]] SpeedEstimate estimate(const Model& written, bool use_tf32 = true) const;

 private:
  Session session_;
  LatencyOptions options_;  // with a CUDA graph only if the user's file allows one
  double seconds_;
  double seconds_without_graph_;
};

}  // namespace halfwise
