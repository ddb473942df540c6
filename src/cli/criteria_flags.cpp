#include "cli/criteria_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace halfwise {
namespace {

std::optional<double> number_in(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  return !text.empty() && *end == '\0' ? std::optional(value) : std::nullopt;
}

/// "name:value" split at the last colon. A bare value has an empty name.
std::pair<std::string, std::string> name_and_value(const std::string& text) {
  const size_t colon = text.rfind(':');
  return colon == std::string::npos ? std::pair(std::string(), text)
                                    : std::pair(text.substr(0, colon), text.substr(colon + 1));
}

template <class Enum>
Enum one_of(const char* flag, const std::string& given, std::span<const char* const> names) {
  const auto found = std::ranges::find(names, given);
  if (found == names.end() && !given.empty())
    throw InputError("there is no {} '{}'; use one of {}", flag, given, fmt::join(names, ", "));
  return static_cast<Enum>(given.empty() ? 0 : found - names.begin());
}

ByOutput<double> numbers(const char* flag, const std::vector<std::string>& entries, double most) {
  ByOutput<double> values;
  for (const std::string& entry : entries) {
    const auto [name, text] = name_and_value(entry);
    const double value = values[name] = number_in(text).value_or(NAN);
    if (!(value >= 0 && value <= most))
      throw InputError("{} is {}; give a number {}, alone or as in output:0.5", flag, entry,
                       most == 1 ? "from 0 to 1" : "that is 0 or more");
  }
  return values;
}

Metric metric_from(const std::string& text, bool has_labels) {
  const auto malformed = [&] {
    return InputError(
        "cannot read --metric '{}'; write it as in cosine=0.9999 or logits:top5=0.99, with cosine, psnr, top1, top5, "
        "iou, map50 or map",
        text);
  };
  const size_t last = text.find_last_of("=:");
  const std::optional<double> least = last == std::string::npos ? std::nullopt : number_in(text.substr(last + 1));
  const auto [output, name] = name_and_value(least ? text.substr(0, last) : text);
  Metric metric{.output = output};
  if (name.starts_with("top")) {
    const double k = number_in(name.substr(name.starts_with("top-") ? 4 : 3)).value_or(0);
    if (!(k >= 1 && k <= 1e6) || k != std::floor(k)) throw malformed();
    metric.kind = Metric::Kind::kTopK;
    metric.k = static_cast<int64_t>(k);
  }
  while (metric.kind != Metric::Kind::kTopK && metric.name() != name) {
    if (metric.kind == Metric::Kind::kMap) throw malformed();
    const auto next = static_cast<Metric::Kind>(static_cast<int>(metric.kind) + 1);
    metric.kind = next == Metric::Kind::kTopK ? Metric::Kind::kIou : next;
  }
  const bool in_decibels = metric.kind == Metric::Kind::kPsnr && !has_labels;
  const double usual = metric.kind == Metric::Kind::kCosine ? 0.999 : 0.99;
  metric.least = least.value_or(in_decibels ? 50 : usual);
  if (!(metric.least > 0) || !std::isfinite(metric.least) || (metric.least > 1 && !in_decibels)) {
    throw InputError("--metric '{}' is out of range; give {}", text,
                     in_decibels
                         ? "decibels above 0"
                         : (has_labels ? "the part of FP32's score to keep, up to 1" : "a number above 0, up to 1"));
  }
  if (metric.is_of_detections() && !output.empty())
    throw InputError("--metric {} takes its outputs from --boxes and --scores; leave out '{}:'", name, output);
  return metric;
}

Columns columns_from(const std::string& text) {
  const size_t open = text.rfind('[');
  if (open == std::string::npos || !text.ends_with(']')) return {text};
  const std::vector<std::string> ends = split(text.substr(open + 1, text.size() - open - 2), ':');
  const auto index = [&](const std::string& part) {
    const double value = number_in(part).value_or(-1);
    if (!(value >= 0 && value < 1e9) || ends.size() > 2)
      throw InputError("cannot read the columns in '{}'; write them as in head[0:4] or head[4:]", text);
    return static_cast<int64_t>(value);
  };
  Columns columns{text.substr(0, open), ends[0].empty() && ends.size() > 1 ? 0 : index(ends[0])};
  if (ends.size() == 1 || !ends[1].empty()) columns.end = ends.size() == 1 ? columns.begin + 1 : index(ends[1]);
  return columns;
}

DetectionFormat format_from(const CriteriaFlags& flags) {
  for (const auto& [flag, value] :
       {std::pair("--score-threshold", flags.score_threshold), {"--nms-iou", flags.nms_iou}}) {
    if (value && !(*value > 0 && *value <= 1))
      throw InputError("{} is {}; give a number above 0, up to 1", flag, *value);
  }
  return {columns_from(flags.boxes),
          columns_from(flags.scores),
          columns_from(flags.classes),
          columns_from(flags.objectness),
          one_of<DetectionFormat::Box>("--box-format", flags.box_format, std::array{"xyxy", "xywh", "cxcywh"}),
          one_of<DetectionFormat::Score>("--score-format", flags.score_format,
                                         std::array{"probability", "sigmoid", "softmax"}),
          one_of<DetectionFormat::Background>("--background", flags.background, std::array{"none", "first", "last"}),
          flags.score_threshold.value_or(DetectionFormat().threshold),
          flags.nms_iou};
}

}  // namespace

