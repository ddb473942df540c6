// What halfwise refuses, so that a bad file ends in a message and not in a hang or a crash. docs/commands.md lists it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace halfwise {

constexpr size_t kMostAxes = 64;
constexpr int64_t kLargestSetting = (int64_t{1} << 31) - 1;  // so that the product of two cannot overflow
constexpr int kDeepestSubgraph = 32;
constexpr int kDeepestNesting = 100;  // of functions, and of JSON
constexpr int64_t kMostInlinedNodes = 1'000'000;
constexpr int64_t kMostIterations = 100'000;
constexpr int64_t kMostNestedIterations = 1'000'000;  // of one body, over all iterations of the loops around it
constexpr int64_t kMostInstructions = 10'000'000;

/// These throw InputError, which calls the offender `what`.
void check_rank(size_t rank, std::string_view what);
void check_nesting(std::string_view json, std::string_view what);

/// While it lives, the tensors of this process may hold at most `bytes`. The machine's memory is always a limit.
class MemoryLimit {
 public:
  explicit MemoryLimit(size_t bytes);
  ~MemoryLimit();
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;

 private:
  size_t bytes_;
};

/// Throws InputError unless `count` items of `size` bytes fit beside what is held.
void require_memory(uint64_t count, size_t size, std::string_view what);

/// What may be held in all, and how much of that is not.
size_t memory_limit();
size_t free_memory();

/// Counts bytes as held, if they fit, and as no longer held.
void hold_memory(size_t bytes);
void release_memory(size_t bytes);

}  // namespace halfwise
