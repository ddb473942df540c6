#include "program/half_sums.h"

#include <algorithm>
#include <bit>

#include "program/arithmetic.h"
#include "program/matmul_conv.h"
#include "program/movement.h"

namespace halfwise {
namespace {

/// [rows, length] as [rows, runs, size], filled up with zeros.
Value in_runs(Value x, int64_t size) {
  const int64_t runs = (x.size(1) + size - 1) / size;
  return reshape(pad(x, 1, 0, runs * size - x.size(1), filled(x.builder(), 0, x.dtype())), {x.size(0), runs, size});
}

}  // namespace

Value sum_in_half(Value x, const Dims& axes) {
  const KernelStyle style = x.builder().style();
  const StyleScope plain(x.builder(), {.sum_block = kTensorCoreBlock});
  Dims order = sequence(0, x.rank());
  std::stable_partition(order.begin(), order.end(),
                        [&](int64_t axis) { return !std::ranges::binary_search(axes, axis); });
  Dims shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  const int64_t rows = element_count(shape);
  const Value blocks =
      squeeze(sum(in_runs(reshape(transpose(x, order), {rows, x.size() / rows}), style.sum_block), {2}), 2);
  int64_t lanes = std::min<int64_t>(style.sum_lanes, static_cast<int64_t>(std::bit_ceil<uint64_t>(blocks.size(1))));
  const Value running = scan(Scalar::kAdd, in_runs(blocks, lanes), 1);
  Value totals = slice(running, 1, running.size(1) - 1, 1);
  while ((lanes /= 2) > 0) totals = cast(slice(totals, 2, 0, lanes) + slice(totals, 2, lanes, lanes), DType::kF16);
  return reshape(totals, shape);
}

Value matmul_in_half(Value a, Value b) {
  const int64_t size = a.builder().style().sum_block;
  const StyleScope plain(a.builder(), {});
  Value total;
  for (int64_t first = 0; first < a.size(-1); first += size) {
    const int64_t count = std::min(size, a.size(-1) - first);
    const Value block = matmul(slice(a, -1, first, count), slice(b, -2, first, count));
    total = cast(total ? total + block : block, DType::kF16);
  }
  return total;
}

}  // namespace halfwise
