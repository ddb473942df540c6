// What reading 8 bits would cost each node, and the ranges that make that least.
#pragma once

#include "explain/profile.h"

namespace halfwise {

/// By node id; see NodeProfile::byte_price.
using BytePrices = std::map<std::string, double>;

/// For the ranges as they are.
BytePrices price_bytes(const Reference& reference, const Retyper& retyper, const Focus& focus, size_t runs);

/// Gives each activation of the retyper the calibrator with the least predicted error in the outputs.
BytePrices choose_ranges(const Reference& reference, Retyper& retyper, size_t runs);

void set_byte_prices(Profile& profile, const BytePrices& prices);

}  // namespace halfwise
