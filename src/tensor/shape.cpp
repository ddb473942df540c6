#include "tensor/shape.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/limits.h"

namespace halfwise {

int64_t element_count(const Dims& shape) { return element_count(shape, 0, rank_of(shape)); }

int64_t element_count(const Dims& shape, int64_t begin, int64_t end) {
  constexpr int64_t kMostElements = int64_t{1} << 48;
  int64_t count = 1;
  int64_t nonzero = 1;  // bounds the strides of an empty array too
  for (int64_t axis = begin; axis < end; ++axis) {
    const int64_t size = shape[axis];
    if (size < 0 || __builtin_mul_overflow(nonzero, std::max<int64_t>(size, 1), &nonzero) || nonzero > kMostElements) {
      throw InputError("no tensor can have the shape {}", to_string(shape));
    }
    count *= size;
  }
  return count;
}

Dims row_major_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (int64_t axis = rank_of(shape) - 2; axis >= 0; --axis) {
    strides[axis] = strides[axis + 1] * std::max<int64_t>(shape[axis + 1], 1);
  }
  return strides;
}

Dims broadcast_shapes(const Dims& left, const Dims& right) {
  Dims result = left.size() >= right.size() ? left : right;
  const Dims& shorter = left.size() >= right.size() ? right : left;
  const size_t lead = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[lead + axis];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != size) {
      throw InputError("shapes {} and {} do not broadcast", to_string(left), to_string(right));
    }
  }
  return result;
}

Dims sequence(int64_t begin, int64_t end) {
  require_memory(std::max<int64_t>(end - begin, 0), sizeof(int64_t), "a list of places");
  Dims result(std::max<int64_t>(end - begin, 0));
  std::iota(result.begin(), result.end(), begin);
  return result;
}

Dims permuted(const Dims& dims, const Dims& order) {
  Dims result;
  result.reserve(order.size());
  for (const int64_t axis : order) result.push_back(dims[axis]);
  return result;
}

Dims inverse_permutation(const Dims& order) {
  Dims result(order.size());
  for (int64_t place = 0; place < rank_of(order); ++place) result[order[place]] = place;
  return result;
}

Dims unravel(int64_t flat, const Dims& shape) {
  Dims index(shape.size());
  for (int64_t axis = rank_of(shape) - 1; axis >= 0; --axis) {
    index[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return index;
}

std::string to_string(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

}  // namespace halfwise
