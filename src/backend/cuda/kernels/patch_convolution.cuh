// A convolution with few channels or few filters, on the tensor cores. A block brings the patch of the image that its
// pixels see to shared memory once, from any layout and type. Each of its four warps sums kBlocks blocks of 16
// pixels, which are two halves of 8 in a line.
//
// The terms of a sum are words of 8 bytes, by tap and then by channel, and a step has four. The generator defines
// Words, Element, Sum, multiply, Body for kWidth neighbours, kRuns of 4 * kWidth filters, and kCopied: the words that
// one copy moves, or 0 unless the image is channels-last in whole words.

constexpr int kWordTerms = 8 / sizeof(Element), kTiles = kRuns * kWidth / 2, kHalves = 2 * kBlocks;

FN void fetch_patch(const Words& w, int image, int top, int left) {
  const int words = kCopied == 2 ? w.words() / 2 : w.words();
#pragma unroll 4
  for (int item = threadIdx.x; item < w.patch_pixels() * words; item += 128) {
    const int pixel = w.pixel_of(item), word = item - pixel * words;
    const int down = w.patch_line_of(pixel), y = top + down, x = left + pixel - down * w.patch_width();
    const bool inside = unsigned(y) < w.image_height() && unsigned(x) < w.image_width();
    const auto* from = w.data() + (inside ? image * w.per_image() + y * w.per_y() + x * w.per_x() : 0);
    char* to = shared_memory() + pixel * w.pitch();
    const unsigned place = __cvta_generic_to_shared(to);
    if constexpr (kCopied == 2) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place + word * 16),
                   "l"((const uint4*)from + word), "r"(inside ? 16 : 0)
                   : "memory");
    } else if constexpr (kCopied == 1) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(place + word * 8),
                   "l"((const uint2*)from + word), "r"(inside ? 8 : 0)
                   : "memory");
    } else {
      float values[kWordTerms];
      EACH(e, kWordTerms) {
        const int channel = word * kWordTerms + e;
        values[e] = inside && channel < w.channels() ? float(from[channel * w.per_channel()]) : 0;
      }
      Pack<Element, kWordTerms>::store((Element*)to + word * kWordTerms, values);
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
  const auto right = [&](int half) { return (first_of(half) & ((1 << w.width_shift()) - 1)) + lane / 4; };
  await_inputs();
  fetch_patch(w, image, first_y * w.stride_y() - w.pad_y(), first_x * w.stride_x() - w.pad_x());

  const char* corners[kHalves];
  EACH(half, kHalves) {
    corners[half] =
        shared_memory() + (down(half) * w.stride_y() * w.patch_width() + right(half) * w.stride_x()) * w.pitch();
  }
  Sum sums[kBlocks][kTiles][4] = {};
#pragma unroll 2
  for (int step = 0; step < w.steps(); ++step) {
    const int offset = __ldg(w.offsets() + step * 4 + lane % 4);  // negative for a word that only fills the step
    uint2 data[kHalves] = {};
    EACH(half, kHalves) {
      if (offset >= 0) data[half] = *(const uint2*)(corners[half] + offset);
    }
    EACH(tile, kTiles) {
      const uint2 by = __ldg(w.weights() + (step * kTiles + tile) * 32 + lane);
      EACH(block, kBlocks) {
        const uint2 upper = data[2 * block], lower = data[2 * block + 1];
        multiply(sums[block][tile], upper.x, lower.x, upper.y, lower.y, by.x, by.y);
      }
    }
  }

  const auto y = [&](int half) { return first_y + down(half); };
  const auto x = [&](int half) { return first_x + right(half); };
  const auto pixel = [&](int half) {
    return (Index(image) * w.height() + min(y(half), w.height() - 1)) * w.width() + min(x(half), w.width() - 1);
  };
  EACH(run, kRuns) {
    const int column = (run * 4 + lane % 4) * kWidth, clamped = min(column, (w.filters() - 1) & -kWidth);
    Body::Loaded loaded[kHalves];
    EACH(half, kHalves) Body::load(w, loaded[half], pixel(half), clamped, half > 0 ? loaded : nullptr);
    EACH(half, kHalves) {
      float values[kWidth];
      EACH(e, kWidth) values[e] = sums[half / 2][run * kWidth / 2 + e / 2][half % 2 * 2 + e % 2];
      Body::finish(w, loaded[half], values, pixel(half), clamped,
                   y(half) < w.height() && x(half) < w.width() && column < w.filters());
    }
  }
}
