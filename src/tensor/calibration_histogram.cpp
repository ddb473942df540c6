#include "tensor/calibration_histogram.h"

#include <limits>
#include <numeric>

#include "tensor/quantization_grid.h"

namespace halfwise {
namespace {

constexpr int kFractionBits = 23;
constexpr int kBinBits = 10;

/// What is lost when `counts` are clipped to the first `kept`, and those are merged into `levels`: the
/// Kullback-Leibler divergence.
double divergence(const std::vector<double>& counts, size_t kept, size_t levels) {
  const auto end = counts.begin() + static_cast<ptrdiff_t>(kept);
  const double inside = std::accumulate(counts.begin(), end, 0.0);
  const double clipped = std::accumulate(end, counts.end(), 0.0);
  const auto wanted = [&](size_t bin) { return counts[bin] + (bin + 1 == kept ? clipped : 0); };
  double total = 0;
  for (size_t level = 0; level < levels; ++level) {
    const size_t first = level * kept / levels;
    const size_t last = (level + 1) * kept / levels;
    double sum = 0;
    double used = 0;
    for (size_t bin = first; bin < last; ++bin) {
      sum += counts[bin];
      used += wanted(bin) > 0 ? 1 : 0;
    }
    for (size_t bin = first; bin < last; ++bin) {
      constexpr double kNearlyNone = 1e-4;
      const double share = wanted(bin) / (inside + clipped);
      if (share > 0) total += share * std::log(share * inside / std::max(sum / used, kNearlyNone));
    }
  }
  return inside > clipped ? total : INFINITY;
}

}  // namespace

void Histogram::add(std::span<const float> values) {
  for (const float value : values) {
    const auto bits = std::bit_cast<uint32_t>(std::abs(value));
    if (bits == 0 || bits >> kFractionBits >= octaves_.size()) continue;
    std::vector<int64_t>& octave = octaves_[bits >> kFractionBits];
    if (octave.empty()) octave.resize(1 << kBinBits);
    ++octave[(bits >> (kFractionBits - kBinBits)) % (1 << kBinBits)];
    largest_ = std::max(largest_, std::abs(value));
  }
}

std::vector<Histogram::Bin> Histogram::bins() const {
  std::vector<Bin> bins;
  for (uint32_t octave = 0; octave < octaves_.size(); ++octave) {
    for (uint32_t bin = 0; bin < octaves_[octave].size(); ++bin) {
      const auto middle =
          std::bit_cast<float>(octave << kFractionBits | (2 * bin + 1) << (kFractionBits - kBinBits - 1));
      if (octaves_[octave][bin] > 0)
        bins.push_back({std::min(middle, largest_), static_cast<double>(octaves_[octave][bin])});
    }
  }
  return bins;
}

double Histogram::quantile(double share) const {
  const std::vector<Bin> all = bins();
  double left = 0;
  for (const Bin& bin : all) left += share * bin.count;
  for (const Bin& bin : all) {
    left -= bin.count;
    if (left <= 0) return bin.middle;
  }
  return largest_;
}

double Histogram::least_entropy_range(DType type) const {
  constexpr size_t kBins = 2048;
  const size_t levels = type == DType::kU8 ? 256 : 128;
  std::vector<double> counts(kBins);
  for (const auto& [middle, count] : bins())
    counts[std::min(static_cast<size_t>(middle / largest_ * kBins), kBins - 1)] += count;
  std::pair<double, size_t> best = {divergence(counts, kBins, levels), kBins};
  for (size_t kept = levels; kept < kBins; kept += 8) best = std::min(best, {divergence(counts, kept, levels), kept});
  return largest() * static_cast<double>(best.second) / kBins;
}

double Histogram::least_squares_range(DType type) const {
  const std::vector<Bin> all = bins();
  std::pair<double, double> best = {INFINITY, largest_};
  for (int step = 0; step < 96; ++step) {
    const double range = largest_ * std::exp2(-step / 12.0);
    const double scale = range / largest_code(type);
    double squares = 0;
    for (const auto& [middle, count] : all) {
      const double error = nearest_code(type, static_cast<float>(middle / scale)) * scale - middle;
      squares += count * error * error;
    }
    best = std::min(best, {squares, range});
  }
  return best.second;
}

double Histogram::range(Calibrator calibrator, DType type) const {
  constexpr double kPercentile = 0.9999;
  constexpr double kExtension = 1.2;
  if (calibrator == Calibrator::kExtended) return kExtension * largest_;
  if (largest_ == 0 || calibrator == Calibrator::kMax) return largest_;
  if (calibrator == Calibrator::kPercentile) return quantile(kPercentile);
  return calibrator == Calibrator::kEntropy ? least_entropy_range(type) : least_squares_range(type);
}

}  // namespace halfwise
