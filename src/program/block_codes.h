// A matrix of FP16 weights that is stored in a few bits, and stays so on a GPU.
#pragma once

#include "tensor/tensor.h"

namespace halfwise {

/// Small integers, in the order in which a file holds them.
struct CodeTable {
  Tensor bytes = {};
  int64_t filter_stride = 0;
  int64_t stride = 0;
  int per_byte = 1;  // the first is in the lowest bits

  /// A signed code is moved up by half of its range.
  [[nodiscard]] int at(int64_t filter, int64_t index, int bits) const;
};

/// Each weight is (code - zero point) * scale. A run of `block` terms of a filter has one zero point and one scale.
struct BlockCodes {
  int64_t filters = 0;
  int64_t depth = 0;
  int64_t block = 0;
  int bits = 0;
  CodeTable codes;
  CodeTable zeros;      // if it is empty, all are `common_zero`
  int common_zero = 0;  // as CodeTable::at would give it
  Tensor scales;
  int64_t scale_filter_stride = 0;
  int64_t scale_stride = 0;

  [[nodiscard]] int64_t blocks() const { return (depth + block - 1) / block; }
  [[nodiscard]] bool has_zeros() const { return zeros.bytes.size() > 0; }
  /// Whether a GPU's kernels can read it, and it is large enough for that to matter.
  [[nodiscard]] bool suits_kernels() const;
};

}  // namespace halfwise
