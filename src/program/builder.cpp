#include "program/builder.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "base/lists.h"
#include "base/text.h"
#include "program/measurement_order.h"

namespace halfwise {
namespace {

bool may_copy(const Instruction& instruction) {
  return !instruction.is_view() || instruction.as<prim::Reshape>() != nullptr;
}

}  // namespace

int64_t normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) throw InputError("axis {} is out of range for {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

int64_t Value::size(int64_t axis) const { return shape()[normalize_axis(axis, rank())]; }

Builder::Builder(std::span<const Tensor> inputs, Evaluator host, Evaluator device)
    : host_(std::move(host)), device_(std::move(device)) {
  for (const Tensor& input : inputs) add_input(input);
}

Value Builder::add_input(const Tensor& example) {
  inputs_.push_back(emit(prim::Input{static_cast<int>(inputs_.size())}, {}, example.dtype(), example.shape()));
  examples_.push_back(example);
  return inputs_.back();
}

Value Builder::constant(Tensor tensor) {
  const DType dtype = tensor.dtype();
  Dims shape = tensor.shape();
  return emit(prim::Constant{std::move(tensor)}, {}, dtype, std::move(shape));
}

Value Builder::emit(Primitive primitive, const std::vector<Value>& args, DType dtype, Dims shape) {
  Instruction instruction{std::move(primitive), {}, dtype, std::move(shape), static_cast<int>(origins_.size()) - 1};
  if (size() == kMostInstructions)
    throw InputError("with its loops unrolled, the model has over {} steps; give shorter inputs",
                     grouped(kMostInstructions));
  constexpr size_t kInstructionBytes = 512;  // with its lists, and what later stages keep of it
  require_memory(size(), kInstructionBytes, "the unrolled model");
  bool is_static = true;
  if (element_count(instruction.shape) == 0) {
    instruction.primitive = prim::Constant{Tensor(dtype, instruction.shape)};  // so no kernel meets an empty result
  } else {
    is_static = instruction.as<prim::Input>() == nullptr;
    for (const Value& arg : args) {
      instruction.args.push_back(arg.id());
      is_static = is_static && static_[arg.id()];
    }
  }
  if (!is_static && instruction.as<prim::Host>() != nullptr) append_new(deciders_, origins_.back());
  constexpr int64_t kHuge = 1 << 22;
  const bool is_huge = !instruction.args.empty() && may_copy(instruction) && element_count(instruction.shape) >= kHuge;
  packed_.push_back((keeps_packed_ && is_huge) ||
                    std::ranges::any_of(instruction.args, [this](ValueId arg) { return packed_[arg]; }));
  instructions_.push_back(std::move(instruction));
  static_.push_back(is_static);
  return {this, size() - 1};
}

Value Builder::packed(Value value) {
  constexpr int64_t kLarge = 1 << 13;
  if (keeps_packed_ && value.size() >= kLarge) packed_[value.id()] = true;
  return value;
}

void Builder::note_codes(Value weights, BlockCodes codes, int64_t depth_axis) {
  if (codes.suits_kernels())
    noted_codes_[weights.id()] = {{std::make_shared<const BlockCodes>(std::move(codes))}, depth_axis};
}

Value Builder::coded(Value weights) {
  int64_t depth_axis = 0;
  for (ValueId id = weights.id();; id = instructions_[id].args[0]) {
    if (const auto found = noted_codes_.find(id); found != noted_codes_.end()) {
      if (found->second.second != depth_axis) return {};
      const Value matrix = emit(found->second.first, {}, DType::kF16, {weights.size(1), weights.size(0)});
      packed_[matrix.id()] = true;
      return emit(prim::Transpose{{1, 0}}, {matrix}, DType::kF16, weights.shape());
    }
    const Instruction& step = instructions_[id];
    if (const auto* transpose = step.as<prim::Transpose>()) {
      depth_axis = transpose->order[depth_axis];
    } else if (!step.is_cast() || step.dtype != DType::kF16) {
      return {};
    }
  }
}

Value Builder::emit_on_host(Primitive primitive, const std::vector<Value>& args, Dims shape) {
  Program program;
  for (const Value& arg : args)
    program.instructions.push_back({prim::Input{program.size()}, {}, DType::kF32, arg.shape()});
  std::vector<ValueId> operands(args.size());
  std::iota(operands.begin(), operands.end(), 0);
  program.outputs = {program.size()};
  program.instructions.push_back({std::move(primitive), std::move(operands), DType::kF32, shape});
  return on_host([host = host_, program](std::span<const Tensor> inputs) { return host(program, inputs)[0]; }, args,
                 DType::kF32, std::move(shape));
}

bool Builder::is_parameter(Value value) const {
  for (ValueId id = value.id();; id = instructions_[id].args[0]) {
    if (std::ranges::count(parameters_, id, &Value::id) > 0) return true;
    if (instructions_[id].is_view()) continue;
    // A reshaped constant is another constant, with the same storage.
    const auto* constant = instructions_[id].as<prim::Constant>();
    return constant != nullptr && std::ranges::any_of(parameters_, [&](Value parameter) {
             const auto* own = parameter ? parameter.instruction().as<prim::Constant>() : nullptr;
             return own != nullptr && own->tensor.bytes() == constant->tensor.bytes();
           });
  }
}

void Builder::set_origin(std::string label) { origins_.push_back(std::move(label)); }

int64_t Builder::multiply_adds(ValueId begin, ValueId end) const {
  int64_t count = 0;
  for (ValueId id = begin; id < end; ++id) {
    const Instruction& gemm = instructions_[id];
    if (!gemm.is_matmul_or_conv()) continue;
    const Dims& data = instructions_[gemm.args[0]].shape;
    const Dims& weights = instructions_[gemm.args[1]].shape;
    const Dims& results = gemm.as<prim::ConvTranspose>() != nullptr ? data : gemm.shape;
    const bool matrices = gemm.as<prim::MatMul>() != nullptr;
    count += element_count(results) * (matrices ? data.back() : element_count(weights, 1, rank_of(weights)));
  }
  return count;
}

Program Builder::extract(const std::vector<ValueId>& roots, const std::unordered_map<ValueId, Tensor>& given) const {
  // Largest first, so that the copies of a value leave the heap together.
  std::priority_queue<ValueId> wanted(roots.begin(), roots.end());
  std::vector<ValueId> needed;
  while (!wanted.empty()) {
    const ValueId id = wanted.top();
    wanted.pop();
    if (!needed.empty() && needed.back() == id) continue;
    needed.push_back(id);
    if (given.contains(id)) continue;
    for (const ValueId arg : instructions_[id].args) wanted.push(arg);
  }
  std::ranges::reverse(needed);
  const auto renumbered = [&](ValueId id) {
    return static_cast<ValueId>(std::ranges::lower_bound(needed, id) - needed.begin());
  };

  Program program;
  program.instructions.reserve(needed.size());
  int last_origin = 0;
  for (const ValueId id : needed) {
    Instruction& copy = program.instructions.emplace_back(instructions_[id]);
    if (const auto found = given.find(id); found != given.end()) {
      copy.primitive = prim::Constant{found->second};
      copy.args.clear();
    }
    for (ValueId& arg : copy.args) arg = renumbered(arg);
    if (copy.origin != last_origin) program.origins.push_back(origins_[copy.origin]);
    last_origin = std::exchange(copy.origin, static_cast<int>(program.origins.size()) - 1);
  }
  for (const ValueId root : roots) program.outputs.push_back(renumbered(root));
  return program;
}

void Builder::fold(const std::vector<ValueId>& values, bool skips_roundings) {
  if (values.empty()) return;
  Program program = extract(values, {});
  for (Instruction& step : program.instructions) {
    if (!skips_roundings || !step.is_cast() || !is_half(step.dtype)) continue;
    const Instruction& result = program[step.args[0]];
    const bool ends_node = result.origin == step.origin && result.dtype == DType::kF32 && !result.args.empty();
    if (ends_node) step.primitive = prim::Reshape{};  // the host holds 16-bit values as FP32
  }
  const std::vector<Tensor> results = host_(program, {});
  for (size_t index = 0; index < values.size(); ++index) {
    instructions_[values[index]].primitive = prim::Constant{results[index]};
    instructions_[values[index]].args.clear();
  }
}

Tensor Builder::known(Value value) {
  Tensor result = example(value);
  if (is_static(value)) return result;
  append_new(deciders_, origins_.back());
  append_new(guards_, value.id());
  return result;
}

void Builder::assume(Value value, Tensor expected) { assumptions_.emplace_back(value.id(), std::move(expected)); }

Tensor Builder::example(Value value) {
  const ValueId id = value.id();
  if (static_[id]) {
    if (instructions_[id].as<prim::Constant>() == nullptr) fold({id});
    return instructions_[id].as<prim::Constant>()->tensor;
  }
  if (!has_data_) {
    throw InputError(
        "its shapes or its path depend on the data, so the model cannot run on the GPU alone; cut the model before "
        "this node, or use `halfwise run`");
  }

  if (!computed_.contains(id)) {
    Tensor result = device_(extract({id}, computed_), examples_)[0];
    computed_.emplace(id, std::move(result));
  }
  return computed_.at(id);
}

Trace Builder::finish(const std::vector<Value>& outputs) {
  std::vector<ValueId> roots;
  roots.reserve(outputs.size() + guards_.size());
  for (const Value& output : outputs) roots.push_back(output.id());
  roots.insert(roots.end(), guards_.begin(), guards_.end());
  for (const auto& [id, expected] : assumptions_) roots.push_back(id);

  std::vector<bool> needed(size(), false);
  for (const ValueId root : roots) needed[root] = true;
  std::vector<ValueId> to_fold;
  for (ValueId id = size() - 1; id >= 0; --id) {
    const Instruction& instruction = instructions_[id];
    if (!needed[id] || instruction.as<prim::Constant>() != nullptr) continue;
    // A view of a weight stays a view, so that the weight stays shared.
    if (static_[id] && !packed_[id] && may_copy(instruction)) {
      to_fold.push_back(id);
    } else {
      for (const ValueId arg : instruction.args) needed[arg] = true;
    }
  }
  fold(to_fold, skips_roundings_);

  const auto in_model = std::count(needed.begin(), needed.begin() + std::min(model_end_, size()), true);
  Trace trace{with_measurements_interleaved(extract(roots, {}), static_cast<ValueId>(in_model)),
              {},
              assumptions_.size(),
              deciders_};
  for (const ValueId guard : guards_) trace.guards.push_back(computed_.at(guard));
  for (const auto& [id, expected] : assumptions_) trace.guards.push_back(expected);
  return trace;
}

Value on_host(std::function<Tensor(std::span<const Tensor>)> function, const std::vector<Value>& args, DType dtype,
              Dims shape) {
  return args[0].builder().emit(prim::Host{std::make_shared<const decltype(function)>(std::move(function))}, args,
                                dtype, std::move(shape));
}

}  // namespace halfwise
