// Scripts that are embedded as files, with markers where their settings go.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace halfwise {

/// `text` with each marker replaced by its value. List the markers in the order in which they occur. Values are not
/// searched, so a name from a model cannot be taken for a marker.
inline std::string fill_template(std::string_view text,
                                 std::initializer_list<std::pair<std::string_view, std::string>> values) {
  std::string result;
  for (const auto& [marker, value] : values) {
    const size_t at = text.find(marker);
    if (at == std::string_view::npos) throw std::logic_error("a template lacks " + std::string(marker));
    result.append(text.substr(0, at)).append(value);
    text.remove_prefix(at + marker.size());
  }
  return result.append(text);
}

}  // namespace halfwise
