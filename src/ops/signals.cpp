// Fourier transforms, and the windows and filters that go with them. Transforms are computed in FP64.
#include <bit>
#include <cmath>
#include <numbers>

#include "ops/operators.h"

namespace halfwise {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

struct Complex {
  Value re;
  Value im;

  [[nodiscard]] Complex each(const std::function<Value(Value)>& move) const { return {move(re), move(im)}; }
  [[nodiscard]] Complex times(const Complex& other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
  /// The inverse transform is the forward one between two swaps.
  [[nodiscard]] Complex swapped() const { return {im, re}; }
};

/// exp(-2 pi i * steps / period), of integers.
Complex roots_of_unity(Value steps, int64_t period) {
  const auto whole = static_cast<double>(period);
  const Value angle = cast(apply(Scalar::kFmod, steps, whole), DType::kF64) * (-kTurn / whole);
  return {apply(Scalar::kCos, angle), apply(Scalar::kSin, angle)};
}

Complex products_of_roots(Builder& builder, const Dims& shape, int64_t period) {
  return roots_of_unity(positions(builder, shape, 0) * positions(builder, shape, 1), period);
}

Value with_length(Value x, int64_t length) {
  return pad(x, -1, 0, length - x.size(-1), filled(x.builder(), 0, x.dtype()));
}

Complex fourier(const Complex& z);

/// Bluestein's way for a long prime length: a convolution, by transforms whose length is a power of two.
Complex fourier_by_chirps(const Complex& z) {
  const int64_t length = z.re.size(1);
  const auto longer = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length)));
  const Value places = positions(z.re.builder(), {1, longer}, 1);
  const Complex chirp = roots_of_unity(square(minimum(places, static_cast<double>(longer) - places)), 2 * length);
  const Complex spectrum = fourier(z.each([&](Value x) { return with_length(x, longer); }).times(chirp))
                               .times(fourier({chirp.re, -chirp.im}));
  return fourier(spectrum.swapped()).swapped().times(chirp).each([&](Value x) {
    return with_length(x, length) / static_cast<double>(longer);
  });
}

/// Transforms each row of a matrix, by Cooley and Tukey's splitting into short transforms.
Complex fourier(const Complex& z) {
  constexpr int64_t kBestRadix = 16;
  constexpr int64_t kMostRadix = 128;
  const int64_t rows = z.re.size(0);
  const int64_t length = z.re.size(1);
  if (length == 1) return z;
  int64_t radix = kBestRadix;
  while (length % radix != 0) --radix;
  if (radix == 1) {
    for (radix = kBestRadix; radix <= kMostRadix && length % radix != 0;) ++radix;
    if (radix > kMostRadix) return fourier_by_chirps(z);
  }
  const int64_t rest = length / radix;
  Builder& builder = z.re.builder();
  const Complex inner = z.each([&](Value x) {
                           return reshape(x, {rows, 1, radix, rest});
                         })
                            .times(products_of_roots(builder, {radix, radix, 1}, radix))
                            .each([](Value x) { return squeeze(sum(x, {2}), 2); })
                            .times(products_of_roots(builder, {radix, rest}, length));
  return fourier(inner.each([&](Value x) {
           return reshape(x, {rows * radix, rest});
         }))
      .each([&](Value x) {
        return reshape(matrix_transpose(reshape(x, {rows, radix, rest})), {rows, length});
      });
}

/// `signal` has its parts along the last axis, and is transformed along the one before it.
Value transformed(Value signal, int64_t length, bool onesided, bool inverse) {
  const int64_t parts = signal.size(-1);
  if (length < 1 || parts < 1 || parts > 2)
    throw InputError("cannot transform {} at the length {}", to_string(signal.shape()), length);
  Dims shape = signal.shape();
  const int64_t half = length / 2 + 1;
  const auto part = [&](int64_t index) {
    const Value x = reshape(slice(signal, -1, index, 1), {element_count(shape, 0, signal.rank() - 2), signal.size(-2)});
    return with_length(cast(x, DType::kF64), onesided && inverse ? half : length);
  };
  Complex z{part(0), {}};
  z.im = parts == 2 ? part(1) : filled(signal.builder(), 0, DType::kF64, z.re.shape());
  if (onesided && inverse) {
    const auto mirrored = [&](Value x) { return slice(x, 1, length - half, length - half, -1); };
    z = {concat({z.re, mirrored(z.re)}, 1), concat({z.im, -mirrored(z.im)}, 1)};
  }
  z = inverse ? fourier(z.swapped()).swapped().each([&](Value x) { return x / static_cast<double>(length); })
              : fourier(z);
  const Value result = slice(slice(stack({z.re, z.im}, 2), 1, 0, onesided && !inverse ? half : length), 2, 0,
                             onesided && inverse ? 1 : 2);
  shape.end()[-2] = result.size(1);
  shape.back() = result.size(2);
  return reshape(result, shape);
}

