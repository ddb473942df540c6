#include "backend/cpu/gemm_task.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <numeric>

#include "backend/cpu/gemm_microkernel.h"
#include "backend/cpu/tile_evaluator.h"

namespace halfwise::cpu {
namespace {

/// So many rows of a panel stay in the cache while the data goes by.
constexpr int64_t kDepthBlock = 256;
constexpr int64_t kMostBlockRows = 43 * kPanelRows;

float* floats_in(Scratch& scratch, int64_t count) {
  return reinterpret_cast<float*>(scratch.get(count * sizeof(float)));
}

/// A run of indices.
struct Extent {
  int64_t first;
  int64_t count;

  /// The part of up to `most` that starts at `from`.
  [[nodiscard]] Extent part(int64_t from, int64_t most) const { return {from, std::min(most, end() - from)}; }
  [[nodiscard]] int64_t end() const { return first + count; }
};

template <class T>
void gather_panel(const GemmShape& shape, const T* weights, Extent depth, int64_t columns, int64_t padded, T* panel) {
  const int64_t* offsets = shape.weight_offsets.data() + depth.first;
  const int64_t step = shape.weights_column;
  for (int64_t k = 0; k < depth.count; ++k) {
    if (step == 1) std::copy_n(weights + offsets[k], columns, panel + k * padded);
    std::fill(panel + k * padded + columns, panel + (k + 1) * padded, T{});
  }
  for (int64_t column = 0; step != 1 && column < columns; ++column) {
    for (int64_t k = 0; k < depth.count; ++k) panel[k * padded + column] = weights[column * step + offsets[k]];
  }
}

void pack_panel(const GemmShape& shape, const std::byte* weights, DType dtype, int64_t batch, Extent depth,
                Extent columns, int64_t lanes, float* panel) {
  const int64_t start = batch * shape.weights_batch + columns.first * shape.weights_column;
  const int64_t padded = round_up(columns.count, lanes);
  if (dtype == DType::kF32)
    return gather_panel(shape, reinterpret_cast<const float*>(weights) + start, depth, columns.count, padded, panel);
  std::array<uint16_t, kDepthBlock * kWidestPanel> halves;
  gather_panel(shape, reinterpret_cast<const uint16_t*>(weights) + start, depth, columns.count, padded, halves.data());
  find_simd_kernels().widen_halves(halves.data(), dtype, panel, depth.count * padded);
}

/// Where a panel's rows from `depth` on are among the packed weights.
int64_t packed_place(const GemmShape& shape, int64_t batch, int64_t depth, Extent columns, int64_t lanes) {
  return (batch * round_up(shape.columns, lanes) + columns.first) * shape.depth() +
         depth * round_up(columns.count, lanes);
}

auto panel_kernel_for(const GemmShape& shape, const PanelKernels& kernels) {
  if (shape.sum_block == 1) return shape.depthwise ? kernels.depthwise_in_half : kernels.dense_in_half;
  return shape.depthwise ? kernels.depthwise : kernels.dense;
}

/// Puts each line of the image among zeros. The threads of a parallel region share the work.
void pad_image(const GemmShape& shape, const float* image, float* padded) {
  const int64_t outer = rank_of(shape.image) - 2;
  const int64_t line = element_count(shape.image, outer, outer + 2);
  const int64_t padded_line = element_count(shape.padded_image, outer, outer + 2);
  const int64_t margin = shape.image_start[outer] * shape.image.back();
  const int64_t lines = element_count(shape.padded_image, 0, outer);
#pragma omp for
  for (int64_t index = 0; index < lines; ++index) {
    int64_t source = 0;
    bool inside = true;
    for (int64_t axis = outer - 1, rest = index, stride = line; axis >= 0;
         stride *= shape.image[axis], rest /= shape.padded_image[axis], --axis) {
      const int64_t place = rest % shape.padded_image[axis] - shape.image_start[axis];
      inside = inside && place >= 0 && place < shape.image[axis];
      source += place * stride;
    }
    float* target = padded + index * padded_line;
    float* const end = target + padded_line;
    if (inside) target = std::copy_n(image + source, line, std::fill_n(target, margin, 0));
    std::fill(target, end, 0);
  }
}

/// Hands out numbers to the threads of a parallel region. Each has a run of its own, so that it mostly meets the data
/// that it wrote in the step before. When that is done it helps the others, since cores seldom keep the same pace.
class WorkList {
 public:
  WorkList(int64_t count, int64_t threads) : runs_(threads) {
    for (int64_t thread = 0; thread < threads; ++thread) {
      runs_[thread].next.store(count * thread / threads, std::memory_order_relaxed);
      runs_[thread].end = count * (thread + 1) / threads;
    }
  }

