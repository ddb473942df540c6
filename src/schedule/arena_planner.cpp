#include "schedule/arena_planner.h"

#include <algorithm>
#include <map>

namespace halfwise {
namespace {

/// A best-fit allocator of offsets.
class Offsets {
 public:
  size_t take(size_t bytes) {
    auto best = free_.end();
    for (auto gap = free_.begin(); gap != free_.end(); ++gap) {
      if (gap->second >= bytes && (best == free_.end() || gap->second < best->second)) best = gap;
    }
    if (best == free_.end()) {
      const bool gap_at_end = !free_.empty() && free_.rbegin()->first + free_.rbegin()->second == end_;
      const size_t offset = gap_at_end ? free_.rbegin()->first : end_;
      free_.erase(offset);
      end_ = offset + bytes;
      return offset;
    }
    const auto [offset, size] = *best;
    free_.erase(best);
    if (size > bytes) free_.emplace(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (const auto next = free_.find(offset + bytes); next != free_.end()) {
      bytes += next->second;
      free_.erase(next);
    }
    const auto gap = free_.emplace(offset, bytes).first;
    if (gap != free_.begin() && std::prev(gap)->first + std::prev(gap)->second == offset) {
      std::prev(gap)->second += bytes;
      free_.erase(gap);
    }
  }

  [[nodiscard]] size_t end() const { return end_; }

 private:
  std::map<size_t, size_t> free_;  // offset to size
  size_t end_ = 0;
};

size_t padded_bytes(const Buffer& buffer) {
  constexpr size_t kAlignment = 256;  // what cuBLASLt asks for
  return (buffer.elements * size_of(buffer.dtype) + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

void plan_arena(Schedule& schedule, const std::vector<std::vector<int>>& touched) {
  // Time 0 is when the inputs arrive, and step i runs at time i + 1.
  const size_t end = touched.size() + 1;
  std::vector<size_t> first(schedule.buffers.size(), end);
  std::vector<size_t> last(schedule.buffers.size(), 0);
  const auto touch = [&](int buffer, size_t time) {
    first[buffer] = std::min(first[buffer], time);
    last[buffer] = time;
  };
  for (const Endpoint& input : schedule.inputs) touch(input.view.buffer, 0);
  for (size_t time = 1; time < end; ++time) {
    for (const int buffer : touched[time - 1]) touch(buffer, time);
  }
  for (const Endpoint& output : schedule.outputs) touch(output.view.buffer, end);

  std::vector<std::vector<Buffer*>> born(end + 1);
  std::vector<std::vector<Buffer*>> dead(end + 1);
  for (size_t index = 0; index < schedule.buffers.size(); ++index) {
    if (schedule.buffers[index].is_constant() || first[index] > last[index]) continue;
    born[first[index]].push_back(&schedule.buffers[index]);
    dead[last[index]].push_back(&schedule.buffers[index]);
  }
  Offsets offsets;
  for (size_t time = 0; time <= end; ++time) {
    for (Buffer* buffer : born[time]) buffer->offset = offsets.take(padded_bytes(*buffer));
    for (const Buffer* buffer : dead[time]) offsets.give_back(buffer->offset, padded_bytes(*buffer));
  }
  schedule.arena_bytes = offsets.end();
}

}  // namespace halfwise
