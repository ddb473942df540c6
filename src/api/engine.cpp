#include "halfwise/engine.h"

#include <bit>

#include "api/guarded.h"
#include "runtime/device_runner.h"
#include "runtime/tuning.h"

namespace halfwise {
inline namespace v1 {
namespace {

template <class Pointer>
void check_buffers(const std::vector<Pointer>& buffers, const std::vector<TensorInfo>& tensors,
                   const std::vector<Shape>& shapes) {
  constexpr size_t kAlignment = ExecutionContext::kAlignment;
  if (buffers.size() != tensors.size())
    throw InputError("{} buffers are given for {} tensors; give one for each, in their order", buffers.size(),
                     tensors.size());
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (element_count(shapes[index]) > 0 &&
        (buffers[index] == nullptr || std::bit_cast<uintptr_t>(buffers[index]) % kAlignment != 0))
      throw InputError(
          "the buffer for '{}' is null or not aligned; start it on a multiple of {} bytes, as cudaMalloc does",
          tensors[index].name, kAlignment);
  }
}

}  // namespace

struct Engine::State {
  explicit State(const std::string& path)
      : file(load_engine(path)),
        devices("cuda"),
        runner(file.model, devices, devices.chosen(), file.numerics),
        programs(runner, *devices.gpu()) {
    start_engine(file, runner, *devices.gpu());
    const Graph& graph = file.model.graph;
    const auto describe = [](const std::string& name, DType dtype) {
      return TensorInfo{name, std::string(name_of(dtype)), size_of(dtype), {}, {}, {}};
    };
    for (size_t index = 0; index < graph.inputs.size(); ++index) {
      TensorInfo& input = inputs.emplace_back(describe(graph.inputs[index].name, graph.inputs[index].dtype));
      input.min_shape = file.range.least[index];
      input.opt_shape = file.range.usual[index];
      input.max_shape = file.range.most[index];
    }
    for (const Port& output : graph.outputs) outputs.push_back(describe(output.name, runner.types().at(output.name)));
    program_for(file.range.usual);
  }

  Runner::Compiled program_for(const std::vector<Shape>& shapes) {
    if (shapes.size() != inputs.size())
      throw InputError("{} shapes are given for {} inputs; give one for each, in their order", shapes.size(),
                       inputs.size());
    file.range.check(file.model.graph.inputs, shapes);
    return programs.program_for(shapes);
  }

  EngineFile file;
  Devices devices;
  Runner runner;
  DeviceRunner programs;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

Engine::Engine(const std::string& path) : state_(guarded([&] { return std::make_shared<State>(path); })) {}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->inputs; }

const std::vector<TensorInfo>& Engine::outputs() const { return state_->outputs; }

struct Context::State {
  std::shared_ptr<Engine::State> engine;
  Runner::Compiled program;
  std::unique_ptr<ExecutionContext> context;
};

Context::Context(const Engine& engine)
    : state_(guarded([&shared = engine.state_] {
        return std::make_unique<State>(
            State{shared, shared->program_for(shared->file.range.usual), shared->devices.gpu()->create_context()});
      })) {}

Context::~Context() = default;
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;

void Context::set_input_shapes(const std::vector<Shape>& shapes) {
  if (shapes != state_->program.shapes) state_->program = guarded([&] { return state_->engine->program_for(shapes); });
}

const std::vector<Shape>& Context::output_shapes() const { return state_->program.output_shapes; }

void Context::enqueue(const std::vector<const void*>& inputs, const std::vector<void*>& outputs, CUstream_st* stream) {
  guarded([&] {
    check_buffers(inputs, state_->engine->inputs, state_->program.shapes);
    check_buffers(outputs, state_->engine->outputs, output_shapes());
    state_->context->enqueue(state_->program.executable, inputs, outputs, stream);
  });
}

void Context::synchronize(CUstream_st* stream) {
  guarded([&] { state_->context->synchronize(stream); });
}

}  // namespace v1
}  // namespace halfwise
