// Chooses the scale of each channel between two products so that the first one's weights round well.
//
// Across a Relu, a channel may be scaled by any positive factor that the next product undoes. Each factor gives its
// filter other rounding errors. Inputs share a mean, and neighbouring pixels are alike, so the errors matter most in
// their sum, and among a few dozen factors is one for which they nearly cancel. No data is needed.
#include <algorithm>
#include <cmath>

#include "program/builder.h"
#include "rewrite/weight_channels.h"
#include "tensor/format_fit.h"

namespace halfwise {
namespace {

/// Where a product's channels are in some later tensor.
struct ChannelLayout {
  std::string tensor;
  int64_t axis;
  int64_t offset;
};

/// The products that read the channels, and where among their own input channels those start.
using Reach = std::vector<std::pair<Node*, int64_t>>;

bool follow(const Editor& editor, const ChannelLayout& layout, Reach& reach) {
  return !editor.escapes(layout.tensor) && std::ranges::all_of(editor.readers(layout.tensor), [&](Node* reader) {
    if (!editor.is_open(*reader)) return false;
    if (const std::optional<Filters> filters = Filters::of(editor, reader)) {
      reach.emplace_back(reader, layout.offset);
      return filters->input_axis() == layout.axis && reader->inputs[0] == layout.tensor &&
             std::ranges::count(reader->inputs, layout.tensor) == 1 &&
             !measure_fit(filters->weights(), editor.context().options.format).is_exact();
    }
    if (keeps_channels(editor, *reader, layout.tensor, layout.axis))
      return follow(editor, {reader->id(), layout.axis, layout.offset}, reach);
    const int64_t rank = rank_of(editor.range(layout.tensor).shape);
    if (reader->is("Transpose")) {
      Dims order = sequence(0, rank);
      std::ranges::reverse(order);
      return follow(editor, {reader->id(), inverse_permutation(reader->get("perm", order))[layout.axis], layout.offset},
                    reach);
    }
    if (!reader->is("Concat") || normalize_axis(reader->get<int64_t>("axis", 0), rank) != layout.axis ||
        std::ranges::count(reader->inputs, layout.tensor) != 1)
      return false;
    int64_t offset = layout.offset;
    for (auto input = reader->inputs.begin(); *input != layout.tensor; ++input) {
      const Dims shape = editor.range(*input).shape;
      if (rank_of(shape) != rank) return false;
      offset += shape[layout.axis];
    }
    return follow(editor, {reader->id(), layout.axis, offset}, reach);
  });
}

/// The factor, above a half and up to 1, with which one filter's rounding does least harm.
double best_factor(const std::vector<float>& filter, int64_t taps, double bias, double typical_input,
                   const Format& format) {
  constexpr float kMean = 3;      // the weight of what all inputs share
  constexpr float kAlike = 0.7F;  // the correlation between neighbouring inputs
  const int64_t tries = std::clamp<int64_t>(16384 / std::ssize(filter), 16, 256);
  std::vector<float> errors(filter.size());
  std::pair<double, double> best = {INFINITY, 1};
  for (int64_t step = 0; step < tries; ++step) {
    const double factor = std::exp2(-static_cast<double>(step) / static_cast<double>(tries));
    const auto error_of = [&](double weight) {
      const auto exact = static_cast<float>(weight * factor);
      return round_to(format, exact) - exact;
    };
    std::ranges::transform(filter, errors.begin(), error_of);
    double total = error_of(bias) / typical_input;
    double harm = 0;
    for (auto run = errors.begin(); run != errors.end(); run += taps) {
      float sum = 0;
      float squares = 0;
      for (const float error : std::span(run, taps)) {
        sum += error;
        squares += error * error;
      }
      total += sum;
      harm += kAlike * sum * sum + (1 - kAlike) * squares;
    }
    best = std::min(best, {(harm + kMean * total * total) / (factor * factor), factor});
  }
  return best.second;
}

std::vector<double> best_factors(const Filters& filters, const std::vector<double>& bias, double largest_input,
                                 const Format& format) {
  std::vector<std::vector<float>> by_channel(filters.channels());
  for (int64_t run = 0; run < filters.weights().size() / filters.taps(); ++run)
    std::ranges::copy(filters.weights().elements<float>().subspan(run * filters.taps(), filters.taps()),
                      std::back_inserter(by_channel[filters.output_of(run)]));
  std::vector<double> factors(filters.channels());
#pragma omp parallel for schedule(dynamic)
  for (int64_t channel = 0; channel < filters.channels(); ++channel)
    factors[channel] = best_factor(by_channel[channel], filters.taps(), bias[channel],
                                   largest_input > 0 ? largest_input / 8 : 1, format);
  return factors;
}

/// The Add that gives a MatMul a value for each channel, and the place of that weight among its inputs.
std::pair<Node*, size_t> bias_after(const Editor& editor, const Node& product, int64_t channels) {
  Node* add = product.is("MatMul") && editor.is_private(product.id()) ? editor.readers(product.id())[0] : nullptr;
  if (add == nullptr || !add->is("Add") || !editor.is_open(*add)) return {};
  const size_t index = add->inputs[0] == product.id() ? 1 : 0;
  const Tensor* bias = editor.constant(add->inputs[index]);
  return bias != nullptr && bias->shape() == Dims{channels} ? std::pair(add, index) : std::pair<Node*, size_t>();
}

void balance(Editor& editor, Node& product, const Filters& filters) {
  const RepairOptions& options = editor.context().options;
  const auto [add, place] = bias_after(editor, product, filters.channels());
  std::optional<std::vector<double>> bias =
      add != nullptr ? editor.constant(add->inputs[place])->to_doubles() : bias_of(editor, product, filters.channels());
  Reach reach;
  if (!bias || !follow(editor, {add != nullptr ? add->id() : product.id(), filters.axis(), 0}, reach)) return;
  const auto has_room = [&](const auto& next) {
    return !editor.is_too_large(measure_fit(*editor.constant(next.first->inputs[1]), options.format).largest);
  };
  const bool helps = !measure_fit(filters.weights(), options.format).is_exact() && std::ranges::all_of(reach, has_room);
  if (!editor.decide({Repair::Kind::kBalance, product.id()}, helps)) return;

  const std::vector<double> factors =
      best_factors(filters, *bias, editor.range(product.inputs[0]).largest, options.format);
  editor.change_weight(product, 1, filters.outputs_times(factors));
  std::ranges::transform(*bias, factors, bias->begin(), std::multiplies{});
  if (add != nullptr || has_bias(product))
    editor.change_weight(add != nullptr ? *add : product, add != nullptr ? place : 2,
                         Tensor::of_doubles(*bias, {filters.channels()}).converted(DType::kF32));
  for (const auto& [next, offset] : reach) {
    const Filters undoing = *Filters::of(editor, next);
    std::vector<double> inverses(editor.range(next->inputs[0]).shape[undoing.input_axis()], 1);
    std::ranges::transform(factors, inverses.begin() + offset, [](double factor) { return 1 / factor; });
    editor.change_weight(*next, 1, undoing.inputs_times(inverses));
  }
}

}  // namespace

void balance_channels(Editor& editor) {
  const RepairOptions& options = editor.context().options;
  for (Node* node : options.digits && !options.for_quantization ? editor.nodes() : std::vector<Node*>()) {
    if (const std::optional<Filters> filters = Filters::of(editor, node)) balance(editor, *node, *filters);
  }
}

}  // namespace halfwise
