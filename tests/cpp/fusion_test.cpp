#include <gmock/gmock.h>

#include <cmath>

#include "fused_cases.h"

#ifdef HALFWISE_HAS_CUDA
#include <map>
#include <numeric>

#include "backend/cuda/enumerate_tactics.h"
#include "backend/cuda/executable.h"
#include "backend/cuda/nvrtc_compiler.h"

namespace halfwise {
namespace {

constexpr Numerics kFused{.exact = false};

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

std::string absence_of_nvrtc() {
  try {
    cuda::open_library(cuda::Library::kNvrtc);
    return "";
  } catch (const InputError& missing) {
    return missing.what();
  }
}

TEST_P(FusionTest, Compiles) {
  if (const std::string absence = absence_of_nvrtc(); !absence.empty()) GTEST_SKIP() << absence;
  const Fused fused(GetParam(), kHopper);
  for (const auto& tactics : fused.tactics) assert_compiles(tactics[0], kHopper);
}

/// One kernel of each kind, from all the cases. Kernels are of a kind if they end in the same text, and multiply
/// the same 8-bit type. Those with the least shared memory compile soonest.
std::vector<std::string> one_of_each_kind(const cuda::GpuTraits& gpu) {
  std::map<std::string, cuda::KernelLaunch> kinds;
  const auto offer = [&](const std::string& tactic, const cuda::KernelLaunch& kernel) {
    EXPECT_LE(kernel.shared_bytes, gpu.shared_bytes) << tactic;
    const std::string& source = kernel.source;
    const size_t header = source.find("\n// ");
    std::string kind = header == std::string::npos ? tactic.substr(0, 4) : source.substr(source.size() - 200);
    for (const char* mark : {"s32.s8", "s32.u8", "f32.e4m3"})
      kind += tactic.starts_with("warps") && source.find(mark) != std::string::npos ? mark : "";
    const auto cost = [](const cuda::KernelLaunch& of) { return std::pair(of.shared_bytes, of.source.size()); };
    if (const auto [known, added] = kinds.try_emplace(kind, kernel); cost(kernel) < cost(known->second))
      known->second = kernel;
  };
  for (const FusedCase& each : fused_cases()) {
    const Fused fused(each, gpu);
    for (const auto& tactics : fused.tactics) {
      for (const cuda::Tactic& tactic : tactics) {
        for (const auto& launch : tactic.make(cuda::Specialization::kThisShape).list) {
          if (const auto* kernel = std::get_if<cuda::KernelLaunch>(&launch)) offer(tactic.name, *kernel);
        }
      }
    }
  }
  std::vector<std::string> sources;
  sources.reserve(kinds.size());
  for (auto& [kind, kernel] : kinds) sources.push_back(std::move(kernel.source));
  return sources;
}

TEST(OtherGpus, EveryKindOfKernelFitsAndCompiles) {
  if (const std::string absence = absence_of_nvrtc(); !absence.empty()) GTEST_SKIP() << absence;
  for (const int architecture : {75, 80, 86, 87, 89, 100, 120}) {
    const cuda::GpuTraits gpu = cuda::GpuTraits::of(architecture, 48).value();
    const std::vector<std::string> sources = one_of_each_kind(gpu);
    EXPECT_GE(sources.size(), architecture >= 80 ? 15 : 8);
#pragma omp parallel for schedule(dynamic)
    for (const std::string& source : sources)
      EXPECT_NO_THROW(cuda::compile_kernel(source, gpu)) << "sm_" << architecture;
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
      for (auto& launch : launches.back().list) {
        if (auto* kernel = std::get_if<cuda::KernelLaunch>(&launch)) kernel->backward = trial % 2 == 0;
      }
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
