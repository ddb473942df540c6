#include "tensor/dtype.h"

#include <array>

namespace halfwise {
namespace {

struct Facts {
  std::string_view name;
  size_t size;
};

// Indexed by ONNX's number. A size of 0 marks a type that halfwise does not have.
constexpr std::array<Facts, 17> kFacts = {{{"undefined", 0},
                                           {"float32", 4},
                                           {"uint8", 1},
                                           {"int8", 1},
                                           {"uint16", 2},
                                           {"int16", 2},
                                           {"int32", 4},
                                           {"int64", 8},
                                           {"string", 0},
                                           {"bool", 1},
                                           {"float16", 2},
                                           {"float64", 8},
                                           {"uint32", 4},
                                           {"uint64", 8},
                                           {"complex64", 0},
                                           {"complex128", 0},
                                           {"bfloat16", 2}}};

}  // namespace

DType dtype_from_onnx(int64_t code) {
  const bool known = code >= 0 && static_cast<size_t>(code) < kFacts.size() && kFacts[code].size > 0;
  return known ? static_cast<DType>(code) : DType::kUndefined;
}

std::string_view name_of(DType type) { return kFacts[static_cast<size_t>(type)].name; }

size_t size_of(DType type) { return kFacts[static_cast<size_t>(type)].size; }

}  // namespace halfwise
