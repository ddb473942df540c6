#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/dtype.h"
#include "tensor/shape.h"

namespace halfwise {

/// A dense row-major array in host memory. Copies share the storage, which only its creator writes to.
class Tensor {
 public:
  Tensor() = default;
  /// Storage that the caller is to fill.
  Tensor(DType dtype, Dims shape);
  /// Memory that someone else filled and that `storage` keeps alive.
  Tensor(DType dtype, Dims shape, std::shared_ptr<std::byte> storage);

  static Tensor of_ints(const std::vector<int64_t>& values, Dims shape);
  static Tensor of_floats(const std::vector<float>& values, Dims shape);
  static Tensor of_doubles(const std::vector<double>& values, Dims shape);
  static Tensor scalar(double value, DType dtype);
  static Tensor zeros(DType dtype, Dims shape);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] size_t byte_size() const { return size_ * size_of(dtype_); }
  [[nodiscard]] std::byte* bytes() const { return storage_.get(); }
  /// The same bytes, for what writes or hashes them.
  [[nodiscard]] std::string_view raw() const { return {reinterpret_cast<const char*>(bytes()), byte_size()}; }
  [[nodiscard]] const std::shared_ptr<std::byte>& storage() const { return storage_; }

  template <class T>
  [[nodiscard]] std::span<T> elements() const {
    return {reinterpret_cast<T*>(bytes()), static_cast<size_t>(size_)};
  }

  /// The same storage under another shape with as many elements.
  [[nodiscard]] Tensor reshaped(Dims shape) const;
  /// Axis i of the result is axis order[i] of this tensor.
  [[nodiscard]] Tensor transposed(const Dims& order) const;
  /// Along each axis, as many copies as fill `shape`, cut off where it ends.
  [[nodiscard]] Tensor tiled(const Dims& shape) const;
  /// ONNX's Cast. Shares the storage if the type is already `dtype`.
  [[nodiscard]] Tensor converted(DType dtype) const;
  [[nodiscard]] std::vector<int64_t> to_ints() const;
  [[nodiscard]] std::vector<double> to_doubles() const;

  /// The same type, shape and bits.
  [[nodiscard]] bool identical(const Tensor& other) const;

 private:
  DType dtype_ = DType::kUndefined;
  Dims shape_;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> storage_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

std::vector<Dims> shapes_of(std::span<const Tensor> tensors);

/// Uninitialised memory, aligned for any vector load.
std::shared_ptr<std::byte> allocate_bytes(size_t count);

/// Working memory, which shrinks only where it is far too large.
class Scratch {
 public:
  /// At least `bytes`, valid until the next call.
  std::byte* get(size_t bytes);
  [[nodiscard]] size_t size() const { return bytes_; }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t bytes_ = 0;
};

/// ONNX's Cast of `count` consecutive elements.
void convert_elements(const void* source, DType from, void* target, DType to, int64_t count);

}  // namespace halfwise
