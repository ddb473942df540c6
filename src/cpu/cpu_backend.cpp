#include "cpu/cpu_backend.h"

#include <omp.h>

#include <algorithm>
#include <chrono>

#include "cpu/products.h"
#include "cpu/task.h"
#include "tensor/derived_cache.h"

namespace halfwise {
namespace {

/// What a GPU does when TF32 is allowed: FP32 products round their two factors, and sum in FP32.
Program with_tf32_operands(const Program& program) {
  Program result{.instructions = {}, .outputs = {}, .origins = program.origins};
  std::vector<ValueId> moved;
  for (Instruction instruction : program.instructions) {
    for (ValueId& arg : instruction.args) arg = moved[arg];
    for (size_t factor = 0; factor < 2 && instruction.is_product(); ++factor) {
      ValueId& arg = instruction.args[factor];
      if (result[arg].dtype != DType::kF32) continue;
      result.instructions.push_back(
          {prim::Elementwise{Scalar::kRoundTf32}, {arg}, DType::kF32, result[arg].shape, instruction.origin});
      arg = result.size() - 1;
    }
    moved.push_back(result.size());
    result.instructions.push_back(std::move(instruction));
  }
  for (const ValueId output : program.outputs) result.outputs.push_back(moved[output]);
  return result;
}

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] std::string_view kind() const override { return "cpu"; }
  [[nodiscard]] std::string name() const override { return "the CPU"; }
  std::unique_ptr<Executable> compile(const Program& program, Numerics numerics) override;

  cpu::Products& products() { return products_; }

  /// A constant in the type that it is stored as.
  Tensor stored(const Buffer& buffer) {
    if (buffer.constant.dtype() == buffer.dtype) return buffer.constant;
    return widened_.get(buffer.constant, "", [&] { return buffer.constant.converted(buffer.dtype); });
  }

  std::byte* arena(size_t bytes) { return arena_.get(bytes); }

 private:
  cpu::Products products_;
  DerivedCache<Tensor> widened_;
  Scratch arena_;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(CpuBackend& backend, Schedule schedule)
      : backend_(backend), schedule_(std::move(schedule)), constants_(schedule_.buffers.size()) {
    for (const Step& step : schedule_.steps)
      std::visit([&](const auto& kernel) { prepare(kernel, step); }, step.kernel);
    for (const Endpoint& output : schedule_.outputs) require(output.view);
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs) override {
    arena_ = backend_.arena(schedule_.arena_bytes);
    for (const auto& [view, dtype, index] : schedule_.inputs) {
      convert_elements(inputs[index].bytes(), dtype, address(view), view.dtype, view.size());
    }
    std::vector<const std::byte*> operands;
    for (size_t index = 0; index < tasks_.size(); ++index) {
      const Step& step = schedule_.steps[index];
      operands.clear();
      for (const View& input : step.inputs) operands.push_back(address(input));
      if (!tasks_[index](operands, address(step.output))) throw IndexError(schedule_.origins[step.origin]);
    }
    std::vector<Tensor> outputs;
    for (const auto& [view, dtype, index] : schedule_.outputs) {
      convert_elements(address(view), view.dtype, outputs.emplace_back(dtype, view.shape).bytes(), dtype, view.size());
    }
    return outputs;
  }

  std::vector<double> time(std::span<const Tensor> inputs, double seconds, bool /*transfers*/) override {
    return repeat_for(seconds, [&] {
      const auto start = std::chrono::steady_clock::now();
      run(inputs);
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    });
  }

 private:
  template <class K>
  void prepare(const K& kernel, const Step& step) {
    bool has_own_weights = false;
    if constexpr (std::is_same_v<K, kernel::MatMul> || std::is_same_v<K, kernel::Conv>) {
      cpu::Products::Prepared prepared =
          backend_.products().prepare(kernel, step, schedule_.buffers[step.inputs[1].buffer]);
      tasks_.push_back(std::move(prepared.task));
      has_own_weights = prepared.has_own_weights;
    } else {
      tasks_.push_back(cpu::make_task(kernel, step));
    }
    for (size_t index = 0; index < step.inputs.size(); ++index) {
      if (index != 1 || !has_own_weights) require(step.inputs[index]);
    }
  }

  void require(const View& view) {
    const Buffer& buffer = schedule_.buffers[view.buffer];
    if (buffer.is_constant()) constants_[view.buffer] = backend_.stored(buffer);
  }

  [[nodiscard]] std::byte* address(const View& view) const {
    const Buffer& buffer = schedule_.buffers[view.buffer];
    std::byte* base = buffer.is_constant() ? constants_[view.buffer].bytes() : arena_ + buffer.offset;
    return base == nullptr ? nullptr : base + view.offset * size_of(view.dtype);
  }

  CpuBackend& backend_;
  Schedule schedule_;
  std::vector<Tensor> constants_;  // by buffer
  std::vector<cpu::Task> tasks_;   // by step
  std::byte* arena_ = nullptr;
};

std::unique_ptr<Executable> CpuBackend::compile(const Program& program, Numerics numerics) {
  // Lowering compiles many tiny programs for its shapes, and those are not worth a walk over the caches.
  if (std::ranges::any_of(program.instructions, &Instruction::is_product)) {
    products_.sweep();
    widened_.sweep();
  }
  const Target target{.stores_halves = false, .weights_channels_last = false};
  return std::make_unique<CpuExecutable>(
      *this, numerics.tf32 ? make_schedule(with_tf32_operands(program), target) : make_schedule(program, target));
}

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  if (threads > 0) omp_set_num_threads(threads);
  return std::make_unique<CpuBackend>();
}

}  // namespace halfwise
