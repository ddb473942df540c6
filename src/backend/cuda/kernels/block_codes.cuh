// Weights of kBits bits, as block_codes_layout.h lays them out. The generator defines that and kHasZeros.

constexpr int kCodeWords = kBits / 4;

/// What one lane has of one step: 16 terms of each of two filters.
struct Codes {
  uint4 words[kCodeWords];
  unsigned scales;
  unsigned offsets;

  FN void load(const Words& w, int tile, int step) {
    const int lane = threadIdx.x % 32;
    EACH(word, kCodeWords) words[word] = load_now(first_word(w, tile, step) + word * 32 + lane);
    const i64 place = (i64(tile) * w.blocks() + w.block_of(step * 64 + lane % 4 * 16)) * 8 + lane / 4;
    scales = load_now(w.scales() + (kHasZeros ? 2 * place : place));
    offsets = kHasZeros ? load_now(w.scales() + 2 * place + 1) : w.offsets();
  }

  static FN const uint4* first_word(const Words& w, int tile, int step) {
    return w.codes() + (i64(tile) * w.steps() + step) * kCodeWords * 32;
  }

  /// A pair of weights in FP16: pair `index % 2` of the `slice`th four terms, of the first or the second filter.
  /// A code that is set into the fraction of a power of two is added to it, and `offsets` takes that away again.
  FN unsigned pair(int slice, int index, int filter) const {
    unsigned all[4 * kCodeWords], value;
    memcpy(all, words, sizeof(all));
    if constexpr (kBits == 4) {
      asm("lop3.b32 %0, %1, %2, %3, 0xea;"
          : "=r"(value)
          : "r"(all[slice] >> 8 * index), "r"(filter ? 0x00f000f0 : 0x000f000f), "r"(filter ? 0x54005400 : 0x64006400));
    } else {
      value = __byte_perm(all[(2 * slice + index) % (4 * kCodeWords)], 0x64, filter ? 0x4342 : 0x4140);
    }
    asm("{ .reg .b16 a, b; .reg .b32 both;\n"
        "mov.b32 {a, b}, %1; mov.b32 both, {a, a}; sub.rn.f16x2 %0, %0, both;\n"
        "mov.b32 {a, b}, %2; mov.b32 both, {a, a}; mul.rn.f16x2 %0, %0, both; }"
        : "+r"(value)
        : "r"(filter ? offsets >> 16 : offsets), "r"(filter ? scales >> 16 : scales));
    return value;
  }
};
