#include "diagnose/deployment.h"

#include <cmath>

#include "base/text.h"
#include "diagnose/error_similarity.h"
#include "diagnose/evidence.h"
#include "diagnose/feeding_mistakes.h"
#include "diagnose/input_transform.h"
#include "measure/recorded_outputs.h"
#include "rewrite/expose_tensors.h"
#include "rewrite/widen.h"

namespace halfwise {
namespace {

/// A mistake explains the error if it leaves no more than this share of it.
constexpr double kMostLeft = 0.3;

class Inquiry {
 public:
  Inquiry(Session& session, const Model& deployed, const KernelStyles* styles)
      : session_(session),
        deployed_(deployed),
        styles_(styles),
        graph_(session.fp32_model().graph),
        fp32_(session.fp32_model(), session_.devices(), session_.devices().cpu()) {}

  Observation run(const Data& outputs, const Data& inputs) {
    if (!outputs.empty()) {
      recording_ = load_recording(outputs, session_.samples());
      observed_ = outputs_in(recording_, session_, outputs.name());
    }
    if (!inputs.empty()) compare_inputs(load_recording(inputs, session_.samples(), Side::kInputs), inputs.name());
    if (outputs.empty() && observed_.empty()) observed_ = session_.reference();
    result_.verdict = session_.evaluate(observed_);
    if (auto gap = passed_over_in(recording_, session_, deployed_, outputs.name()))
      result_.verdict.coverage.not_checked = std::move(gap);
    if (result_.verdict.passed() || !result_.causes.empty()) return std::move(result_);

    errors_ = scaled_errors(observed_, observed_, session_);
    try_precisions();
    if (inputs.empty() && !convincing_) try_mistakes();
    if (result_.explanation.empty()) blame_the_rest(!inputs.empty());
    return std::move(result_);
  }

 private:
  /// FP32 from other inputs. Empty if the model cannot run on them.
  Outputs run_on(const std::vector<std::vector<Tensor>>& samples) {
    Outputs outputs;
    try {
      for (const std::vector<Tensor>& inputs : samples) outputs.push_back(fp32_.run(inputs));
    } catch (const InputError&) {
      outputs.clear();
    }
    return outputs;
  }

  [[nodiscard]] ErrorSimilarity similarity_to(const Outputs& candidate) const {
    return {scaled_errors(observed_, observed_, session_), scaled_errors(candidate, observed_, session_)};
  }

  void compare_inputs(const Recording& fed, const std::string& source) {
    const std::vector<Port>& ports = session_.fp32_model().graph.inputs;
    std::vector<std::vector<Tensor>> samples;
    for (const Sample& sample : session_.samples()) samples.push_back(sample.inputs);
    for (size_t index = 0; index < ports.size(); ++index) {
      std::optional<std::string> transform;
      for (size_t sample = 0; sample < samples.size(); ++sample) {
        const auto found = fed[sample].find(ports[index].name);
        if (found == fed[sample].end())
          throw InputError("'{}' lacks the input '{}'; save each array under its input's name", source,
                           ports[index].name);
        Tensor& input = samples[sample][index];
        if (!transform) transform = describe_transform(found->second, input);
        input = found->second.size() == input.size() ? found->second.reshaped(input.shape()) : found->second;
      }
      if (!transform) continue;
      result_.causes.push_back(cause_at(graph_, Kind::kInputMismatch, ports[index].name));
      result_.causes.back().evidence = *transform;
    }
    if (result_.causes.empty()) return;
    const Outputs outputs = run_on(samples);
    if (outputs.empty())
      throw InputError("the model cannot run on the inputs in '{}': {}", source, result_.causes[0].evidence);
    std::string effect = fmt::format("by itself, that makes an error of {} times the limit",
                                     number(session_.evaluate(outputs).error_over_limit()));
    if (observed_.empty()) {
      observed_ = outputs;
    } else {
      const double left = std::min(similarity_to(outputs).left, 1.0);
      effect = fmt::format("that accounts for {} of the output error", percent(1 - left * left));
      if (left > 0.9) return result_.causes.clear();  // they differ, but that is not what is wrong
    }
    for (Cause& cause : result_.causes) cause.evidence += "; " + effect;
    result_.explanation = "its inputs";
  }

