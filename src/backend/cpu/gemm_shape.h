// Every matmul and convolution, as one kind of problem.
#pragma once

#include <optional>

#include "schedule/schedule.h"

namespace halfwise::cpu {

/// result[b][r][c] = the sum over k of data[b * data_batch + start(r) + data_offsets[k]]
///                                   * weights[b * weights_batch + weight_offsets[k] + c * weights_column].
/// A convolution's rows are its pixels, and its batch is its groups.
struct GemmShape {
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  bool depthwise = false;  // each column adds its own index to the place of its data
  int sum_block = 0;       // as in KernelStyle

  Dims row_sizes;  // start(r) is the place of element r in an array of these sizes and strides
  Dims row_strides;
  Dims data_offsets;
  int64_t data_batch = 0;
  Dims weight_offsets;
  int64_t weights_batch = 0;
  int64_t weights_column = 0;

  /// If this is not empty, the data is a channels-last image of these sizes, to be put at `image_start` among zeros.
  Dims image;
  Dims padded_image;
  Dims image_start;

  [[nodiscard]] int64_t depth() const { return rank_of(data_offsets); }
};

bool is_gemm(const Step& step);
/// A transposed convolution must have a stride of 1.
GemmShape gemm_shape(const Step& step);

/// What is done with each result of a GEMM while it is in the cache: the body of a Map, whose views all have the
/// axes [batch, row, column]. The loads from the GEMM's own buffer are its results.
struct Epilogue {
  std::vector<Expression> exprs;
  std::vector<View> loads;
  View output;
};

/// Storing the results where the step wants them.
Epilogue plain_epilogue(const Step& gemm, const GemmShape& shape);
/// Nothing unless `next` is a Map whose every index needs only the GEMM's result at that index.
std::optional<Epilogue> fused_epilogue(const Step& gemm, const GemmShape& shape, const Step& next);

}  // namespace halfwise::cpu
