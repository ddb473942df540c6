#include "graph/tensor_reader.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/limits.h"
#include "onnx.pb.h"
#include "tensor/low_bit_types.h"

namespace halfwise {
namespace {

void check_count(const onnx::TensorProto& proto, const Dims& shape, size_t needed, size_t present, const char* unit) {
  if (needed == present) return;
  throw InputError("weight '{}' has shape {}, which needs {} {}, but it holds {}; export the model again", proto.name(),
                   to_string(shape), needed, unit, present);
}

template <class Field>
Tensor read_field(const onnx::TensorProto& proto, const Field& field, DType stored, DType dtype, const Dims& shape) {
  check_count(proto, shape, element_count(shape), field.size(), "values");
  Tensor result(dtype, shape);
  convert_elements(field.data(), stored, result.bytes(),
                   is_half(dtype)      ? DType::kU16
                   : is_low_bit(dtype) ? DType::kU8
                                       : dtype,
                   result.size());
  return result;
}

Tensor read_typed_fields(const onnx::TensorProto& proto, DType dtype, const Dims& shape) {
  switch (dtype) {
    case DType::kF32: return read_field(proto, proto.float_data(), DType::kF32, dtype, shape);
    case DType::kF64: return read_field(proto, proto.double_data(), DType::kF64, dtype, shape);
    case DType::kI64: return read_field(proto, proto.int64_data(), DType::kI64, dtype, shape);
    case DType::kU32:
    case DType::kU64: return read_field(proto, proto.uint64_data(), DType::kU64, dtype, shape);
    default: return read_field(proto, proto.int32_data(), DType::kI32, dtype, shape);
  }
}

/// Any byte but 0 is true in a file, while C++ allows only 1.
Tensor with_clean_booleans(const Tensor& tensor) {
  if (tensor.dtype() != DType::kBool) return tensor;
  return Tensor(DType::kU8, tensor.shape(), tensor.storage()).converted(DType::kBool);
}

size_t parse_size(const onnx::TensorProto& proto, const std::string& text) {
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) {
    throw InputError("weight '{}' has the external offset or length '{}'; export the model again", proto.name(), text);
  }
  return value;
}

/// Whether the file, with its links followed, is in the model's folder. In a Hugging Face cache, both are links into
/// "blobs/", or into "blobs/xx/".
bool is_beside(const std::filesystem::path& model, const std::filesystem::path& file) {
  const std::filesystem::path real = weakly_canonical(absolute(file));
  const auto is_in = [&](const std::filesystem::path& folder) {
    return std::ranges::mismatch(folder, real).in1 == folder.end();
  };
  if (is_in(weakly_canonical(absolute(model).parent_path()))) return true;
  const std::filesystem::path folder = real.parent_path();
  return is_symlink(model) && (folder == canonical(model).parent_path() || folder.filename() == "blobs" ||
                               folder.parent_path().filename() == "blobs");
}

}  // namespace

Tensor TensorReader::read(onnx::TensorProto& proto) {
  const DType dtype = dtype_from_onnx(proto.data_type());
  if (dtype == DType::kUndefined) {
    throw InputError("weight '{}' has the element type {}, which halfwise does not support; give it a float model",
                     proto.name(), onnx::TensorProto::DataType_Name(onnx::TensorProto::DataType(proto.data_type())));
  }
  check_rank(proto.dims_size(), fmt::format("weight '{}'", proto.name()));
  const Dims shape(proto.dims().begin(), proto.dims().end());
  const int bits = bits_of(dtype);
  if (bits >= 8) return read_as(proto, dtype, shape);
  // In a list of integers, a 6-bit code has an entry to itself.
  const bool listed = !proto.has_raw_data() && proto.data_location() != onnx::TensorProto::EXTERNAL;
  const int stride = listed && bits == 6 ? 8 : bits;
  const Tensor stream = read_as(proto, DType::kU8, {(element_count(shape) * stride + 7) / 8});
  Tensor codes(dtype, shape);
  unpack_codes(stream.elements<uint8_t>(), stride, codes.elements<uint8_t>());
  return codes;
}

