// A depthwise convolution with a generated epilogue. Each thread has kHigh by kWide pixels of kChannels channels, so
// that each value that it loads serves many sums.
//
// The generator defines Words, Element, Body, those constants, and kTapsY, kTapsX, kStrideY and kStrideX.
// The weights are FP32, as [tap, channel].

extern "C" __global__ void __launch_bounds__(128, 4) run(const __grid_constant__ Words w) {
  constexpr int kLines = (kHigh - 1) * kStrideY + kTapsY, kSpan = (kWide - 1) * kStrideX + kTapsX;
  const int item = w.block() * blockDim.x + threadIdx.x;
  const int tile = w.tile_of(item), line = w.line_of(tile), image = w.image_of(line);
  const int channel = item * kChannels - tile * w.channels();
  const int first_x = (tile - line * w.tiles_x()) * kWide, first_y = (line - image * w.tiles_y()) * kHigh;
  const int left = first_x * kStrideX - w.pad_x(), top = first_y * kStrideY - w.pad_y();
  const Element* corner = w.data() + (image * w.per_image() + top * w.per_y() + left * w.per_x() + channel);
  await_inputs();
  if (image >= w.images()) return;

  float sums[kHigh][kWide][kChannels] = {};
#pragma unroll(kTapsY* kTapsX > 9 ? 1 : kLines)  // or else the loads of all lines would overflow the registers
  for (int down = 0; down < kLines; ++down) {
    Pack<Element, kChannels> values[kSpan] = {};
    EACH(right, kSpan) {
      if (unsigned(top + down) < w.image_height() && unsigned(left + right) < w.image_width())
        values[right].load<false>(corner + (down * w.per_y() + right * w.per_x()));
    }
    EACH(y, kHigh) EACH(tap_x, kTapsX) {
      const int tap_y = down - y * kStrideY;
      if (tap_y < 0 || tap_y >= kTapsY) continue;
      Pack<float, kChannels> by;
      by.load<true>(w.weights() + ((tap_y * kTapsX + tap_x) * w.channels() + channel));
      EACH(x, kWide)
      EACH(e, kChannels) sums[y][x][e] = fmaf(float(values[x * kStrideX + tap_x][e]), by[e], sums[y][x][e]);
    }
  }
  EACH(y, kHigh) {
    const auto pixel = [&](int x) {
      return (Index(image) * w.height() + min(first_y + y, w.height() - 1)) * w.width() +
             min(first_x + x, w.width() - 1);
    };
    Body::Loaded loaded[kWide];
    EACH(x, kWide) Body::load(w, loaded[x], pixel(x), channel);
    EACH(x, kWide)
    Body::finish(w, loaded[x], sums[y][x], pixel(x), channel, first_y + y < w.height() && first_x + x < w.width());
  }
}
