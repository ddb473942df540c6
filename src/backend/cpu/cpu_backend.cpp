#include "backend/cpu/cpu_backend.h"

#include <hwy/targets.h>
#include <omp.h>

#include <algorithm>
#include <chrono>
#include <unordered_set>

#include "backend/cpu/gemm_microkernel.h"
#include "backend/cpu/gemm_task.h"
#include "backend/cpu/transposed_convolution.h"
#include "base/limits.h"
#include "base/lists.h"
#include "program/tf32.h"
#include "schedule/recomputation.h"
#include "tensor/derived_cache.h"

namespace halfwise {
namespace {

/// What a GPU does when TF32 is allowed: FP32 products round their two factors, and sum in FP32.
Program with_tf32_operands(const Program& program, Numerics numerics) {
  return rebuilt(program, [&](ValueId, Instruction instruction, Program& result) {
    const bool rounds =
        instruction.is_matmul_or_conv() && takes_tf32(instruction, result[instruction.args[1]].shape, numerics);
    for (size_t factor = 0; factor < 2 && rounds; ++factor) {
      ValueId& arg = instruction.args[factor];
      if (result[arg].dtype == DType::kF32)
        arg = result.add(
            {prim::Elementwise{Scalar::kRoundTf32}, {arg}, DType::kF32, result[arg].shape, instruction.origin});
    }
    return result.add(std::move(instruction));
  });
}

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] std::string_view kind() const override { return "cpu"; }
  [[nodiscard]] std::string name() const override { return "the CPU"; }
  std::unique_ptr<Executable> compile(const Program& program, Numerics numerics) override;

  /// The constant weights of a GEMM, which are `view` of `constant`.
  Tensor packed(const Tensor& constant, const View& view, const cpu::GemmShape& shape) {
    const std::string recipe =
        fmt::format("{}{}{} {} {} {} {}", view.offset, to_string(view.shape), to_string(view.strides), shape.batch,
                    shape.columns, shape.weights_column, cpu::find_panel_kernels().width);
    return derived_.get(constant, recipe, [&] {
      return cpu::pack_weights(shape, constant.bytes() + view.offset * size_of(constant.dtype()), constant.dtype());
    });
  }

  /// A constant in the type that it is stored as.
  Tensor stored(const Buffer& buffer) {
    if (buffer.constant.dtype() == buffer.dtype) return buffer.constant;
    return derived_.get(buffer.constant, "", [&] { return buffer.constant.converted(buffer.dtype); });
  }

  std::byte* arena(size_t bytes) { return arena_.get(bytes); }
  /// It leaves some memory for the results of a run, and for what the caller comes to hold before a later one.
  [[nodiscard]] size_t room_for_arena() const { return (free_memory() + arena_.size()) / 4 * 3; }
  /// The arena is kept for the next run, unless memory is short.
  void end_run() {
    if (arena_.size() > memory_limit() / 8) arena_ = {};
  }

 private:
  /// What nothing runs on may serve the program after the next, but is not worth a second model's memory.
  void make_room_for(const Program& program) {
    constexpr size_t kMostIdle = size_t{64} << 20;
    std::unordered_set<const std::byte*> needed;
    for (const Instruction& instruction : program.instructions) {
      if (const auto* constant = instruction.as<prim::Constant>()) needed.insert(constant->tensor.bytes());
    }
    size_t idle = 0;
    derived_.sweep();
    derived_.forget_if([&](const std::byte* source, const Tensor& derived) {
      if (needed.contains(source) || derived.storage().use_count() > 1) return false;
      idle += derived.byte_size();
      return idle > kMostIdle;
    });
  }

  DerivedCache<Tensor> derived_;
  Scratch arena_;
};

