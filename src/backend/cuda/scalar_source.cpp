#include "backend/cuda/scalar_source.h"

#include <fmt/format.h>

#include "kernels/tf32.h"
#include "tensor/low_bit_types.h"
#include "tensor/shape.h"

namespace halfwise::cuda {
namespace {

/// The prelude's cheaper function for FP32, if it has one.
std::string_view approx_function(Scalar op) {
  using enum Scalar;
  switch (op) {
    case kExp: return "approx_exp";
    case kSigmoid: return "approx_logistic";
    case kErf: return "approx_erf";
    case kDiv: return "approx_quotient";
    case kMax: return "approx_larger";
    default: return "";
  }
}

/// The name of the C library's function, where that is all there is to it.
std::string_view float_function(Scalar op) {
  using enum Scalar;
  switch (op) {
    case kRoundTf32: return "drop_bits<13>";
    case kAbs: return "fabs";
    case kFloor: return "floor";
    case kCeil: return "ceil";
    case kRound: return "rint";
    case kSqrt: return "sqrt";
    case kExp: return "exp";
    case kExpm1: return "expm1";
    case kLog: return "log";
    case kLog1p: return "log1p";
    case kSigmoid: return "logistic";
    case kTanh: return "tanh";
    case kErf: return "erf";
    case kSin: return "sin";
    case kCos: return "cos";
    case kTan: return "tan";
    case kAsin: return "asin";
    case kAcos: return "acos";
    case kAtan: return "atan";
    case kSinh: return "sinh";
    case kCosh: return "cosh";
    case kAsinh: return "asinh";
    case kAcosh: return "acosh";
    case kAtanh: return "atanh";
    case kPow: return "pow";
    case kFmod: return "fmod";
    default: return "";
  }
}

/// The text for `op`, in which {0}, {1} and {2} are the operands.
std::string_view pattern(Scalar op, bool floats) {
  using enum Scalar;
  switch (op) {
    case kNeg: return floats ? "-{0}" : "0 - u64({0})";
    case kAbs: return "{0} > 0 ? u64({0}) : 0 - u64({0})";
    case kAdd: return floats ? "{0} + {1}" : "u64({0}) + u64({1})";
    case kSub: return floats ? "{0} - {1}" : "u64({0}) - u64({1})";
    case kMul: return floats ? "{0} * {1}" : "u64({0}) * u64({1})";
    case kDiv: return floats ? "{0} / {1}" : "whole_quotient({0}, {1})";
    case kPow: return "whole_power({0}, {1})";
    case kFmod: return "whole_remainder({0}, {1})";
    case kMax: return "larger({0}, {1})";
    case kMin: return "smaller({0}, {1})";
    case kMulOrZero: return "{0} == 0 || {1} == 0 ? 0 : {0} * {1}";
    case kBitAnd: return "{0} & {1}";
    case kBitOr: return "{0} | {1}";
    case kBitXor: return "{0} ^ {1}";
    case kShiftLeft: return "u64({1}) < 64 ? u64({0}) << {1} : 0";
    case kShiftRight: return "u64({1}) < 64 ? {0} >> {1} : {0} >> 63 >> 1";
    case kEqual: return "{0} == {1}";
    case kLess: return "{0} < {1}";
    case kLessEqual: return "{0} <= {1}";
    default: return "{0} != 0 ? {1} : {2}";
  }
}

std::string cast_expression(DType from, DType to, const std::string& value) {
  if (to == DType::kBool) return value + " != 0";
  if (is_float(to) && size_of(to) < 4) return fmt::format("{}(float({}))", type_name(to), value);
  if (!is_float(from) || is_float(to)) return fmt::format("{}({})", type_name(to), value);
  return fmt::format("{0}({2} != {2} ? 0 : {1}({2}))", type_name(to), type_name(compute_type(to)), value);
}

/// How the tensor cores' instructions spell a product of one type.
struct Spelling {
  std::string_view shape;  // the terms that one instruction sums
  std::string types;       // of the sum and of the factors
  std::string_view sum;    // in C++
  char constraint;
};

Spelling spelling_of(DType dtype) {
  if (dtype == DType::kI8) return {"k32", "s32.s8.s8", "int", 'r'};
  if (dtype == DType::kU8) return {"k32", "s32.u8.s8", "int", 'r'};
  if (dtype == DType::kF8E4M3) return {"k32", "f32.e4m3.e4m3", "float", 'f'};
  return {"k16", fmt::format("f32.{0}.{0}", type_name(dtype)), "float", 'f'};
}

}  // namespace

std::string type_name(DType dtype) {
  if (is_low_bit_integer(dtype)) return fmt::format("low_bit_int<{}, {}>", bits_of(dtype), is_signed_integer(dtype));
  if (is_low_bit(dtype) && dtype != DType::kF8E8M0) {
    const auto [bits, fraction_bits, bias, largest, overflow, nan] = minifloat(dtype);
    return fmt::format("minifloat<{}, {}, {}, {}, {}, {}>", bits, fraction_bits, bias, largest, overflow, nan);
  }
  switch (dtype) {
    case DType::kF32: return "float";
    case DType::kF64: return "double";
    case DType::kF16: return "f16";
    case DType::kBF16: return "bf16";
    case DType::kF8E8M0: return "power_of_two";
    case DType::kBool: return "bool";
    case DType::kI8: return "i8";
    case DType::kU8: return "u8";
    case DType::kI16: return "short";
    case DType::kU16: return "u16";
    case DType::kI32: return "int";
    case DType::kU32: return "unsigned";
    case DType::kU64: return "u64";
    default: return "i64";
  }
}

std::string scalar_expression(Scalar op, DType type, DType result, const std::vector<std::string>& args,
                              bool approximate) {
  if (op == Scalar::kCast) return cast_expression(type, result, args[0]);
  if (approximate && type == DType::kF32 && !approx_function(op).empty())
    return fmt::format("{}({})", approx_function(op), fmt::join(args, ", "));
  if (is_float(type) && !float_function(op).empty())
    return fmt::format("{}({})", float_function(op), fmt::join(args, ", "));
  return fmt::format(fmt::runtime(pattern(op, is_float(type))), args[0], args[args.size() / 2], args.back());
}

std::string wgmma_function(std::string_view name, DType dtype, int columns, bool from_registers) {
  const int count = columns / 2;
  const Dims sums = sequence(0, count);
  const std::string first = from_registers ? fmt::format("{{%{}}}", fmt::join(sequence(count + 2, count + 6), ", %"))
                                           : fmt::format("%{}", count + 2);
  const Spelling spelling = spelling_of(dtype);
  std::string_view signs_and_orders = from_registers ? ", 1, 1, 1" : ", 1, 1, 0, 0";
  if (!is_half(dtype)) signs_and_orders = is_float(dtype) ? ", 1, 1" : "";
  return fmt::format(R"(FN void {0}({11} (&d)[{1}], {2}, u64 b, bool adds) {{
asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{1}, 0; wgmma.mma_async.sync.aligned.m64n{3}{13}.{4} {{%{5}}}, {6}, %{7}, p{8}; }}"
: "+{12}"(d[{9}]) : "r"(int(adds)), "l"(b), {10});
}})",
                     name, count, from_registers ? "const uint4& a" : "u64 a", columns, spelling.types,
                     fmt::join(sums, ", %"), first, count + 1, signs_and_orders,
                     fmt::join(sums, fmt::format(R"(]), "+{}"(d[)", spelling.constraint)),
                     from_registers ? R"("r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))" : R"("l"(a))", spelling.sum,
                     spelling.constraint, spelling.shape);
}

std::string mma_function(DType dtype) {
  if (dtype == DType::kF32) return std::string(kernels::tf32);
  const Spelling spelling = spelling_of(dtype);
  return fmt::format(
      R"(FN void multiply({0} (&d)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {{
asm("mma.sync.aligned.m16n8{1}.row.col.{2}.{3} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
: "+{4}"(d[0]), "+{4}"(d[1]), "+{4}"(d[2]), "+{4}"(d[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}})",
      spelling.sum, spelling.shape, spelling.types, spelling.types.substr(0, 3), spelling.constraint);
}

std::string_view sum_type(DType dtype, Numerics numerics) {
  return dtype == DType::kF32 && !numerics.tf32 ? "SplitSum" : spelling_of(dtype).sum;
}

}  // namespace halfwise::cuda