  template <class Work>
  void take_all(Work work) {
    for (size_t turn = 0; turn < runs_.size(); ++turn) {
      Run& run = runs_[(omp_get_thread_num() + turn) % runs_.size()];
      for (int64_t number = run.next++; number < run.end; number = run.next++) work(number);
    }
  }

 private:
  struct alignas(64) Run {
    std::atomic<int64_t> next;
    int64_t end;
  };
  std::vector<Run> runs_;
};

/// Cuts the result into blocks, each of which one thread sums in its own memory and hands to the epilogue.
/// Every sum is taken in the same order whatever the blocks are, so results do not depend on the threads.
class GemmTask {
 public:
  GemmTask(const Step& step, GemmShape shape, const Epilogue& epilogue, Tensor packed)
      : shape_(std::move(shape)),
        kernels_(find_panel_kernels()),
        packed_(std::move(packed)),
        weights_type_(step.inputs[1].dtype),
        first_load_(step.inputs.size()),
        loads_(epilogue.loads),
        output_(epilogue.output),
        own_buffer_(step.output.buffer),
        multiply_(panel_kernel_for(shape_, kernels_)),
        round_(shape_.sum_block > 1 ? find_simd_kernels().rounding(DType::kF16) : nullptr) {
    choose_blocks();
    for (const int64_t columns : {block_columns_, (shape_.columns - 1) % block_columns_ + 1}) {
      const auto block_of = [&](const View& view, bool own) {
        return View{view.buffer,
                    view.dtype,
                    0,
                    {block_rows_, columns},
                    own ? Dims{columns, 1} : Dims{view.strides[1], view.strides[2]}};
      };
      std::vector<View> loads;
      for (const View& load : loads_) loads.push_back(block_of(load, load.buffer == own_buffer_));
      endings_.push_back({TileProgram(epilogue.exprs, loads, {block_rows_, columns}), block_of(output_, false)});
    }
  }

  bool operator()(std::span<const std::byte* const> inputs, std::byte* output) const {
    thread_local Scratch image_memory;
    float* padded =
        shape_.image.empty() ? nullptr : floats_in(image_memory, element_count(shape_.padded_image) + kWidestPanel);
    const auto* given = reinterpret_cast<const float*>(inputs[0]);
    const int64_t across = ceil_div(shape_.columns, block_columns_);
    const int64_t down = ceil_div(shape_.rows, block_rows_);
    const int64_t blocks = shape_.batch * down * across;
    WorkList work(blocks, omp_get_max_threads());
#pragma omp parallel if (blocks > 1 && is_large())
    {
      if (padded != nullptr) pad_image(shape_, given, padded);
      work.take_all([&](int64_t block) {
        run_block(padded != nullptr ? padded : given, inputs, output, block / across / down,
                  Extent{0, shape_.rows}.part(block / across % down * block_rows_, block_rows_),
                  Extent{0, shape_.columns}.part(block % across * block_columns_, block_columns_));
      });
    }
    return true;
  }

 private:
  struct Ending {
    TileProgram program;
    View output;
  };

  [[nodiscard]] bool is_large() const {
    constexpr int64_t kEndingWork = 16;  // of each result, in multiply-adds
    return shape_.batch * shape_.rows * shape_.columns * (shape_.depth() + kEndingWork) > 8 * kParallelElements;
  }

  /// Small weights stay in the cache whole, so a block takes whole rows, which the epilogue does fastest. Large ones
  /// come from memory, so a block takes one panel of them over as many rows as it can.
  void choose_blocks() {
    constexpr int64_t kSmallWeights = 1 << 16;
    constexpr int64_t kBlockSums = 1 << 13;
    const bool small = packed_.size() > 0 && shape_.depth() * shape_.columns <= kSmallWeights;
    block_columns_ = small ? shape_.columns : std::min(shape_.columns, kernels_.width);
    const int64_t most_rows =
        small ? std::clamp(kBlockSums / block_columns_, 4 * kPanelRows, kMostBlockRows) : kMostBlockRows;
    int64_t down = ceil_div(shape_.rows, most_rows);
    const int64_t others = shape_.batch * ceil_div(shape_.columns, block_columns_);
    const int64_t threads = is_large() ? omp_get_max_threads() : 1;
    if (down * others < 8 * threads) down = round_up(down, threads / std::gcd(threads, others));
    block_rows_ = round_up(ceil_div(shape_.rows, down), kPanelRows);
  }

  void find_starts(Extent rows, int64_t* starts) const {
    const Dims& sizes = shape_.row_sizes;
    for (int64_t row = rows.first; row < rows.end();) {
      int64_t start = 0;
      for (int64_t axis = rank_of(sizes) - 1, rest = row; axis >= 0; rest /= sizes[axis], --axis)
        start += rest % sizes[axis] * shape_.row_strides[axis];
      const int64_t run = std::min(sizes.back() - row % sizes.back(), rows.end() - row);
      for (int64_t i = 0; i < run; ++i) *starts++ = start + i * shape_.row_strides.back();
      row += run;
    }
    *starts = starts[-1];
  }

