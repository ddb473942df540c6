// What attention.cuh computes, on Hopper: the copy engine brings Q, K and V, and each group of four warps has 64
// queries. One more warp starts the copies. A block goes on to further runs of queries, whose tiles are by then on
// their way. Or else it has one run, and kSharers groups take its tiles of keys in turn.
//
// The generator defines Words, Value, the body Scores for two neighbours, score (for 64 keys and for 16), weigh, and
// the constants kMostThreads, kKeyFeatures, kValueFeatures, kSafe and kSkips. NAME_head gives the two coordinates of a
// head of Q, K or V.

constexpr int kKeys = 64, kTileBytes = 64 * 128;
constexpr int kKeyChunks = (kKeyFeatures + 63) / 64, kValueChunks = (kValueFeatures + 63) / 64;
constexpr int kStageBytes = (kKeyChunks + kValueChunks) * kTileBytes;

/// Copies kChunks tiles of 64 positions by 64 features, with zeros for what is beyond the ends.
template <int kChunks>
FN void copy_tiles(unsigned to, const TensorMap& map, unsigned barrier, int position, int2 head) {
  EACH(chunk, kChunks) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
        "[%2];" ::"r"(to + chunk * kTileBytes),
        "l"(&map), "r"(barrier), "r"(chunk * 64), "r"(position), "r"(head.x), "r"(head.y)
        : "memory");
  }
}

struct Queries {
  u64 features;      // as `swizzled` describes them
  unsigned rows[2];  // among those of all heads
  bool exist;        // any of this warp's
  SoftmaxPair softmax;
  float sums[kValueChunks][32];
};

FN void finish_multiplies() {
  asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
}

/// Takes in kCount keys, from `first` on. With kEnds, some of them may not exist. With kUniform, Scores loads the same
/// for all.
template <int kCount, bool kEnds, bool kUniform = false>
FN void attend(const Words& w, Queries& q, u64 stage, int first) {
  constexpr int kPairs = kCount / 8;
  const auto key_of = [&](int pair) { return first + pair * 8 + int(threadIdx.x % 4) * 2; };
  const auto clamped = [&](int pair) { return kEnds ? min(key_of(pair), (w.keys() - 1) & -2) : key_of(pair); };
  Scores::Loaded loaded[2][kPairs];
  EACH(half, kUniform ? 1 : 2)
  EACH(pair, kUniform ? 1 : kPairs) Scores::load(w, loaded[half][pair], q.rows[half], clamped(pair));

  float scores[kCount / 2] = {};
  pin(scores);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  EACH(step, (kKeyFeatures + 15) / 16) {
    const int words = (step / 4 * kTileBytes + step % 4 * 32) / 16;
    score(scores, q.features + words, stage + words, step > 0);
  }
  finish_multiplies();
  pin(scores);

  unsigned weights[kPairs][2] = {};
  if (q.exist) {
    float finished[2][2 * kPairs];
    EACH(half, 2) EACH(pair, kPairs) {
      float values[2] = {scores[pair * 4 + half * 2], scores[pair * 4 + half * 2 + 1]};
      Scores::finish(w, kUniform ? loaded[0][0] : loaded[half][pair], values, q.rows[half], clamped(pair), true);
      EACH(e, 2) finished[half][2 * pair + e] = kEnds && key_of(pair) + e >= w.keys() ? LOWEST : values[e];
    }
    q.softmax.take(
        finished,
        [&](int half, int pair, float first, float second) { weights[pair][half] = pair_of<Value>(first, second); },
        [&](int half, float decay) {
          EACH(chunk, kValueChunks) EACH(index, 16) q.sums[chunk][index / 2 * 4 + half * 2 + index % 2] *= decay;
        });
  }

  EACH(chunk, kValueChunks) pin(q.sums[chunk]);
  EACH(pair, kPairs) EACH(half, 2) asm volatile("" : "+r"(weights[pair][half])::"memory");
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  EACH(step, kCount / 16) EACH(chunk, kValueChunks) {
    const uint4 factors = {weights[2 * step][0], weights[2 * step][1], weights[2 * step + 1][0],
                           weights[2 * step + 1][1]};
    weigh(q.sums[chunk], factors, stage + ((kKeyChunks + chunk) * kTileBytes + step * 2048) / 16, true);
  }
  finish_multiplies();
  EACH(chunk, kValueChunks) pin(q.sums[chunk]);
}

