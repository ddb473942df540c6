// The innermost loops of GEMMs: some rows of data, by one panel of weights.
#pragma once

#include <cstdint>

namespace halfwise::cpu {

/// sums[r][c] = addend[r][c] + the sum over k of data[starts[r] + offsets[k]] * weights[k][c].
/// The offsets are what makes it a convolution as well as a matmul in any layout.
struct PanelGemm {
  const float* data;
  const int64_t* starts;  // may be read one beyond `rows`
  int64_t rows;
  const int64_t* offsets;
  int64_t depth;
  const float* weights;  // each row is padded to whole vectors
  int64_t columns;       // at most PanelKernels::width
  const float* addend;   // may be read up to a row and a vector beyond its end
  int64_t addend_stride;
  float* sums;  // may be `addend`, and has as much room
  int64_t stride;
};

constexpr int64_t kWidestPanel = 64;
/// The rows whose sums are held in registers together.
constexpr int64_t kPanelRows = 6;

struct PanelKernels {
  int64_t lanes;
  int64_t width;
  /// It fetches the weights that follow its own into the cache.
  void (*dense)(const PanelGemm&);
  /// Column c reads data[starts[r] + offsets[k] + c], in whole vectors.
  void (*depthwise)(const PanelGemm&);
  /// Like those two, but from the addend on, each term and each running total is rounded to FP16.
  void (*dense_in_half)(const PanelGemm&);
  void (*depthwise_in_half)(const PanelGemm&);
};

/// For the best instruction set that this CPU has.
PanelKernels find_panel_kernels();

}  // namespace halfwise::cpu