  void run_block(const float* data, std::span<const std::byte* const> inputs, std::byte* output, int64_t batch,
                 Extent rows, Extent columns) const {
    thread_local Scratch memory;
    const int64_t panel_size = kDepthBlock * kWidestPanel;
    const int64_t bias_size = round_up(columns.count, kWidestPanel);
    float* const fresh_panel =
        floats_in(memory, panel_size + bias_size + (rows.count + 1) * columns.count + kWidestPanel);
    float* const bias = fresh_panel + panel_size;
    float* const sums = bias + bias_size;
    std::fill_n(bias, bias_size, 0);
    if (first_load_ > 2)
      std::copy_n(reinterpret_cast<const float*>(inputs[2]) + batch * shape_.columns + columns.first, columns.count,
                  bias);
    std::array<int64_t, kMostBlockRows + 1> starts;
    find_starts(rows, starts.data());

    const int64_t depth_step = shape_.sum_block > 1 ? shape_.sum_block : kDepthBlock;
    for (int64_t k = 0; k < shape_.depth(); k += depth_step) {
      const Extent depth = Extent{0, shape_.depth()}.part(k, depth_step);
      for (int64_t c = 0; c < columns.count; c += kernels_.width) {
        const Extent panel = columns.part(columns.first + c, kernels_.width);
        const float* weights = fresh_panel;
        if (packed_.size() > 0) {
          weights = packed_.elements<float>().data() + packed_place(shape_, batch, k, panel, kernels_.lanes);
        } else {
          pack_panel(shape_, inputs[1], weights_type_, batch, depth, panel, kernels_.lanes, fresh_panel);
        }
        multiply_({data + (shape_.depthwise ? panel.first : batch * shape_.data_batch), starts.data(), rows.count,
                   &shape_.data_offsets[k], depth.count, weights, panel.count, (k == 0 ? bias : sums) + c,
                   k == 0 ? 0 : columns.count, sums + c, columns.count});
      }
      if (round_ != nullptr) round_(sums, nullptr, nullptr, sums, rows.count * columns.count);
    }
    finish_block(sums, inputs.subspan(first_load_), output, batch, rows, columns);
  }

  void finish_block(const float* sums, std::span<const std::byte* const> loads, std::byte* output, int64_t batch,
                    Extent rows, Extent columns) const {
    const auto corner = [&](const View& view) {
      return (batch * view.strides[0] + rows.first * view.strides[1] + columns.first * view.strides[2]) *
             static_cast<int64_t>(size_of(view.dtype));
    };
    thread_local std::vector<const std::byte*> corners;
    corners.clear();
    for (const View& load : loads_)
      corners.push_back(load.buffer == own_buffer_ ? reinterpret_cast<const std::byte*>(sums)
                                                   : loads[corners.size()] + corner(load));
    const Ending& ending = endings_[columns.count == block_columns_ ? 0 : 1];
    for (TileCursor tile(ending.program, corners, 0, rows.count * columns.count); tile.advance();)
      tile.store(ending.output, output + corner(output_));
  }

  GemmShape shape_;
  PanelKernels kernels_;
  Tensor packed_;
  DType weights_type_;
  size_t first_load_;  // among the task's inputs
  std::vector<View> loads_;
  View output_;
  int own_buffer_;
  void (*multiply_)(const PanelGemm&);
  Elementwise round_;
  int64_t block_rows_ = 0;
  int64_t block_columns_ = 0;
  std::vector<Ending> endings_;  // for a whole block, and for the last of a row of them
};

}  // namespace

Tensor pack_weights(const GemmShape& shape, const std::byte* weights, DType dtype) {
  const PanelKernels kernels = find_panel_kernels();
  Tensor packed(DType::kF32, {shape.batch, round_up(shape.columns, kernels.lanes), shape.depth()});
  const int64_t across = ceil_div(shape.columns, kernels.width);
#pragma omp parallel for if (packed.size() > kParallelElements)
  for (int64_t index = 0; index < shape.batch * across; ++index) {
    const Extent columns = Extent{0, shape.columns}.part(index % across * kernels.width, kernels.width);
    for (int64_t k = 0; k < shape.depth(); k += kDepthBlock) {
      pack_panel(shape, weights, dtype, index / across, Extent{0, shape.depth()}.part(k, kDepthBlock), columns,
                 kernels.lanes,
                 packed.elements<float>().data() + packed_place(shape, index / across, k, columns, kernels.lanes));
    }
  }
  return packed;
}

Task make_gemm_task(const Step& step, GemmShape shape, const Epilogue& epilogue, Tensor packed) {
  return GemmTask(step, std::move(shape), epilogue, std::move(packed));
}

}  // namespace halfwise::cpu
