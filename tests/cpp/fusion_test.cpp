#include <gmock/gmock.h>

#include <cmath>

#include "fused_cases.h"

#ifdef HALFWISE_HAS_CUDA
#include <numeric>

#include "backend/cuda/enumerate_tactics.h"
#include "backend/cuda/executable.h"

namespace halfwise {
namespace {

constexpr Numerics kFused{.exact = false};
constexpr cuda::GpuTraits kAmpere{80, 108, 163 << 10};
constexpr cuda::GpuTraits kAda{89, 142, 99 << 10};

/// A case's operations on some GPU, and the tactics for each.
struct Fused {
  Fused(const FusedCase& fused, const cuda::GpuTraits& gpu)
      : merged(schedule_for_gpu(fused.program(gpu.quantized_types()), gpu.fusion(kFused))),
        options{merged.schedule, gpu, kFused} {
    for (const Operation& operation : merged.operations) tactics.push_back(cuda::enumerate_tactics(operation, options));
  }

  GpuSchedule merged;
  cuda::CodegenOptions options;
  std::vector<std::vector<cuda::Tactic>> tactics;
};

class FusionTest : public testing::TestWithParam<FusedCase> {};

TEST_P(FusionTest, MakesTheExpectedKernels) {
  std::vector<std::string> kernels;
  const Fused fused(GetParam(), kHopper);
  kernels.reserve(fused.tactics.size());
  for (const auto& tactics : fused.tactics) kernels.push_back(tactics[0].name.substr(0, tactics[0].name.find(' ')));
  EXPECT_EQ(kernels, GetParam().kernels);
}

TEST_P(FusionTest, Compiles) {
  try {
    cuda::open_library(cuda::Library::kNvrtc);
  } catch (const InputError& missing) {
    GTEST_SKIP() << missing.what();
  }
  // Other GPUs differ only in their kernels for GEMMs and attention.
  const bool differs =
      std::ranges::count(GetParam().kernels, "tiles") + std::ranges::count(GetParam().kernels, "attention") > 0;
  for (const cuda::GpuTraits& gpu :
       differs ? std::vector{kHopper, GetParam().step > 0 ? kAda : kAmpere} : std::vector{kHopper}) {
    const Fused fused(GetParam(), gpu);
    for (const auto& tactics : fused.tactics) assert_compiles(tactics[0], gpu);
  }
}

/// The GPU skips some roundings, so it is held to a few of the format's steps at the size of the largest value.
/// A few values that lie near the middle between two codes may take the other.
void expect_agreement(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected, double step) {
  for (size_t index = 0; index < expected.size(); ++index) {
    const std::vector<double> wanted = expected[index].to_doubles();
    if (step > 0 && index > 0) {
      EXPECT_TRUE(matches(actual[index], wanted, 0, step));
      const std::vector<double> got = actual[index].to_doubles();
      EXPECT_LT(std::inner_product(got.begin(), got.end(), wanted.begin(), size_t{0}, std::plus{}, std::not_equal_to{}),
                got.size() / 20);
      continue;
    }
    double largest = 0;
    for (const double value : wanted) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    const DType type = expected[index].dtype();
    EXPECT_TRUE(matches(actual[index], wanted, 0,
                        largest * (type == DType::kF32   ? 1e-5
                                   : type == DType::kF16 ? 0x1p-8
                                                         : 0x1p-5)));
  }
}

TEST_P(FusionTest, EveryTacticAgreesWithTheCpu) {
  static const cuda::Device* const kDevice = []() -> const cuda::Device* {
    try {
      return new cuda::Device();  // never destroyed: the driver may be gone by then
    } catch (const InputError&) {
      return nullptr;
    }
  }();
  if (kDevice == nullptr) GTEST_SKIP() << "there is no usable GPU";
  const std::vector<Tensor> expected = cpu_devices().cpu().compile(GetParam().program(), {})->run(GetParam().inputs);
  const Fused fused(GetParam(), kDevice->traits());
  const Schedule& schedule = fused.options.schedule;

  // Each trial takes the same place in every operation's list. The first ones try the other levels.
  size_t most = 0;
  for (const auto& tactics : fused.tactics) most = std::max(most, tactics.size());
  std::vector<cuda::LaunchSequence> launches;
  std::vector<std::string> names;
  for (size_t trial = 0; trial < most + 2; ++trial) {
    names.push_back(fmt::format("trial {}", trial));
    for (const auto& tactics : fused.tactics) {
      const cuda::Tactic& tactic = tactics[trial < 2 ? 0 : (trial - 2) % tactics.size()];
      launches.push_back(tactic.make(trial < 2 ? cuda::kSpecializations[trial + 1] : cuda::Specialization::kThisShape));
      names.back() += "; " + tactic.name;
    }
  }
  cuda::LaunchBinder binder(*kDevice);
  cuda::RunMemory memory(*kDevice);
  binder.kernels().compile(launches, false);
  for (size_t trial = 0; trial < names.size(); ++trial) {
    SCOPED_TRACE(names[trial]);
    cuda::LaunchList plan{schedule, {}, {}};
    for (size_t index = 0; index < fused.tactics.size(); ++index) {
      std::optional<cuda::BoundLaunches> bound =
          binder.bind(launches[trial * fused.tactics.size() + index], fused.options, cuda::LaunchBinder::Trust::kNone);
      if (!bound)
        bound =
            binder.bind(launches[2 * fused.tactics.size() + index], fused.options, cuda::LaunchBinder::Trust::kNone);
      plan.scratch_bytes = std::max(plan.scratch_bytes, bound.value().scratch_bytes);
      plan.entries.push_back({*bound, {}});
    }
    for (const Endpoint& output : schedule.outputs)
      plan.outputs.emplace_back(output.view, schedule, binder.constants());
    // What a kernel fails to write is then NaN, and not the last trial's result.
    const size_t bytes = schedule.arena_bytes + plan.scratch_bytes;
    HALFWISE_CU(cuMemsetD8Async, cuda::address_of(memory.arena.get(bytes)), 0xff, bytes, kDevice->stream());
    expect_agreement(cuda::CudaExecutable(*kDevice, memory, std::move(plan)).run(GetParam().inputs), expected,
                     GetParam().step);
  }
}

INSTANTIATE_TEST_SUITE_P(Of, FusionTest, testing::ValuesIn(fused_cases()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace halfwise
#endif
