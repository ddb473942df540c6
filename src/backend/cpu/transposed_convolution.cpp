#include "backend/cpu/transposed_convolution.h"

#include <numeric>
#include <utility>

namespace halfwise::cpu {
namespace {

/// Keeps every `step`th element along an axis, from `first` on.
void take_every(View& view, size_t axis, int64_t first, int64_t step) {
  view.offset += first * view.strides[axis];
  view.shape[axis] = ceil_div(view.shape[axis] - first, step);
  view.strides[axis] *= step;
}

/// The part of `step` that makes the outputs whose positions leave the remainders `phase`. It may have no taps.
Step phase_of(Step step, const Dims& phase) {
  ConvGeometry& geometry = std::get<kernel::Conv>(step.kernel).geometry;
  View& weights = step.inputs[1];
  for (size_t axis = 0; axis < phase.size(); ++axis) {
    // Input i and tap k meet at the output i * stride + k * dilation - pad.
    const int64_t stride = std::exchange(geometry.strides[axis], 1);
    const int64_t dilation = geometry.dilations[axis];
    const int64_t shift = geometry.pads_begin[axis] + phase[axis];
    int64_t first = 0;
    while (first < weights.shape[axis + 2] && (shift - first * dilation) % stride != 0) ++first;
    const int64_t common = std::gcd(stride, dilation);
    take_every(weights, axis + 2, first, stride / common);
    take_every(step.output, axis + 2, phase[axis], stride);
    geometry.dilations[axis] = dilation / common;
    geometry.pads_begin[axis] = (shift - first * dilation) / stride;
  }
  return step;
}

/// A GEMM writes a dense result, so a Map then puts that between the other phases.
void add_phase(Step phase, Schedule& schedule) {
  const Dims order = channels_last(rank_of(phase.output.shape));
  Step placing{kernel::Map{{{.dtype = DType::kF32}}}, {}, phase.output.transposed(order), phase.origin};
  if (phase.inputs[1].size() == 0) {
    placing.kernel = kernel::Map{
        {{.kind = Expression::Kind::kLiteral, .dtype = DType::kF32, .literal = Tensor::scalar(0, DType::kF32)}}};
  } else {
    View& result = phase.output;
    result = {static_cast<int>(schedule.buffers.size()), result.dtype, 0, result.shape,
              dense_strides(result.shape, order)};
    schedule.buffers.push_back({result.dtype, result.size()});
    placing.inputs = {result.transposed(order)};
    schedule.steps.push_back(std::move(phase));
  }
  schedule.steps.push_back(std::move(placing));
}

}  // namespace

void split_transposed_convolutions(Schedule& schedule) {
  std::vector<Step> steps = std::exchange(schedule.steps, {});
  schedule.steps.reserve(steps.size());
  for (Step& step : steps) {
    const auto* conv = std::get_if<kernel::Conv>(&step.kernel);
    const int64_t phases = conv != nullptr && conv->transposed ? element_count(conv->geometry.strides) : 1;
    if (phases == 1) {
      schedule.steps.push_back(std::move(step));
      continue;
    }
    Dims reached = conv->geometry.strides;  // a stride may be longer than the output
    for (size_t axis = 0; axis < reached.size(); ++axis)
      reached[axis] = std::min(reached[axis], step.output.shape[axis + 2]);
    for (int64_t index = 0; index < element_count(reached); ++index)
      add_phase(phase_of(step, unravel(index, reached)), schedule);
  }
}

}  // namespace halfwise::cpu
