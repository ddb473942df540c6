#pragma once

#include "tensor/rounding.h"
#include "tensor/tensor.h"

namespace halfwise {

/// How the finite values of an FP32 tensor fit a narrower format.
struct FormatFit {
  int64_t elements = 0;
  int64_t subnormal = 0;    // kept, with fewer digits
  int64_t vanishing = 0;    // not zero, but rounded to it
  int64_t overflowing = 0;  // rounded to infinity
  double largest = 0;       // magnitude
  double smallest = 0;      // magnitude that is not zero

  double rounding_error = 0;  // RMS, over the RMS of the values; infinite if any overflows

  [[nodiscard]] bool is_exact() const { return rounding_error == 0; }
  [[nodiscard]] bool fits() const { return subnormal + vanishing + overflowing == 0; }
};

FormatFit measure_fit(const Tensor& tensor, const Format& format);

/// Whether a magnitude rounds to infinity.
inline bool overflows(const Format& format, double magnitude) {
  return round_to(format, static_cast<float>(magnitude)) > format.largest;
}

}  // namespace halfwise
