#include "python/foreign_runtime.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "ops/foreign.h"

namespace halfwise {
namespace {

namespace nb = nanobind;
using Bytes = nb::ndarray<nb::numpy, const uint8_t, nb::ndim<1>, nb::c_contig>;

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
    for (const int64_t code : nb::cast<Dims>(session_.attr("output_types")())) types_.push_back(dtype_from_onnx(code));
  }

  [[nodiscard]] std::vector<DType> output_types() const override { return types_; }

  std::vector<Tensor> run(std::span<const Tensor> inputs) override {
    std::vector<Tensor> outputs;
    in_python([&] {
      nb::list given;
      for (const Tensor& input : inputs) {
        const nb::object data = Bytes(input.bytes(), {input.byte_size()}).cast(nb::rv_policy::reference);
        given.append(nb::make_tuple(static_cast<int>(input.dtype()), input.shape(), data));
      }
      for (const auto& [shape, data] : nb::cast<std::vector<std::tuple<Dims, Bytes>>>(session_.attr("run")(given))) {
        const Tensor& output = outputs.emplace_back(types_.at(outputs.size()), shape);
        if (output.byte_size() != data.size())
          throw InternalError("a foreign output has another type than it declared");
        if (data.size() > 0) std::memcpy(output.bytes(), data.data(), data.size());
      }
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
