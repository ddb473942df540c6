// The runtime and the GPU that a file is going to. What each has is plain data, in target.cpp and tables/.
#pragma once

#include <string>
#include <string_view>

#include "targets/kernel_table.h"
#include "targets/tensorrt_parser.h"
#include "tensor/dtype.h"

namespace halfwise {

/// Rough figures from data sheets. Only their ratios matter to a plan.
struct Gpu {
  std::string_view name;
  double bytes_per_second;
  double wide_multiply_adds_per_second;  // without TF32
  double half_multiply_adds_per_second;
  bool has_bf16;                 // and TF32
  double quantized_speedup = 2;  // of its multiply-adds, over 16 bits
  bool has_fp8 = false;
};

/// One runtime, from one version on. Lists of operators are separated by spaces.
struct Runtime {
  enum class Typing : uint8_t {
    kStrong,  // it obeys the file's types
    kWeak,    // it is given the FP32 model, and the precision of each layer
    kEither,
  };
  std::string_view name;
  int since;  // 806 for 8.6; 0 for the row that stands for an unknown version
  int64_t newest_opset;
  int64_t repair_opset;  // the newest that a repair may raise a model to, unasked
  bool has_bf16;
  std::string_view only_bf16;  // if not empty, no other operator takes BF16
  bool has_wide_results;       // it makes one kernel of a MatMul and the Casts that widen its factors
  /// The part of a tensor's traffic that is left, on average, where the nodes on its two sides could share a kernel.
  double unfused_share;
  Typing typing;
  bool has_tf32 = true;
};

class Target {
 public:
  /// TensorRT of an unknown version, on an H100. Where no runtime is named, the file must suit ONNX Runtime's CUDA
  /// provider as well, whose table it so has.
  Target() : Target("", "") {}
  /// As typed: "tensorrt:8.6" and "t4". Either may be empty, and the runtime may be the path of a table. Throws
  /// InputError if one is unknown.
  Target(std::string_view runtime, std::string_view gpu);

  [[nodiscard]] const Runtime& runtime() const { return *runtime_; }
  [[nodiscard]] const Gpu& gpu() const { return *gpu_; }
  /// Null for a runtime that was not measured.
  [[nodiscard]] const KernelTable* table() const { return table_; }
  /// For Numerics.
  [[nodiscard]] const KernelStyles* styles() const;
  /// With only what its documents say, and no table.
  [[nodiscard]] Target unmeasured() const;
  [[nodiscard]] bool names_version() const { return !version_.empty(); }
  [[nodiscard]] bool names_gpu() const { return names_gpu_; }
  /// "tensorrt:8.6".
  [[nodiscard]] std::string name() const;

  [[nodiscard]] bool is_tensorrt() const { return parser_ != nullptr; }

  /// Whether its documents say that it has no such operator. They may be of an older version, unless is_list_certain().
  [[nodiscard]] bool lacks(std::string_view op) const { return parser_ != nullptr && parser_->lacks.contains(op); }
  [[nodiscard]] bool is_list_certain() const { return is_list_certain_; }
  [[nodiscard]] bool has(DType type) const;
  /// Whether such a node runs on the GPU, as far as is known. `opset` is the default domain's.
  [[nodiscard]] bool has_kernel(std::string_view domain, std::string_view op, int64_t opset, DType type) const;
  /// Whether such a node still loads in `half`, and stays on the GPU if it was there in FP32.
  [[nodiscard]] bool allows(std::string_view domain, std::string_view op, int64_t opset, DType half) const;
  /// Whether a QuantizeLinear may give UINT8. TensorRT documents INT8 alone, and ONNX Runtime may hand a file to it.
  [[nodiscard]] bool has_unsigned_codes() const { return runtime_->name == "halfwise"; }
  [[nodiscard]] bool has_tf32() const { return runtime_->has_tf32 && gpu_->has_bf16; }

 private:
  const Runtime* runtime_ = nullptr;
  const Gpu* gpu_ = nullptr;
  const KernelTable* table_ = nullptr;
  const ParserList* parser_ = nullptr;
  bool is_list_certain_ = false;
  std::string version_;
  bool names_gpu_;
};

}  // namespace halfwise
