// The softmax of rows whose scores come a few at a time. Four neighbouring threads share two rows.

#define LOWEST __int_as_float(0xff800000)

FN float across_row(float value, bool largest) {
  EACH(step, 2) {
    const float other = __shfl_xor_sync(~0u, value, 1 << step);
    value = largest ? fmaxf(value, other) : value + other;
  }
  return value;
}

struct RunningSoftmax {
  float reference = LOWEST;  // a score, and not far below the largest so far
  float total = 0;           // this thread's part

  FN float shift() const { return reference == LOWEST ? 0 : reference; }
  FN float power(float score) const { return approx_exp2((score - shift()) * 1.44269504f); }

  /// What turns a sum of values, weighted by the powers, into the result.
  FN auto normalizer() const {
    const float whole = across_row(total, false), inverse = 1 / whole;
    return [=](float sum) { return kSafe && !(whole > 0) ? 0 : sum * inverse; };
  }
};

struct SoftmaxPair {
  RunningSoftmax rows[2];
  bool is_settled = false;  // all of the warp's references are so small that rounding their logarithms does no harm

  /// Gives `keep` the row, the place and the powers of each two scores. If a reference has to rise, `shrink` first gets
  /// the row and the factor for all earlier powers.
  template <int kCount, class Keep, class Shrink>
  FN void take(const float (&scores)[2][kCount], Keep keep, Shrink shrink) {
    float sums[2][2];
    const auto raise = [&](auto power) {
      EACH(pair, kCount / 2) EACH(row, 2) {
        const float powers[2] = {power(row, scores[row][2 * pair]), power(row, scores[row][2 * pair + 1])};
        EACH(e, 2) sums[row][e] = pair == 0 ? powers[e] : sums[row][e] + powers[e];
        keep(row, pair, powers[0], powers[1]);
      }
      EACH(row, 2) sums[row][0] += sums[row][1];
    };
    // Mostly the references will do as they are. The sums tell, which saves looking for the largest score.
    constexpr float kLargestSum = 256;
    if (is_settled) {
      raise([&](int row, float score) {
        return approx_exp2(fmaf(score, 1.44269504f, rows[row].reference * -1.44269504f));
      });
    }
    if (!is_settled || __any_sync(~0u, fmaxf(sums[0][0], sums[1][0]) > kLargestSum)) {
      EACH(row, 2) {
        const float before = rows[row].reference;
        float largest[2] = {before, before};
        EACH(index, kCount)
        largest[index % 2] = fmaxf(largest[index % 2], scores[row][index]);  // a NaN shows in the total
        rows[row].reference = across_row(fmaxf(largest[0], largest[1]), true);
        const float decay = rows[row].power(before);
        rows[row].total *= decay;
        shrink(row, decay);
      }
      is_settled = !kIsWide && __all_sync(~0u, fmaxf(fabs(rows[0].reference), fabs(rows[1].reference)) <= 128);
      raise([&](int row, float score) { return rows[row].power(score); });
    }
    EACH(row, 2) rows[row].total += sums[row][0];
  }
};
