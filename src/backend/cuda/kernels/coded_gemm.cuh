// A matmul of up to 8 rows by weights of a few bits, with a generated epilogue. The weights are the tensor cores' first
// factor, so that they fill it. A block has kAcross tiles of 16 columns, and 8 warps that share their steps.
//
// The generator defines Words, multiply, with_part, kAcross, and kHasPrologue with `normalize`.

constexpr int kSharers = 8 / kAcross, kBatch = 4 / kCodeWords;
constexpr int kSumBytes = 8 * 8 * 16 * 4;

/// Brings the block's rows to shared memory, behind the sums.
FN void fetch_rows(const Words& w, int first_row, int rows) {
  const unsigned to = __cvta_generic_to_shared(shared_memory() + kSumBytes);
  for (int row = 0; row < rows; ++row) {
    for (int word = threadIdx.x; word < w.steps() * 8; word += 256) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(to + (row * w.steps() * 8 + word) * 16),
                   "l"(w.data() + ((first_row + row) * w.per_x() + word * 8))
                   : "memory");
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

template <class Body>
FN void multiply_rows(const Words& w, int first_row, int first_column, int first_filter) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, rows = min(w.block_rows(), w.rows() - first_row);
  const int tile = first_filter / 16 + warp / kSharers;
  const int first = w.steps() * (warp % kSharers) / kSharers;
  const int end =
      first_column + warp / kSharers * 16 < Body::columns(w) ? w.steps() * (warp % kSharers + 1) / kSharers : first;
  Codes now[kBatch], next[kBatch];
  const auto load = [&](Codes (&into)[kBatch], int step) {
    EACH(index, kBatch) if (step + index < end) into[index].load(w, tile, step + index);
  };
  // All this is under way while the kernel before this one still runs.
  load(now, first);
  load(next, first + kBatch);
  const uint4* const last = Codes::first_word(w, tile, w.prefetches() ? end : 0);
  for (const uint4* line = Codes::first_word(w, tile, first + 2 * kBatch) + lane * 8; line < last; line += 256)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
  await_inputs();

  // In the end a thread has 8 columns of one row.
  const int row = threadIdx.x / (2 * kAcross), run = threadIdx.x % (2 * kAcross), column = first_column + run * 8;
  const bool finishes = row < rows && column < Body::columns(w);
  typename Body::Loaded loaded;
  if (finishes) Body::load(w, loaded, first_row + row, column);
  if constexpr (kHasPrologue) {
    normalize(w);
  } else {
    fetch_rows(w, first_row, rows);
  }
  __syncthreads();

  const uint4* data = (const uint4*)(shared_memory() + kSumBytes) + min(lane / 4, rows - 1) * w.steps() * 8 + lane % 4 * 2;
  float sums[2][4] = {};
  const auto add = [&](const Codes& codes, int step) {
    EACH(half, 2) {
      const uint4 terms = data[step * 8 + half];
      EACH(side, 2) {
        const int slice = 2 * half + side;
        multiply(sums[side], codes.pair(slice, 0, 0), codes.pair(slice, 0, 1), codes.pair(slice, 1, 0),
                 codes.pair(slice, 1, 1), side ? terms.z : terms.x, side ? terms.w : terms.y);
      }
    }
  };
  const auto add_batch = [&](Codes (&batch)[kBatch], int step) {
    if (step + kBatch <= end) {
      EACH(index, kBatch) add(batch[index], step + index);
    } else {
      EACH(index, kBatch - 1) if (step + index < end) add(batch[index], step + index);
    }
    load(batch, step + 2 * kBatch);
  };
  for (int step = first; step < end; step += 2 * kBatch) {
    add_batch(now, step);
    add_batch(next, step + kBatch);
  }

  const auto slot = [](int of, int row) { return (float*)shared_memory() + (row * 8 + of) * 16; };
  EACH(e, 4) slot(warp, lane % 4 * 2 + e % 2)[e / 2 * 8 + lane / 4] = sums[0][e] + sums[1][e];
  __syncthreads();
  if (!finishes) return;
  float values[8] = {};
  EACH(share, kSharers) EACH(e, 8) values[e] += slot(run / 2 * kSharers + share, row)[run % 2 * 8 + e];
  Body::finish(w, loaded, values, first_row + row, column, true);
}

extern "C" __global__ void __launch_bounds__(256, 3) run(const __grid_constant__ Words w) {
  admit_next_kernel();
  const int tile_row = w.tile_row(blockIdx.x);
  with_part(w, blockIdx.x - tile_row * w.tile_columns(), [&](auto body, int column, int first_filter) {
    multiply_rows<decltype(body)>(w, tile_row * w.block_rows(), column, first_filter + column);
  });
}
