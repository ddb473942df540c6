// What one of ONNX Runtime's providers loads and how it rounds, as scripts/targets measured it.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "program/kernel_style.h"
#include "tensor/dtype.h"

namespace halfwise {

struct KernelTable {
  using Opsets = std::vector<std::array<int64_t, 2>>;  // each run's first and last

  std::string target;  // the --target that it is a table of
  int64_t newest_opset = 0;
  int64_t newest_ir_version = 0;
  std::map<std::pair<std::string, DType>, Opsets> kernels;  // by operator, as in KernelStyles, and float type
  std::set<std::string, std::less<>> invalid_in_fp16;  // operators without a kernel, with which a file fails to load
  std::set<std::string, std::less<>> faults;  // the probes that are wrong even in FP32; see rewrite/kernel_faults.h
  KernelStyles styles;

  /// `opset` is the default domain's. One beyond the newest counts as that.
  [[nodiscard]] bool has_kernel(std::string_view domain, std::string_view op, int64_t opset, DType type) const;
};

// Tables last as long as the process, so Numerics may point into them.

/// Of "onnxruntime" or "webgpu".
const KernelTable& built_in_table(std::string_view target);
/// That of "onnxruntime", for a file that goes to TensorRT too. It has the roundings of both, and counts on no
/// fusion that saves one.
const KernelTable& portable_table();
/// Throws InputError unless scripts/targets/fit.py could have written the file.
const KernelTable& load_table(const std::filesystem::path& path);

}  // namespace halfwise