/// Addresses in shared memory, and a place in its ring of stages for K and V and in that of slots for Q.
struct Ring {
  unsigned base;
  int groups;
  int stage = 0, lap = 0, slot = 0;

  FN unsigned full() const { return base + stage * 8; }
  FN unsigned empty() const { return base + 64 + stage * 8; }
  FN unsigned features(int group) const { return base + 1024 + (slot * groups + group) * kKeyChunks * kTileBytes; }
  FN unsigned keys(const Words& w) const {
    return base + 1024 + w.slots() * groups * kKeyChunks * kTileBytes + stage * kStageBytes;
  }
  FN void next_stage(const Words& w) {
    if (++stage < w.stages()) return;
    stage = 0;
    lap ^= 1;
  }
  FN void next_slot(const Words& w) { slot = slot + 1 == w.slots() ? 0 : slot + 1; }
};

FN void copy_items(const Words& w, Ring ring, const KeyTiles& tiles, const TensorMap& queries, const TensorMap& keys,
                   const TensorMap& values) {
  for (int item = blockIdx.x; item < w.items(); item += gridDim.x, ring.next_slot(w)) {
    const KeyTiles own(w, item);
#pragma unroll 1
    for (int step = 0; step < tiles.count; ++step, ring.next_stage(w)) {
      await(ring.empty(), ring.lap ^ 1);
      expect_bytes(ring.full(), kStageBytes + (step == 0 ? ring.groups * kKeyChunks * kTileBytes : 0));
#pragma unroll 1
      for (int group = 0; step == 0 && group < ring.groups; ++group) {
        copy_tiles<kKeyChunks>(ring.features(group), queries, ring.full(), (own.block * ring.groups + group) * 64,
                               query_head(w, own.head));
      }
      copy_tiles<kKeyChunks>(ring.keys(w), keys, ring.full(), tiles.first_key(step), key_head(w, own.head));
      copy_tiles<kValueChunks>(ring.keys(w) + kKeyChunks * kTileBytes, values, ring.full(), tiles.first_key(step),
                               value_head(w, own.head));
    }
  }
}

FN void meet_sharers() { asm volatile("bar.sync 1, %0;" ::"n"(128 * kSharers) : "memory"); }

/// Adds to the first group's sums those of the others, which had other keys of the same queries.
FN void merge_shares(Queries& q, int share) {
  constexpr int kValues = 4 + 32 * kValueChunks;
  const auto slot = [](int of, int index) -> float& {
    return ((float*)(shared_memory() + 1024))[((of - 1) * kValues + index) * 128 + threadIdx.x % 128];
  };
  meet_sharers();
  if (share > 0) {
    EACH(half, 2) {
      slot(share, half) = q.softmax.rows[half].reference;
      slot(share, 2 + half) = q.softmax.rows[half].total;
    }
    EACH(index, 32 * kValueChunks) slot(share, 4 + index) = q.sums[index / 32][index % 32];
  }
  meet_sharers();
  for (int other = 1; other < kSharers && share == 0; ++other) {
    EACH(half, 2) {
      RunningSoftmax& own = q.softmax.rows[half];
      const float before = own.reference;
      own.reference = fmaxf(before, slot(other, half));
      const float mine = own.power(before), theirs = own.power(slot(other, half));
      own.total = fmaf(own.total, mine, slot(other, 2 + half) * theirs);
      EACH(index, 16 * kValueChunks) {
        const int at = index / 2 * 4 + half * 2 + index % 2;
        q.sums[at / 32][at % 32] = fmaf(q.sums[at / 32][at % 32], mine, slot(other, 4 + at) * theirs);
      }
    }
  }
}

