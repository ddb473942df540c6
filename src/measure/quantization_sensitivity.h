// What reading 8 bits would cost each node, and the ranges that make that least.
#pragma once

#include "measure/sensitivity.h"

namespace halfwise {

/// By node id; see NodeSensitivity::byte_price.
using QuantizationSensitivities = std::map<std::string, double>;

/// For the ranges as they are.
QuantizationSensitivities measure_quantization(const Session& session, const Retyper& retyper,
                                               const OutputImportance& importance, size_t runs);

/// Gives each activation of the retyper the calibrator with the least predicted error in the outputs.
QuantizationSensitivities choose_ranges(const Session& session, Retyper& retyper, size_t runs);

void set_quantization_sensitivities(Sensitivities& sensitivities, const QuantizationSensitivities& by_place);

}  // namespace halfwise
