#include "schedule/recomputation.h"

#include <gtest/gtest.h>

#include <random>

namespace halfwise {
namespace {

constexpr int64_t kLine = 256;  // bytes, to which the arena rounds

struct TrainingStep {
  Schedule schedule;
  std::vector<StepRun> runs;
};

/// A random forward pass with skips and buffers that are written in two parts, and a backward pass that reads it.
TrainingStep random_training_step(unsigned seed, int layers) {
  std::mt19937 random(seed);
  TrainingStep made;
  const auto add_buffer = [&] {
    made.schedule.buffers.push_back({DType::kU8, kLine * static_cast<int64_t>(1 + random() % 4)});
    return static_cast<int>(made.schedule.buffers.size()) - 1;
  };
  const auto add_run = [&](std::vector<int> buffers) {
    made.runs.push_back({made.runs.size(), std::move(buffers), random() % 40 != 0});
  };
  made.schedule.inputs.push_back({View{.buffer = add_buffer(), .shape = {}, .strides = {}}});
  for (int layer = 1; layer <= layers; ++layer) {
    const int skip = std::max(layer - 1 - static_cast<int>(random() % 3), 0);
    add_run({add_buffer(), layer - 1});
    if (random() % 3 == 0) add_run({layer, skip});
  }
  int adjoint = layers;
  for (int layer = layers; layer >= 0; --layer) {
    const int next = add_buffer();
    add_run(random() % 4 == 0 ? std::vector{next, adjoint} : std::vector{next, adjoint, layer});
    adjoint = next;
  }
  made.schedule.outputs.push_back({View{.buffer = adjoint, .shape = {}, .strides = {}}});
  return made;
}

/// Plays the runs on an arena of hashes, one for each line. Returns the output's.
uint64_t play(const TrainingStep& original, const Schedule& schedule, const std::vector<StepRun>& runs) {
  std::vector<uint64_t> arena(schedule.arena_bytes / kLine, 0);
  const auto lines = [&](int buffer) {
    return std::span(arena).subspan(schedule.buffers[buffer].offset / kLine, schedule.buffers[buffer].elements / kLine);
  };
  const auto mixed = [&](uint64_t hash, int buffer) {
    for (const uint64_t line : lines(buffer)) hash = (hash ^ line) * 0x9E3779B97F4A7C15 + (hash >> 29);
    return hash;
  };
  std::ranges::fill(lines(0), 1);
  for (const StepRun& run : runs) {
    const bool is_second_part =
        run.step > 0 && original.runs[run.step - 1].buffers[0] == original.runs[run.step].buffers[0];
    uint64_t hash = run.step;
    for (const int buffer : std::span(run.buffers).subspan(is_second_part ? 0 : 1)) hash = mixed(hash, buffer);
    std::ranges::fill(lines(run.buffers[0]), hash);
  }
  return mixed(0, schedule.outputs[0].view.buffer);
}

TEST(Recomputation, GivesTheSameResultInLessMemory) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    const TrainingStep step = random_training_step(seed, 400);
    Schedule whole = step.schedule;
    ASSERT_EQ(plan_arena_within(SIZE_MAX, whole, step.runs).size(), step.runs.size());
    for (const size_t bytes : {whole.arena_bytes * 3 / 4, whole.arena_bytes / 3, size_t{0}}) {
      Schedule small = step.schedule;
      const std::vector<StepRun> runs = plan_arena_within(bytes, small, step.runs);
      EXPECT_LE(small.arena_bytes, std::max(bytes, whole.arena_bytes / 3)) << seed;
      EXPECT_EQ(play(step, small, runs), play(step, whole, step.runs)) << seed;
      std::vector<int> counts(step.runs.size());
      for (const StepRun& run : runs) ASSERT_LE(++counts[run.step], run.is_repeatable ? 2 : 1) << seed;
    }
  }
}

}  // namespace
}  // namespace halfwise
