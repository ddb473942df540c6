#include "tensor/dtype.h"

#include <algorithm>
#include <array>

namespace halfwise {
namespace {

struct TypeFacts {
  std::string_view name;
  int bits;
};

// Indexed by ONNX's number. 0 bits mark a type that halfwise does not have.
constexpr std::array<TypeFacts, 32> kTypeFacts = {{{"undefined", 0},
                                                   {"float32", 32},
                                                   {"uint8", 8},
                                                   {"int8", 8},
                                                   {"uint16", 16},
                                                   {"int16", 16},
                                                   {"int32", 32},
                                                   {"int64", 64},
                                                   {"string", 0},
                                                   {"bool", 8},
                                                   {"float16", 16},
                                                   {"float64", 64},
                                                   {"uint32", 32},
                                                   {"uint64", 64},
                                                   {"complex64", 0},
                                                   {"complex128", 0},
                                                   {"bfloat16", 16},
                                                   {"float8_e4m3fn", 8},
                                                   {"float8_e4m3fnuz", 8},
                                                   {"float8_e5m2", 8},
                                                   {"float8_e5m2fnuz", 8},
                                                   {"uint4", 4},
                                                   {"int4", 4},
                                                   {"float4_e2m1fn", 4},
                                                   {"float8_e8m0fnu", 8},
                                                   {"uint2", 2},
                                                   {"int2", 2},
                                                   {"float6_e2m3fn", 6},
                                                   {"float6_e3m2fn", 6},
                                                   {"undefined", 0},
                                                   {"undefined", 0},
                                                   {"a sequence or an optional", 0}}};

}  // namespace

DType dtype_from_onnx(int64_t code) {
  const bool known = code >= 0 && static_cast<size_t>(code) < kTypeFacts.size() && kTypeFacts[code].bits > 0;
  return known ? static_cast<DType>(code) : DType::kUndefined;
}

std::string_view name_of(DType type) { return kTypeFacts[static_cast<size_t>(type)].name; }

DType dtype_named(std::string_view name) {
  return dtype_from_onnx(std::ranges::find(kTypeFacts, name, &TypeFacts::name) - kTypeFacts.begin());
}

int bits_of(DType type) { return kTypeFacts[static_cast<size_t>(type)].bits; }

size_t size_of(DType type) { return (bits_of(type) + 7) / 8; }

}  // namespace halfwise
