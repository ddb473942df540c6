#pragma once

#include <string>

#include "commands/tensor_statistics.h"

namespace halfwise {

/// One page that needs no network, from a result's text and JSON. The statistics may be empty.
std::string to_html(const std::string& text, const std::string& json, const TensorStatistics& statistics);

}  // namespace halfwise