Value dft(const Call& call) {
  const int64_t axis = call.optional(2) ? call.known_int(2) : call.integer("axis", call.opset() < 20 ? 1 : -2);
  const bool onesided = call.flag("onesided");
  const bool inverse = call.flag("inverse");
  const int64_t size = call[0].size(axis);
  const int64_t usual = onesided && inverse ? 2 * (size - 1) : size;
  return move_axis(
      transformed(move_axis(call[0], axis, -2), call.optional(1) ? call.known_int(1) : usual, onesided, inverse), -2,
      axis);
}

Value stft(const Call& call) {
  const Value signal = call[0].rank() == 2 ? unsqueeze(call[0], 2) : call[0];  // as PyTorch exports it
  const int64_t usual = call.optional(2) ? call[2].size(0) : signal.size(1);
  const int64_t length = call.optional(3) ? call.known_int(3) : usual;
  Value frames = window(signal, 1, length, call.known_int(1), 1);
  if (call.optional(2)) frames = frames * call[2];
  return transformed(matrix_transpose(frames), length, call.flag("onesided", true), false);
}

/// weights[0] + weights[1] cos(t) + weights[2] cos(2 t) + ...
Value cosine_window(const Call& call, const std::vector<double>& weights) {
  const int64_t size = element_count({call.known_int(0)});
  const auto period = static_cast<double>(call.flag("periodic", true) ? size : size - 1);
  const Value angle = cast(positions(call.builder(), {size}, 0), DType::kF64) * (kTurn / period);
  Value total = filled(call.builder(), weights[0], DType::kF64);
  for (size_t k = 1; k < weights.size(); ++k)
    total = total + apply(Scalar::kCos, angle * static_cast<double>(k)) * weights[k];
  return total;
}

Value hamming_window(const Call& call) {
  if (call.opset() < 29) return cosine_window(call, {25.0 / 46, -21.0 / 46});
  return cosine_window(call, {call.real("alpha", 0.54F), -call.real("beta", 0.46F)});
}

Value mel_weights(const Call& call) {
  const Dims shape = {call.known_int(1) / 2 + 1, element_count({call.known_int(0)})};
  const auto wide = [&](size_t index) { return cast(reshape(call[index], {}), DType::kF64); };
  // The mel scale is this logarithm, times a constant that cancels.
  constexpr double kKnee = 700;
  const Value low = apply(Scalar::kLog1p, wide(3) / kKnee);
  const Value step = (apply(Scalar::kLog1p, wide(4) / kKnee) - low) / (wide(0) + 2.0);
  const auto edge = [&](double offset) {
    const Value hertz = apply(Scalar::kExpm1, low + step * (positions(call.builder(), shape, 1) + offset)) * kKnee;
    return floor((wide(1) + 1.0) * hertz / wide(2));
  };
  const Value bin = positions(call.builder(), shape, 0);
  const Value peak = edge(1);
  const Value slope = select(bin < peak, (bin - edge(0)) / (peak - edge(0)), (edge(2) - bin) / (edge(2) - peak));
  return select(equal(bin, peak), 1.0, maximum(slope, 0.0));
}

}  // namespace

void add_signals(Operators& ops) {
  ops.add("DFT", dft);
  ops.add("STFT", stft);
  ops.add("HannWindow", [](const Call& c) { return cosine_window(c, {0.5, -0.5}); });
  ops.add("HammingWindow", hamming_window);
  ops.add("BlackmanWindow", [](const Call& c) { return cosine_window(c, {0.42, -0.5, 0.08}); });
  ops.add("MelWeightMatrix", mel_weights);
}

}  // namespace halfwise
