#pragma once

#include <algorithm>
#include <vector>

namespace halfwise {

/// Appends `item` unless the list has it.
template <class T>
void append_new(std::vector<T>& list, const std::type_identity_t<T>& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

}  // namespace halfwise
