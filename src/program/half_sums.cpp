#include "program/half_sums.h"

#include <algorithm>

#include "program/arithmetic.h"
#include "program/matmul_conv.h"
#include "program/movement.h"

namespace halfwise {

Value sum_in_half(Value x, const Dims& axes) {
  Dims order = sequence(0, x.rank());
  std::stable_partition(order.begin(), order.end(),
                        [&](int64_t axis) { return !std::ranges::binary_search(axes, axis); });
  Dims shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  const int64_t rows = element_count(shape);
  const int64_t length = x.size() / rows;
  const int64_t blocks = (length + kSumBlock - 1) / kSumBlock;
  const Value padded = pad(reshape(transpose(x, order), {rows, length}), 1, 0, blocks * kSumBlock - length,
                           filled(x.builder(), 0, x.dtype()));
  const Value running = scan(Scalar::kAdd, sum(reshape(padded, {rows, blocks, kSumBlock}), {2}), 1);
  return reshape(slice(running, 1, blocks - 1, 1), shape);
}

Value matmul_in_half(Value a, Value b) {
  Value total;
  for (int64_t first = 0; first < a.size(-1); first += kSumBlock) {
    const int64_t count = std::min(kSumBlock, a.size(-1) - first);
    const Value block = matmul(slice(a, -1, first, count), slice(b, -2, first, count));
    total = cast(total ? total + block : block, DType::kF16);
  }
  return total;
}

}  // namespace halfwise
