// A matmul or a convolution on Hopper's tensor cores, with a generated epilogue.
//
// One thread copies tiles of the data and of the weights, 128 bytes of terms at a time, into a ring of stages in
// shared memory. Groups of four warps multiply them, and hand the sums to the epilogue straight from their registers.
//
// The generator defines Words, Sum, multiply, with_part and these constants:
//   kGroups, kBlocks, kColumns  each of kGroups groups sums kBlocks blocks of 64 rows, by kColumns
//   kTurns                      two groups take whole tiles in turn, so that one's epilogue hides behind the other's
//                               sums; otherwise the groups share each tile
//   kSlices                     how many runs of 32 bytes in a step have any terms
//   kRegisters                  of a summing thread, if the copying warps are to give up theirs; otherwise 0
// The blocks of a cluster either split one tile's sum, or are a pair that shares the copy of the weights.

constexpr int kRows = 64 * kBlocks * (kTurns ? 1 : kGroups);
constexpr int kDataBytes = kRows * 128, kWeightBytes = kColumns * 128, kStageBytes = kDataBytes + kWeightBytes;
constexpr int kSums = kColumns / 2;               // of one thread, in one block
constexpr int kPieces = kBlocks * kColumns / 16;  // likewise, runs of 8 columns in all blocks
constexpr bool kMaySplit = kGroups == 1 && kBlocks == 1;

/// The same place in the shared memory of another block of the cluster.
FN unsigned in_block(unsigned address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

FN void sync_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

/// Addresses in shared memory, and one thread's place in the ring.
struct Ring {
  unsigned base;
  int stages;
  int stage = 0;
  unsigned lap = 0;

  FN unsigned full(int of) const { return base + 8 * of; }
  FN unsigned empty(int of) const { return base + 256 + 8 * of; }
  FN unsigned turn(int group) const { return base + 512 + 8 * group; }
  FN unsigned exchanged() const { return base + 544; }
  FN unsigned data(int of) const { return base + 1024 + of * kStageBytes; }
  FN unsigned weights(int of) const { return data(of) + kDataBytes; }
  FN unsigned exchange() const { return data(stages); }

  FN void advance() {
    if (++stage < stages) return;
    stage = 0;
    lap ^= 1;
  }
  FN void skip(int count) {
    for (stage += count; stage >= stages; stage -= stages) lap ^= 1;
  }
};

/// Which tiles, and which steps of their sums, are this block's.
struct Share {
  int rank, first_tile, tile_stride, first_step, steps;

  FN explicit Share(const Words& w) {
    const int shift = w.cluster_shift();
    rank = blockIdx.x & ((1 << shift) - 1);
    first_tile = blockIdx.x >> shift;
    tile_stride = gridDim.x >> shift;
    first_step = w.paired() ? 0 : w.steps() * rank >> shift;
    steps = (w.paired() ? w.steps() : w.steps() * (rank + 1) >> shift) - first_step;
  }

  FN int first_row(const Words& w, int tile) const {
    const int row = w.tile_row(w.backward() ? w.tiles() - 1 - tile : tile);
    return (w.paired() ? 2 * row + rank : row) * kRows;
  }
  static FN int tile_column(const Words& w, int tile) { return tile - w.tile_row(tile) * w.tile_columns(); }
};

FN void copy_weights(const Words& w, const Ring& ring, int stage, const char* from, int rank) {
  expect_bytes(ring.full(stage), kStageBytes);
  if (w.paired()) {
    constexpr int kHalf = kWeightBytes / 2;
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
        "%4;" ::"r"(ring.weights(stage) + rank * kHalf),
        "l"(from + rank * kHalf), "n"(kHalf), "r"(ring.full(stage)), "h"(u16(3))
        : "memory");
  } else {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     ring.weights(stage)),
                 "l"(from), "n"(kWeightBytes), "r"(ring.full(stage))
                 : "memory");
  }
}

