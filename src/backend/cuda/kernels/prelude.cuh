// What every generated kernel starts with. The functions of single elements have the meaning that scalar.h gives
// them, and so the same results as the CPU's. ARCHITECTURE is the compute capability whose instructions may be used.
typedef signed char i8;
typedef unsigned char u8;
typedef unsigned short u16;
typedef long long i64;
typedef unsigned long long u64;
#define FN __device__ __forceinline__
#define EACH(name, count) _Pragma("unroll") for (int name = 0; name < (count); ++name)

template <int kDropped>
FN float drop_bits(float x) {
  const unsigned bits = __float_as_uint(x), half = 1u << (kDropped - 1);
  return __uint_as_float(x != x ? 0x7fc00000u : (bits + half - 1 + ((bits >> kDropped) & 1)) & ~(2 * half - 1));
}

struct f16 {
  u16 bits;
  f16() = default;
  FN explicit f16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  FN explicit operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

struct bf16 {
  u16 bits;
  bf16() = default;
  FN explicit bf16(float x) : bits(__float_as_uint(drop_bits<16>(x)) >> 16) {}
  FN explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

// The types of tensor/low_bit_types.h.
template <int kBits, int kFraction, int kBias, unsigned kLargest, unsigned kOverflow, unsigned kNan>
struct minifloat {
  static constexpr unsigned kSign = 1u << (kBits - 1), kOne = 1u << kFraction;
  u8 code;
  minifloat() = default;
  FN explicit minifloat(float x) {
    const float size = fabs(x);
    unsigned found =
        (__float_as_uint(drop_bits<23 - kFraction>(size)) >> (23 - kFraction)) - ((127 - kBias) << kFraction);
    if (size < ldexpf(1, 1 - kBias)) found = __float2int_rn(ldexpf(size, kBias - 1 + kFraction));
    found = x != x ? kNan : found > kLargest ? kOverflow : found;
    code = signbit(x) && (found != 0 || kNan != kSign) ? found | kSign : found;
  }
  FN explicit operator float() const {
    const unsigned size = code & (kSign - 1);
    float x = ldexpf(size < kOne ? size : kOne + size % kOne, max(int(size >> kFraction), 1) - kBias - kFraction);
    if (size > kLargest || (code == kSign && kNan == kSign))
      x = __uint_as_float(size == kOverflow && kOverflow != kNan ? 0x7f800000 : 0x7fc00000);
    return code & kSign ? -x : x;
  }
};

struct power_of_two {
  u8 code;
  power_of_two() = default;
  FN explicit power_of_two(float x) : code(x >= 0x1p-127f ? __float_as_uint(x) >> 23 : 255) {}
  FN explicit operator float() const {
    return __uint_as_float(code == 255 ? 0x7fc00000 : code == 0 ? 0x400000 : code << 23);
  }
};

template <int kBits, bool kSigned>
struct low_bit_int {
  u8 code;
  low_bit_int() = default;
  FN explicit low_bit_int(i64 x) : code(x & ((1 << kBits) - 1)) {}
  FN explicit operator i64() const { return kSigned && code >> (kBits - 1) ? code - (1 << kBits) : code; }
};

/// Types that take the nearest value that they have. `four` converts as many into one word, the first lowest.
struct Saturating {};

template <class Byte>
struct nearest : Saturating {
  Byte code;
  FN explicit nearest(float x) : code(four(x, 0, 0, 0)) {}
  FN explicit operator i64() const { return code; }

  static FN unsigned four(float a, float b, float c, float d) {
    unsigned word = 0;
    const auto push = [&](int low, int high) {
      if constexpr (Byte(-1) < 0) {
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
      } else {
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
      }
    };
    push(__float2int_rn(c), __float2int_rn(d));
    push(__float2int_rn(a), __float2int_rn(b));
    return word;
  }
};

struct nearest_e4m3 : Saturating {
  using Code = minifloat<8, 3, 7, 126, 127, 127>;
  u8 code;
  FN explicit nearest_e4m3(float x) : code(two(x, 0)) {}
  FN explicit operator float() const {
    Code same;
    same.code = code;
    return float(same);
  }

