#include "backend/cuda/arena.h"

#include "base/error.h"

namespace halfwise::cuda {

Arena::Arena(const Device& device) {
  kind_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind_.location = {CU_MEM_LOCATION_TYPE_DEVICE, device.handle()};
  HALFWISE_CU(cuMemGetAllocationGranularity, &page_, &kind_, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  HALFWISE_CU(cuDeviceTotalMem, &reserved_, device.handle());
  reserved_ -= reserved_ % page_;
  HALFWISE_CU(cuMemAddressReserve, &base_, reserved_, 0, 0, 0);
}

Arena::~Arena() {
  for (CUdeviceptr piece = base_; const size_t bytes : pieces_) {
    HALFWISE_SYMBOL(kDriver, cuMemUnmap)(piece, bytes);
    piece += bytes;
  }
  HALFWISE_SYMBOL(kDriver, cuMemAddressFree)(base_, reserved_);
}

std::byte* Arena::get(size_t bytes) {
  if (bytes <= mapped_) return std::bit_cast<std::byte*>(base_);
  const size_t more = (bytes - mapped_ + page_ - 1) / page_ * page_;
  CUmemGenericAllocationHandle piece = 0;
  const CUresult made =
      bytes > reserved_ ? CUDA_ERROR_OUT_OF_MEMORY : HALFWISE_SYMBOL(kDriver, cuMemCreate)(&piece, more, &kind_, 0);
  if (made == CUDA_ERROR_OUT_OF_MEMORY) {
    size_t available = 0;
    size_t total = 0;
    HALFWISE_CU(cuMemGetInfo, &available, &total);
    throw InputError(
        "the GPU is out of memory: these shapes need {} MiB to work in, and {} of its {} MiB are free; free some, "
        "use smaller shapes, or use --device cpu",
        bytes >> 20, (available + mapped_) >> 20, total >> 20);
  }
  check(made, "cuMemCreate");
  const CUresult placed = HALFWISE_SYMBOL(kDriver, cuMemMap)(base_ + mapped_, more, 0, piece, 0);
  HALFWISE_CU(cuMemRelease, piece);  // the mapping keeps it
  check(placed, "cuMemMap");
  pieces_.push_back(more);
  const CUmemAccessDesc access{kind_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  mapped_ += more;
  HALFWISE_CU(cuMemSetAccess, base_ + mapped_ - more, more, &access, 1);
  return std::bit_cast<std::byte*>(base_);
}

}  // namespace halfwise::cuda
