// How the attention kernels store their results. The generator defines Words, kValueFeatures, and the body Result for 8
// neighbours.

constexpr int kValueRuns = (kValueFeatures + 31) / 32;

/// Four threads each have two columns of four tiles. Afterwards each has all eight of one.
FN void transpose_quad(float (&values)[8]) {
  EACH(step, 2) EACH(index, 8) {
    const int other = index ^ (2 << step);
    if (other < index) continue;
    const bool upper = threadIdx.x & (1 << step);
    const float got = __shfl_xor_sync(~0u, upper ? values[index] : values[other], 1 << step);
    values[index] = upper ? got : values[index];
    values[other] = upper ? values[other] : got;
  }
}

/// Stores one run of 32 features of 8 queries, from sums as the tensor cores deal them.
template <class Normalizer>
FN void store_run(const Words& w, unsigned head, int first_query, int run, Normalizer normalized, float (&sums)[8]) {
  const int query = first_query + threadIdx.x % 32 / 4, feature = run * 32 + threadIdx.x % 4 * 8;
  const unsigned row = head * w.queries() + min(query, w.queries() - 1), clamped = min(feature, kValueFeatures - 8);
  Result::Loaded loaded;
  Result::load(w, loaded, row, clamped);
  EACH(e, 8) sums[e] = normalized(sums[e]);
  transpose_quad(sums);
  Result::finish(w, loaded, sums, row, clamped, query < w.queries() && feature < kValueFeatures);
}
