// Attention of few queries, as in decoding. A block has 16 queries, and its warps share the keys. Several blocks may
// share them too, and a second launch then merges their results.

/// The softmax of 16 queries over some of the keys, as each lane holds it.
struct Partial {
  float4 sums[2][kValueRuns][2][32];
  RunningSoftmax softmax[2][32];
};
static_assert(sizeof(Partial) <= kStageBytes);

FN void save(Partial& to, int half, int run, const RunningSoftmax& softmax, const float (&sums)[8]) {
  EACH(word, 2)
  to.sums[half][run][word][threadIdx.x % 32] = {sums[4 * word], sums[4 * word + 1], sums[4 * word + 2],
                                                sums[4 * word + 3]};
  if (run == 0) to.softmax[half][threadIdx.x % 32] = softmax;
}

/// Merges `count` partial results that lie `stride` bytes apart, into `merged` or else into the output.
FN void merge(const Words& w, unsigned head, int first_query, const char* parts, int stride, int count,
              Partial* merged) {
  const int lane = threadIdx.x % 32;
  const auto part = [&](int index) -> const Partial& { return *(const Partial*)(parts + index * stride); };
  for (int piece = threadIdx.x / 32; piece < 2 * kValueRuns; piece += blockDim.x / 32) {
    const int half = piece / kValueRuns, run = piece % kValueRuns;
    RunningSoftmax softmax;
#pragma unroll 8
    for (int index = 0; index < count; ++index)
      softmax.reference = fmaxf(softmax.reference, part(index).softmax[half][lane].reference);
    float sums[8] = {};
#pragma unroll 4
    for (int index = 0; index < count; ++index) {
      const RunningSoftmax own = part(index).softmax[half][lane];
      const float share = softmax.power(own.reference);
      softmax.total = fmaf(share, own.total, softmax.total);
      EACH(word, 2) {
        const float4 got = part(index).sums[half][run][word][lane];
        const float values[4] = {got.x, got.y, got.z, got.w};
        EACH(e, 4) sums[4 * word + e] = fmaf(share, values[e], sums[4 * word + e]);
      }
    }
    if (merged != nullptr) {
      save(*merged, half, run, softmax, sums);
    } else {
      store_run(w, head, first_query + half * 8, run, softmax.normalizer(), sums);
    }
  }
}

extern "C" __global__ void __launch_bounds__(32 * kMostWarps) run(const __grid_constant__ Words w) {
  extern __shared__ __align__(128) char memory[];
  const unsigned head = w.head_of(blockIdx.x);
  const int first_query = (blockIdx.x - head * w.blocks_per_head()) * 16, warp = threadIdx.x / 32,
            warps = blockDim.x / 32;
  Partial* partials = (Partial*)w.partials() + Index(blockIdx.x) * w.splits();
  admit_next_kernel();
  await_inputs();
  if (w.splits() > gridDim.y)
    return merge(w, head, first_query, (const char*)partials, sizeof(Partial), w.splits(), nullptr);

  char* stage = memory + warp * kStageBytes;
  Queries q = load_queries(w, head, first_query);
  for (int first = (blockIdx.y * warps + warp) * kKeys; first < w.keys(); first += gridDim.y * warps * kKeys) {
    fetch_stage(w, head, first, stage, 32);
    attend<1, true, false, true>(w, q, stage, first);
    __syncwarp();
  }
  EACH(half, 2) EACH(run, kValueRuns) {
    float sums[8];
    EACH(e, 8) sums[e] = q.sums[run * 4 + e / 2][half * 2 + e % 2];
    save(*(Partial*)stage, half, run, q.softmax.rows[half], sums);
  }
  __syncthreads();
  merge(w, head, first_query, memory, kStageBytes, warps, gridDim.y > 1 ? partials + blockIdx.y : nullptr);
}
