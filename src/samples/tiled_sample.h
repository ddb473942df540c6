#pragma once

#include "samples/samples.h"

namespace halfwise {

/// `sample` repeated along its dynamic axes until it has `shapes`, for which the user has no data.
Sample stretched(const Sample& sample, const std::vector<Port>& inputs, const std::string& shapes);

}  // namespace halfwise
