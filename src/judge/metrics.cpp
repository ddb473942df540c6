#include "judge/metrics.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/lists.h"
#include "judge/detections.h"
#include "judge/scores.h"

namespace halfwise {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
using Kind = Metric::Kind;

bool is_finite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.to_doubles(), [](double value) { return std::isfinite(value); });
}

/// Probabilities are cut at one half, and logits at 0.
double natural_threshold(const Tensor& reference) {
  return std::ranges::all_of(reference.to_doubles(), [](double value) { return value >= 0 && value <= 1; }) ? 0.5 : 0;
}

Dims mask_of(const Tensor& values, std::optional<int64_t> class_axis, double threshold) {
  if (!is_float(values.dtype())) return values.to_ints();
  Dims classes;
  if (class_axis) {
    for (const Dims& row : best_classes(values, 1, class_axis)) classes.push_back(row[0]);
  } else {
    for (const double value : values.to_doubles()) classes.push_back(value > threshold ? 1 : 0);
  }
  return classes;
}

/// The factor nearest to 1 at which `passes` changes, to within a few percent and on the side of 1. It is 0 or
/// infinite if there is none in reach.
double turning_point(const std::function<bool(double)>& passes) {
  const bool at_one = passes(1);
  double near = 1;
  double far = at_one ? 2 : 0.5;
  for (int steps = 0; passes(far) == at_one; ++steps) {
    constexpr int kMostSteps = 6;
    if (steps == kMostSteps) return at_one ? kUnbounded : 0;
    near = std::exchange(far, at_one ? far * 4 : far / 4);
  }
  for (int halvings = 0; halvings < 5; ++halvings) {
    const double middle = std::sqrt(near * far);
    (passes(middle) == at_one ? near : far) = middle;
  }
  return at_one ? near : std::min(near, 0.99);
}

/// Throws InputError if the user's own is out of range.
double least_of(const Metric& metric, bool has_labels) {
  const bool in_decibels = metric.kind == Kind::kPsnr && !has_labels;
  if (metric.kind == Kind::kKl) {
    constexpr double kUsualDivergence = 1e-3;
    if (has_labels || !(metric.least.value_or(1) > 0))
      throw InputError("--metric kl is held against FP32's logits; give it a number of nats above 0, and no --labels");
    return metric.least.value_or(kUsualDivergence);
  }
  const double usual = metric.kind == Kind::kCosine ? 0.999 : 0.99;
  const double least = metric.least.value_or(in_decibels ? 50 : usual);
  if (metric.kind == Kind::kFunction || (least > 0 && std::isfinite(least) && (least <= 1 || in_decibels)))
    return least;
  const char* share = has_labels ? "the part of FP32's score to keep, up to 1" : "a number above 0, up to 1";
  throw InputError("--metric {}={} is out of range; give {}", name_of(metric), least,
                   in_decibels ? "decibels above 0" : share);
}

}  // namespace

std::string name_of(const Metric& metric) {
  return kMetricNames[static_cast<size_t>(metric.kind)] + (metric.kind == Kind::kTopK ? std::to_string(metric.k) : "");
}

Metrics::Metrics(Criteria criteria, const std::vector<Port>& ports, Outputs reference, Recording labels)
    : criteria_(std::move(criteria)), reference_(std::move(reference)), labels_(std::move(labels)) {
  for (const Port& port : ports) names_.push_back(port.name);

  const DetectionFormat& format = criteria_.detections;
  for (const Metric& metric : criteria_.metrics) {
    if (metric.is_of_detections()) {
      Use& use = uses_.emplace_back(Use{metric, {}});
      for (const Columns* part : {&format.boxes, &format.scores, &format.classes, &format.objectness}) {
        if (!part->output.empty()) append_new(use.outputs, place_of(part->output));
      }
    } else if (metric.kind == Kind::kFunction) {
      Use& use = uses_.emplace_back(Use{metric, std::vector<size_t>(ports.size())});
      std::iota(use.outputs.begin(), use.outputs.end(), 0);
    } else {
      uses_.push_back({metric, {place_of(metric.output)}});
    }
  }
  for (Use& use : uses_) {
    use.least = least_of(use.metric, !labels_.empty());
    if (use.metric.kind == Kind::kKl) continue;
    const auto [value, items] = score(use, reference_);
    if (use.metric.kind == Kind::kFunction && !(value >= use.least))
      throw InputError(
          "FP32 itself scores {} by your metric, which is below the least of {}; a higher score must be the better one",
          value, use.least);
    if (use.metric.kind == Kind::kFunction || (items > 0 && value > 0)) continue;
    throw InputError("FP32 itself scores {} by {} on '{}', over {} items, so that metric can tell nothing; check {}",
                     items > 0 ? value : 0, name_of(use.metric), names_[use.outputs[0]], items,
                     labels_.empty() ? "the samples, --score-format and --score-threshold" : "the labels");
  }
}

