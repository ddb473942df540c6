#include "diagnose/observed_ratio.h"

#include <cmath>

#include "base/text.h"
#include "measure/recorded_outputs.h"

namespace halfwise {

std::optional<double> observed_error_ratio(Session session, const Data& observed, Model deployed, Numerics numerics) {
  constexpr double kMostFromRounding = 10;
  const Outputs recorded = outputs_in(load_recording(observed, session.samples()), session, observed.name());
  Outputs emulated;
  session.evaluate(std::move(deployed), numerics, {.label = "emulating the deployment", .keep = &emulated});
  const std::vector<double> theirs = scaled_errors(recorded, recorded, session);
  const std::vector<double> ours = scaled_errors(emulated, recorded, session);
  double their_squares = 0;
  double our_squares = 0;
  bool broken = false;
  for (size_t at = 0; at < ours.size(); ++at) {
    broken = broken || (std::isnan(theirs[at]) && !std::isnan(ours[at]));
    if (std::isnan(theirs[at] + ours[at])) continue;
    their_squares += theirs[at] * theirs[at];
    our_squares += ours[at] * ours[at];
  }
  const double ratio = std::sqrt(their_squares / our_squares);
  if (ratio > kMostFromRounding ||
      (broken && std::ranges::none_of(ours, [](double error) { return std::isnan(error); }))) {
    throw InputError(
        "the outputs in '{}' are {}, which rounding does not explain and no margin covers; run `halfwise explain "
        "--observed`, or name the file that was deployed with --observed-model",
        observed.name(),
        ratio > kMostFromRounding ? number(ratio) + " times as wrong as the emulation"
                                  : "not finite where the emulation is");
  }
  // A fault of range is the same in both, and hides the rounding.
  constexpr double kGross = 0.1;  // RMS error over RMS value
  const bool is_ordinary = std::isfinite(ratio) && our_squares < kGross * kGross * static_cast<double>(ours.size());
  return is_ordinary ? std::optional(ratio) : std::nullopt;
}

}  // namespace halfwise
