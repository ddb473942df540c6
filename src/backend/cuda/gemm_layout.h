// How the data and the weights of a GEMM look to our kernels for the tensor cores.
#pragma once

#include "backend/cuda/tactic.h"

namespace halfwise::cuda {

/// The terms that tiles are copied by: those of 16 bytes, or of two such words in FP32.
inline int64_t word_terms(DType dtype) { return size_of(dtype) == 1 ? 16 : 8; }

/// What the data is when it is multiplied. That is the weights' type, but UINT8 codes go with INT8 ones.
DType factor_type(const Step& core);

/// A GEMM as a window that slides over an image, with the channels of each tap cut into chunks of 128 bytes.
/// A matmul has one tap.
///
/// The copying needs channels that fill 16 bytes. An image without them, as a network's input, is first copied
/// with its padding, and with each block of pixels that one stride covers made into one wide pixel. A row of taps is
/// then consecutive in memory, and counts as one tap.
struct GemmLayout {
  /// Nothing if the kernels cannot do this operation.
  static std::optional<GemmLayout> of(const Operation& operation, const CodegenOptions& options);

  /// The terms of a sum that go to the tensor cores at once.
  [[nodiscard]] int64_t step_terms() const { return 128 / static_cast<int64_t>(size_of(tiling.data.dtype)); }
  [[nodiscard]] int64_t chunks() const { return ceil_div(tiling.data.shape.back(), step_terms()); }
  [[nodiscard]] int64_t steps() const { return element_count(taps) * chunks(); }
  [[nodiscard]] bool slides() const { return tiling.data.shape.size() > 2; }

  TmaTiling tiling;
  Dims taps = {1, 1};  // H and W, as the next two
  Dims dilations = {1, 1};
  Dims places = {1, 1};
  Dims widened;  // [N, H, W, C] of that copy; empty if there is none
};

/// The kernel that makes the widened copy of the image, in scratch memory.
KernelLaunch widening_kernel(const Step& core, const GemmLayout& layout, const CodegenOptions& options,
                             Specialization level);

/// Columns of the packed weights that have one epilogue: those of one part, or of both parts of a gated operation.
/// A thread has 8 neighbouring columns, which then are 4 of each part.
struct Panel {
  std::vector<const Step*> cores;
  Body body;
  View filters;  // for each of the body's columns, the number of its filter

  [[nodiscard]] int width() const { return 8 / static_cast<int>(cores.size()); }
  [[nodiscard]] int64_t columns() const {
    return cores.size() == 1 ? body.split.inner : 2 * round_up(body.split.inner, width());
  }
  /// Among `columns()`, for one of the body's columns and one of the cores.
  [[nodiscard]] int64_t place_of(int64_t column, int64_t core) const {
    return column / width() * 8 + core * width() + column % width();
  }
  /// The elements of `filters`.
  [[nodiscard]] Dims filter_numbers() const;
};

/// The filters are put in the order in which their results are stored, so that a pixel shuffle still stores whole
/// words.
std::vector<Panel> panels_of(const Operation& operation);

/// The row of the packed weights at which each panel starts, and then the number of rows.
Dims first_filters(const std::vector<Panel>& panels);

/// The size of `packed_weights`.
int64_t packed_bytes(const std::vector<Panel>& panels, int64_t steps);

/// The weights of all panels as [step, filter, term], in the very order in which they are to lie in shared memory.
WeightPacking packed_weights(const std::vector<Panel>& panels, const GemmLayout& layout, const CodegenOptions& options);

}  // namespace halfwise::cuda
