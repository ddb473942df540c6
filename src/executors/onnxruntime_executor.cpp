#include "executors/onnxruntime_executor.h"

namespace halfwise {
namespace {

ProviderOpener& provider_opener() {
  static ProviderOpener opener;
  return opener;
}

}  // namespace

void set_provider_opener(ProviderOpener opener) { provider_opener() = std::move(opener); }

std::unique_ptr<Executor> open_provider(const ProviderRequest& request) {
  if (!provider_opener()) throw InputError("this halfwise is not the Python package; install that with pip");
  std::unique_ptr<Executor> executor = provider_opener()(request);
  // A provider can be installed, and still lack its driver or libraries.
  const Graph graph{"probe", {{"x", DType::kF32}}, {{"y", DType::kF32}}, {}, {{"Neg", {"x"}, {"y"}}}, ""};
  executor->load({graph, {{"", 13}}, 8, ""})->run({"probe", {Tensor::zeros(DType::kF32, {1})}});
  return executor;
}

}  // namespace halfwise