FN void copy_tiles(const Words& w, const TensorMap& map, Ring ring) {
  const Share share(w);
  const int first_tap = w.tap_of(share.first_step), first_tap_y = w.tap_row(first_tap);
  for (int tile = share.first_tile; tile < w.tiles(); tile += share.tile_stride) {
    const char* weights = w.weights() + share.first_step * w.step_bytes();
    with_part(w, Share::tile_column(w, tile),
              [&](auto, int column, int first_filter) { weights += i64(first_filter + column) * 128; });
    const int row = share.first_row(w, tile);
    const int line = w.line_of(row), image = w.image_of(line);
    const int x = (row - line * w.width()) * w.stride_x() - w.pad_x();
    const int y = (line - image * w.height()) * w.stride_y() - w.pad_y();
    int chunk = share.first_step - first_tap * w.chunks(), tap_x = first_tap - first_tap_y * w.taps_x(),
        tap_y = first_tap_y;

    // The first weights are on their way while the kernel before this one still runs.
    const int early = tile == share.first_tile ? min(ring.stages, share.steps) : 0;
    for (int step = 0; step < early; ++step) copy_weights(w, ring, step, weights + step * w.step_bytes(), share.rank);
    if (early > 0) {
      for (int step = early; step < share.steps && w.prefetches(); ++step)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(weights + step * w.step_bytes()),
                     "n"(kWeightBytes));
      await_inputs();
    }
    for (int step = 0; step < share.steps; ++step, ring.advance(), weights += w.step_bytes()) {
      if (step >= early) {
        await(ring.empty(ring.stage), ring.lap ^ 1);
        copy_weights(w, ring, ring.stage, weights, share.rank);
      }
      if (w.slides()) {
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, "
            "%5, %6}], [%2], {%7, %8};" ::"r"(ring.data(ring.stage)),
            "l"(&map), "r"(ring.full(ring.stage)), "r"(chunk * kTerms), "r"(x), "r"(y), "r"(image),
            "h"(u16(tap_x * w.dilation_x())), "h"(u16(tap_y * w.dilation_y()))
            : "memory");
      } else {
        asm volatile(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::
                "r"(ring.data(ring.stage)),
            "l"(&map), "r"(ring.full(ring.stage)), "r"(chunk * kTerms), "r"(row)
            : "memory");
      }
      if (++chunk < w.chunks()) continue;
      chunk = 0;
      if (++tap_x < w.taps_x()) continue;
      tap_x = 0;
      ++tap_y;
    }
  }
}

FN void sum_tile(const Words& w, Ring& ring, int steps, int group, Sum (&sums)[kBlocks][kSums]) {
  const int lane = threadIdx.x % 32;
  const auto release = [&](int stage) {
    if (!w.paired()) {
      if (lane == 0) arrive(ring.empty(stage));
    } else if (lane < 2) {
      asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(ring.empty(stage), lane)) : "memory");
    }
  };
  int previous = 0;
  __builtin_assume(steps > 0);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    await(ring.full(ring.stage), ring.lap);
    const u64 data = swizzled(ring.data(ring.stage) + (kTurns ? 0 : group * kBlocks * 8192));
    const u64 weights = swizzled(ring.weights(ring.stage));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    EACH(k, kSlices)
    EACH(block, kBlocks) multiply(sums[block], data + block * 512 + k * 2, weights + k * 2, k > 0 || step > 0);
    asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (step > 0) release(previous);
    previous = ring.stage;
  }
  if (kTurns && lane == 0) arrive(ring.turn(group ^ 1));
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  EACH(block, kBlocks) pin(sums[block]);
  release(previous);
}

/// The weights' columns are packed in such an order that these 8 sums of a thread are neighbours.
struct Piece {
  int index;
  FN int half() const { return index % 2; }
  FN int block() const { return index / 2 % kBlocks; }
  FN int run() const { return index / 2 / kBlocks; }
  FN int row() const { return block() * 64 + half() * 8; }
  FN int column() const { return run() * 32; }
  FN float of(const Sum (&sums)[kBlocks][kSums], int e) const {
    return sums[block()][run() * 16 + e / 2 * 4 + half() * 2 + e % 2];
  }
};