size_t Metrics::place_of(const std::string& output) const {
  const auto found = std::ranges::find(names_, output);
  if (found == names_.end())
    throw InputError("the model has no output '{}'; `halfwise inspect` lists its outputs", output);
  return found - names_.begin();
}

bool Metrics::covers(size_t output) const {
  return std::ranges::any_of(uses_, [&](const Use& use) { return std::ranges::count(use.outputs, output) > 0; });
}

bool Metrics::takes_logits(size_t output) const {
  return criteria_.class_axis.value_or(-1) == -1 && std::ranges::any_of(uses_, [&](const Use& use) {
           return use.metric.kind == Kind::kKl && use.outputs[0] == output;
         });
}

bool Metrics::matches_rows(size_t output) const {
  return std::ranges::any_of(uses_, [&](const Use& use) {
    return use.metric.is_of_detections() && std::ranges::count(use.outputs, output) > 0;
  });
}

Metrics Metrics::subset(const std::vector<size_t>& samples) const {
  Metrics part = *this;
  part.reference_ = picked(reference_, samples);
  if (!labels_.empty()) part.labels_ = picked(labels_, samples);
  return part;
}

Tensor Metrics::label(size_t sample, const std::string& name) const {
  for (const std::string& key : {name, std::string("labels"), std::string("arr_0")}) {
    if (const auto found = labels_[sample].find(key); found != labels_[sample].end()) return found->second;
  }
  throw InputError("the labels in '{}' have no array '{}'; save one under that name for each sample",
                   criteria_.labels.name(), name);
}

DetectorOutputs Metrics::detector_outputs(const std::vector<Tensor>& outputs) const {
  const DetectionFormat& format = criteria_.detections;
  const auto part = [&](const Columns& of) { return of.output.empty() ? Tensor() : outputs[place_of(of.output)]; };
  return {part(format.boxes), part(format.scores), part(format.classes), part(format.objectness)};
}

std::optional<Tensor> Metrics::probe(const std::vector<Tensor>& reference, size_t output, double size,
                                     std::mt19937_64& random) const {
  if (takes_logits(output)) return probe_logits(reference[output], size, random);
  if (!matches_rows(output)) return std::nullopt;
  const DetectionFormat& format = criteria_.detections;
  const DetectorOutputs parts = probe_detections(detector_outputs(reference), format, criteria_.class_axis, random);
  std::vector<double> total(reference[output].size());
  for (const auto& [columns, part] : {std::pair(&format.boxes, parts.boxes), std::pair(&format.scores, parts.scores),
                                      std::pair(&format.objectness, parts.objectness)}) {
    if (columns->output == names_[output] && part.size() > 0)
      std::ranges::transform(total, part.to_doubles(), total.begin(),
                             [size](double sum, double more) { return std::isfinite(more) ? sum + size * more : sum; });
  }
  return Tensor::of_doubles(total, reference[output].shape()).converted(DType::kF32);
}

