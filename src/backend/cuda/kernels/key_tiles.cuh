// Which tiles of 64 keys a block of queries visits. With kSkips, mask_tiles.cuh has classified them.

struct KeyTiles {
  int head, block;  // of queries, within the head
  int count;
  const u16* list;

  /// `item` counts the blocks of queries of all heads.
  FN KeyTiles(const Words& w, int item) : count((w.keys() + 63) / 64) {
    if (!kSkips && w.backward()) item = w.items() - 1 - item;
    head = w.head_of(item);
    block = item - head * w.blocks_per_head();
    if constexpr (kSkips) {
      // Under a causal mask the last queries have the most work, so they start first, in all heads that share it.
      const int together = w.heads_per_plane(), first = head - head % together;
      const int within = item - first * w.blocks_per_head();
      head = first + within % together;
      block = w.blocks_per_head() - 1 - within / together;
    }
  }

  /// Lists in `memory` those that add to the result. A masked NaN or infinity does, as NaN.
  FN void drop_masked(const Words& w, u16* memory) {
    if constexpr (kSkips) {
      const u8* kinds = w.kinds() + (Index(w.plane_of(head)) * w.blocks_per_head() + block) * count;
      int found = 0;
      for (int tile = threadIdx.x; threadIdx.x < 32 && tile - int(threadIdx.x) < count; tile += 32) {
        const int kind = tile < count ? kinds[tile] : kMasked,
                  finite = tile < count ? w.finite()[Index(head) * count + tile] : 1;
        const bool adds = !(kind & kMasked) || !finite;
        const unsigned all = __ballot_sync(~0u, adds);
        if (adds) memory[1 + found + __popc(all & ((1u << threadIdx.x) - 1))] = tile * 2 + (kind & kUniform);
        found += __popc(all);
      }
      if (threadIdx.x == 0) memory[0] = found;
      __syncthreads();
      count = __shfl_sync(~0u, int(memory[0]), 0);
      list = memory + 1;
    }
  }

  FN int first_key(int step) const { return (kSkips ? list[step] / 2 : step) * 64; }
  FN bool is_uniform(int step) const { return kSkips && list[step] % 2; }
};