Tensor TensorReader::read_as(onnx::TensorProto& proto, DType dtype, const Dims& shape) {
  if (proto.data_location() == onnx::TensorProto::EXTERNAL)
    return with_clean_booleans(read_external(proto, dtype, shape));
  if (!proto.has_raw_data()) return read_typed_fields(proto, dtype, shape);
  check_count(proto, shape, element_count(shape) * size_of(dtype), proto.raw_data().size(), "bytes");
  const std::shared_ptr<std::string> raw(proto.release_raw_data());
  return with_clean_booleans({dtype, shape, {raw, reinterpret_cast<std::byte*>(raw->data())}});
}

Tensor TensorReader::read(onnx::SparseTensorProto& proto) {
  const Tensor values = read(*proto.mutable_values());
  const Dims indices = read(*proto.mutable_indices()).to_ints();
  check_rank(proto.dims_size(), fmt::format("weight '{}'", proto.values().name()));
  Tensor dense = Tensor::zeros(values.dtype(), Dims(proto.dims().begin(), proto.dims().end()));
  // The indices are either flat, or one row of coordinates for each value.
  const Dims strides = rank_of(indices) == values.size() ? Dims{1} : row_major_strides(dense.shape());
  const size_t width = size_of(values.dtype());
  const auto malformed = [&] {
    return InputError("sparse weight '{}' has bad indices; export the model again", proto.values().name());
  };
  if (indices.size() != values.size() * strides.size()) throw malformed();
  for (int64_t value = 0; value < values.size(); ++value) {
    uint64_t at = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      at += static_cast<uint64_t>(indices[value * strides.size() + axis]) * strides[axis];
    }
    if (at >= static_cast<uint64_t>(dense.size())) throw malformed();
    std::memcpy(dense.bytes() + at * width, values.bytes() + value * width, width);
  }
  return dense;
}

std::vector<std::filesystem::path> TensorReader::files() const {
  std::vector<std::filesystem::path> paths;
  paths.reserve(files_.size());
  for (const auto& [path, file] : files_) paths.push_back(path);
  return paths;
}

Tensor TensorReader::read_external(const onnx::TensorProto& proto, DType dtype, const Dims& shape) {
  const size_t length = element_count(shape) * size_of(dtype);
  std::filesystem::path location;
  size_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = std::filesystem::path(entry.value()).lexically_normal();
    if (entry.key() == "offset") offset = parse_size(proto, entry.value());
    if (entry.key() == "length") check_count(proto, shape, length, parse_size(proto, entry.value()), "bytes");
  }
  const std::filesystem::path path = model_.parent_path() / location;
  auto [place, added] = files_.try_emplace(path);
  if (location.empty() || location.is_absolute() || *location.begin() == ".." || (added && !is_beside(model_, path))) {
    throw InputError(
        "weight '{}' keeps its data in '{}', which is or leads outside the model's folder; copy it beside the model",
        proto.name(), location.string());
  }
  if (added) place->second = map_file(path, "the model's external data");
  if (is_lfs_pointer(place->second.text()))
    throw InputError("'{}' is not the model's external data: {}", path.string(),
                     mistaken_kind(place->second.text()).value_or(""));
  const MappedFile& file = place->second;
  if (offset > file.size || length > file.size - offset) {
    throw InputError("weight '{}' lies beyond the end of '{}'; the file is cut short, so copy it again", proto.name(),
                     location.string());
  }
  if (length > 0 && offset % size_of(dtype) == 0) return {dtype, shape, {file.bytes, file.bytes.get() + offset}};
  Tensor aligned(dtype, shape);
  std::copy_n(file.bytes.get() + offset, length, aligned.bytes());
  return aligned;
}

}  // namespace halfwise
