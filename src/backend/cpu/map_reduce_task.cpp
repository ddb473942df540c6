#include <omp.h>

#include <algorithm>
#include <limits>

#include "backend/cpu/task.h"
#include "backend/cpu/tile_evaluator.h"
#include "program/arithmetic.h"

namespace halfwise::cpu {
namespace {

Task elementwise_task(const kernel::Map& map, const Step& step) {
  return [program = TileProgram(map.exprs, step.inputs, step.output.shape), view = step.output,
          size = step.output.size()](std::span<const std::byte* const> inputs, std::byte* output) {
    const auto run = [&](int64_t begin, int64_t end) {
      for (TileCursor tile(program, inputs, begin, end); tile.advance();) tile.store(view, output);
    };
    if (size < kParallelElements) {
      run(0, size);
      return true;
    }
#pragma omp parallel
    {
      constexpr int64_t kCacheLines = 64;
      const int64_t share = (size / omp_get_num_threads() / kCacheLines + 1) * kCacheLines;
      run(std::min(size, share * omp_get_thread_num()), std::min(size, share * (omp_get_thread_num() + 1)));
    }
    return true;
  };
}

Dims element_offsets(const View& view) {
  Dims offsets = {0};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    Dims longer;
    for (const int64_t offset : offsets) {
      for (int64_t index = 0; index < view.shape[axis]; ++index) longer.push_back(offset + index * view.strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

/// The extremes of short windows over stored channels, as in a max pool. Empty if the reduction is not such.
Task window_task(const kernel::Map& map, const Step& step) {
  constexpr int64_t kLongestWindow = 256;
  const AxisSplit split = map.split;
  if (!is_exact(*map.reduce) || map.exprs.size() > 1 || step.inputs.empty() || step.output.dtype != DType::kF32 ||
      split.length > kLongestWindow)
    return {};
  const std::optional<std::vector<View>> runs = step.inputs[0].factored({split.outer, split.length, split.inner});
  if (!runs || (*runs)[2].strides != Dims{1}) return {};
  return [split, starts = element_offsets((*runs)[0]), offsets = element_offsets((*runs)[1]),
          reduce = find_simd_kernels().window_reducer(*map.reduce)](std::span<const std::byte* const> inputs,
                                                                    std::byte* output) {
#pragma omp parallel for if (split.outer * split.length * split.inner > kParallelElements)
    for (int64_t row = 0; row < split.outer; ++row) {
      reduce(reinterpret_cast<const float*>(inputs[0]) + starts[row], offsets,
             reinterpret_cast<float*>(output) + row * split.inner, split.inner);
    }
    return true;
  };
}

/// A reduction. How the work is divided depends on the sizes alone, so the result does not depend on the threads.
class ReduceTask {
 public:
  ReduceTask(const kernel::Map& map, Scalar op, const Step& step)
      : split_(map.split),
        program_(map.exprs, step.inputs, step.inputs.empty() ? Dims{size()} : step.inputs[0].shape),
        reducer_(find_reducer(op, program_.result_type())),
        total_type_(total_type(program_.result_type())),
        merger_(find_reducer(op, total_type_)),
        output_type_(step.output.dtype) {
    constexpr int64_t kMostPieces = 16;
    const int64_t row = split_.length * split_.inner;
    rows_per_item_ = std::max<int64_t>(kParallelElements / row, 1);
    pieces_ = split_.outer >= kMostPieces
                  ? 1
                  : std::clamp<int64_t>(row / kParallelElements, 1, std::min(kMostPieces, split_.length));
    identity_ = identity_of(op, total_type_).elements<Total>()[0];
  }

  bool operator()(std::span<const std::byte* const> inputs, std::byte* output) const {
    if (pieces_ > 1) {
      reduce_in_pieces(inputs, output);
      return true;
    }
    const int64_t row = split_.length * split_.inner;
#pragma omp parallel for if (split_.outer > rows_per_item_)
    for (int64_t first = 0; first < split_.outer; first += rows_per_item_) {
      const int64_t rows = std::min(rows_per_item_, split_.outer - first);
      thread_local std::vector<Total> totals;
      totals.assign(rows * split_.inner, identity_);
      reduce(inputs, first * row, (first + rows) * row, totals.data());
      write(totals.data(), first, rows, output);
    }
    return true;
  }

 private:
  using Total = uint64_t;  // the bits of a total_type

  [[nodiscard]] int64_t size() const { return split_.outer * split_.length * split_.inner; }

  /// Few long rows: each is cut into pieces, whose totals are then merged in order.
  void reduce_in_pieces(std::span<const std::byte* const> inputs, std::byte* output) const {
    const int64_t outer = split_.outer;
    const int64_t inner = split_.inner;
    std::vector<Total> totals(outer * pieces_ * inner, identity_);
    const auto start = [this](int64_t item) { return item * split_.length / pieces_ * split_.inner; };
    const int64_t items = outer * pieces_;
#pragma omp parallel for
    for (int64_t item = 0; item < items; ++item) reduce(inputs, start(item), start(item + 1), &totals[item * inner]);
    for (int64_t row = 0; row < outer; ++row) {
      Total* first = &totals[row * pieces_ * inner];
      for (int64_t piece = 1; piece < pieces_; ++piece) merger_.into_each(first + piece * inner, inner, first);
      write(first, row, 1, output);
    }
  }

  /// Reduces the elements from `begin` to `end` into `totals`, which starts at the row that `begin` is in.
  void reduce(std::span<const std::byte* const> inputs, int64_t begin, int64_t end, Total* totals) const {
    const size_t width = size_of(program_.result_type());
    int64_t along = begin / split_.inner % split_.length;
    int64_t across = 0;
    for (TileCursor tile(program_, inputs, begin, end); tile.advance();) {
      const std::byte* values = tile.evaluate();
      for (int64_t left = tile.count(); left > 0;) {
        const int64_t run = std::min(left, split_.inner == 1 ? split_.length - along : split_.inner - across);
        if (split_.inner == 1) {
          reducer_.into_one(values, run, totals);
          along += run;
        } else {
          reducer_.into_each(values, run, totals + across);
          across = across + run == split_.inner ? 0 : across + run;
          along += across == 0 ? 1 : 0;
        }
        if (along == split_.length) {
          along = 0;
          totals += split_.inner;
        }
        values += run * width;
        left -= run;
      }
    }
  }

  void write(const Total* totals, int64_t first, int64_t rows, std::byte* output) const {
    convert_elements(totals, total_type_, output + first * split_.inner * size_of(output_type_), output_type_,
                     rows * split_.inner);
  }

  AxisSplit split_;
  TileProgram program_;
  Reducer reducer_;
  DType total_type_;
  Reducer merger_;
  DType output_type_;
  int64_t rows_per_item_ = 1;
  int64_t pieces_ = 1;
  Total identity_ = 0;
};

}  // namespace

Task make_task(const kernel::Map& map, const Step& step) {
  if (!map.reduce) return elementwise_task(map, step);
  const Task windows = window_task(map, step);
  return windows ? windows : ReduceTask(map, *map.reduce, step);
}

}  // namespace halfwise::cpu
