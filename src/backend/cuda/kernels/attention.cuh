// Attention for one head and a run of queries, of which each warp has 16. The warps share a ring of kStages tiles of
// K and V.

extern "C" __global__ void __launch_bounds__(256, kResident) run(const __grid_constant__ Words w) {
  extern __shared__ __align__(128) char memory[];
  __shared__ u16 list[kSkips ? kMostTiles + 1 : 1];
  KeyTiles tiles(w, blockIdx.x);
  const int first_query = (tiles.block * (blockDim.x / 32) + threadIdx.x / 32) * 16;
  const auto stage_of = [&](int step) { return memory + step % kStages * kStageBytes; };
  const auto fetch_step = [&](int step) {
    if (step < tiles.count) fetch_stage(w, tiles.head, tiles.first_key(step), stage_of(step), blockDim.x);
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  await_inputs();
  tiles.drop_masked(w, list);
  EACH(step, kStages - 1) fetch_step(step);

  Queries q = load_queries(w, tiles.head, first_query);
  for (int step = 0; step < tiles.count; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
    __syncthreads();
    fetch_step(step + kStages - 1);
    if (first_query >= w.queries()) continue;
    const int first = tiles.first_key(step);
    if constexpr (kIsWide) {  // which has no registers for more keys at once
#pragma unroll 1
      for (int run = 0; run < 2 && first + run * 32 < w.keys(); ++run)
        attend<1, true>(w, q, stage_of(step), first, run);
    } else if (first + kKeys <= w.keys() && tiles.is_uniform(step)) {
      attend<2, false, true>(w, q, stage_of(step), first);
    } else if (first + kKeys <= w.keys()) {
      attend<2, false>(w, q, stage_of(step), first);
    } else if (first + kKeys / 2 < w.keys()) {
      attend<2, true>(w, q, stage_of(step), first);
    } else {
      attend<1, true>(w, q, stage_of(step), first);
    }
  }
  EACH(half, 2) EACH(run, kValueRuns) {
    float sums[8];
    EACH(e, 8) sums[e] = q.sums[run * 4 + e / 2][half * 2 + e % 2];
    store_run(w, tiles.head, first_query + half * 8, run, q.softmax.rows[half].normalizer(), sums);
  }
}