/// Weights beyond this are packed anew on each run, so that memory holds no second copy of them.
int64_t most_packed_elements() {
  constexpr size_t kMostBytes = size_t{384} << 20;
  return static_cast<int64_t>(std::min(kMostBytes, memory_limit() / 8) / sizeof(float));
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(CpuBackend& backend, Schedule schedule) : backend_(backend), schedule_(std::move(schedule)) {
    cpu::split_transposed_convolutions(schedule_);
    constants_.resize(schedule_.buffers.size());
    reads_.resize(schedule_.buffers.size());
    std::vector<Step> steps = std::move(schedule_.steps);
    for (const Step& step : steps) {
      for (const View& input : step.inputs) ++reads_[input.buffer];
      if (cpu::is_gemm(step) && buffer_of(step.inputs[1]).is_constant()) weights_ += step.inputs[1].size();
    }
    for (const Endpoint& output : schedule_.outputs) ++reads_[require(output.view).buffer];
    stages_.reserve(steps.size());
    for (size_t index = 0; index < steps.size(); ++index) {
      if (!cpu::is_gemm(steps[index])) {
        add_step(std::move(steps[index]));
      } else if (add_gemm(std::move(steps[index]), index + 1 < steps.size() ? &steps[index + 1] : nullptr)) {
        ++index;
      }
    }
    plan_memory();
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs) override {
    start(inputs);
    for (const Stage& stage : stages_) run_stage(stage);
    std::vector<Tensor> outputs;
    for (const auto& [view, dtype, index] : schedule_.outputs) {
      convert_elements(address(view), view.dtype, outputs.emplace_back(dtype, view.shape).bytes(), dtype, view.size());
    }
    backend_.end_run();
    return outputs;
  }

  std::vector<double> time(std::span<const Tensor> inputs, double seconds, bool /*transfers*/) override {
    return repeat_for(seconds, [&] { return seconds_of([&] { run(inputs); }); });
  }

  /// Each kernel is timed within whole runs, since what it finds in the caches decides much of its time.
  std::vector<KernelTime> profile(std::span<const Tensor> inputs, bool /*only_matmuls*/) override {
    std::vector<std::vector<double>> times(stages_.size());
    repeat_for(1, [&] {
      start(inputs);
      double total = 0;
      for (size_t index = 0; index < stages_.size(); ++index)
        total += times[index].emplace_back(seconds_of([&] { run_stage(stages_[index]); }));
      return total;
    });
    std::vector<KernelTime> kernels;
    for (size_t index = 0; index < stages_.size(); ++index) {
      const Stage& stage = stages_[index];
      std::ranges::sort(times[index]);
      kernels.push_back({fmt::format("{} {}", stage.kind, to_string(stage.output.shape)),
                         std::string(name_of(stage.output.dtype)),
                         {},
                         times[index][times[index].size() / 2],
                         stage.multiply_adds});
      for (const int origin : stage.origins) kernels.back().nodes.push_back(schedule_.origins[origin]);
    }
    return kernels;
  }

 private:
  /// A step, or a GEMM and the step after it.
  struct Stage {
    cpu::Task task;
    std::vector<View> inputs;  // one that the task does not read has no buffer
    View output;
    std::string_view kind;
    std::vector<int> origins;
    int64_t multiply_adds = 0;
    bool is_repeatable = true;

    void take_origins(const std::vector<Expression>& exprs) {
      for (const Expression& expr : exprs) {
        if (expr.kind == Expression::Kind::kApply) append_new(origins, expr.origin);
      }
    }
  };

  static Stage stage_of(const Step& step) {
    constexpr std::array kKinds = {"map", "gather", "scatter", "scan", "sort", "matmul", "convolution", "host"};
    static_assert(kKinds.size() == std::variant_size_v<Kernel>);
    return {{}, step.inputs, step.output, kKinds[step.kernel.index()], {step.origin}, multiply_adds(step)};
  }

  /// For a task that widens what it reads of a constant, so that no FP32 copy is made.
  void read_in_own_type(View& view) {
    const Buffer buffer = buffer_of(view);
    if (!buffer.is_constant()) return;
    view.buffer = static_cast<int>(schedule_.buffers.size());
    view.dtype = buffer.constant.dtype();
    schedule_.buffers.push_back({view.dtype, buffer.elements, buffer.constant});
    constants_.emplace_back();
  }

  void add_step(Step step) {
    if (std::holds_alternative<kernel::Gather>(step.kernel)) read_in_own_type(step.inputs[0]);
    Stage stage = stage_of(step);
    stage.is_repeatable = !std::holds_alternative<kernel::Host>(step.kernel);  // it may draw random numbers
    std::visit(
        [&](const auto& kernel) {
          if constexpr (requires { cpu::make_task(kernel, step); }) stage.task = cpu::make_task(kernel, step);
        },
        step.kernel);
    if (const auto* map = std::get_if<kernel::Map>(&step.kernel)) {
      stage.take_origins(map->exprs);
      if (map->reduce) stage.kind = "reduce";
    }
    for (const View& input : stage.inputs) require(input);
    stages_.push_back(std::move(stage));
  }

  /// Returns whether it took in `next` as well.
  bool add_gemm(Step step, const Step* next) {
    cpu::GemmShape shape = cpu::gemm_shape(step);
    const int own = step.output.buffer;
    const bool only_reader = next != nullptr && std::ranges::count(next->inputs, own, &View::buffer) == reads_[own];
    const std::optional<cpu::Epilogue> fused = only_reader ? cpu::fused_epilogue(step, shape, *next) : std::nullopt;
    const cpu::Epilogue epilogue = fused ? *fused : cpu::plain_epilogue(step, shape);

    Stage stage = stage_of(step);
    stage.output = epilogue.output;
    stage.take_origins(epilogue.exprs);
    for (const View& load : epilogue.loads) stage.inputs.push_back(load.buffer == own ? View() : load);
    Tensor packed;
    if (const Buffer weights = buffer_of(step.inputs[1]); weights.is_constant() && weights_ <= most_packed_elements()) {
      packed = backend_.packed(weights.constant, step.inputs[1], shape);
      stage.inputs[1] = {};
    } else {
      read_in_own_type(step.inputs[1]);
      stage.inputs[1] = step.inputs[1];
    }
    for (const View& input : stage.inputs) require(input);
    stage.task = cpu::make_gemm_task(step, std::move(shape), epilogue, std::move(packed));
    stages_.push_back(std::move(stage));
    return fused.has_value();
  }

  void plan_memory() {
    std::vector<StepRun> runs;
    runs.reserve(stages_.size());
    for (const Stage& stage : stages_) {
      runs.push_back({runs.size(), {stage.output.buffer}, stage.is_repeatable});
      for (const View& input : stage.inputs) {
        if (input.buffer >= 0) runs.back().buffers.push_back(input.buffer);
      }
    }
    runs = plan_arena_within(backend_.room_for_arena(), schedule_, std::move(runs));
    if (runs.size() == stages_.size()) return;
    const std::vector<Stage> originals = std::exchange(stages_, {});
    for (const StepRun& run : runs) {
      Stage& stage = stages_.emplace_back(originals[run.step]);
      auto buffer = run.buffers.begin();
      stage.output.buffer = *buffer++;
      for (View& input : stage.inputs) input.buffer = input.buffer >= 0 ? *buffer++ : input.buffer;
    }
  }

  [[nodiscard]] const Buffer& buffer_of(const View& view) const { return schedule_.buffers[view.buffer]; }

  const View& require(const View& view) {
    if (view.buffer >= 0 && buffer_of(view).is_constant()) constants_[view.buffer] = backend_.stored(buffer_of(view));
    return view;
  }

  void start(std::span<const Tensor> inputs) {
    arena_ = backend_.arena(schedule_.arena_bytes);
    for (const auto& [view, dtype, index] : schedule_.inputs) {
      convert_elements(inputs[index].bytes(), dtype, address(view), view.dtype, view.size());
    }
  }

  void run_stage(const Stage& stage) {
    operands_.clear();
    for (const View& input : stage.inputs) operands_.push_back(input.buffer >= 0 ? address(input) : nullptr);
    if (!stage.task(operands_, address(stage.output))) throw IndexError(schedule_.origins[stage.origins[0]]);
  }

  [[nodiscard]] std::byte* address(const View& view) const {
    const Buffer& buffer = schedule_.buffers[view.buffer];
    std::byte* base = buffer.is_constant() ? constants_[view.buffer].bytes() : arena_ + buffer.offset;
    return base == nullptr ? nullptr : base + view.offset * size_of(view.dtype);
  }

  CpuBackend& backend_;
  Schedule schedule_;
  std::vector<Tensor> constants_;  // by buffer
  std::vector<int> reads_;         // by buffer
  int64_t weights_ = 0;            // the constant elements that GEMMs read
  std::vector<Stage> stages_;
  std::vector<const std::byte*> operands_;
  std::byte* arena_ = nullptr;
};

std::unique_ptr<Executable> CpuBackend::compile(const Program& program, Numerics numerics) {
  // Lowering compiles many tiny programs for its shapes, and those are not worth a walk over the caches.
  if (std::ranges::any_of(program.instructions, &Instruction::is_matmul_or_conv)) make_room_for(program);
  const KernelTarget target{.stores_halves = false, .weights_channels_last = false};
  return std::make_unique<CpuExecutable>(*this, numerics.tf32
                                                    ? make_schedule(with_tf32_operands(program, numerics), target)
                                                    : make_schedule(program, target));
}

}  // namespace

std::string cpu_instruction_set() { return hwy::TargetName(hwy::SupportedAndGeneratedTargets().front()); }

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  if (threads > 0) omp_set_num_threads(threads);
  return std::make_unique<CpuBackend>();
}

}  // namespace halfwise
