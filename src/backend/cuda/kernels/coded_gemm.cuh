// A matmul of up to 8 rows by weights of a few bits, with a generated epilogue. The weights are the tensor cores' first
// factor, so that they fill it. A block has kAcross tiles of 16 columns, and kWarps warps that share their steps. The
// scales are applied to the sums of their blocks.
//
// The generator defines Words, multiply, with_part, kWarps, kAcross, kStages, and kHasPrologue with `normalize`.

constexpr int kSharers = kWarps / kAcross;
// Each warp has a ring of stages in shared memory, of kBatch steps each. The sums come first, and the data last.
constexpr int kBatch = 4 / kCodeWords, kStageWords = kBatch * kStepWords;
constexpr int kSumWords = kWarps * 8 * 16 / 4, kFirstDataWord = kSumWords + kWarps * kStages * kStageWords;

FN uint4* shared_words() { return (uint4*)shared_memory(); }

FN void copy_word(const uint4* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
}

FN void fetch_rows(const Words& w, int first_row, int rows) {
#pragma unroll 1
  for (int item = threadIdx.x; item < rows * w.steps() * 8; item += 32 * kWarps) {
    const int row = w.row_of(item);
    copy_word(shared_words() + kFirstDataWord + item,
              w.data() + ((first_row + row) * w.per_x() + (item - row * w.steps() * 8) * 8));
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

template <class Body>
FN void multiply_rows(const Words& w, int first_row, int first_column, int first_filter) {
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32,
            rows = min(w.block_rows(), w.rows() - first_row);
  const int tile = first_filter / 16 + warp / kSharers;
  const int first = w.steps() * (warp % kSharers) / kSharers;
  const int end =
      first_column + warp / kSharers * 16 < Body::columns(w) ? w.steps() * (warp % kSharers + 1) / kSharers : first;
  const uint4* const codes = w.codes() + (i64(tile) * w.steps() + first) * kStepWords;
  const int words = (end - first) * kStepWords;
  uint4* const ring = shared_words() + kSumWords + warp * kStages * kStageWords;
  const auto fetch = [&](int round, int stage) {
    if (const int left = min(kStageWords, words - round * kStageWords); left > 0) {
      EACH(part, (kStageWords + 31) / 32) {
        const int word = part * 32 + lane;
        if (word < left) copy_word(ring + stage * kStageWords + word, codes + round * kStageWords + word);
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  // All this is under way while the kernel before this one still runs.
  EACH(round, kStages) fetch(round, round);
  await_inputs();

  // In the end a thread has 8 columns of one row.
  const int row = threadIdx.x / (2 * kAcross), run = threadIdx.x % (2 * kAcross), column = first_column + run * 8;
  const bool finishes = row < rows && column < Body::columns(w);
  typename Body::Loaded loaded;
  Body::load(w, loaded, first_row + min(row, rows - 1), min(column, (Body::columns(w) - 1) & -8));
  if constexpr (kHasPrologue) {
    normalize(w);
  } else {
    fetch_rows(w, first_row, rows);
  }
  __syncthreads();

  const uint2* data =
      (const uint2*)(shared_words() + kFirstDataWord + (min(lane / 4, rows - 1) * w.steps() + first) * 8) + lane % 4;
  float sums[4] = {};
#pragma unroll 1
  for (int round = 0, stage = 0; round * kBatch < end - first; ++round, stage = stage + 1 == kStages ? 0 : stage + 1) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 1) : "memory");
    __syncwarp();
    const auto add = [&](int index) {
      const Codes step(w, ring + stage * kStageWords + index * kStepWords);
      float parts[kBlocks][4] = {};
      EACH(slice, 4) {
        const uint2 terms = data[(round * kBatch + index) * 16 + slice * 4];
        multiply(parts[slice * kBlocks / 4], step.pair(slice, 0, 0), step.pair(slice, 0, 1), step.pair(slice, 1, 0),
                 step.pair(slice, 1, 1), terms.x, terms.y);
      }
      EACH(block, kBlocks) EACH(e, 4) {
        f16 scale;
        scale.bits = step.scales[block] >> e / 2 * 16;
        sums[e] = fmaf(parts[block][e], float(scale), sums[e]);
      }
    };
    if (const int left = end - first - round * kBatch; left >= kBatch) {
      EACH(index, kBatch) add(index);
    } else {
#pragma unroll 1
      for (int index = 0; index < left; ++index) add(index);
    }
    __syncwarp();
    fetch(round + kStages, stage);
  }

  const auto slot = [](int of, int row) { return (float*)shared_memory() + (row * kWarps + of) * 16; };
  EACH(e, 4) slot(warp, lane % 4 * 2 + e % 2)[e / 2 * 8 + lane / 4] = sums[e];
  __syncthreads();
  if (!finishes) return;
  float values[8] = {};
  EACH(share, kSharers) EACH(e, 8) values[e] += slot(run / 2 * kSharers + share, row)[run % 2 * 8 + e];
  Body::finish(w, loaded, values, first_row + row, column, true);
}

extern "C" __global__ void __launch_bounds__(32 * kWarps, 24 / kWarps) run(const __grid_constant__ Words w) {
  admit_next_kernel();
  const int tile_row = w.tile_row(blockIdx.x);
  with_part(w, blockIdx.x - tile_row * w.tile_columns(), [&](auto body, int column, int first_filter) {
    multiply_rows<decltype(body)>(w, tile_row * w.block_rows(), column, first_filter + column);
  });
}
