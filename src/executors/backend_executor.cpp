#include "executors/backend_executor.h"

#include "ops/load_time_fusions.h"

namespace halfwise {
namespace {

class BackendModel final : public LoadedModel {
 public:
  BackendModel(Model model, const Devices& devices, Backend& backend, Numerics numerics)
      : runner_(std::move(model), devices, backend, numerics, [this](Lowering& lowering) {
          std::vector<Value> outputs = lowering.lower_model();
          shares_.add(lowering);
          return outputs;
        }) {}

  std::vector<Tensor> run(const Sample& sample) override { return run_sample(runner_, sample); }

  double time(const Sample& sample) override {
    constexpr double kSeconds = 0.1;
    const std::vector<double> times = runner_.time(sample.inputs, kSeconds);
    return times[times.size() / 10];  // the slower runs may have shared the device
  }

  [[nodiscard]] PrecisionShares shares() const override { return shares_; }

 private:
  PrecisionShares shares_;
  Runner runner_;
};

}  // namespace

ExecutorInfo BackendExecutor::info() const { return {std::string(backend_.kind()), backend_.name(), numerics_}; }

std::unique_ptr<LoadedModel> BackendExecutor::load(Model model) const {
  return std::make_unique<BackendModel>(as_loaded(std::move(model), numerics_.styles), devices_, backend_, numerics_);
}

std::vector<Tensor> run_sample(Runner& runner, const Sample& sample) {
  try {
    return runner.run(sample.inputs);
  } catch (const InputError& error) {
    const bool is_too_large = std::string_view(error.what()).find("out of memory") != std::string_view::npos;
    std::string size;
    if (is_too_large && !sample.inputs.empty())
      size = ", of shape " + to_string(std::ranges::max(sample.inputs, {}, &Tensor::size).shape());
    throw InputError("the model cannot run on the sample '{}'{}: {}", sample.name, size, error.what());
  }
}

}  // namespace halfwise
