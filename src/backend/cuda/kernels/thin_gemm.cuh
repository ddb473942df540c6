// A matmul or a convolution of few rows, with a generated epilogue. A block has 16 rows by 32 columns, and its warps
// share the steps of the sum. Each weight goes from memory straight to a register, while the kernel before this one
// still runs.
//
// A sum does not care about the order of its terms, so each thread takes whole words of both factors as they lie.
// The generator defines Words, Sum, multiply, with_part, prologue, kSlides, kMostWarps and kHeld, the steps that a warp
// loads at once.

/// The assembler would move a plain load down past the wait for the inputs.
FN uint4 load_now(const uint4* from) {
  uint4 word;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
               : "l"(from)
               : "memory");
  return word;
}

template <class Body>
FN void multiply_rows(const Words& w, int first_row, int first_column, int first_filter) {
  const int warp = threadIdx.x / 32, warps = blockDim.x / 32, lane = threadIdx.x % 32;
  const auto word_of = [&](int part) { return part * 4 + lane % 4; };
  const auto row_of = [&](int half) { return min(first_row + half * 8 + lane / 4, w.rows() - 1); };
  uint4 weights[kHeld][4][2];
  const auto load_weights = [&](int first) {
    EACH(held, kHeld) EACH(run, 4) EACH(part, 2) {
      const int step = first + held * warps;
      const char* filter = w.weights() + step * w.step_bytes() + i64(first_filter + run * 8 + lane / 4) * 128;
      weights[held][run][part] = {};
      if (step < w.steps()) weights[held][run][part] = load_now((const uint4*)filter + (word_of(part) ^ lane / 4));
    }
  };
  load_weights(warp);
  Offset corners[2];  // of each row's window
  int xs[2], ys[2];
  EACH(half, 2) {
    const int line = kSlides ? w.line_of(row_of(half)) : 0, image = kSlides ? w.image_of(line) : 0;
    xs[half] = kSlides ? (row_of(half) - line * w.width()) * w.stride_x() - w.pad_x() : row_of(half);
    ys[half] = kSlides ? (line - image * w.height()) * w.stride_y() - w.pad_y() : 0;
    corners[half] = image * w.per_image() + ys[half] * w.per_y() + xs[half] * w.per_x();
  }
  await_inputs();

  // The first two warps each finish 8 rows.
  const int column = first_column + lane % 4 * 8, clamped = min(column, (Body::columns(w) - 1) & -8);
  const bool finishes = warp < 2 && first_row + warp * 8 < w.rows();
  typename Body::Loaded loaded;
  if (finishes) Body::load(w, loaded, row_of(warp), clamped);
  prologue(w);

  Sum sums[4][4] = {};
  for (int first = warp; first < w.steps();) {
    uint4 data[kHeld][2][2] = {};
    EACH(held, kHeld) EACH(part, 2) EACH(half, 2) {
      const int step = first + held * warps, tap = kSlides ? w.tap_of(step) : 0, tap_y = kSlides ? w.tap_row(tap) : 0;
      const int channel = (step - tap * w.chunks()) * kTerms + word_of(part) * (kTerms / 8);
      const int right = (tap - tap_y * w.taps_x()) * w.dilation_x(), down = tap_y * w.dilation_y();
      const bool inside = !kSlides || (step < w.steps() && unsigned(xs[half] + right) < w.image_width() &&
                                       unsigned(ys[half] + down) < w.image_height());
      if (inside && channel < w.channels() && first_row + half * 8 + lane / 4 < w.rows())
        data[held][part][half] =
            *(const uint4*)(w.data() + (corners[half] + down * w.per_y() + right * w.per_x() + channel));
    }
    EACH(held, kHeld) EACH(part, 2) EACH(run, 4) {
      const uint4 &top = data[held][part][0], &bottom = data[held][part][1], &by = weights[held][run][part];
      multiply(sums[run], top.x, bottom.x, top.y, bottom.y, by.x, by.y);
      multiply(sums[run], top.z, bottom.z, top.w, bottom.w, by.z, by.w);
    }
    if ((first += kHeld * warps) < w.steps()) load_weights(first);
  }

  typedef decltype(+Sum()) Total;
  const auto slot = [&](int of, int half, int e) -> Total& {
    return ((Total*)shared_memory())[((of * 2 + half) * 8 + e) * 32 + lane];
  };
  EACH(half, 2) EACH(e, 8) slot(warp, half, e) = sums[e / 2][half * 2 + e % 2];
  __syncthreads();
  if (!finishes) return;
  Total totals[8] = {};
#pragma unroll 4
  for (int of = 0; of < warps; ++of) EACH(e, 8) totals[e] += slot(of, warp, e);
  float values[8];
  EACH(e, 8) values[e] = totals[e];
  Body::finish(w, loaded, values, row_of(warp), clamped,
               first_row + warp * 8 + lane / 4 < w.rows() && column < Body::columns(w));
}

extern "C" __global__ void __launch_bounds__(32 * kMostWarps) run(const __grid_constant__ Words w) {
  admit_next_kernel();
  const int tile_row = w.tile_row(blockIdx.x);
  with_part(w, blockIdx.x - tile_row * w.tile_columns(), [&](auto body, int column, int first_filter) {
    multiply_rows<decltype(body)>(w, tile_row * 16, column, first_filter + column);
  });
}
