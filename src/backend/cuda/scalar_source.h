// The CUDA C++ text for types and for functions of single elements. It relies on kernels/prelude.cuh.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "program/program.h"

namespace halfwise::cuda {

/// The type that stores a `dtype`. It converts, explicitly, to and from the compute_type.
std::string type_name(DType dtype);

/// `op` on `args`, the last of which has the compute_type `type`. For kCast, `result` is the type to round to.
std::string scalar_expression(Scalar op, DType type, DType result, const std::vector<std::string>& args,
                              bool approximate = false);

/// Defines NAME(sums, first, second, adds), one instruction of Hopper's tensor cores: 64 rows by 16 terms by `columns`.
/// Both factors are descriptors of shared memory, with neighbouring terms consecutive. With `from_registers`, the
/// first is four words instead, and in the second neighbouring columns are consecutive.
std::string wgmma_function(std::string_view name, DType dtype, int columns, bool from_registers);

/// Defines multiply(sums, a0, a1, a2, a3, b0, b1), one instruction of Ampere's: 16 rows by 32 bytes by 8 columns.
std::string mma_function(DType dtype);

/// The type of both instructions' sums.
std::string_view sum_type(DType dtype, Numerics numerics);

}  // namespace halfwise::cuda
