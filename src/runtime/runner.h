#pragma once

#include <functional>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "ops/lowering.h"
#include "runtime/devices.h"

namespace halfwise {

/// Runs a typed graph on one back end. It lowers the graph once for each set of input shapes, and again whenever
/// the data takes another path through it.
class Runner {
 public:
  /// Lowers the model, appends whatever else is to be computed, and returns what `run` is to return.
  using Instrument = std::function<std::vector<Value>(Lowering&)>;

  /// Throws InputError if the model has an unknown operator or breaks ONNX's rules on types.
  Runner(Model model, const Devices& devices, Backend& backend, Numerics numerics = {},
         Instrument instrument = &Lowering::lower_model);

  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] const Types& types() const { return types_; }

  /// The outputs, in the model's order. Inputs beyond the model's own are for the instrument.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  /// See Executable.
  std::vector<double> time(std::span<const Tensor> inputs, double seconds);
  std::map<std::string, double> time_products(std::span<const Tensor> inputs);

 private:
  struct Compiled {
    std::vector<Dims> shapes;
    std::unique_ptr<Executable> executable;
    std::vector<Tensor> guards;
  };

  [[nodiscard]] std::vector<Tensor> typed(std::span<const Tensor> inputs) const;
  [[nodiscard]] Compiled compile(std::span<const Tensor> inputs, std::vector<Dims> shapes) const;

  Model model_;
  Types types_;
  const Devices& devices_;
  Backend& backend_;
  Numerics numerics_;
  Instrument instrument_;
  std::list<Compiled> cache_;  // the most recently used first
};

}  // namespace halfwise
