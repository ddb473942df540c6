#include "search/baseline.h"

namespace halfwise {

Baseline::Baseline(const Session& session, Target target, MeasuredRates rates)
    : session_(session), options_{std::move(target), std::move(rates)} {
  const Workload workload = measure_workload(session.model(), session.samples(), session.devices());
  options_.cuda_graph = false;
  seconds_without_graph_ = LatencyModel(session.model(), workload, options_).model_seconds();
  options_.cuda_graph = true;
  const LatencyModel original(session.model(), workload, options_);
  seconds_ = original.model_seconds();
  options_.cuda_graph = original.allows_cuda_graph();
}

LatencyModel Baseline::latency_of(const Model& model, bool use_tf32) const {
  LatencyOptions options = options_;
  options.use_tf32 = use_tf32;
  return {model, measure_workload(model, session_.samples(), session_.devices()), std::move(options)};
}

double Baseline::speedup(const LatencyModel& latency, double seconds) const {
  return (latency.allows_cuda_graph() ? seconds_ : seconds_without_graph_) / seconds;
}

SpeedEstimate Baseline::estimate(const Model& written, bool use_tf32) const {
  const LatencyModel latency = latency_of(written, use_tf32);
  const bool has_options = options_.target.runtime().name == "onnxruntime";
  return {speedup(latency, latency.model_seconds()), has_options && latency.allows_cuda_graph(),
          has_options && latency.prefers_nhwc()};
}

}  // namespace halfwise
