// ONNX Runtime's providers, from halfwise._providers, as Executors.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/shell.h"
#include "executors/onnxruntime_executor.h"
#include "graph/onnx_file.h"
#include "python/arrays.h"
#include "python/bindings.h"

namespace halfwise {
namespace {

namespace nb = nanobind;

/// Runs `work` under the GIL. An Exception that Python raises becomes an `Error`.
template <class Error, class Work>
auto calling_python(Work work) {
  const nb::gil_scoped_acquire acquire;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) throw Cancelled(Cancelled::By::kUser);
    throw Error("{}", nb::str(error.value()).c_str());
  }
}

/// A Python object that any thread may let go of.
using SharedObject = std::shared_ptr<nb::object>;

SharedObject shared(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* kept) {
            const nb::gil_scoped_acquire acquire;
            delete kept;
          }};
}

nb::list arrays_of(const Sample& sample) {
  nb::list arrays;
  for (const Tensor& input : sample.inputs) arrays.append(to_numpy(input));
  return arrays;
}

class ProviderModel final : public LoadedModel {
 public:
  explicit ProviderModel(nb::object session) : session_(shared(std::move(session))) {}

  std::vector<Tensor> run(const Sample& sample) override {
    return calling_python<RefusedModel>([&] {
      std::vector<Tensor> outputs;
      for (const nb::handle output : session_->attr("run")(arrays_of(sample))) outputs.push_back(from_numpy(output));
      return outputs;
    });
  }

  double time(const Sample& sample) override {
    return calling_python<RefusedModel>([&] { return nb::cast<double>(session_->attr("time")(arrays_of(sample))); });
  }

 private:
  SharedObject session_;
};

class ProviderExecutor final : public Executor {
 public:
  explicit ProviderExecutor(const ProviderRequest& request)
      : provider_(shared(nb::module_::import_("halfwise._providers")
                             .attr("Provider")(request.provider, request.use_tf32, request.gpu))) {
    const auto name = nb::cast<std::string>(provider_->attr("name"));
    const auto device = nb::cast<std::string>(provider_->attr("device"));
    info_ = {device, name, {.tf32 = request.use_tf32}, "run by " + name, device != "cpu"};
  }

  [[nodiscard]] ExecutorInfo info() const override { return info_; }

  [[nodiscard]] std::unique_ptr<LoadedModel> load(Model model) const override {
    const auto open = [this](std::string_view bytes, const char* method) {
      return calling_python<RefusedModel>([&] {
        return std::make_unique<ProviderModel>(provider_->attr(method)(nb::bytes(bytes.data(), bytes.size())));
      });
    };
    if (fits_one_file(model)) return open(serialize_model(model), "load");
    const TemporaryFolder folder;
    save_model(model, folder.path() / "model.onnx");
    return open((folder.path() / "model.onnx").native(), "load_file");
  }

 private:
  SharedObject provider_;
  ExecutorInfo info_;
};

}  // namespace

void bind_providers() {
  set_provider_opener([](const ProviderRequest& request) {
    return calling_python<InputError>([&] { return std::make_unique<ProviderExecutor>(request); });
  });
}

}  // namespace halfwise
