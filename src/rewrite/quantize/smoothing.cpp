#include "rewrite/quantize/smoothing.h"

#include <algorithm>
#include <cmath>

namespace halfwise {
namespace {

/// In proportion to the squared error that rounding the tensor and the weights gives the results.
double rounding_noise(const ChannelStatistics& channels, const std::vector<Filters>& readers,
                      const std::vector<double>& factors) {
  double range = 0;
  std::vector<double> inverses(factors.size());
  std::vector<double> powers(factors.size());
  for (size_t channel = 0; channel < factors.size(); ++channel) {
    range = std::max(range, channels.largest[channel] * factors[channel]);
    inverses[channel] = 1 / factors[channel];
    powers[channel] = channels.squares[channel] / channels.count * factors[channel] * factors[channel];
  }
  double noise = 0;
  for (const Filters& filters : readers) {
    std::vector<double> largest(filters.channels());
    std::vector<double> power(filters.channels());
    double squares = 0;
    filters.each([&](int64_t at, int64_t output, int64_t input) {
      const double weight = filters.weights().elements<float>()[at] * inverses[input];
      largest[output] = std::max(largest[output], std::abs(weight));
      power[output] += powers[input];
      squares += weight * weight;
    });
    noise += range * range * squares;
    for (size_t output = 0; output < power.size(); ++output) noise += largest[output] * largest[output] * power[output];
  }
  return noise;
}

/// A channel that the samples left nearly silent may not stay so, and is not to be magnified without bound.
std::vector<double> with_floor(std::vector<double> sizes) {
  std::vector<double> sorted = sizes;
  std::erase(sorted, 0.0);
  if (sorted.empty()) sorted = {1};
  std::ranges::sort(sorted);
  for (double& size : sizes) size = size == 0 ? sorted[sorted.size() / 2] : std::max(size, sorted.back() / 4096);
  return sizes;
}

/// What each channel may reach on other inputs. If one has leapt on a single sample, any other may leap as high.
std::vector<double> expected_sizes(const ChannelStatistics& channels) {
  constexpr double kLeap = 2;
  double leap = 0;
  for (size_t channel = 0; channel < channels.largest.size() && channels.samples > 1; ++channel) {
    if (channels.largest[channel] > kLeap * channels.runner_up[channel])
      leap = std::max(leap, channels.largest[channel]);
  }
  std::vector<double> sizes = channels.largest;
  for (double& size : sizes) size = std::max(size, leap);
  return with_floor(std::move(sizes));
}

/// With `strength` 1 the channels would all have one range, and with 0 the weights would.
std::vector<double> factors_at(double strength, const std::vector<double>& data, const std::vector<double>& weights) {
  constexpr double kMostFactor = 1024;
  std::vector<double> factors(data.size());
  double logarithms = 0;
  double range = 0;
  for (size_t channel = 0; channel < data.size(); ++channel) {
    factors[channel] = std::pow(weights[channel], 1 - strength) / std::pow(data[channel], strength);
    logarithms += std::log(factors[channel]);
    range = std::max(range, data[channel] * factors[channel]);
  }
  // Around 1, unless that would bring the tensor nearer to overflow.
  const double unit = std::max(std::exp(logarithms / static_cast<double>(data.size())), range / std::ranges::max(data));
  for (double& factor : factors)
    factor = round_to(kFp16, static_cast<float>(std::clamp(factor / unit, 1 / kMostFactor, kMostFactor)));
  return factors;
}

}  // namespace

Smoothing best_smoothing(const ChannelStatistics& channels, const std::vector<Filters>& readers) {
  std::vector<double> weights(channels.largest.size());
  Smoothing best{std::vector<double>(weights.size(), 1)};
  if (weights.empty()) return best;
  for (const Filters& filters : readers) {
    filters.each([&](int64_t at, int64_t, int64_t input) {
      weights[input] = std::max<double>(weights[input], std::abs(filters.weights().elements<float>()[at]));
    });
  }
  const double before = rounding_noise(channels, readers, best.factors);
  for (const double strength : {0.35, 0.5, 0.65, 0.8}) {
    std::vector<double> factors = factors_at(strength, expected_sizes(channels), with_floor(weights));
    const double gain = before / rounding_noise(channels, readers, factors);
    if (gain > best.gain) best = {std::move(factors), gain};
  }
  return best;
}

}  // namespace halfwise
