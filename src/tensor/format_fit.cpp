#include "tensor/format_fit.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace halfwise {

FormatFit measure_fit(const Tensor& tensor, const Format& format) {
  constexpr float kMost = std::numeric_limits<float>::max();
  const float vanishes_up_to = format.smallest() / 2;
  const float overflows_from = format.largest + std::ldexp(1.0F, std::ilogb(format.largest) - format.fraction_bits - 1);
  const float* values = tensor.elements<float>().data();
  int64_t tiny = 0;
  int64_t vanishing = 0;
  int64_t overflowing = 0;
  float largest = 0;
  float smallest = kMost;
  double squares = 0;
  double error_squares = 0;
#pragma omp parallel for simd reduction(+ : tiny, vanishing, overflowing, squares, error_squares) reduction(max : largest) reduction(min : smallest) if (parallel : tensor.size() > 1 << 16)
  for (int64_t at = 0; at < tensor.size(); ++at) {
    const float magnitude = std::abs(values[at]) <= kMost ? std::abs(values[at]) : 0;
    const float unless_zero = magnitude > 0 ? magnitude : kMost;
    tiny += unless_zero < format.smallest_normal ? 1 : 0;
    vanishing += unless_zero <= vanishes_up_to ? 1 : 0;
    overflowing += magnitude >= overflows_from ? 1 : 0;
    const double error = round_to(format, magnitude) - magnitude;
    squares += static_cast<double>(magnitude) * magnitude;
    error_squares += error * error;
    largest = magnitude > largest ? magnitude : largest;
    smallest = unless_zero < smallest ? unless_zero : smallest;
  }
  return {tensor.size(),
          tiny - vanishing,
          vanishing,
          overflowing,
          largest,
          std::min(smallest, largest),
          squares > 0 ? std::sqrt(error_squares / squares) : 0};
}

}  // namespace halfwise
