#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "tensor/tensor.h"

namespace halfwise {

/// Why a pass would prove nothing. It is bad input that also gets a headline and a report, so that nothing is left to
/// say "passed".
class NotChecked : public InputError {
 public:
  /// `finding` follows "NOT CHECKED: ", and `advice` is the next step.
  NotChecked(std::string finding, const std::string& advice)
      : InputError("{}; {}", finding, advice), finding_(std::move(finding)) {}

  [[nodiscard]] const std::string& finding() const { return finding_; }

 private:
  std::string finding_;
};

/// `strays` are the arrays in `source` that match nothing by name, and `missing` the outputs that it lacks. A stray may
/// be a missing output under another name, and NaN in one must not go unseen.
std::optional<NotChecked> passed_over(const std::vector<NamedTensor>& strays, const std::vector<std::string>& missing,
                                      const std::string& source);

}  // namespace halfwise
