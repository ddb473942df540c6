// Classifies the tiles of attention's scores by what the mask makes of them, and those of K and V by whether they are
// finite. The first blocks each have a tile of the mask, and the others one of K and V.
//
// The generator defines Words, Scores for 8 neighbours, the offsets of K and V, and kConstantMask.

template <class T>
FN bool same_bits(T a, T b) {
  u64 left = 0, right = 0;
  memcpy(&left, &a, sizeof(T));
  memcpy(&right, &b, sizeof(T));
  return left == right;
}

FN int classify(const Words& w, int plane, int block, int first_key) {
  const Index first_row = Index(plane) * w.heads_per_plane() * w.queries();
  const int first = block * w.block_queries(), end = min(first + w.block_queries(), w.queries());
  const int key = min(first_key + int(threadIdx.x % 8) * 8, (w.keys() - 1) & -8);
  Scores::Loaded corner;
  Scores::load(w, corner, first_row + first, first_key);
  bool masked = true, uniform = true;
#pragma unroll 4
  for (int query = first + threadIdx.x / 8; query < end; query += blockDim.x / 8) {
    Scores::Loaded loaded;
    Scores::load(w, loaded, first_row + query, key);
    float scores[8] = {};
    Scores::finish(w, loaded, scores, first_row + query, key, true);
    EACH(e, 8) {
      masked &= scores[e] == LOWEST;
      uniform &= Scores::all_loads(loaded, e, corner, [](auto a, auto b) { return same_bits(a, b); });
    }
  }
  return (__syncthreads_and(masked) ? kMasked : 0) | (__syncthreads_and(uniform) ? kUniform : 0);
}

template <int kFeatures, class Half>
FN bool is_finite(const Half* from, i64 stride, int rows) {
  constexpr int kWords = kFeatures / 8;
  float zero = 0;
#pragma unroll 4
  for (int index = threadIdx.x; index < rows * kWords; index += blockDim.x) {
    Pack<Half, 8> values;
    values.load<false>(from + index / kWords * stride + index % kWords * 8);
    EACH(e, 8) zero = fmaf(float(values[e]), 0, zero);
  }
  return zero == 0;
}

extern "C" __global__ void __launch_bounds__(128) run(const __grid_constant__ Words w) {
  admit_next_kernel();
  const int tiles = (w.keys() + 63) / 64, line = blockIdx.x / tiles, first_key = blockIdx.x % tiles * 64;
  const int head = line - w.planes() * w.blocks_per_head();
  if (head >= 0 || !kConstantMask) await_inputs();
  int found;
  if (head < 0) {
    found = classify(w, line / w.blocks_per_head(), line % w.blocks_per_head(), first_key);
  } else {
    const int rows = min(64, w.keys() - first_key);
    found = __syncthreads_and(
        is_finite<kKeyFeatures>(key_start(w, head) + first_key * w.key_stride(), w.key_stride(), rows) &
        is_finite<kValueFeatures>(value_start(w, head) + first_key * w.value_stride(), w.value_stride(), rows));
  }
  if (threadIdx.x > 0) return;
  await_inputs();  // the kernel before this one may have the same scratch memory
  w.kinds()[blockIdx.x] = found;
}
