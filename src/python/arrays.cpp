#include "python/arrays.h"

#include "samples/arrays.h"

namespace halfwise {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;

/// NumPy's name for a type is one of these and its bits.
constexpr std::array<std::pair<Code, std::string_view>, 4> kKinds = {
    {{Code::Int, "int"}, {Code::UInt, "uint"}, {Code::Float, "float"}, {Code::Bfloat, "bfloat"}}};

std::string type_name(nb::dlpack::dtype dtype) {
  const auto* kind = std::ranges::find(kKinds, static_cast<Code>(dtype.code), &decltype(kKinds)::value_type::first);
  if (kind != kKinds.end()) return fmt::format("{}{}", kind->second, dtype.bits);
  return static_cast<Code>(dtype.code) == Code::Bool ? "bool" : fmt::format("DLPack's number {}", dtype.code);
}

/// A low-bit type goes as its codes.
nb::dlpack::dtype dlpack_type(DType dtype) {
  const auto* kind =
      std::ranges::find_if(kKinds, [&](const auto& each) { return name_of(dtype).starts_with(each.second); });
  const Code code = kind == kKinds.end() ? Code::Bool : kind->first;
  return {static_cast<uint8_t>(is_low_bit(dtype) ? Code::UInt : code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

template <class Ndarray>
Dims shape_of(const Ndarray& array) {
  return {array.shape_ptr(), array.shape_ptr() + array.ndim()};
}

}  // namespace

Array view_of(const std::string& name, const HostArray& array) {
  return {name, type_name(array.dtype()), shape_of(array), array.data()};
}

Tensor from_numpy(nb::handle array) { return copy_of(view_of("", nb::cast<HostArray>(array))); }

nb::object to_numpy(const Tensor& tensor) {
  const bool is_exotic = tensor.dtype() == DType::kBF16 || is_low_bit(tensor.dtype());
  const Tensor usual = is_exotic ? tensor.converted(is_float(tensor.dtype()) ? DType::kF32 : DType::kI8) : tensor;
  const std::vector<size_t> shape(usual.shape().begin(), usual.shape().end());
  return nb::ndarray<nb::numpy>(usual.bytes(), shape.size(), shape.data(), {}, nullptr, dlpack_type(usual.dtype()))
      .cast(nb::rv_policy::copy);
}

std::optional<DeviceTensor> from_dlpack(nb::handle capsule, int gpu) {
  const auto array = std::make_shared<nb::ndarray<nb::ro, nb::c_contig, nb::device::cuda>>();
  if (!nb::try_cast(capsule, *array, false) || array->device_id() != gpu) return std::nullopt;
  return DeviceTensor{
      dtype_named(type_name(array->dtype())), shape_of(*array), {array, const_cast<void*>(array->data())}};
}

nb::object to_dlpack(const DeviceTensor& tensor, int gpu) {
  using Memory = std::shared_ptr<void>;
  const nb::capsule owner(new Memory(tensor.memory), [](void* kept) noexcept { delete static_cast<Memory*>(kept); });
  const std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
  return nb::ndarray<nb::array_api>(tensor.memory.get(), shape.size(), shape.data(), owner, nullptr,
                                    dlpack_type(tensor.dtype), nb::device::cuda::value, gpu)
      .cast();
}

nb::str to_str(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

}  // namespace halfwise
