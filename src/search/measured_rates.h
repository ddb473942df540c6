#pragma once

#include "search/latency_model.h"
#include "search/request.h"

namespace halfwise {

/// Times the matmuls and convolutions of the retyper's model, in each type, on the session's GPU and first sample.
MeasuredRates measure_rates(const Session& session, Retyper& retyper, const FixRequest& request);

}  // namespace halfwise
