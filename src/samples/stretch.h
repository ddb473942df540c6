// Samples at shapes that the user has no data for.
#pragma once

#include <string>

#include "samples/samples.h"

namespace halfwise {

/// `sample` repeated along its dynamic axes until it has `shapes`, which are in trtexec's grammar:
/// "image:1x3x1024x1024,'a:b':scalar", with * in a name for any text. An axis that has the same name in another input
/// grows there too. Throws InputError if the shapes do not fit `inputs`.
Sample stretched(const Sample& sample, const std::vector<Port>& inputs, const std::string& shapes);

}  // namespace halfwise
