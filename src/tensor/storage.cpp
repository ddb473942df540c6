// The memory behind tensors.
#include <sys/mman.h>

#include <cstdlib>

#include "base/error.h"
#include "base/limits.h"
#include "tensor/tensor.h"

namespace halfwise {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;

/// From this size on, a tensor is mapped apart from the heap, which would keep the gaps between such tensors. Those of
/// a growing cache came to a fifth of a search's memory.
constexpr size_t kMapped = size_t{256} << 10;

/// Weights and arenas are touched from end to end, which in small pages is a tenth of a search's time. What pads a
/// mapping is never touched.
std::shared_ptr<std::byte> map_pages(size_t count) {
  const bool is_huge = count >= kHugePage;
  const size_t padded = is_huge ? count + 2 * kHugePage : count + kLine;
  void* const mapping =
      mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (is_huge ? 0 : MAP_POPULATE), -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  void* start = mapping;
  if (size_t room = padded; is_huge) {
    std::align(kHugePage, count, start, room);
    madvise(start, count / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return {static_cast<std::byte*>(start), [=](std::byte*) {
            munmap(mapping, padded);
            release_memory(count);
          }};
}

std::shared_ptr<std::byte> take_from_heap(size_t count) {
  void* memory = nullptr;
  if (posix_memalign(&memory, kLine, (count / kLine + 1) * kLine) != 0) return nullptr;
  return {static_cast<std::byte*>(memory), [count](std::byte* start) {
            std::free(start);
            release_memory(count);
          }};
}

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(size_t count) {
  hold_memory(count);
  if (auto memory = count >= kMapped ? map_pages(count) : take_from_heap(count)) return memory;
  release_memory(count);
  throw InputError("out of memory: {} MiB more are needed; use smaller samples or a larger machine", count >> 20);
}

std::byte* Scratch::get(size_t bytes) {
  constexpr size_t kMostIdle = size_t{128} << 20;
  if (bytes > bytes_ || bytes_ > 2 * bytes + kMostIdle) {
    memory_.reset();
    bytes_ = 0;
    memory_ = allocate_bytes(bytes);
    bytes_ = bytes;
  }
  return memory_.get();
}

}  // namespace halfwise
