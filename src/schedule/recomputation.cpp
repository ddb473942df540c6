#include "schedule/recomputation.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>

#include "schedule/arena_planner.h"

namespace halfwise {
namespace {

double bytes_of(const Buffer& buffer) {
  return buffer.is_constant() ? 0 : static_cast<double>(buffer.elements * size_of(buffer.dtype));
}

/// Sums of amounts that each hold for a range of times.
class Timeline {
 public:
  explicit Timeline(size_t times) : changes_(times + 1) {}

  void add(size_t begin, size_t end, double amount) {
    changes_[begin] += amount;
    changes_[end] -= amount;
  }
  [[nodiscard]] std::vector<double> totals() const {
    std::vector<double> totals(changes_.size() - 1);
    std::partial_sum(changes_.begin(), changes_.end() - 1, totals.begin());
    return totals;
  }

 private:
  std::vector<double> changes_;
};

/// The runs up to a turning point are cut into segments. Of all but the last, only what later segments read is kept.
class Checkpointing {
 public:
  Checkpointing(const Schedule& schedule, const std::vector<StepRun>& runs)
      : runs_(runs), uses_(schedule.buffers.size()), writers_(schedule.buffers.size()) {
    for (size_t time = 0; time < runs.size(); ++time) {
      writers_[runs[time].buffers[0]].push_back(time);
      for (const int buffer : runs[time].buffers) uses_[buffer].push_back(time);
    }
    for (const Buffer& buffer : schedule.buffers) bytes_.push_back(bytes_of(buffer));
    turn_ = find_turn();
    for (const std::vector<size_t>& writers : writers_) {
      may_drop_.push_back(!writers.empty() && writers.back() <= turn_ &&
                          std::ranges::all_of(writers, [&](size_t time) { return is_worth_repeating(runs[time]); }));
    }
    for (const Endpoint& output : schedule.outputs) may_drop_[output.view.buffer] = false;
  }

  /// The runs for that many segments. Each value that is computed again gets a new buffer in `buffers`.
  [[nodiscard]] std::vector<StepRun> runs_for(size_t segments, std::vector<Buffer>& buffers) const {
    const std::vector<bool> dropped = dropped_between(find_cuts(segments));
    std::vector<StepRun> result(runs_.begin(), runs_.begin() + static_cast<ptrdiff_t>(turn_) + 1);
    std::unordered_map<int, int> copies;
    for (size_t now = turn_ + 1; now < runs_.size(); ++now) {
      std::set<size_t> times = {now};
      for (std::vector<size_t> open = {now}; !open.empty();) {
        const StepRun& run = runs_[open.back()];
        open.pop_back();
        for (const int buffer : run.buffers) {
          if (!dropped[buffer] || !copies.emplace(buffer, static_cast<int>(buffers.size())).second) continue;
          buffers.push_back(Buffer(buffers[buffer]));
          times.insert(writers_[buffer].begin(), writers_[buffer].end());
          open.insert(open.end(), writers_[buffer].begin(), writers_[buffer].end());
        }
      }
      for (const size_t time : times) {
        for (int& buffer : result.emplace_back(runs_[time]).buffers)
          buffer = dropped[buffer] ? copies.at(buffer) : buffer;
      }
    }
    return result;
  }

 private:
  /// A reduction's result is cheaper to keep than to have its operands for again.
  [[nodiscard]] bool is_worth_repeating(const StepRun& run) const {
    constexpr double kMostShrinking = 16;
    return run.is_repeatable && std::ranges::all_of(run.buffers, [&](int buffer) {
             return bytes_[buffer] < kMostShrinking * bytes_[run.buffers[0]];
           });
  }

