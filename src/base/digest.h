#pragma once

#include <string>
#include <string_view>

namespace halfwise {

/// 32 hexadecimal digits that tell contents apart: XXH3, which guards against accidents and not against forgery.
std::string digest(std::string_view bytes);

}  // namespace halfwise
