#include "schedule/arena_planner.h"

#include <algorithm>
#include <map>
#include <set>

namespace halfwise {
namespace {

/// A best-fit allocator of offsets.
class Offsets {
 public:
  size_t take(size_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) {
      const bool gap_at_end = !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == end_;
      const size_t offset = gap_at_end ? gaps_.rbegin()->first : end_;
      close(offset);
      end_ = offset + bytes;
      return offset;
    }
    const auto [size, offset] = *best;
    close(offset);
    open(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (bytes == 0) return;
    bytes += close(offset + bytes);
    const auto next = gaps_.lower_bound(offset);
    if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
      offset = std::prev(next)->first;
      bytes += close(offset);
    }
    open(offset, bytes);
  }

  [[nodiscard]] size_t end() const { return end_; }

 private:
  void open(size_t offset, size_t bytes) {
    if (bytes == 0) return;
    gaps_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  /// Returns the size of the gap that started there, if any did.
  size_t close(size_t offset) {
    const auto gap = gaps_.extract(offset);
    if (gap.empty()) return 0;
    by_size_.erase({gap.mapped(), offset});
    return gap.mapped();
  }

  std::map<size_t, size_t> gaps_;                // offset to size
  std::set<std::pair<size_t, size_t>> by_size_;  // the same, as size and offset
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
