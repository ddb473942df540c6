#pragma once

#include "measure/session.h"

namespace halfwise {

/// How many times the RMS error of `deployed`, as it is emulated, the `observed` outputs have. Nothing if they show no
/// ordinary rounding. Throws InputError if rounding does not explain them.
std::optional<double> observed_error_ratio(Session session, const Data& observed, Model deployed, Numerics numerics);

}  // namespace halfwise
