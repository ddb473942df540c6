// What reading 8 bits would cost each node, and the ranges that make that least.
#pragma once

#include "measure/sensitivity.h"

namespace halfwise {

/// By node id; see NodeSensitivity::byte_price.
using BytePrices = std::map<std::string, double>;

/// For the ranges as they are.
BytePrices price_bytes(const Reference& reference, const Retyper& retyper, const OutputWeights& emphasis, size_t runs);

/// Gives each activation of the retyper the calibrator with the least predicted error in the outputs.
BytePrices choose_ranges(const Reference& reference, Retyper& retyper, size_t runs);

void set_byte_prices(Sensitivities& sensitivities, const BytePrices& prices);

}  // namespace halfwise