Metrics::Score Metrics::score_detections(const Metric& metric, const Outputs& outputs) const {
  const DetectionFormat& format = criteria_.detections;
  const auto decode = [&](const std::vector<Tensor>& tensors, double least) {
    return decode_detections(detector_outputs(tensors), format, criteria_.class_axis, least);
  };
  const auto is_confident = [&](const Detection& detection) { return detection.score >= format.threshold; };
  int64_t surplus = 0;  // confident boxes beyond FP32's number
  std::vector<Detection> found;
  std::vector<Detection> objects;
  for (size_t sample = 0; sample < outputs.size(); ++sample) {
    if (!labels_.empty() && labels_[sample].empty()) continue;
    const auto append = [&](std::vector<Detection>& all, const std::vector<Detection>& more) {
      for (Detection detection : more) {
        detection.image = detection.image * std::ssize(outputs) + static_cast<int64_t>(sample);
        all.push_back(detection);
      }
    };
    const std::vector<Detection> detections = decode(outputs[sample], format.threshold / 10);
    // Boxes of FP32's that nearly reach the threshold may cross it by rounding.
    const std::vector<Detection> allowed = decode(reference_[sample], 0.9 * format.threshold);
    surplus += std::max<int64_t>(std::ranges::count_if(detections, is_confident) - std::ssize(allowed), 0);
    std::vector<Detection> truth;
    std::ranges::copy_if(allowed, std::back_inserter(truth), is_confident);
    append(found, detections);
    append(objects,
           labels_.empty() ? truth : labelled_objects(label(sample, "boxes"), label(sample, "classes"), format.box));
  }
  const int steps = metric.kind == Kind::kMap ? 10 : 1;  // COCO's overlaps, from 0.5 to 0.95
  double total = 0;
  for (int step = 0; step < steps; ++step) total += mean_average_precision(found, objects, 0.5 + 0.05 * step);
  // Average precision is blind to wrong boxes that rank below every object, as duplicates do. A user sees each.
  if (surplus > 0) total *= static_cast<double>(objects.size()) / static_cast<double>(std::ssize(objects) + surplus);
  return {total / steps, std::ssize(objects)};
}

Metrics::Score Metrics::score(const Use& use, const Outputs& outputs) const {
  const Metric& metric = use.metric;
  if (metric.is_of_detections()) return score_detections(metric, outputs);
  if (metric.kind == Kind::kFunction) {
    std::vector<Tensor> kept;
    const auto named = [&](const Outputs& of) {
      Arrays runs(of.size());
      for (size_t sample = 0; sample < of.size(); ++sample) {
        for (size_t index = 0; index < names_.size(); ++index) {
          const Tensor& typed = kept.emplace_back(of[sample][index].converted(reference_[sample][index].dtype()));
          runs[sample].push_back(view_of(names_[index], typed));
        }
      }
      return runs;
    };
    return {metric.function(named(outputs), named(reference_)), std::ssize(outputs)};
  }
  const size_t output = use.outputs[0];
  const auto require = [&](size_t count, size_t labels) {
    if (count == labels) return;
    throw InputError("'{}' gives {} values to judge by {}, and its labels have {}; check the labels and --class-axis",
                     names_[output], count, name_of(metric), labels);
  };
  double worst = kUnbounded;
  double agreeing = 0;
  MaskOverlap masks;
  int64_t items = 0;
  for (size_t sample = 0; sample < outputs.size(); ++sample) {
    if (!labels_.empty() && labels_[sample].empty()) continue;
    const Tensor& values = outputs[sample][output];
    const Tensor truth = labels_.empty() ? reference_[sample][output] : label(sample, names_[output]);
    if (metric.kind == Kind::kTopK) {
      const std::vector<Dims> picked = best_classes(values, metric.k, criteria_.class_axis);
      const std::vector<Dims> wanted = best_classes(truth, labels_.empty() ? metric.k : 1, criteria_.class_axis);
      require(picked.size(), wanted.size());
      for (size_t row = 0; row < picked.size(); ++row) {
        for (const int64_t one : wanted[row])
          agreeing +=
              static_cast<double>(std::ranges::count(picked[row], one)) / static_cast<double>(wanted[row].size());
      }
      items += std::ssize(picked);
    } else if (metric.kind == Kind::kIou) {
      const double threshold = criteria_.mask_threshold.value_or(natural_threshold(reference_[sample][output]));
      const Dims classes = mask_of(values, criteria_.class_axis, threshold);
      const Dims wanted = labels_.empty() ? mask_of(truth, criteria_.class_axis, threshold) : truth.to_ints();
      require(classes.size(), wanted.size());
      masks.add(classes, wanted);
      items += std::ssize(classes);
    } else {
      require(values.size(), truth.size());
      const double value = metric.kind == Kind::kCosine ? cosine(values, truth) : psnr(values, truth);
      worst = std::min(worst, std::isnan(value) ? -kUnbounded : value);
      ++items;
    }
  }
  if (metric.kind == Kind::kTopK)
    return {items > 0 ? std::round(agreeing * 1e6) / 1e6 / static_cast<double>(items) : 1, items};
  return {metric.kind == Kind::kIou ? masks.mean() : worst, items};
}

