// Weights of a few bits, as block_codes_layout.h lays them out. The generator defines kBits, kHasZeros, and kBlocks,
// the number of scales that a filter has in one step.

constexpr int kCodeWords = kBits / 4;
constexpr int kStepWords = 32 * kCodeWords + (kHasZeros ? 4 : 2) * kBlocks;

/// What one lane has of one step, of each of two filters: 4 neighbouring terms in each of its 4 slices.
struct Codes {
  unsigned words[4 * kCodeWords];
  unsigned scales[kBlocks];  // the first filter's is in the lower half
  unsigned offsets[kBlocks];

  FN Codes(const Words& w, const uint4* step) {
    const int lane = threadIdx.x % 32;
    EACH(part, kCodeWords) {
      const uint4 got = step[part * 32 + lane];
      memcpy(words + 4 * part, &got, 16);
    }
    const unsigned* own = (const unsigned*)(step + 32 * kCodeWords) + lane / 4;
    EACH(block, kBlocks) {
      scales[block] = own[8 * block];
      offsets[block] = kHasZeros ? own[8 * (kBlocks + block)] : w.offsets();
    }
  }

  static FN unsigned twice(unsigned both, int filter) { return __byte_perm(both, 0, filter ? 0x3232 : 0x1010); }

  /// Two codes less their zero point, in FP16: pair `index` of a slice, of the first or the second filter.
  /// A code that is set into the fraction of a power of two is added to it, and the offset takes that away again.
  FN unsigned pair(int slice, int index, int filter) const {
    unsigned value;
    if constexpr (kBits == 4) {
      asm("lop3.b32 %0, %1, %2, %3, 0xea;"
          : "=r"(value)
          : "r"(words[slice] >> 8 * index), "r"(filter ? 0x00f000f0 : 0x000f000f),
            "r"(filter ? 0x54005400 : 0x64006400));
    } else {
      value = __byte_perm(words[kCodeWords * slice + index], 0x64, filter ? 0x4342 : 0x4140);
    }
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(value) : "r"(twice(offsets[slice * kBlocks / 4], filter)));
    return value;
  }
};