FN void attend_items(const Words& w, Ring ring, const KeyTiles& tiles, int warp, int share) {
  if constexpr (kSharers > 1) {
    if (tiles.count > 0) await(ring.full(), 0);  // Q comes with the first keys
    meet_sharers();
  }
#pragma unroll 1
  for (int item = blockIdx.x; item < w.items(); item += gridDim.x, ring.next_slot(w)) {
    const KeyTiles own(w, item);
    const int first_query = own.block * ring.groups * 64 + warp * 16;
    Queries q = {swizzled(ring.features(warp / 4)), {}, first_query < w.queries()};
    EACH(half, 2)
    q.rows[half] = own.head * w.queries() + min(first_query + half * 8 + int(threadIdx.x % 32 / 4), w.queries() - 1);
#pragma unroll 1
    for (int step = 0; step < tiles.count; ++step, ring.next_stage(w)) {
      if (step % kSharers != share) continue;
      const int first = tiles.first_key(step);
      const u64 stage = swizzled(ring.keys(w));
      await(ring.full(), ring.lap);
      if (first + kKeys <= w.keys() && tiles.is_uniform(step)) {
        attend<kKeys, false, true>(w, q, stage, first);
      } else if (first + kKeys <= w.keys()) {
        attend<kKeys, false>(w, q, stage, first);
      } else if (first + 16 < w.keys()) {
        attend<kKeys, true>(w, q, stage, first);
      } else {
        attend<16, true>(w, q, stage, first);
      }
      if (threadIdx.x % 32 == 0) arrive(ring.empty());
    }
    if constexpr (kSharers > 1) merge_shares(q, share);
    if (!q.exist || share > 0) continue;
    EACH(half, 2) {
      const auto normalized = q.softmax.rows[half].normalizer();
      EACH(run, kValueRuns) {
        float sums[8];
        EACH(e, 8) sums[e] = q.sums[run / 2][run % 2 * 16 + e / 2 * 4 + half * 2 + e % 2];
        store_run(w, own.head, first_query + half * 8, run, normalized, sums);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kMostThreads, 1)
    run(const __grid_constant__ Words w, const __grid_constant__ TensorMap queries,
        const __grid_constant__ TensorMap keys, const __grid_constant__ TensorMap values) {
  extern __shared__ __align__(1024) char memory[];
  admit_next_kernel();
  const Ring ring = {unsigned(__cvta_generic_to_shared(memory)), int(blockDim.x - 1) / 128 / kSharers};
  if (threadIdx.x < 8) {
    const Ring own = {ring.base, ring.groups, int(threadIdx.x)};
    start_barrier(own.full(), 1);
    start_barrier(own.empty(), ring.groups * 4);
    publish_barriers();
  } else if (threadIdx.x == 32) {
    prefetch(queries);
    prefetch(keys);
    prefetch(values);
  }
  __syncthreads();
  await_inputs();
  static_assert(128 + 2 * (kMostTiles + 1) <= 1024);
  KeyTiles tiles(w, blockIdx.x);  // with kSkips, that is the block's only item
  tiles.drop_masked(w, (u16*)(memory + 128));
  constexpr bool kTradesRegisters = kMostThreads > 512;  // four groups need those of a fifth, which only copies
  if (const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0); warp < 4 * ring.groups * kSharers) {
    if constexpr (kTradesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 112;");
    attend_items(w, ring, tiles, kSharers > 1 ? warp % 4 : warp, kSharers > 1 ? warp / 4 : 0);
  } else {
    if constexpr (kTradesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (threadIdx.x == 128 * ring.groups * kSharers) copy_items(w, ring, tiles, queries, keys, values);
  }
}