  void try_precisions() {
    struct Arithmetic {
      const char* name;
      std::optional<Precision> precision;
      bool half_sums;
    };
    const bool typed = has_half_types(deployed_);
    const Model wide = widen(deployed_);
    double nearest = std::numeric_limits<double>::infinity();
    for (const auto& [name, precision, half_sums] : {Arithmetic{"FP32", std::nullopt, false},
                                                     {"TF32", Precision::kTf32, false},
                                                     {"FP16", Precision::kFp16, false},
                                                     {"FP16 with FP16 sums", Precision::kFp16, true},
                                                     {"BF16", Precision::kBf16, false}}) {
      if (typed && precision == Precision::kBf16) continue;
      Model model = precision ? deployed_ : wide;
      if (precision && !typed) model = in_precision(session_, deployed_, wide, {*precision});
      Outputs outputs;
      session_.evaluate(model, Numerics{precision == Precision::kTf32, half_sums, true, styles_},
                        {.label = fmt::format("trying {}", name), .keep = &outputs});
      const ErrorSimilarity similarity = similarity_to(outputs);
      const bool fits = precision ? similarity.same_precision() : is_fp32_noise();
      result_.tried.push_back({name, similarity.breaks_alike() ? similarity.size_ratio : NAN, true, fits});
      // The plainer arithmetic stands unless another is clearly nearer.
      const double distance = precision ? similarity.distance() : -std::numeric_limits<double>::infinity();
      if (!fits || distance > nearest - 0.15) continue;
      nearest = distance;
      convincing_ = !precision || similarity.correlation > 0.5;
      result_.explanation = name;
      result_.precision = precision;
      result_.half_sums = half_sums;
    }
    if (result_.explanation != "FP32") return;
    result_.causes = {cause_at(graph_, Kind::kRounding, result_.verdict.worst().name)};
    result_.causes[0].evidence =
        "the error is no more than FP32's own, which changes with the order of summing; loosen the tolerance";
  }

  [[nodiscard]] bool is_fp32_noise() const {
    constexpr double kNoise = 1e-5;  // of an output's RMS; 16 bits give 1e-4 from the last rounding alone
    double squares = 0;
    for (const double error : errors_) squares += error * error;
    return std::sqrt(squares / static_cast<double>(errors_.size())) < kNoise;
  }

  void try_mistakes() {
    constexpr size_t kMostSamples = 2;
    const std::vector<size_t> chosen = worst_samples(kMostSamples);
    double least = kMostLeft;
    for (const FeedingMistake& mistake :
         feeding_mistakes(session_.fp32_model().graph.inputs, session_.samples()[0].inputs)) {
      session_.monitor.step(fmt::format("trying a feeding mistake: {}", mistake.description));
      std::vector<std::vector<Tensor>> samples;
      for (const size_t sample : chosen) mistake.make(samples.emplace_back(session_.samples()[sample].inputs));
      const Outputs results = run_on(samples);
      if (results.empty()) continue;
      // The samples that were not run are left out of both sides.
      Outputs candidate(observed_.size(), std::vector<Tensor>(observed_[0].size()));
      Outputs known = candidate;
      size_t next = 0;
      for (const size_t sample : chosen) {
        candidate[sample] = results[next++];
        known[sample] = observed_[sample];
      }
      const ErrorSimilarity similarity(scaled_errors(observed_, known, session_),
                                       scaled_errors(candidate, known, session_));
      const double left = similarity.breaks_alike() && similarity.observed_broken < 1 ? similarity.left : 1;
      const std::string name = fmt::format("input '{}': {}", mistake.input, mistake.description);
      result_.tried.push_back({name, left, false, left < kMostLeft});
      if (left >= least) continue;
      least = left;
      result_.explanation = name;
      result_.precision.reset();
      result_.causes = {cause_at(graph_, Kind::kInputMismatch, mistake.input)};
      result_.causes[0].evidence =
          fmt::format("{}; feeding it so reproduces {} of the error", mistake.description, percent(1 - left * left));
    }
  }

