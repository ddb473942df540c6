#include "backend/cuda/cublas_matmul.h"

#include <cublasLt.h>

#include <numeric>

#include "base/error.h"

#define HALFWISE_LT(name, ...) check_cublas(HALFWISE_SYMBOL(kCublasLt, name)(__VA_ARGS__), #name)

namespace halfwise::cuda {
namespace {

void check_cublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) cuda::check(CUDA_ERROR_OUT_OF_MEMORY, call);
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw InternalError("{} failed: {}", call, HALFWISE_SYMBOL(kCublasLt, cublasLtGetStatusString)(status));
  }
}

cudaDataType_t data_type(DType dtype) {
  if (dtype == DType::kF16) return CUDA_R_16F;
  return dtype == DType::kBF16 ? CUDA_R_16BF : CUDA_R_32F;
}

bool by_rows(const View& matrices) { return matrices.strides[2] == 1; }

/// cuBLAS is column-major, so a row-major matrix is described as its transpose.
cublasLtMatrixLayoutOpaque_t describe(const View& matrices) {
  const size_t fast = by_rows(matrices) ? 2 : 1;
  const size_t slow = 3 - fast;
  cublasLtMatrixLayoutOpaque_t layout = {};
  HALFWISE_LT(cublasLtMatrixLayoutInit_internal, &layout, sizeof(layout), data_type(matrices.dtype),
              matrices.shape[fast], matrices.shape[slow], matrices.strides[slow]);
  const auto batch = static_cast<int32_t>(matrices.shape[0]);
  if (batch == 1) return layout;
  HALFWISE_LT(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof(batch));
  HALFWISE_LT(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
              matrices.strides.data(), sizeof(int64_t));
  return layout;
}

/// The alignment, in bytes, of each matrix's first element. Buffers start on multiples of 256.
uint32_t alignment_of(const View& matrices) {
  const int64_t elements = std::gcd(matrices.offset, matrices.shape[0] > 1 ? matrices.strides[0] : 0);
  return std::gcd<int64_t>(elements * static_cast<int64_t>(size_of(matrices.dtype)), 256);
}

/// C = A B in row-major terms is C' = B' A' in cuBLAS's, so its first operand is the step's second.
struct Problem {
  cublasLtMatmulDescOpaque_t operation = {};
  cublasLtMatrixLayoutOpaque_t first = {};
  cublasLtMatrixLayoutOpaque_t second = {};
  cublasLtMatrixLayoutOpaque_t result = {};
  cublasLtMatmulHeuristicResult_t choice = {};
};

}  // namespace

CublasMatmuls::CublasMatmuls(const Device& device) : device_(device) {
  cublasLtHandle_t handle = nullptr;
  HALFWISE_LT(cublasLtCreate, &handle);
  handle_.reset(handle, HALFWISE_SYMBOL(kCublasLt, cublasLtDestroy));
}

std::optional<LibraryKernel> CublasMatmuls::prepare(const Step& step, Numerics numerics, int rank) const {
  const View& first = step.inputs[1];
  const View& second = step.inputs[0];
  Problem problem{.first = describe(first), .second = describe(second), .result = describe(step.output)};
  const bool tf32 = numerics.tf32 && first.dtype == DType::kF32;
  HALFWISE_LT(cublasLtMatmulDescInit_internal, &problem.operation, sizeof(problem.operation),
              tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
  for (const auto& [attribute, view] :
       {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, &first), {CUBLASLT_MATMUL_DESC_TRANSB, &second}}) {
    const cublasOperation_t transposed = by_rows(*view) ? CUBLAS_OP_N : CUBLAS_OP_T;
    HALFWISE_LT(cublasLtMatmulDescSetAttribute, &problem.operation, attribute, &transposed, sizeof(transposed));
  }

  cublasLtMatmulPreferenceOpaque_t preference = {};
  HALFWISE_LT(cublasLtMatmulPreferenceInit_internal, &preference, sizeof(preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    HALFWISE_LT(cublasLtMatmulPreferenceSetAttribute, &preference, attribute, &value, sizeof(value));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kMostWorkspaceBytes});
  // The other schemes for a split sum round its parts to the output's type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(first));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(second));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(step.output));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(step.output));
  int found = 0;
  std::vector<cublasLtMatmulHeuristicResult_t> ranked(rank + 1);
  const cublasStatus_t status = HALFWISE_SYMBOL(kCublasLt, cublasLtMatmulAlgoGetHeuristic)(
      handle_.get(), &problem.operation, &problem.first, &problem.second, &problem.result, &problem.result, &preference,
      rank + 1, ranked.data(), &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
  if (found <= rank) return std::nullopt;
  problem.choice = ranked[rank];

  const auto enqueue = [this, problem](std::span<const std::byte* const> inputs, std::byte* output,
                                       std::byte* workspace) mutable {
    const float one = 1;
    const float zero = 0;
    HALFWISE_LT(cublasLtMatmul, handle_.get(), &problem.operation, &one, inputs[1], &problem.first, inputs[0],
                &problem.second, &zero, output, &problem.result, output, &problem.result, &problem.choice.algo,
                workspace, problem.choice.workspaceSize, device_.stream());
  };
  return LibraryKernel{enqueue, problem.choice.workspaceSize};
}

}  // namespace halfwise::cuda
