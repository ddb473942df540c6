// A matmul or a convolution on the tensor cores of Ampere and later, with a generated epilogue.
//
// All threads copy tiles of the data and of the weights, 128 bytes of terms at a time, into a ring of stages in shared
// memory. Each warp multiplies its share, and hands the sums to the epilogue straight from its registers.
//
// The generator defines Words, Sum, multiply, with_part and these constants:
//   kDown, kAcross  the warps of a block
//   kBlocks, kRuns  each warp sums kBlocks blocks of 16 rows, by kRuns runs of 32 columns
//   kStages

constexpr int kThreads = 32 * kDown * kAcross, kRows = 16 * kBlocks * kDown;
constexpr int kDataBytes = kRows * 128, kStageBytes = kDataBytes + kColumns * 128;
constexpr int kRowsApart = kThreads / 8, kRowsCopied = kRows / kRowsApart;  // by one thread
constexpr int kPieces = 2 * kBlocks * kRuns;                                // of 8 columns, in one thread

/// In a row of 128 bytes, each word of 16 is moved by the row's number modulo 8, which spreads a column over all banks.
FN unsigned word_at(int row, int word) { return row * 128 + (word ^ row % 8) * 16; }

FN void copy_word(unsigned to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0) : "memory");
}

/// One thread's part in copying the steps of a tile, one after the other. A matrix is an image of one line.
struct Copier {
  const char* weights;
  Offset corners[kRowsCopied];  // of each row's window
  int xs[kRowsCopied], ys[kRowsCopied];
  int chunk = 0, tap_x = 0, tap_y = 0;

  FN Copier(const Words& w, int first_row, int first_filter)
      : weights(w.weights() + i64(first_filter) * 128 + threadIdx.x * 16) {
    EACH(index, kRowsCopied) {
      const int row = min(first_row + index * kRowsApart + int(threadIdx.x) / 8, w.rows() - 1);
      const int line = w.line_of(row), image = w.image_of(line);
      xs[index] = (row - line * w.width()) * w.stride_x() - w.pad_x();
      ys[index] = (line - image * w.height()) * w.stride_y() - w.pad_y();
      corners[index] = image * w.per_image() + ys[index] * w.per_y() + xs[index] * w.per_x();
    }
  }

  FN void copy_step(const Words& w, unsigned stage) {
    const int channel = chunk * kTerms + threadIdx.x % 8 * (kTerms / 8);
    const int right = tap_x * w.dilation_x(), down = tap_y * w.dilation_y();
    const Offset tap = down * w.per_y() + right * w.per_x() + channel;
    EACH(index, kRowsCopied) {
      const bool exists = channel < w.channels() && unsigned(xs[index] + right) < w.image_width() &&
                          unsigned(ys[index] + down) < w.image_height();
      copy_word(stage + word_at(threadIdx.x / 8, threadIdx.x % 8) + index * kRowsApart * 128,
                w.data() + (exists ? corners[index] + tap : 0), exists);
    }
    EACH(index, kColumns / kRowsApart)
    copy_word(stage + kDataBytes + (index * kThreads + threadIdx.x) * 16, weights + index * kThreads * 16, true);
    weights += w.step_bytes();
    if (++chunk < w.chunks()) return;
    chunk = 0;
    if (++tap_x < w.taps_x()) return;
    tap_x = 0;
    ++tap_y;
  }
};

using Sums = Sum[kBlocks][4 * kRuns][4];

FN void sum_tile(const Words& w, Copier copier, Sums& sums) {
  extern __shared__ __align__(1024) char memory[];
  const unsigned base = __cvta_generic_to_shared(memory);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const auto fetch = [&](int step, int stage) {
    if (step < w.steps()) copier.copy_step(w, base + stage * kStageBytes);
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  EACH(step, kStages - 1) fetch(step, step);
  const int data_row = warp / kAcross * kBlocks * 16 + lane % 16;
  const int weight_row = warp % kAcross * kRuns * 32 + lane / 16 * 8 + lane % 8;
#pragma unroll 1
  for (int step = 0, stage = 0; step < w.steps(); ++step, stage = stage + 1 == kStages ? 0 : stage + 1) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
    __syncthreads();
    const unsigned tile = base + stage * kStageBytes;
    unsigned data[2][kBlocks][4], weights[2][2 * kRuns][4];
    const auto load = [&](int k) {
      EACH(block, kBlocks)
      load_matrices(data[k % 2][block], tile + word_at(data_row, 2 * k + lane / 16) + block * 2048);
      EACH(pair, 2 * kRuns)
      load_matrices(weights[k % 2][pair], tile + kDataBytes + word_at(weight_row, 2 * k + lane / 8 % 2) + pair * 2048);
    };
    load(0);
    EACH(k, 4) {
      if (k < 3) load(k + 1);
      EACH(block, kBlocks) EACH(column, 4 * kRuns) {
        const auto &a = data[k % 2][block], &b = weights[k % 2][column / 2];
        multiply(sums[block][column], a[0], a[1], a[2], a[3], b[column % 2 * 2], b[column % 2 * 2 + 1]);
      }
      if (k == 0) fetch(step + kStages - 1, (stage == 0 ? kStages : stage) - 1);  // while the tensor cores are busy
    }
  }
}

/// The weights' columns are packed in such an order that 8 sums of a thread are neighbours.
template <class Body>
FN void finish_tile(const Words& w, const Sums& sums, int first_row, int first_column) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const auto row = [&](int piece) { return first_row + warp / kAcross * kBlocks * 16 + piece / kRuns * 8 + lane / 4; };
  const auto column = [&](int piece) {
    return first_column + (warp % kAcross * kRuns + piece % kRuns) * 32 + lane % 4 * 8;
  };
  const auto row_of = [&](int piece) { return min(row(piece), w.rows() - 1); };
  const auto column_of = [&](int piece) { return min(column(piece), (Body::columns(w) - 1) & -8); };
  typename Body::Loaded loaded[kPieces];
  const auto load = [&](int piece) {
    if (piece < kPieces) Body::load(w, loaded[piece], row_of(piece), column_of(piece));
  };
  EACH(piece, Body::kAhead) load(piece);
  EACH(piece, kPieces) {
    float values[8];
    EACH(e, 8) values[e] = sums[piece / kRuns / 2][piece % kRuns * 4 + e / 2][piece / kRuns % 2 * 2 + e % 2];
    Body::finish(w, loaded[piece], values, row_of(piece), column_of(piece),
                 row(piece) < w.rows() && column(piece) < Body::columns(w));
    load(piece + Body::kAhead);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) run(const __grid_constant__ Words w) {
  const int tile_row = w.tile_row(w.block()), tile_column = w.block() - tile_row * w.tile_columns();
  int filter = 0;
  with_part(w, tile_column, [&](auto, int column, int first_filter) { filter = first_filter + column; });
  const Copier copier(w, tile_row * kRows, filter);
  await_inputs();
  Sums sums = {};
  sum_tile(w, copier, sums);
  with_part(w, tile_column,
            [&](auto body, int column, int) { finish_tile<decltype(body)>(w, sums, tile_row * kRows, column); });
}
