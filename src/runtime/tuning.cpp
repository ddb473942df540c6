#include "runtime/tuning.h"

#include <random>

namespace halfwise {

std::string_view release() { return HALFWISE_VERSION; }

std::vector<Tensor> stand_ins(const std::vector<Port>& inputs, const std::vector<Dims>& shapes) {
  constexpr int64_t kDistinct = 65521;
  std::minstd_rand random(1);  // NOLINT(cert-msc51-cpp): times must be repeatable
  std::vector<Tensor> tensors;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const DType dtype = inputs[index].dtype;
    std::vector<float> values(kDistinct, dtype == DType::kBool ? 1 : 0);
    if (is_float(dtype))
      std::ranges::generate(values, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
    tensors.push_back(Tensor::of_floats(values, {kDistinct})
                          .converted(dtype)
                          .tiled({element_count(shapes[index])})
                          .reshaped(shapes[index]));
  }
  return tensors;
}

void tune(Runner& runner, GpuBackend& gpu, const ShapeRange& range, std::span<const Tensor> sample) {
  const bool varies = range.least != range.most;
  for (const std::vector<Dims>* shapes : {&range.usual, &range.least, &range.most}) {
    if (shapes != &range.usual && *shapes == range.usual) continue;
    std::vector<Tensor> inputs =
        sample.empty() ? stand_ins(runner.model().graph.inputs, *shapes) : std::vector<Tensor>();
    for (size_t index = 0; index < sample.size(); ++index) inputs.push_back(sample[index].tiled((*shapes)[index]));
    gpu.set_tactic_policy({.autotune = shapes == &range.usual, .compile_generic = varies});
    runner.prepare(inputs);
  }
  gpu.set_tactic_policy({.prefer_compiled = true});
}

bool adopt_tuning(EngineFile& engine, GpuBackend& gpu) {
  if (engine.tuning.gpu != gpu.name() || engine.release != release()) return false;
  gpu.adopt(std::move(engine.tuning));
  gpu.set_tactic_policy({.prefer_compiled = true});
  return true;
}

bool start_engine(EngineFile& engine, Runner& runner, GpuBackend& gpu) {
  if (adopt_tuning(engine, gpu)) return false;
  try {
    tune(runner, gpu, engine.range);
  } catch (const InputError&) {
    gpu.set_tactic_policy({.autotune = true});  // the model's path depends on real inputs, so it is tuned as they come
  }
  return true;
}

}  // namespace halfwise