Criteria checked(const CriteriaFlags& flags) {
  constexpr double kAny = std::numeric_limits<double>::max();
  Criteria criteria{numbers("--atol", flags.atol, kAny),
                    numbers("--rtol", flags.rtol, kAny),
                    {},
                    numbers("--error-quantile", flags.quantile, 1),
                    {},
                    flags.labels,
                    flags.class_axis,
                    flags.mask_threshold,
                    format_from(flags)};
  for (const std::string& entry : flags.statistic) {
    const auto [name, text] = name_and_value(entry);
    criteria.statistic[name] = one_of<Statistic>("--check-error-stat", text, kStatisticNames);
  }
  for (const std::string& text : flags.metrics) criteria.metrics.push_back(metric_from(text, !flags.labels.empty()));

  const bool detects = std::ranges::any_of(criteria.metrics, &Metric::is_of_detections);
  const bool describes = !(flags.boxes + flags.scores + flags.classes + flags.objectness + flags.box_format +
                           flags.score_format + flags.background)
                              .empty() ||
                         flags.score_threshold || flags.nms_iou;
  if (detects && (flags.boxes.empty() || flags.scores.empty()))
    throw InputError(
        "a detection metric must be told where the detections are; add --boxes OUTPUT and --scores OUTPUT");
  if (describes && !detects)
    throw InputError("the flags on boxes and scores are for a detection metric; add --metric map50=0.99");
  if (criteria.metrics.empty() && (!flags.labels.empty() || flags.class_axis || flags.mask_threshold))
    throw InputError("--labels, --class-axis and --mask-threshold are for a metric; add one, as in --metric top1=0.99");
  return criteria;
}

std::vector<std::string> with_flags_repeated(const std::vector<std::string>& words) {
  constexpr std::array kFlags = {"--atol", "--rtol", "--error-quantile",  "--val-range",
                                 "--mean", "--std",  "--check-error-stat"};
  std::vector<std::string> result;
  for (const std::string& word : words) {
    const std::string flag = result.size() >= 2 ? result[result.size() - 2] : "";
    const std::string value = name_and_value(word).second;
    const bool is_value = flag == kFlags.back()   ? std::ranges::count(kStatisticNames, value) > 0
                          : flag == "--val-range" ? word.ends_with(']')
                                                  : number_in(value).has_value();
    if (std::ranges::count(kFlags, flag) > 0 && is_value && (!word.starts_with('-') || flag == "--mean"))
      result.push_back(flag);
    result.push_back(word);
  }
  return result;
}

}  // namespace halfwise
