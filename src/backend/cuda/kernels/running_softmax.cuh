// The softmax of one row whose scores come a few at a time, and are shared among four neighbouring threads.

#define LOWEST __int_as_float(0xff800000)

FN float across_row(float value, bool largest) {
  EACH(step, 2) {
    const float other = __shfl_xor_sync(~0u, value, 1 << step);
    value = largest ? fmaxf(value, other) : value + other;
  }
  return value;
}

struct RunningSoftmax {
  float largest = LOWEST;
  float total = 0;  // this thread's part

  /// Turns scores into powers that are at most 1. Returns the factor by which all earlier powers have shrunk.
  template <int kCount>
  FN float take(float (&scores)[kCount]) {
    const float before = largest;
    EACH(index, kCount) largest = fmaxf(largest, scores[index]);  // a NaN shows in the total
    largest = across_row(largest, true);
    const float shift = largest == LOWEST ? 0 : largest;
    const auto power = [&](float score) { return approx_exp2((score - shift) * 1.44269504f); };
    const float decay = power(before);
    total *= decay;
    EACH(index, kCount) total += scores[index] = power(scores[index]);
    return decay;
  }

  /// What turns a sum of values, weighted by the powers, into the result.
  FN auto normalizer() const {
    const float whole = across_row(total, false), inverse = 1 / whole;
    return [=](float sum) { return kSafe && !(whole > 0) ? 0 : sum * inverse; };
  }
};
