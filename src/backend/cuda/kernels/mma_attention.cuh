// What a warp does for softmax(scores) V, in one pass over the keys, with the scores never stored.
//
// Each warp has 16 queries. The generator defines Words, the types Key and Value, a Sum and a multiply for each in the
// namespaces `of_keys` and `of_values`, the offsets of Q, K and V, the body Scores, and these constants:
//   kIsWide                       either type is FP32
//   kKeyFeatures, kValueFeatures  the head's sizes
//   kKeys                         in one step
//   kSafe                         a row of NaN weights counts as zeros
//
// A sum does not care about the order of its terms. So features and keys are dealt to the tensor cores in such an order
// that each thread has 8 neighbours of either, which it moves as one word.

constexpr int kKeyRuns = (kKeyFeatures * sizeof(Key) + 63) / 64, kWordKeys = 16 / sizeof(Key);
// These strides keep the reads of a warp in different banks.
constexpr int kKeyBytes = (kKeyRuns | 1) * 64, kValueBytes = kValueRuns * 32 * sizeof(Value) + 16;
constexpr int kStageBytes = kKeys * (kKeyBytes + kValueBytes);

/// One of `threads` starts to copy kKeys rows of `from` to shared memory, with zeros for what is beyond its ends.
template <int kFeatures, int kBytes, class Element, class Place>
FN void fetch(const Element* from, i64 stride, int rows, int threads, Place place) {
  constexpr int kWords = kBytes / 16, kEach = 16 / sizeof(Element);
  for (int index = threadIdx.x % threads; index < kKeys * kWords; index += threads) {
    const int row = index / kWords, word = index % kWords;
    const bool inside = row < rows && word * kEach < kFeatures;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place(row) + word * 16),
                 "l"(inside ? from + row * stride + word * kEach : from), "r"(inside ? 16 : 0)
                 : "memory");
  }
}

FN void fetch_stage(const Words& w, unsigned head, int first, const char* memory, int threads) {
  const unsigned stage = __cvta_generic_to_shared(memory);
  fetch<kKeyFeatures, kKeyRuns * 64>(key_start(w, head) + first * w.key_stride(), w.key_stride(), w.keys() - first,
                                     threads, [&](int row) { return stage + row * kKeyBytes; });
  fetch<kValueFeatures, kValueBytes - 16>(
      value_start(w, head) + first * w.value_stride(), w.value_stride(), w.keys() - first, threads, [&](int row) {
        return stage + kKeys * kKeyBytes + ((row & 33) | (row & 6) << 2 | (row & 24) >> 2) * kValueBytes;
      });
}

struct Queries {
  uint4 features[2][kKeyRuns];
  unsigned rows[2];  // among those of all heads
  SoftmaxPair softmax;
  float sums[kValueRuns * 4][4];
};

FN Queries load_queries(const Words& w, unsigned head, int first_query) {
  Queries q = {};
  EACH(half, 2) {
    const int query = min(first_query + half * 8 + int(threadIdx.x % 32 / 4), w.queries() - 1);
    q.rows[half] = head * w.queries() + query;
    EACH(run, kKeyRuns) {
      const int feature = (run * 4 + threadIdx.x % 4) * kWordKeys;
      if (feature < kKeyFeatures)
        q.features[half][run] = *(const uint4*)(query_start(w, head) + query * w.query_stride() + feature);
    }
  }
  return q;
}

template <class Type>
FN void put_pair(unsigned* words, int pair, float first, float second) {
  if constexpr (sizeof(Type) == 4) {
    words[2 * pair] = __float_as_uint(first);
    words[2 * pair + 1] = __float_as_uint(second);
  } else {
    words[pair] = pair_of<Type>(first, second);
  }
}

