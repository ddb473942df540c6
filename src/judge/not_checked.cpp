#include "judge/not_checked.h"

#include <algorithm>
#include <cmath>

namespace halfwise {

std::optional<NotChecked> passed_over(const std::vector<NamedTensor>& strays, const std::vector<std::string>& missing,
                                      const std::string& source) {
  const auto broken = std::ranges::find_if(strays, [](const NamedTensor& array) {
    return std::ranges::any_of(array.tensor.to_doubles(), [](double value) { return std::isnan(value); });
  });
  if (strays.empty() || (missing.empty() && broken == strays.end())) return std::nullopt;
  const bool has_nan = broken != strays.end();
  return NotChecked(fmt::format("the array '{}' in '{}' {}matches no output{}", (has_nan ? *broken : strays[0]).name,
                                source, has_nan ? "has NaN, and " : "",
                                missing.empty() ? "" : fmt::format(", while '{}' has no counterpart", missing[0])),
                    "save each output under its name in the model, and leave other arrays out");
}

}  // namespace halfwise