Outputs Metrics::with_errors_times(double factor, const Use& use, const Outputs& outputs) const {
  Outputs scaled = outputs;
  for (size_t sample = 0; sample < outputs.size() && factor != 1; ++sample) {
    for (const size_t output : use.outputs) {
      const Tensor& wanted = reference_[sample][output];
      if (!is_float(wanted.dtype()) || wanted.shape() != outputs[sample][output].shape()) continue;
      const std::vector<double> reference = wanted.to_doubles();
      std::vector<double> values = outputs[sample][output].to_doubles();
      const double typical = std::sqrt(std::inner_product(reference.begin(), reference.end(), reference.begin(), 0.0) /
                                       static_cast<double>(reference.size()));
      for (size_t at = 0; at < values.size(); ++at) {
        // Among detections, a large difference is two rows that changed places, and is no error.
        constexpr double kSwapped = 0.1;
        const double error = values[at] - reference[at];
        if (!use.metric.is_of_detections() || std::abs(error) < kSwapped * typical)
          values[at] = reference[at] + factor * error;
      }
      scaled[sample][output] = Tensor::of_doubles(values, wanted.shape());
    }
  }
  return scaled;
}

/// The divergence goes with the square of small errors, so their factor needs no search.
MetricScore Metrics::judge_divergence(const Use& use, const Outputs& outputs) const {
  const size_t output = use.outputs[0];
  MetricScore result{.name = name_of(use.metric), .outputs = {names_[output]}, .least = use.least, .is_loss = true};
  for (size_t sample = 0; sample < outputs.size(); ++sample) {
    const Tensor& values = outputs[sample][output];
    const Tensor& wanted = reference_[sample][output];
    if (values.dtype() == DType::kUndefined) throw InputError("kl needs the output '{}'; save it too", names_[output]);
    for (const double row : values.shape() == wanted.shape() ? divergences(values, wanted, criteria_.class_axis)
                                                             : std::vector<double>{NAN}) {
      result.value += row;
      ++result.items;
    }
  }
  result.value /= static_cast<double>(std::max<int64_t>(result.items, 1));
  result.error_over_limit = std::isnan(result.value) ? kUnbounded : std::sqrt(result.value / use.least);
  return result;
}

std::vector<MetricScore> Metrics::judge(const Outputs& outputs) const {
  std::vector<MetricScore> scores;
  for (const Use& use : uses_) {
    if (use.metric.kind == Kind::kKl) {
      scores.push_back(judge_divergence(use, outputs));
      continue;
    }
    const auto [reference, items] = score(use, reference_);
    const double least = labels_.empty() ? use.least : use.least * reference;
    MetricScore& result =
        scores.emplace_back(MetricScore{name_of(use.metric), {}, NAN, reference, least, items, kUnbounded});
    constexpr double kCoarsest = 30;
    if (use.metric.kind != Kind::kCosine && use.metric.kind != Kind::kPsnr && use.metric.kind != Kind::kFunction)
      result.coarseness = std::clamp(1 / (static_cast<double>(items) * (reference - least)), 1.0, kCoarsest);
    bool usable = true;
    for (const size_t output : use.outputs) {
      result.outputs.push_back(names_[output]);
      for (size_t sample = 0; sample < outputs.size(); ++sample) {
        const Tensor& values = outputs[sample][output];
        if (values.dtype() == DType::kUndefined)
          throw InputError("{} needs the output '{}'; save it too", result.name, names_[output]);
        usable = usable && is_finite(values) &&
                 (use.metric.is_of_detections() || values.shape() == reference_[sample][output].shape());
      }
    }
    if (!usable) continue;
    result.value = score(use, outputs).value;
    double step = kUnbounded;  // the loss at the failing factor nearest to the turning point, which is tried last
    result.error_over_limit = 1 / turning_point([&](double factor) {
                                const double value = score(use, with_errors_times(factor, use, outputs)).value;
                                if (!(value >= least)) step = result.reference - value;
                                return value >= least;
                              });
    // A detection that only changes places in the ranking costs less than a whole item.
    if (result.error_over_limit <= 1)
      result.coarseness = std::fmin(std::max(step / (reference - least), 1.0), result.coarseness);
  }
  return scores;
}

}  // namespace halfwise
