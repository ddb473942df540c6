// Writes weights of a few bits out in FP16, as packed_weights would. A warp has one step of one tile.

extern "C" __global__ void __launch_bounds__(256) run(const __grid_constant__ Words w) {
  const int item = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
  const int tile = w.tile_of(item), step = item - tile * w.steps();
  Codes codes;
  if (tile < w.tiles()) codes.load(w, tile, step);
  await_inputs();  // the kernel before may still read the same memory
  if (tile >= w.tiles()) return;
  EACH(filter, 2) EACH(half, 2) {
    const int place = tile * 16 + filter * 8 + lane / 4;
    const int row = (place & ~30) | (place & 6) << 2 | (place & 24) >> 2;
    w.expanded()[(i64(step) * w.tiles() * 16 + row) * 8 + ((lane % 4 * 2 + half) ^ row % 8)] = {
        codes.pair(2 * half, 0, filter), codes.pair(2 * half, 1, filter), codes.pair(2 * half + 1, 0, filter),
        codes.pair(2 * half + 1, 1, filter)};
  }
}
