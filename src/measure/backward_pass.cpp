#include "measure/backward_pass.h"

#include "program/arithmetic.h"
#include "program/derivative.h"

namespace halfwise {

Value effect_of(Value error, Value adjoint, const Dims& coherent) {
  const Value terms = mul_or_zero(adjoint, error);
  return coherent.empty() ? terms : sum(terms, coherent);
}

BackwardRunner::BackwardRunner(const Session& session, Model model, size_t passes,
                               std::function<void(BackwardPass&)> ask)
    : session_(session),
      passes_(passes),
      runner_(std::move(model), session.devices(),
              [this, ask = std::move(ask)](Lowering& lowering, Readback& readback) {
                Builder& builder = lowering.builder();
                lowering.separate_reads();
                const std::vector<Value> outputs = lowering.lower_model();
                const ValueId forward_end = builder.size();
                BackwardPass pass(lowering, readback);
                ask(pass);

                // After the model's own inputs come the probes of each output.
                auto probes = builder.inputs().begin() + std::ssize(lowering.model().graph.inputs);
                std::vector<Seed> seeds;
                for (const Value& output : outputs) {
                  seeds.push_back({output, {probes, probes + static_cast<ptrdiff_t>(passes_)}});
                  probes += static_cast<ptrdiff_t>(passes_);
                }
                pull_back(builder, forward_end, seeds, [&](Value value, const Adjoints& adjoints) {
                  for (const auto& use : pass.uses_[value.id()]) use(adjoints);
                });
                return std::vector<Value>();
              }) {}

void BackwardRunner::run(const OutputImportance& weights, size_t runs) {
  const std::vector<Sample>& samples = session_.samples();
  runner_.reset();
  for (size_t index = 0; index < samples.size(); ++index) {
    const int count = weights.runs_of(index, runs);
    for (int run = 0; run < count; ++run) {
      session_.monitor.step(fmt::format("measuring sensitivity: sample {} of {}", index + 1, samples.size()));
      Sample probed = samples[index];
      for (size_t output = 0; output < session_.model().graph.outputs.size(); ++output) {
        for (size_t pass = 0; pass < passes_; ++pass)
          probed.inputs.push_back(weights.probe(index, output, count, random_));
      }
      runner_.run(probed);
    }
  }
}

}  // namespace halfwise