  static FN u16 two(float low, float high) {
#if ARCHITECTURE >= 89
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    const auto one = [](float x) { return Code(fabs(x) > 448 ? copysignf(448, x) : x).code; };
    return one(low) | one(high) << 8;
#endif
  }
  static FN unsigned four(float a, float b, float c, float d) { return two(a, b) | unsigned(two(c, d)) << 16; }
};

/// Rounds two values into one word, the first into its lower half.
template <class Half>
FN unsigned pair_of(float low, float high) {
  return Half(low).bits | unsigned(Half(high).bits) << 16;
}
#if ARCHITECTURE >= 80
template <>
FN unsigned pair_of<f16>(float low, float high) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
template <>
FN unsigned pair_of<bf16>(float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
#endif

template <class T>
FN T larger(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
FN T smaller(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
FN T logistic(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : T(1)) / (small + 1);
}
template <class T>
FN bool is_minus_one(T x) {
  return T(-1) < T(0) && x == T(-1);
}
template <class T>
FN T whole_quotient(T a, T b) {
  return b == 0 || is_minus_one(b) ? T(u64(a) * u64(b)) : a / b;
}
template <class T>
FN T whole_remainder(T a, T b) {
  return b == 0 || is_minus_one(b) ? T(0) : a % b;
}
template <class T>
FN T whole_power(T base, T exponent) {
  if (T(-1) < T(0) && i64(exponent) < 0 && base != 1 && !is_minus_one(base)) return 0;
  u64 result = 1;
  for (u64 square = base, left = exponent; left != 0; left >>= 1, square *= square) {
    if (left & 1) result *= square;
  }
  return T(result);
}

/// The GPU's own conversion from a byte runs at an eighth of the rate of this.
FN float float_of_byte(short code) { return __int_as_float(0x4b400000 + code) - 0x1.8p23f; }

// For 16-bit nodes: right to within a tenth of FP16's rounding, and the same on NaN and the infinities.

FN float approx_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FN float approx_exp(float x) { return __expf(x); }
FN float approx_quotient(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
FN float approx_logistic(float x) {
  float y = 1 + approx_exp2(x * -1.44269504f);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
  return y;
}
FN float approx_larger(float a, float b) {
#if ARCHITECTURE >= 80
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return larger(a, b);
#endif
}
/// Of a size, it is 2 to the power of minus that times a polynomial.
FN float approx_erfc(float size) {
  const float rate =
      fmaf(fmaf(fmaf(fmaf(0.00291394f, size, -0.02950106f), size, 0.14861293f), size, 0.91848914f), size, 1.627901f);
  return approx_exp2(-size * rate);
}
/// Near 0, subtracting from 1 would cancel.
FN float approx_erf(float x) {
  const float far = copysignf(1 - approx_erfc(fabs(x)), x);  // computed first, or the choice becomes a branch
  return fabs(x) < 0.0078125f ? x * 1.12837f : far;
}
FN float approx_one_plus_erf(float x) {
  const float tail = approx_erfc(fabs(x));
  return x < 0 ? tail : 2 - tail;
}

/// For a result in 8 bits. It needs the special function unit once, which sets the pace of a narrow convolution.
FN float coarse_silu(float x) {
  float gate = x * 0.5f;
  asm("tanh.approx.f32 %0, %0;" : "+f"(gate));
  return fmaf(x * 0.5f, gate, x * 0.5f);
}

/// Lets the next kernel start while this one runs, so that its setting up is hidden.
FN void admit_next_kernel() {
#if ARCHITECTURE >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Waits for the results of the kernel before this one, and then lets the next one start.
FN void await_inputs() {
#if ARCHITECTURE >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  admit_next_kernel();
}

/// Tells the compiler that an address from the arguments is not in shared or local memory.
template <class T>
FN T* in_global(T* address) {
  __builtin_assume(__isGlobal(address));
  return address;
}

FN char* shared_memory() {
  extern __shared__ __align__(16) char dynamic[];
  return dynamic;
}

/// Four matrices of 8 rows of 16 bytes from shared memory. Each lane names a row.
FN void load_matrices(unsigned (&to)[4], unsigned from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from)
               : "memory");
}

// Division by a number that the host has turned into a multiplier.
FN unsigned quotient(unsigned n, i64 magic) { return (__umulhi(n, unsigned(magic)) + n) >> int(magic >> 32); }
FN u64 quotient(u64 n, i64 magic) { return magic == 0 ? n : __umul64hi(n, magic); }

/// Negative indices count from the end. One that is out of range gives 0, and sets the flag to `fault`.
FN i64 checked_index(i64 index, i64 length, int* flag, int fault) {
  if (index < 0) index += length;
  if (u64(index) < u64(length)) return index;
  atomicCAS(flag, 0, fault);
  return 0;
}

/// A thread's kRuns runs of neighbours of an elementwise body, in the `block`th of its blocks.
template <class Body, int kWidth, int kRuns, class Words, class Index>
FN void run_body(const Words& w, Index block, Index items) {
  const auto item = [&](int run) { return (block * kRuns + run) * blockDim.x + threadIdx.x; };
  if (item(0) >= items) return;
  typename Body::Loaded loaded[kRuns];
  float none[kWidth];
  EACH(run, kRuns) Body::load(w, loaded[run], 0, (run > 0 ? min(item(run), items - 1) : item(0)) * kWidth);
  EACH(run, kRuns) Body::finish(w, loaded[run], none, 0, item(run) * kWidth, run == 0 || item(run) < items);
}

/// Consecutive elements, which move in words of up to 16 bytes.
template <class T, int kCount>
struct Pack {
  static constexpr int kBytes = sizeof(T) * kCount, kWords = kBytes / 4;
  unsigned words[kWords];

  FN T operator[](int index) const {
    T value;
    memcpy(&value, (const char*)words + index * sizeof(T), sizeof(T));
    return value;
  }

  /// A constant may be read at any time, and so once for many uses.
  template <bool kConstant>
  FN void load(const T* from) {
    const auto read = [](const auto* at) { return kConstant ? __ldg(at) : *at; };
    if constexpr (kWords >= 4) {
      EACH(part, kWords / 4) {
        const uint4 got = read((const uint4*)from + part);
        memcpy(words + 4 * part, &got, 16);
      }
    } else if constexpr (kWords == 2) {
      const uint2 got = read((const uint2*)from);
      memcpy(words, &got, 8);
    } else {
      words[0] = read((const unsigned*)from);
    }
  }

  template <class From>
  static FN void store(T* to, const From (&values)[kCount]) {
    unsigned words[kWords];
    if constexpr (sizeof(T) == 2 && __is_class(T)) {
      EACH(word, kWords) words[word] = pair_of<T>(values[2 * word], values[2 * word + 1]);
    } else if constexpr (__is_base_of(Saturating, T)) {
      EACH(word, kWords)
      words[word] = T::four(values[4 * word], values[4 * word + 1], values[4 * word + 2], values[4 * word + 3]);
    } else {
      T typed[kCount];
      EACH(index, kCount) typed[index] = T(values[index]);
      memcpy(words, typed, kBytes);
    }
    if constexpr (kWords >= 4) {
      EACH(part, kWords / 4) {
        ((uint4*)to)[part] = {words[4 * part], words[4 * part + 1], words[4 * part + 2], words[4 * part + 3]};
      }
    } else if constexpr (kWords == 2) {
      *(uint2*)to = {words[0], words[1]};
    } else {
      *(unsigned*)to = words[0];
    }
  }
};

/// Elements that move one by one.
template <class T, int kCount>
struct Loose {
  T values[kCount];
  FN T operator[](int index) const { return values[kCount == 1 ? 0 : index]; }
};

/// Gives each of `lanes` threads, which are `apart` from each other, the reduction of their values. Both are powers of
/// two.
template <class T, int kCount, class Op>
FN void reduce_lanes(T (&totals)[kCount], int lanes, int apart, Op op) {
  __shared__ T shared[kCount][256];
  const int span = lanes * apart;
  EACH(step, 5) {
    if (apart << step < min(span, 32))
      EACH(e, kCount) totals[e] = op(totals[e], __shfl_xor_sync(~0u, totals[e], apart << step));
  }
  if (span <= 32 || lanes == 1) return;
  const int stride = max(apart, 32), first = (threadIdx.x & -span) + (threadIdx.x & (stride - 1));
  EACH(e, kCount) shared[e][threadIdx.x] = totals[e];
  __syncthreads();
  EACH(e, kCount) totals[e] = shared[e][first];
  for (int other = stride; other < span; other += stride)
    EACH(e, kCount) totals[e] = op(totals[e], shared[e][first + other]);
  __syncthreads();
}
