#include "python/arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/error.h"

namespace halfwise {
namespace {

namespace nb = nanobind;
using Bytes = nb::ndarray<nb::numpy, const uint8_t, nb::ndim<1>, nb::c_contig>;

}  // namespace

nb::tuple to_python(const Tensor& tensor) {
  const bool exotic = tensor.dtype() == DType::kBF16 || is_low_bit(tensor.dtype());
  const auto* kept =
      new Tensor(exotic ? tensor.converted(is_float(tensor.dtype()) ? DType::kF32 : DType::kI8) : tensor);
  const nb::capsule owner(kept, [](void* pointer) noexcept { delete static_cast<const Tensor*>(pointer); });
  return nb::make_tuple(static_cast<int>(kept->dtype()), kept->shape(),
                        Bytes(kept->bytes(), {kept->byte_size()}, owner));
}

Tensor from_python(nb::handle array) {
  const auto [code, shape, data] = nb::cast<std::tuple<int, Dims, Bytes>>(array);
  Tensor tensor(dtype_from_onnx(code), shape);
  if (tensor.byte_size() != data.size())
    throw InternalError("an array has {} bytes for {}", data.size(), to_string(shape));
  std::copy_n(data.data(), data.size(), reinterpret_cast<uint8_t*>(tensor.bytes()));
  return tensor;
}

}  // namespace halfwise
