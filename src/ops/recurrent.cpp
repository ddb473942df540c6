// RNN, GRU and LSTM, unrolled. The state stays FP32 between steps, and only the node's outputs are rounded.
#include <algorithm>
#include <functional>

#include "ops/operators.h"
#include "program/matmul_conv.h"

namespace halfwise {
namespace {

using Activation = std::function<Value(Value)>;

/// The activations of all directions, in order. Each takes as many of the alphas and betas as it needs.
std::vector<Activation> activations_of(const Call& call, const std::vector<std::string>& defaults, int64_t directions) {
  std::vector<std::string> names = call.node().get<std::vector<std::string>>("activations", {});
  for (int64_t direction = names.empty() ? 0 : directions; direction < directions; ++direction) {
    names.insert(names.end(), defaults.begin(), defaults.end());
  }
  if (names.size() < defaults.size() * directions) throw InputError("it lists too few activations");
  auto alphas = call.node().get<std::vector<float>>("activation_alpha", {});
  auto betas = call.node().get<std::vector<float>>("activation_beta", {});
  const auto take = [](std::vector<float>& values, float fallback) {
    if (values.empty()) return fallback;
    const float first = values[0];
    values.erase(values.begin());
    return first;
  };
  const auto activation = [&](std::string name) -> Activation {
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (name == "sigmoid") return sigmoid;
    if (name == "tanh") return [](Value x) { return tanh(x); };
    if (name == "relu") return [](Value x) { return maximum(x, 0.0); };
    if (name == "softplus") return softplus;
    if (name == "softsign") return [](Value x) { return x / (1.0 + abs(x)); };
    if (name == "leakyrelu") return [a = take(alphas, 0.01F)](Value x) { return select(x < 0.0, x * a, x); };
    if (name == "thresholdedrelu") return [a = take(alphas, 1)](Value x) { return select(x < a, 0.0, x); };
    if (name == "elu")
      return [a = take(alphas, 1)](Value x) { return select(x < 0.0, apply(Scalar::kExpm1, x) * a, x); };
    if (name == "affine") return [a = take(alphas, 1), b = take(betas, 0)](Value x) { return x * a + b; };
    if (name == "scaledtanh") return [a = take(alphas, 1), b = take(betas, 1)](Value x) { return tanh(x * b) * a; };
    if (name != "hardsigmoid") throw InputError("halfwise does not know the activation '{}'", name);
    return [a = take(alphas, 0.2F), b = take(betas, 0.5F)](Value x) { return clamp(x * a + b, 0.0, 1.0); };
  };
  std::vector<Activation> result;
  std::ranges::transform(names, std::back_inserter(result), activation);
  return result;
}

/// One direction's parameters.
struct Cell {
  const Call& call;
  int64_t hidden;
  Value recurrence;       // [hidden, gates * hidden]
  Value recurrence_bias;  // [gates * hidden]
  Value peepholes;
  const Activation* activations;

  [[nodiscard]] Value gate(Value all, int64_t first, int64_t count = 1) const {
    return slice(all, -1, first * hidden, count * hidden);
  }

  /// The state's contribution to `count` gates.
  [[nodiscard]] Value recur(Value state, int64_t first, int64_t count) const {
    return matmul(state, gate(recurrence, first, count)) + gate(recurrence_bias, first, count);
  }

