// If, Loop and Scan. Only the path that the inputs take is lowered, and loops are unrolled.
#include <algorithm>
#include <limits>

#include "base/limits.h"
#include "ops/operators.h"

namespace halfwise {
namespace {

Values branch(const Call& call) {
  return call.run(call.subgraph(call.known_int(0) != 0 ? "then_branch" : "else_branch"), {});
}

/// Stacks what the iterations gave for `port`. With no iteration, the shape can only come from its declaration.
Value collect(const Call& call, const Values& rows, const Port& port, int64_t axis) {
  if (!rows.empty()) return stack(rows, axis);
  Dims shape;
  for (const Axis& declared : port.shape.value_or(std::vector<Axis>{})) shape.push_back(declared.size.value_or(0));
  shape.insert(shape.begin() + normalize_axis(axis, rank_of(shape) + 1), 0);
  return filled(call.builder(), 0, port.dtype == DType::kUndefined ? DType::kF32 : port.dtype, shape);
}

Values loop(const Call& call) {
  Builder& builder = call.builder();
  const Graph& body = call.subgraph("body");
  const int64_t most = call.optional(0) ? call.known_int(0) : std::numeric_limits<int64_t>::max();
  Values carried = call.inputs(2);
  carried.insert(carried.begin(), call.optional(1) ? call[1] : filled(builder, 1, DType::kBool));
  if (body.outputs.size() < carried.size()) throw InputError("its body has too few outputs");
  std::vector<Values> rows(body.outputs.size() - carried.size());
  for (int64_t done = 0; done < most && builder.known(carried[0]).to_ints() != Dims{0}; ++done) {
    if (done == kMostIterations)
      throw InputError("it runs more than {} times; give inputs that end it sooner", kMostIterations);
    Values inputs = carried;
    inputs.insert(inputs.begin(), builder.constant(Tensor::of_ints({done}, {})));
    const Values outputs = call.run(body, inputs);
    builder.set_origin(call.node().label());
    std::copy_n(outputs.begin(), carried.size(), carried.begin());
    for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(outputs[carried.size() + i]);
  }
  Values results(carried.begin() + 1, carried.end());
  for (size_t i = 0; i < rows.size(); ++i)
    results.push_back(collect(call, rows[i], body.outputs[carried.size() + i], 0));
  return results;
}

Values scan_over(const Call& call, const Values& given) {
  const Graph& body = call.subgraph("body");
  const int64_t scanned = call.integer("num_scan_inputs", 0);
  const int64_t states = std::ssize(given) - scanned;
  const int64_t collected = std::ssize(body.outputs) - states;
  if (scanned < 1 || states < 0 || collected < 0) throw InputError("its inputs do not fit its body");
  const Dims input_axes = call.per_axis("scan_input_axes", scanned, 0);
  const Dims input_reversed = call.per_axis(call.opset() < 9 ? "directions" : "scan_input_directions", scanned, 0);
  const Dims output_axes = call.per_axis("scan_output_axes", collected, 0);
  const Dims output_reversed = call.per_axis("scan_output_directions", collected, 0);

  const int64_t length = given[states].size(input_axes[0]);
  if (length > kMostIterations) throw InputError("it runs more than {} times; give shorter inputs", kMostIterations);
  Values inputs = given;
  std::vector<Values> rows(collected);
  for (int64_t done = 0; done < length; ++done) {
    for (int64_t i = 0; i < scanned; ++i) {
      const int64_t at = input_reversed[i] != 0 ? length - 1 - done : done;
      inputs[states + i] = squeeze(slice(given[states + i], input_axes[i], at, 1), input_axes[i]);
    }
    const Values outputs = call.run(body, inputs);
    std::copy_n(outputs.begin(), states, inputs.begin());
    for (int64_t i = 0; i < collected; ++i) rows[i].push_back(outputs[states + i]);
  }
  inputs.resize(states);
  for (int64_t i = 0; i < collected; ++i) {
    const Value all = collect(call, rows[i], body.outputs[states + i], output_axes[i]);
    inputs.push_back(output_reversed[i] != 0 ? flip(all, output_axes[i]) : all);
  }
  return inputs;
}

/// Opset 8's Scan has a batch axis ahead of all others, and may give each row its own length.
Values batched_scan(const Call& call) {
  const Values all = call.inputs(1);
  const int64_t states = std::ssize(all) - call.integer("num_scan_inputs", 0);
  const int64_t batch = call[all.size()].size(0);
  const int64_t longest = call[all.size()].size(1);
  const Dims lengths = call.optional(0) ? call.known_ints(0) : Dims(batch, longest);
  if (rank_of(lengths) != batch) throw InputError("it has {} lengths for a batch of {}", lengths.size(), batch);
  std::vector<Values> rows(call.subgraph("body").outputs.size());
  for (int64_t row = 0; row < batch; ++row) {
    Values inputs;
    for (const Value& input : all) {
      const Value own = squeeze(slice(input, 0, row, 1), 0);
      inputs.push_back(std::ssize(inputs) < states ? own : slice(own, 0, 0, lengths[row]));
    }
    const Values outputs = scan_over(call, inputs);
    for (int64_t i = 0; i < std::ssize(outputs); ++i) {
      rows[i].push_back(
          i < states ? outputs[i]
                     : pad(outputs[i], 0, 0, longest - lengths[row], filled(call.builder(), 0, outputs[i].dtype())));
    }
  }
  Values results;
  for (const Values& each : rows) results.push_back(stack(each, 0));
  return results;
}

}  // namespace

void add_control_flow(Operators& ops) {
  ops.add("If", branch);
  ops.add("Loop", loop);
  ops.add("Scan", [](const Call& c) { return c.opset() < 9 ? batched_scan(c) : scan_over(c, c.inputs()); });
}

}  // namespace halfwise