  /// The samples on which the deployment is most wrong: on others, as a grey image, a mistake may change nothing.
  [[nodiscard]] std::vector<size_t> worst_samples(size_t count) const {
    std::vector<std::pair<double, size_t>> ranked;
    for (size_t sample = 0; sample < observed_.size(); ++sample) {
      double squares = 0;
      for (size_t index = 0; index < observed_[sample].size(); ++index) {
        OutputError error{"", session_.judge().tolerance(index)};
        if (observed_[sample][index].dtype() != DType::kUndefined)
          error.add("", observed_[sample][index], session_.reference()[sample][index]);
        squares += error.squares_over_limit;
      }
      ranked.emplace_back(-squares, sample);
    }
    std::ranges::sort(ranked);
    std::vector<size_t> samples;
    for (size_t place = 0; place < std::min(count, ranked.size()); ++place) samples.push_back(ranked[place].second);
    return samples;
  }

  /// The first recorded tensor whose error is far beyond what FP16 gives it.
  [[nodiscard]] std::optional<std::pair<std::string, double>> first_departure() const {
    std::vector<std::string> names;
    for (const Node& node : session_.fp32_model().graph.nodes) {
      std::ranges::copy_if(node.outputs, std::back_inserter(names),
                           [&](const std::string& name) { return recording_[0].contains(name); });
    }
    Model exact = session_.fp32_model();
    exact.graph.outputs.clear();
    exact = exposing(exact, names);
    Runner wide(exact, session_.devices(), session_.devices().cpu());
    Runner half(in_precision(session_, exact, exact, {}), session_.devices(), session_.devices().chosen());
    const size_t sample = worst_samples(1)[0];
    const std::vector<Tensor> wanted = run_sample(wide, session_.samples()[sample]);
    const std::vector<Tensor> rounded = run_sample(half, session_.samples()[sample]);
    for (size_t index = 0; index < names.size(); ++index) {
      const auto relative_error = [&](const Tensor& tensor) {
        OutputError error{names[index], {}};
        error.add("", tensor.size() == wanted[index].size() ? tensor.reshaped(wanted[index].shape()) : tensor,
                  wanted[index]);
        return error.passing_atol() ? error.largest / std::max(error.largest_reference, 1e-30)
                                    : std::numeric_limits<double>::infinity();
      };
      const auto seen = recording_[sample].find(names[index]);
      const double allowed = std::clamp(4 * relative_error(rounded[index]), 1e-4, 0.05);
      if (seen != recording_[sample].end() && relative_error(seen->second) > allowed)
        return std::pair(names[index], relative_error(seen->second));
    }
    return std::nullopt;
  }

  void blame_the_rest(bool inputs_are_right) {
    const auto departure = first_departure();
    Cause cause = cause_at(graph_, inputs_are_right ? Kind::kRuntimeBug : Kind::kUnexplained,
                           departure ? departure->first : result_.verdict.worst().name);
    cause.evidence = inputs_are_right ? "its inputs are right, and no precision gives this error"
                                      : "no precision and no usual feeding mistake gives this error";
    if (departure)
      cause.evidence += fmt::format("; this is the first recorded tensor that departs, by {}% of its range",
                                    number(100 * departure->second));
    if (!inputs_are_right)
      cause.evidence += "; save the inputs that the deployment really gets, and pass them as --observed-inputs";
    result_.causes = {cause};
  }

  Session& session_;
  const Model& deployed_;
  const KernelStyles* styles_;
  GraphIndex graph_;
  Runner fp32_;
  Recording recording_;
  Outputs observed_;
  std::vector<double> errors_;
  bool convincing_ = false;  // a precision reproduces the error itself, and not only its size
  Observation result_;
};

}  // namespace

Observation explain_observed(Session& session, const Model& deployed, const Data& outputs, const Data& inputs,
                             const KernelStyles* styles) {
  return Inquiry(session, deployed, styles).run(outputs, inputs);
}

}  // namespace halfwise