template <class Body>
FN void finish_tile(const Words& w, Ring& ring, const Share& share, int group, int turns, int first_row,
                    int first_column) {
  const int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
  const int row = first_row + (kTurns ? 0 : group * kBlocks * 64) + warp * 16 + lane / 4;
  const int column = first_column + lane % 4 * 8;
  const auto row_of = [&](int piece) { return min(row + Piece{piece}.row(), w.rows() - 1); };
  const auto column_of = [&](int piece) { return min(column + Piece{piece}.column(), (Body::columns(w) - 1) & -8); };
  // Some of what the epilogue reads is loaded ahead of the sums. More follows as finished sums free their registers.
  typename Body::Loaded loaded[kPieces];
  const auto load_after = [&](int finished) {
    const auto due = [](int count) { return count < 0 ? 0 : Body::kAhead + count * Body::kMore; };
    EACH(piece, kPieces) {
      const auto* above = piece % (2 * kBlocks) > 0 ? &loaded[piece - 1] : nullptr;
      if (piece >= due(finished - 1) && piece < due(finished))
        Body::load(w, loaded[piece], row_of(piece), column_of(piece), above);
    }
  };
  load_after(0);

  Sum sums[kBlocks][kSums] = {};  // left undefined, they can make the assembler wait for each product
  if (kTurns) await(ring.turn(group), (turns + group + 1) & 1);
  sum_tile(w, ring, share.steps, group, sums);

  // Each piece of a split sum has one block that gathers its parts, and adds them in order.
  const int splits = kMaySplit && !w.paired() ? 1 << w.cluster_shift() : 1;
  const auto owner_of = [&](int piece) { return (warp * kPieces + piece) & (splits - 1); };
  const auto slot_of = [&](int piece, int part) {
    return ring.exchange() + (warp * kPieces + piece - owner_of(piece) + part) * 1024 + lane * 16;
  };
  if (splits > 1) {
    EACH(piece, kPieces) EACH(half, 2) {
      const auto sum = [&](int e) { return __float_as_uint(Piece{piece}.of(sums, half * 4 + e)); };
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
              in_block(slot_of(piece, share.rank) + half * 512, owner_of(piece))),
          "r"(sum(0)), "r"(sum(1)), "r"(sum(2)), "r"(sum(3)), "r"(in_block(ring.exchanged(), owner_of(piece)))
          : "memory");
    }
    await(ring.exchanged(), 0);
  }
  EACH(piece, kPieces) {
    float values[8];
    EACH(e, 8) values[e] = splits > 1 ? 0 : Piece{piece}.of(sums, e);
    if (splits == 1 || owner_of(piece) == share.rank) {
      for (int part = 0; part < splits && splits > 1; ++part) {
        EACH(half, 2) {
          float got[4];
          asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                       : "=f"(got[0]), "=f"(got[1]), "=f"(got[2]), "=f"(got[3])
                       : "r"(slot_of(piece, part) + half * 512)
                       : "memory");
          EACH(e, 4) values[half * 4 + e] += got[e];
        }
      }
      const bool live = row + Piece{piece}.row() < w.rows() && column + Piece{piece}.column() < Body::columns(w);
      Body::finish(w, loaded[piece], values, row_of(piece), column_of(piece), live);
    }
    load_after(piece + 1);
  }
}

FN void multiply_tiles(const Words& w, Ring ring, int group) {
  const Share share(w);
  await_inputs();
  int count = 0;
  for (int tile = share.first_tile; tile < w.tiles(); tile += share.tile_stride, ++count) {
    if (kTurns && count % 2 != group) {
      ring.skip(share.steps);
      continue;
    }
    with_part(w, Share::tile_column(w, tile), [&](auto body, int column, int) {
      finish_tile<decltype(body)>(w, ring, share, group, count / 2, share.first_row(w, tile), column);
    });
  }
  if (w.paired()) sync_cluster();  // the other block may yet arrive at this one's barriers
}

extern "C" __global__ void __launch_bounds__(kThreads, kResident)
    run(const __grid_constant__ Words w, const __grid_constant__ TensorMap map) {
  extern __shared__ __align__(1024) char memory[];
  admit_next_kernel();
  const Ring ring{unsigned(__cvta_generic_to_shared(memory)), w.stages()};
  if (threadIdx.x < 32) {
    start_barrier(ring.full(threadIdx.x), 1);
    start_barrier(ring.empty(threadIdx.x), 4 * (kTurns ? 1 : kGroups) * (w.paired() ? 2 : 1));
    if (threadIdx.x < 2) start_barrier(ring.turn(threadIdx.x), 4);
    if (threadIdx.x == 2) {
      start_barrier(ring.exchanged(), 1);
      expect_bytes(ring.exchanged(), 64 * kColumns * 4);
      prefetch(map);
    }
    publish_barriers();
  }
  if (w.cluster_shift() > 0) {
    sync_cluster();
  } else {
    __syncthreads();
  }
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
  if (group == kGroups) {
    if constexpr (kRegisters > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kGroups == 2 ? 40 : 32));
    if (threadIdx.x == kGroups * 128) copy_tiles(w, map, ring);
  } else {
    if constexpr (kRegisters > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
    multiply_tiles(w, ring, group);
  }
}
