// The flags that say what passes: tolerances and metrics.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "judge/criteria.h"

namespace halfwise {

/// As typed.
struct CriteriaFlags {
  std::vector<std::string> atol;
  std::vector<std::string> rtol;
  std::vector<std::string> statistic;
  std::vector<std::string> quantile;
  std::vector<std::string> metrics;
  std::string labels;
  std::optional<int64_t> class_axis;
  std::optional<double> mask_threshold;
  std::string boxes;
  std::string scores;
  std::string classes;
  std::string objectness;
  std::string box_format;
  std::string score_format;
  std::string background;
  std::optional<double> score_threshold;
  std::optional<double> nms_iou;
};

/// Throws InputError if a flag is malformed, or would have no effect.
Criteria checked(const CriteriaFlags& flags);

/// Polygraphy lists a flag's values after it, as in `--atol 1e-3 logits:0.1`. This repeats the flag before each such
/// value, so that a file name after them is still an argument of its own.
std::vector<std::string> with_flags_repeated(const std::vector<std::string>& words);

}  // namespace halfwise