  [[nodiscard]] Value activate(int which, Value x) const {
    const auto* limit = call.node().find<float>("clip");
    return activations[which](limit != nullptr ? clamp(x, -*limit, *limit) : x);
  }
};

/// From the input's contribution to the gates, and the state, to the next state. State 0 is the output.
using Step = Values (*)(const Cell&, Value, const Values&);

Values rnn_step(const Cell& cell, Value x, const Values& state) {
  return {cell.activate(0, x + cell.recur(state[0], 0, 1))};
}

Values gru_step(const Cell& cell, Value x, const Values& state) {
  const Value h = state[0];
  const bool linear_first = cell.call.flag("linear_before_reset");
  const Value recurred = cell.recur(h, 0, linear_first ? 3 : 2);
  const Value gates = cell.activate(0, cell.gate(x, 0, 2) + cell.gate(recurred, 0, 2));
  const Value update = cell.gate(gates, 0);
  const Value reset = cell.gate(gates, 1);
  const Value remembered = linear_first ? reset * cell.gate(recurred, 2) : cell.recur(reset * h, 2, 1);
  return {(1.0 - update) * cell.activate(1, cell.gate(x, 2) + remembered) + update * h};
}

Values lstm_step(const Cell& cell, Value x, const Values& state) {
  const Value gates = x + cell.recur(state[0], 0, 4);  // input, output, forget, candidate
  const auto gate = [&](int64_t index, Value memory) {
    const Value plain = cell.gate(gates, index);
    return cell.activate(0, cell.peepholes ? plain + cell.gate(cell.peepholes, index) * memory : plain);
  };
  const Value input = gate(0, state[1]);
  const Value forget = cell.call.flag("input_forget") ? 1.0 - input : gate(2, state[1]);
  const Value memory = forget * state[1] + input * cell.activate(1, cell.gate(gates, 3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

/// Runs one direction over `x`, which is [steps, batch, features]. Returns every output, then the final states.
Values unroll(const Cell& cell, Step step, Value x, Values state, bool backward) {
  const Value lengths = cell.call.optional(4);
  Values outputs(x.size(0));
  for (int64_t done = 0; done < x.size(0); ++done) {
    const int64_t time = backward ? x.size(0) - 1 - done : done;
    const Values next = step(cell, squeeze(slice(x, 0, time, 1), 0), state);
    const Value active = lengths ? unsqueeze(lengths, 1) > static_cast<double>(time) : Value();
    for (size_t i = 0; i < state.size(); ++i) state[i] = active ? select(active, next[i], state[i]) : next[i];
    outputs[time] = active ? select(active, next[0], 0.0) : next[0];
  }
  state.insert(state.begin(), stack(outputs, 0));
  return state;
}

Values recurrent(const Call& call, Step step, const std::vector<std::string>& default_activations, size_t states) {
  const bool batch_first = call.flag("layout");
  const auto time_major = [&](Value v) { return batch_first ? move_axis(v, 0, 1) : v; };
  const Value x = time_major(call[0]);
  const std::string direction = call.text("direction", "forward");
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const int64_t hidden = call[2].size(2);
  const int64_t width = call[2].size(1);
  const std::vector<Activation> activations = activations_of(call, default_activations, directions);

  std::vector<Values> results(states + 1);
  for (int64_t d = 0; d < directions; ++d) {
    const auto own = [&](Value all) { return squeeze(slice(all, 0, d, 1), 0); };
    const auto zeros = [&](const Dims& shape) { return filled(call.builder(), 0, DType::kF32, shape); };
    const Value biases = call.optional(3) ? own(call[3]) : zeros({2 * width});
    const Value recurrence = matrix_transpose(own(call[2]));
    const Cell cell{call,
                    hidden,
                    cast(recurrence, compute_type(recurrence.dtype())),
                    slice(biases, 0, width, width),
                    call.optional(7) ? own(call[7]) : Value(),
                    &activations[d * default_activations.size()]};
    Values state;
    for (size_t i = 5; i < 5 + states; ++i)
      state.push_back(call.optional(i) ? own(time_major(call[i])) : zeros({x.size(1), hidden}));
    const Value driven = matmul(x, matrix_transpose(own(call[1]))) + slice(biases, 0, 0, width);
    const Values outputs = unroll(cell, step, driven, state, d == 1 || direction == "reverse");
    for (size_t i = 0; i < outputs.size(); ++i) results[i].push_back(outputs[i]);
  }
  Values outputs = {batch_first ? move_axis(stack(results[0], 1), 2, 0) : stack(results[0], 1)};
  for (size_t i = 1; i < results.size(); ++i) outputs.push_back(time_major(stack(results[i], 0)));
  return outputs;
}

}  // namespace

void add_recurrent(Operators& ops) {
  ops.add("RNN", [](const Call& c) { return recurrent(c, rnn_step, {"Tanh"}, 1); });
  ops.add("GRU", [](const Call& c) { return recurrent(c, gru_step, {"Sigmoid", "Tanh"}, 1); });
  ops.add("LSTM", [](const Call& c) { return recurrent(c, lstm_step, {"Sigmoid", "Tanh", "Tanh"}, 2); });
}

}  // namespace halfwise
