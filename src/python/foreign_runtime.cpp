#include "python/foreign_runtime.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ops/foreign.h"
#include "python/arrays.h"

namespace halfwise {
namespace {

namespace nb = nanobind;

/// Runs `work` under the GIL. What Python raises is the user's to mend.
void in_python(const std::function<void()>& work) {
  const nb::gil_scoped_acquire acquire;
  try {
    work();
  } catch (const nb::python_error& error) {
    throw InputError("{}", nb::str(error.value()).c_str());
  }
}

// Sessions and the runtime live as long as the process, so their Python objects are never released.
class PythonSession : public ForeignSession {
 public:
  explicit PythonSession(nb::object session) : session_(session.release()) {
    for (const nb::handle name : session_.attr("output_types")()) types_.push_back(dtype_named(nb::str(name).c_str()));
  }

  [[nodiscard]] std::vector<DType> output_types() const override { return types_; }

  std::vector<Tensor> run(std::span<const Tensor> inputs) override {
    std::vector<Tensor> outputs;
    in_python([&] {
      nb::list given;
      for (const Tensor& input : inputs) given.append(to_numpy(input));
      for (const nb::handle output : session_.attr("run")(given)) outputs.push_back(from_numpy(output));
    });
    return outputs;
  }

 private:
  nb::handle session_;
  std::vector<DType> types_;
};

class PythonRuntime : public ForeignRuntime {
 public:
  explicit PythonRuntime(nb::object runtime) : runtime_(runtime.release()) {}

  void load_library(const std::filesystem::path& path) override {
    in_python([&] { runtime_.attr("load_library")(nb::bytes(path.c_str())); });
  }

  std::unique_ptr<ForeignSession> open(const std::string& onnx_bytes) override {
    std::unique_ptr<ForeignSession> session;
    in_python([&] {
      session = std::make_unique<PythonSession>(runtime_.attr("open")(nb::bytes(onnx_bytes.data(), onnx_bytes.size())));
    });
    return session;
  }

 private:
  nb::handle runtime_;
};

}  // namespace

void use_foreign_runtime(nanobind::object runtime) {
  static PythonRuntime only(std::move(runtime));
  set_foreign_runtime(&only);
}

}  // namespace halfwise
