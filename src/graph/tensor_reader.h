#pragma once

#include <filesystem>
#include <map>

#include "base/files.h"
#include "tensor/tensor.h"

namespace onnx {
class TensorProto;
class SparseTensorProto;
}  // namespace onnx

namespace halfwise {

/// Turns the TensorProtos of one model into Tensors, wherever their data is kept.
class TensorReader {
 public:
  /// Any external data is beside the file `model`.
  explicit TensorReader(std::filesystem::path model) : model_(std::move(model)) {}

  /// Takes the data out of `proto` without copying it.
  Tensor read(onnx::TensorProto& proto);
  Tensor read(onnx::SparseTensorProto& proto);

  /// The external data that has been read.
  [[nodiscard]] std::vector<std::filesystem::path> files() const;

 private:
  Tensor read_as(onnx::TensorProto& proto, DType dtype, const Dims& shape);
  Tensor read_external(const onnx::TensorProto& proto, DType dtype, const Dims& shape);

  std::filesystem::path model_;
  std::map<std::filesystem::path, MappedFile> files_;
};

}  // namespace halfwise
