#pragma once

#include <algorithm>
#include <vector>

namespace halfwise {

/// Appends `item` unless the list has it.
template <class T>
void append_new(std::vector<T>& list, const std::type_identity_t<T>& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

/// The items at these places, in that order.
template <class T>
std::vector<T> picked(const std::vector<T>& items, const std::vector<size_t>& places) {
  std::vector<T> result;
  result.reserve(places.size());
  for (const size_t place : places) result.push_back(items[place]);
  return result;
}

}  // namespace halfwise
