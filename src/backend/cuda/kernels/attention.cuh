// softmax(scores) V for one head and a run of queries, in one pass over the keys, with the scores never stored.
//
// Each warp has 16 queries. The generator defines Words, Half, multiply, the offsets of Q, K and V, the
// bodies Scores and Result, and these constants:
//   kKeyFeatures, kValueFeatures  the head's sizes
//   kSafe                         a row of NaN weights counts as zeros
//
// A sum does not care about the order of its terms. So features and keys are dealt to the tensor cores in such an order
// that each thread has 8 neighbours of either, which it moves as one word.

constexpr int kKeys = 64;  // in one step
constexpr int kKeyRuns = (kKeyFeatures + 31) / 32, kValueRuns = (kValueFeatures + 31) / 32;
// These strides keep the reads of a warp in different banks.
constexpr int kKeyBytes = (kKeyRuns | 1) * 64, kValueBytes = kValueRuns * 64 + 16;
constexpr int kStageBytes = kKeys * (kKeyBytes + kValueBytes);

/// Starts to copy kKeys rows of `from` to shared memory, with zeros for what is beyond its ends.
template <int kFeatures, class Place>
FN void fetch(const Half* from, i64 stride, int rows, Place place) {
  constexpr int kWords = (kFeatures + 31) / 32 * 4;
  for (int index = threadIdx.x; index < kKeys * kWords; index += blockDim.x) {
    const int row = index / kWords, word = index % kWords;
    const bool inside = row < rows && word * 8 < kFeatures;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place(row) + word * 16),
                 "l"(inside ? from + row * stride + word * 8 : from), "r"(inside ? 16 : 0)
                 : "memory");
  }
}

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

struct Queries {
  uint4 features[2][kKeyRuns];
  unsigned rows[2];  // among those of all heads
  RunningSoftmax softmax[2];
  float sums[kValueRuns * 4][4];
};

/// Takes in kRuns runs of 32 keys, from `first` on. With kEnds, some of them may not exist.
template <int kRuns, bool kEnds>
FN void attend(const Words& w, Queries& q, const char* stage, int first) {
  const int lane = threadIdx.x % 32;
  const auto key_of = [&](int run) { return first + run * 32 + lane % 4 * 8; };
  const auto clamped = [&](int run) { return kEnds ? min(key_of(run), (w.keys() - 1) & -8) : key_of(run); };
  Scores::Loaded loaded[2][kRuns];
  EACH(half, 2) EACH(run, kRuns) Scores::load(w, loaded[half][run], q.rows[half], clamped(run));

  float scores[kRuns * 4][4] = {};
  EACH(run, kKeyRuns) EACH(column, kRuns * 4) {
    const int key = column / 4 * 32 + lane / 8 * 8 + column % 4 * 2 + lane / 4 % 2;
    const uint4 k = *(const uint4*)(stage + key * kKeyBytes + run * 64 + lane % 4 * 16);
    const uint4 top = q.features[0][run], bottom = q.features[1][run];
    multiply(scores[column], top.x, bottom.x, top.y, bottom.y, k.x, k.y);
    multiply(scores[column], top.z, bottom.z, top.w, bottom.w, k.z, k.w);
  }

  unsigned weights[kRuns * 4][2];
  EACH(half, 2) {
    float powers[kRuns * 8];
    EACH(run, kRuns) {
      float values[8];
      EACH(e, 8) values[e] = scores[run * 4 + e / 2][half * 2 + e % 2];
      Scores::finish(w, loaded[half][run], values, q.rows[half], clamped(run), true);
      EACH(e, 8) powers[run * 8 + e] = kEnds && key_of(run) + e >= w.keys() ? LOWEST : values[e];
    }
    const float decay = q.softmax[half].take(powers);
    EACH(column, kValueRuns * 4) EACH(e, 2) q.sums[column][half * 2 + e] *= decay;
    EACH(column, kRuns * 4) weights[column][half] = pair_of<Half>(powers[2 * column], powers[2 * column + 1]);
  }

  const unsigned values =
      __cvta_generic_to_shared(stage) + kKeys * kKeyBytes + lane % 16 * kValueBytes + lane / 16 * 16;
  EACH(step, kRuns * 2) EACH(pair, kValueRuns * 2) {
    unsigned v[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                 : "r"(values + step * 16 * kValueBytes + pair * 32));
    EACH(side, 2) {
      const auto &left = weights[2 * step], &right = weights[2 * step + 1];
      multiply(q.sums[2 * pair + side], left[0], left[1], right[0], right[1], v[2 * side], v[2 * side + 1]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(256, kResident) run(const __grid_constant__ Words w) {
  extern __shared__ __align__(128) char memory[];
  const int lane = threadIdx.x % 32;
  const unsigned head = w.head_of(blockIdx.x);
  const int first_query = ((blockIdx.x - head * w.blocks_per_head()) * (blockDim.x / 32) + threadIdx.x / 32) * 16;
  const auto query_of = [&](int half) { return first_query + half * 8 + lane / 4; };
  const Half *keys = key_start(w, head), *values = value_start(w, head);
  const auto fetch_step = [&](int step) {
    const int first = step * kKeys;
    const unsigned stage = __cvta_generic_to_shared(memory) + step % kStages * kStageBytes;
    if (first < w.keys()) {
      fetch<kKeyFeatures>(keys + first * w.key_stride(), w.key_stride(), w.keys() - first,
                          [&](int row) { return stage + row * kKeyBytes; });
      fetch<kValueFeatures>(values + first * w.value_stride(), w.value_stride(), w.keys() - first, [&](int row) {
        return stage + kKeys * kKeyBytes + ((row & 33) | (row & 6) << 2 | (row & 24) >> 2) * kValueBytes;
      });
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  await_inputs();
  EACH(step, kStages - 1) fetch_step(step);

  Queries q = {};
  EACH(half, 2) {
    const int query = min(query_of(half), w.queries() - 1);
    q.rows[half] = head * w.queries() + query;

    EACH(run, kKeyRuns) {
      const int feature = run * 32 + lane % 4 * 8;
      if (feature < kKeyFeatures)
        q.features[half][run] = *(const uint4*)(query_start(w, head) + query * w.query_stride() + feature);
    }
  }
  for (int step = 0; step * kKeys < w.keys(); ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
    __syncthreads();
    fetch_step(step + kStages - 1);
    if (first_query >= w.queries()) continue;
    const char* stage = memory + step % kStages * kStageBytes;
    const int first = step * kKeys;
    if (first + kKeys <= w.keys()) {
      attend<2, false>(w, q, stage, first);
    } else if (first + kKeys / 2 < w.keys()) {
      attend<2, true>(w, q, stage, first);
    } else {
      attend<1, true>(w, q, stage, first);
    }
  }

  EACH(half, 2) {
    const auto normalized = q.softmax[half].normalizer();
    EACH(run, kValueRuns) {
      const int feature = run * 32 + lane % 4 * 8, clamped = min(feature, kValueFeatures - 8);
      Result::Loaded loaded;
      Result::load(w, loaded, q.rows[half], clamped);
      float results[8];
      EACH(e, 8) results[e] = normalized(q.sums[run * 4 + e / 2][half * 2 + e % 2]);
      transpose_quad(results);
      Result::finish(w, loaded, results, q.rows[half], clamped,
                     query_of(half) < w.queries() && feature < kValueFeatures);
    }
  }
}
