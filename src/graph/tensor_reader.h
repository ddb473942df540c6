#pragma once

#include <filesystem>
#include <map>

#include "tensor/files.h"
#include "tensor/tensor.h"

namespace onnx {
class TensorProto;
class SparseTensorProto;
}  // namespace onnx

namespace halfwise {

/// Turns the TensorProtos of one model into Tensors, wherever their data is kept.
class TensorReader {
 public:
  /// `folder` holds the model, and so any external data.
  explicit TensorReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Takes the data out of `proto` without copying it.
  Tensor read(onnx::TensorProto& proto);
  Tensor read(onnx::SparseTensorProto& proto);

 private:
  Tensor read_as(onnx::TensorProto& proto, DType dtype, const Dims& shape);
  Tensor read_external(const onnx::TensorProto& proto, DType dtype, const Dims& shape);

  std::filesystem::path folder_;
  std::map<std::filesystem::path, MappedFile> files_;
};

}  // namespace halfwise
