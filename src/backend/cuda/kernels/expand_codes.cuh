// Writes weights of a few bits out in FP16, as packed_weights would. A warp has one step of one tile.

extern "C" __global__ void __launch_bounds__(256) run(const __grid_constant__ Words w) {
  const int item = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
  const int tile = w.tile_of(item), step = item - tile * w.steps();
  await_inputs();  // the kernel before may still read the same memory
  if (tile >= w.tiles()) return;
  const Codes codes(w, w.codes() + i64(item) * kStepWords);
  EACH(filter, 2) EACH(slice, 4) {
    const int place = tile * 16 + filter * 8 + lane / 4;
    const int row = (place & ~30) | (place & 6) << 2 | (place & 24) >> 2;
    unsigned pairs[2];
    EACH(index, 2) {
      asm("mul.rn.f16x2 %0, %1, %2;"
          : "=r"(pairs[index])
          : "r"(codes.pair(slice, index, filter)), "r"(Codes::twice(codes.scales[slice * kBlocks / 4], filter)));
    }
    uint4* word = w.expanded() + (i64(step) * w.tiles() * 16 + row) * 8 + ((slice * 2 + lane % 4 / 2) ^ row % 8);
    ((uint2*)word)[lane % 2] = {pairs[0], pairs[1]};
  }
}