  /// The run after which the most memory waits the longest. In a backward pass, that is where the forward one ends.
  [[nodiscard]] size_t find_turn() const {
    Timeline waiting(runs_.size());
    for (size_t buffer = 0; buffer < uses_.size(); ++buffer) {
      const std::vector<size_t>& times = uses_[buffer];
      for (size_t next = 1; next < times.size(); ++next)
        waiting.add(times[next - 1], times[next], bytes_[buffer] * static_cast<double>(times[next] - times[next - 1]));
    }
    const std::vector<double> totals = waiting.totals();
    return std::ranges::max_element(totals) - totals.begin();
  }

  [[nodiscard]] size_t last_use_before_turn(size_t buffer) const {
    return *std::prev(std::ranges::upper_bound(uses_[buffer], turn_));
  }

  /// The last run of each segment but the last. The segments make like amounts of what is read after the turn, and
  /// each ends where little passes to the next.
  [[nodiscard]] std::vector<size_t> find_cuts(size_t segments) const {
    Timeline made(turn_ + 1);
    Timeline passing(turn_ + 1);
    for (size_t buffer = 0; buffer < uses_.size(); ++buffer) {
      if (!may_drop_[buffer]) continue;
      passing.add(uses_[buffer][0], last_use_before_turn(buffer), bytes_[buffer]);
      if (uses_[buffer].back() > turn_) made.add(uses_[buffer][0], turn_ + 1, bytes_[buffer]);
    }
    const std::vector<double> so_far = made.totals();
    const std::vector<double> passed = passing.totals();
    const auto place = [&](double segment) {
      const double amount = so_far.back() * segment / static_cast<double>(segments);
      return passed.begin() + (std::ranges::lower_bound(so_far, amount) - so_far.begin());
    };
    constexpr double kLeeway = 0.3;  // of a segment
    std::vector<size_t> cuts;
    for (size_t segment = 1; segment < segments; ++segment) {
      const auto even = static_cast<double>(segment);
      cuts.push_back(std::min_element(place(even - kLeeway), place(even + kLeeway) + 1) - passed.begin());
    }
    return cuts;
  }

  [[nodiscard]] std::vector<bool> dropped_between(const std::vector<size_t>& cuts) const {
    std::vector<bool> dropped(uses_.size(), false);
    for (size_t buffer = 0; buffer < uses_.size(); ++buffer) {
      if (!may_drop_[buffer]) continue;
      const auto next_cut = std::ranges::lower_bound(cuts, uses_[buffer][0]);
      dropped[buffer] = next_cut != cuts.end() && last_use_before_turn(buffer) <= *next_cut;
    }
    return dropped;
  }

  const std::vector<StepRun>& runs_;
  std::vector<std::vector<size_t>> uses_;  // this and the next three are by buffer
  std::vector<std::vector<size_t>> writers_;
  std::vector<double> bytes_;
  std::vector<bool> may_drop_;
  size_t turn_ = 0;
};

size_t plan(Schedule& schedule, const std::vector<StepRun>& runs) {
  std::vector<std::vector<int>> touched;
  touched.reserve(runs.size());
  for (const StepRun& run : runs) touched.push_back(run.buffers);
  plan_arena(schedule, touched);
  return schedule.arena_bytes;
}

}  // namespace

std::vector<StepRun> plan_arena_within(size_t bytes, Schedule& schedule, std::vector<StepRun> runs) {
  size_t least = plan(schedule, runs);
  if (least <= bytes || runs.empty()) return runs;

  const Checkpointing checkpointing(schedule, runs);
  const size_t own_buffers = schedule.buffers.size();
  size_t best = 1;
  // The checkpoints and one segment are held together, which is least near the root of the number of runs.
  for (size_t segments = 2; least > bytes && segments * segments <= 2 * runs.size(); segments += (segments + 1) / 2) {
    const size_t needed = plan(schedule, checkpointing.runs_for(segments, schedule.buffers));
    schedule.buffers.resize(own_buffers);
    if (needed < least) std::tie(least, best) = std::pair(needed, segments);
  }
  std::vector<StepRun> chosen = checkpointing.runs_for(best, schedule.buffers);
  plan(schedule, chosen);
  return chosen;
}

}  // namespace halfwise