/// Adds kRuns runs of 32 values, from `values` on in a stage, times their weights.
template <int kRuns, class Type>
FN void add_weighted(Queries& q, const Type* values, const unsigned (&weights)[2][kRuns * 2 * sizeof(Type)]) {
  const int lane = threadIdx.x % 32;
  if constexpr (sizeof(Type) == 4) {
    EACH(column, kValueRuns * 4) {
      of_values::Sum sums[4] = {};
      EACH(step, kRuns * 4) {
        const auto value = [&](int e) {
          return ((const unsigned*)values)[(step * 8 + lane % 4 * 2 + e) * (kValueBytes / 4) + column * 8 + lane / 4];
        };
        of_values::multiply(sums, weights[0][2 * step], weights[1][2 * step], weights[0][2 * step + 1],
                            weights[1][2 * step + 1], value(0), value(1));
      }
      EACH(e, 4) q.sums[column][e] += sums[e];
    }
  } else {
    const unsigned first = __cvta_generic_to_shared(values) + lane % 16 * kValueBytes + lane / 16 * 16;
    EACH(step, kRuns * 2) EACH(pair, kValueRuns * 2) {
      unsigned v[4];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                   : "r"(first + step * 16 * kValueBytes + pair * 32));
      EACH(side, 2) {
        of_values::multiply(q.sums[2 * pair + side], weights[0][2 * step], weights[1][2 * step],
                            weights[0][2 * step + 1], weights[1][2 * step + 1], v[2 * side], v[2 * side + 1]);
      }
    }
  }
}

/// Takes in kRuns runs of 32 keys, after `skipped` runs of a stage that starts at the key `first`. With kEnds, some of
/// them may not exist. With kUniform, Scores loads the same for all. With kWaits, the warp's own copy into the stage
/// may still be under way.
template <int kRuns, bool kEnds, bool kUniform = false, bool kWaits = false>
FN void attend(const Words& w, Queries& q, const char* stage, int first, int skipped = 0) {
  const int lane = threadIdx.x % 32;
  const auto key_of = [&](int run) { return first + (skipped + run) * 32 + lane % 4 * 8; };
  const auto clamped = [&](int run) { return kEnds ? min(key_of(run), (w.keys() - 1) & -8) : key_of(run); };
  Scores::Loaded loaded[2][kRuns];
  EACH(half, kUniform ? 1 : 2)
  EACH(run, kUniform ? 1 : kRuns) Scores::load(w, loaded[half][run], q.rows[half], clamped(run));
  if (kWaits) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();
  }

  of_keys::Sum scores[kRuns * 4][4] = {};
  EACH(run, kKeyRuns) EACH(column, kRuns * 4) {
    const int key = (skipped + column / 4) * 32 + lane / 8 * 8 + column % 4 * 2 + lane / 4 % 2;
    const uint4 k = *(const uint4*)(stage + key * kKeyBytes + run * 64 + lane % 4 * 16);
    const uint4 top = q.features[0][run], bottom = q.features[1][run];
    of_keys::multiply(scores[column], top.x, bottom.x, top.y, bottom.y, k.x, k.y);
    of_keys::multiply(scores[column], top.z, bottom.z, top.w, bottom.w, k.z, k.w);
  }

  float finished[2][kRuns * 8];
  EACH(half, 2) {
    EACH(run, kRuns) {
      float values[8];
      EACH(e, 8) values[e] = scores[run * 4 + e / 2][half * 2 + e % 2];
      Scores::finish(w, kUniform ? loaded[0][0] : loaded[half][run], values, q.rows[half], clamped(run), true);
      EACH(e, 8) finished[half][run * 8 + e] = kEnds && key_of(run) + e >= w.keys() ? LOWEST : values[e];
    }
  }
  unsigned weights[2][kRuns * 2 * sizeof(Value)];
  q.softmax.take(
      finished,
      [&](int half, int pair, float first, float second) { put_pair<Value>(weights[half], pair, first, second); },
      [&](int half, float decay) {
        EACH(column, kValueRuns * 4)
        EACH(e, 2) q.sums[column][half * 2 + e] *= decay;
      });
  add_weighted<kRuns>(q, (const Value*)(stage + kKeys * kKeyBytes + skipped * 32 * kValueBytes), weights);
}
