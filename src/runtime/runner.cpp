#include "runtime/runner.h"

#include <algorithm>
#include <optional>

namespace halfwise {
namespace {

constexpr size_t kMostCachedShapes = 32;

/// Runs a program that was lowered for other data. Nothing if that data took another path.
std::optional<std::vector<Tensor>> speculate(Executable& executable, const std::vector<Tensor>& guards,
                                             std::span<const Tensor> inputs) {
  std::vector<Tensor> results;
  try {
    results = executable.run(inputs);
  } catch (const IndexError&) {
    if (guards.empty()) throw;
    return std::nullopt;  // the wrong path may be to blame
  }
  const auto first_guard = results.end() - std::ssize(guards);
  if (!std::equal(guards.begin(), guards.end(), first_guard, std::mem_fn(&Tensor::identical))) return std::nullopt;
  results.erase(first_guard, results.end());
  return results;
}

}  // namespace

Runner::Runner(Model model, const Devices& devices, Backend& backend, Numerics numerics, Instrument instrument)
    : model_(std::move(model)),
      devices_(devices),
      backend_(backend),
      numerics_(numerics),
      instrument_(std::move(instrument)) {
  check_operators(model_);
  types_ = infer_types(model_);
}

Runner::Compiled Runner::compile(std::span<const Tensor> inputs, std::vector<Dims> shapes) const {
  const std::unique_ptr<Builder> builder = devices_.builder(inputs, backend_, numerics_);
  Lowering lowering(model_, types_, *builder, numerics_);
  Trace trace = builder->finish(instrument_(lowering));
  return {std::move(shapes), backend_.compile(trace.program, numerics_), std::move(trace.guards)};
}

std::vector<Tensor> Runner::typed(std::span<const Tensor> inputs) const {
  std::vector<Tensor> result(inputs.begin(), inputs.end());
  for (size_t index = 0; index < model_.graph.inputs.size(); ++index)
    result[index] = result[index].converted(model_.graph.inputs[index].dtype);
  return result;
}

std::vector<double> Runner::time(std::span<const Tensor> inputs, double seconds) {
  run(inputs);
  return cache_.front().executable->time(typed(inputs), seconds);
}

std::map<std::string, double> Runner::time_products(std::span<const Tensor> inputs) {
  run(inputs);
  return cache_.front().executable->time_products(typed(inputs));
}

std::vector<Tensor> Runner::run(std::span<const Tensor> inputs) {
  const std::vector<Tensor> typed = this->typed(inputs);
  std::vector<Dims> shapes;
  shapes.reserve(typed.size());
  for (const Tensor& input : typed) shapes.push_back(input.shape());
  if (const auto cached = std::ranges::find(cache_, shapes, &Compiled::shapes); cached != cache_.end()) {
    cache_.splice(cache_.begin(), cache_, cached);
    if (auto results = speculate(*cached->executable, cached->guards, typed)) return std::move(*results);
    cache_.pop_front();
  }
  cache_.push_front(compile(typed, std::move(shapes)));
  if (cache_.size() > kMostCachedShapes) cache_.pop_back();
  std::vector<Tensor> results = cache_.front().executable->run(typed);
  results.resize(results.size() - cache_.front().guards.size());
  return results;
}

}  // namespace halfwise
