#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halfwise {

/// Sizes, strides or axes: one integer for each axis.
using Dims = std::vector<int64_t>;

/// The number of elements. Throws InputError if a size is negative or the product is absurdly large.
int64_t element_count(const Dims& shape);

/// The product of the sizes of axes `begin` up to, not including, `end`.
int64_t element_count(const Dims& shape, int64_t begin, int64_t end);

inline int64_t rank_of(const Dims& shape) { return static_cast<int64_t>(shape.size()); }

/// Strides, in elements, of a row-major array.
Dims row_major_strides(const Dims& shape);

/// NumPy's broadcast of two shapes. Throws InputError if there is none.
Dims broadcast_shapes(const Dims& left, const Dims& right);

/// `begin`, `begin` + 1, ... `end` - 1.
Dims sequence(int64_t begin, int64_t end);

/// result[i] = dims[order[i]].
Dims permuted(const Dims& dims, const Dims& order);
Dims inverse_permutation(const Dims& order);

/// The index along each axis of the element at row-major position `flat`.
Dims unravel(int64_t flat, const Dims& shape);

/// "[1, 3, 224, 224]".
std::string to_string(const Dims& dims);

}  // namespace halfwise
