// A convolution with few channels or few filters, on the tensor cores. A block brings the patch of the image that its
// pixels see to shared memory once, from any layout and type. Each of its four warps sums kBlocks blocks of 16
// pixels, which are two halves of 8 in a line. Its pace is set by the number of instructions.
//
// The terms of a sum are words of 8 bytes, by tap and then by channel, and a step has four. The generator defines
// Words, Element, Sum, multiply, Body for kWidth neighbours, and these constants:
//   kChannels, kFilters, kTaps
//   kRuns    of 4 * kWidth filters
//   kPitch   the bytes of a pixel in shared memory
//   kCopied  the words that one copy moves; 0 unless the image is channels-last in whole words

constexpr int kWordTerms = 8 / sizeof(Element), kWords = (kChannels + kWordTerms - 1) / kWordTerms;
constexpr int kSteps = (kTaps * kWords + 3) / 4, kTiles = kRuns * kWidth / 2, kHalves = 2 * kBlocks;
constexpr int kPieces = kCopied == 2 ? kWords / 2 : kWords;  // of a pixel, each fetched by one thread
constexpr int kPieceTerms = kCopied == 2 ? 2 * kWordTerms : kWordTerms;
constexpr int kTilesLoaded = kTiles > 1 ? 2 : 1;  // at once
constexpr bool kByMatrices = kWords % 2 == 0;

template <class Stored>
FN void fetch_piece(const Words& w, char* to, const Stored* from, int channel, bool inside) {
  const unsigned place = __cvta_generic_to_shared(to);
  if constexpr (kCopied == 2) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(from), "r"(inside ? 16 : 0)
                 : "memory");
  } else if constexpr (kCopied == 1) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(place), "l"(from), "r"(inside ? 8 : 0)
                 : "memory");
  } else {
    float values[kWordTerms];
    EACH(e, kWordTerms) {
      const bool exists = kChannels % kWordTerms == 0 || (kWords == 1 ? 0 : channel) + e < kChannels;
      const float value = exists ? float(from[e * w.per_channel()]) : 0;
      values[e] = inside ? value : 0;
    }
    Pack<Element, kWordTerms>::store((Element*)to, values);
  }
}

/// A thread finds its place in a line once, and then goes down the patch.
FN void fetch_patch(const Words& w, int image, int top, int left) {
  const int across = 1 << w.fetch_shift(), lines = 128 >> w.fetch_shift();
#pragma unroll 1
  for (int item = threadIdx.x & (across - 1); item < w.patch_width() * kPieces; item += across) {
    // Loose elements are most often channels-first, where neighbours in memory are neighbours in a line.
    const int piece = kPieces == 1 ? 0 : kCopied > 0 ? unsigned(item) % kPieces : w.piece_of(item);
    const int right = kCopied > 0 ? unsigned(item) / kPieces : item - piece * w.patch_width();
    const int x = left + right, channel = piece * kPieceTerms;
    const bool in_line = unsigned(x) < w.image_width();
    const Offset column = image * w.per_image() + (in_line ? x : 0) * w.per_x() + channel * w.per_channel();
    char* const to = shared_memory() + right * kPitch + channel * sizeof(Element);
#pragma unroll(kCopied > 0 ? 1 : 4)
    for (int down = threadIdx.x >> w.fetch_shift(); down < w.patch_height(); down += lines) {
      const bool inside = in_line && unsigned(top + down) < w.image_height();
      fetch_piece(w, to + down * w.patch_width() * kPitch, w.data() + (column + (inside ? top + down : 0) * w.per_y()),
                  channel, inside);
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(128) run(const __grid_constant__ Words w) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int line = w.line_of(w.block()), image = w.image_of(line);
  const int first_x = (w.block() - line * w.tiles_x()) << w.width_shift();
  const int first_y = (line - image * w.tiles_y()) * (64 * kBlocks >> w.width_shift());
  const auto first_of = [&](int half) { return (warp * kHalves + half) * 8; };
  const auto down = [&](int half) { return first_of(half) >> w.width_shift(); };
  const auto right = [&](int half) { return first_of(half) & ((1 << w.width_shift()) - 1); };
  await_inputs();
  fetch_patch(w, image, first_y * w.stride_y() - w.pad_y(), first_x * w.stride_x() - w.pad_x());

  // For whole matrices a lane names one pixel of each block. Otherwise it reads from one pixel of each half.
  const char* corners[kByMatrices ? kBlocks : kHalves];
  EACH(index, kByMatrices ? kBlocks : kHalves) {
    const int half = kByMatrices ? 2 * index + lane / 8 % 2 : index,
              x = right(half) + (kByMatrices ? lane % 8 : lane / 4);
    corners[index] = shared_memory() + (down(half) * w.stride_y() * w.patch_width() + x * w.stride_x()) * kPitch +
                     (kByMatrices ? 0 : lane % 2 * 4);
  }
  const int* offsets = w.offsets() + (kByMatrices ? lane / 16 * 2 : lane / 2 % 2);
  const unsigned* weights = w.weights() + lane * 2 * kTilesLoaded;
  Sum sums[kBlocks][kTiles][4] = {};
  const auto sum_step = [&](int words) {
    unsigned data[kBlocks][4];
    const int first = __ldg(offsets), second = kByMatrices ? 0 : __ldg(offsets + 2);
    EACH(block, kBlocks) {
      if constexpr (kByMatrices) {
        load_matrices(data[block], __cvta_generic_to_shared(corners[block] + first));
      } else {
        EACH(part, 4)
        data[block][part] = *(const unsigned*)(corners[2 * block + part % 2] + (part < 2 ? first : second));
      }
      EACH(part, 4) {  // a weight of 0 would not silence an infinity
        if (words < 4 && part / 2 * 2 + lane / 2 % 2 >= words) data[block][part] = 0;
      }
    }
    EACH(group, kTiles / kTilesLoaded) {
      Pack<unsigned, 2 * kTilesLoaded> by;
      by.load<true>(weights + group * 64 * kTilesLoaded);
      EACH(tile, kTilesLoaded) EACH(block, kBlocks) {
        const auto& a = data[block];
        multiply(sums[block][group * kTilesLoaded + tile], a[0], a[1], a[2], a[3], by[2 * tile], by[2 * tile + 1]);
      }
    }
    offsets += 4;
    weights += 64 * kTiles;
  };
#pragma unroll(kSteps* kTiles* kBlocks <= 192 ? kSteps : 2)
  for (int step = 1; step < kSteps; ++step) sum_step(4);
  sum_step(kTaps * kWords - 4 * (kSteps - 1));

  Index pixels[kHalves];
  bool exists[kHalves];
  EACH(half, kHalves) {
    const int y = first_y + down(half), x = first_x + right(half) + lane / 4;
    exists[half] = y < w.height() && x < w.width();
    pixels[half] = exists[half] ? (Index(image) * w.height() + y) * w.width() + x : 0;
  }
  EACH(run, kRuns) {
    const int column = (run * 4 + lane % 4) * kWidth;
    const bool filters = (run + 1) * 4 * kWidth <= kFilters || column < kFilters;
    Body::Loaded loaded[kHalves];
    EACH(half, kHalves) Body::load(w, loaded[half], pixels[half], filters ? column : 0, half > 0 ? loaded : nullptr);
    EACH(half, kHalves) {
      float values[kWidth];
      EACH(e, kWidth) values[e] = sums[half / 2][run * kWidth / 2 + e / 2][half % 2 * 2 + e % 2];
      Body::finish(w, loaded[half], values, pixels[half], filters ? column : 0, exists[half] && filters);
    }
  }
}
