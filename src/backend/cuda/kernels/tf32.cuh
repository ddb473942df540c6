// `multiply` for FP32 factors: 16 rows by 8 terms by 8 columns.
//
// Into floats, the factors are rounded to TF32. Into SplitSums the result is as good as FP32's: each factor is its TF32
// rounding plus a remainder, and the product of the two remainders is left out. The main products are added up here,
// since the tensor cores would cut each sum off.

struct SplitSum {
  float main, rest;
  /// The remainder of an infinity is NaN.
  FN operator float() const { return isfinite(main) ? main + rest : main; }
};

FN void multiply_tf32(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// What is not finite, or would round to an infinity, is cut off instead.
FN unsigned rounded_to_tf32(unsigned x) { return (fabs(__uint_as_float(x)) < 3e38f ? x + 0x1000 : x) & ~0x1fffu; }
FN unsigned remainder_of(unsigned x) {
  return __float_as_uint(__uint_as_float(x) - __uint_as_float(rounded_to_tf32(x)));
}

template <class Total>
FN void multiply(Total (&d)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
  const unsigned a[4] = {rounded_to_tf32(a0), rounded_to_tf32(a1), rounded_to_tf32(a2), rounded_to_tf32(a3)};
  const unsigned b[2] = {rounded_to_tf32(b0), rounded_to_tf32(b1)};
  if constexpr (__is_class(Total)) {
    float main[4] = {}, rest[4] = {d[0].rest, d[1].rest, d[2].rest, d[3].rest};
    multiply_tf32(main, a, b);
    multiply_tf32(rest, {remainder_of(a0), remainder_of(a1), remainder_of(a2), remainder_of(a3)}, b);
    multiply_tf32(rest, a, {remainder_of(b0), remainder_of(b1)});
    EACH(e, 4) d[e] = {d[e].main + main[e], rest[e]};
  } else {
    multiply_tf32(d, a, b);
  }
}
