// The text of the values that are more than a number or a name. Each throws InputError if it is malformed.
#pragma once

#include "halfwise/criteria.h"

namespace halfwise {

/// "0.01" or "logits:0.01".
void parse_number(const std::string& flag, const std::string& text, ByOutput<double>& numbers);
/// "mean" or "logits:mean".
void parse_statistic(const std::string& text, ByOutput<Statistic>& statistics);
/// "cosine=0.9999" or "logits:top5".
Metric parse_metric(const std::string& text);
/// "head[4:84]".
Columns parse_columns(const std::string& text);

/// Polygraphy lists a flag's values after it, as in `--atol 1e-3 logits:0.1`. This repeats the flag before each such
/// value, so that a file name after them is still an argument of its own.
std::vector<std::string> with_flags_repeated(const std::vector<std::string>& words);

}  // namespace halfwise
