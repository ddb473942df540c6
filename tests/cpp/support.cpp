#include "support.h"

#include <hwy/targets.h>

#include <cmath>
#include <random>
#include <set>

#include "backend/cuda/candidates.h"
#include "backend/cuda/compiler.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/libraries.h"

namespace halfwise {
namespace {

#ifdef HALFWISE_HAS_CUDA
/// Compiles each kernel that the GPU would be given, and then lets the CPU compute the result.
class CompilingBackend final : public Backend {
 public:
  CompilingBackend() { cuda::open_library(cuda::Library::kNvrtc); }
  [[nodiscard]] std::string_view kind() const override { return "nvrtc"; }
  [[nodiscard]] std::string name() const override { return "NVRTC"; }

  std::unique_ptr<Executable> compile(const Program& program, Numerics numerics) override {
    // A fused program is compiled for the GPU that has the most kernels of its own, and an exact one for the oldest.
    const cuda::GpuTraits gpu = numerics.exact ? cuda::GpuTraits{75, 40, 64 << 10} : kHopper;
    const auto merged = cuda::operations_for(program, gpu, numerics);
    const cuda::Setting setting{merged.first, gpu, numerics};
    for (const Operation& operation : merged.second) {
      const std::vector<cuda::Candidate> candidates = cuda::candidates_for(operation, setting);
      for (const cuda::Candidate* candidate : {&candidates.front(), &candidates.back()}) {
        for (const auto& call : candidate->make(cuda::Style::kTailored).list) {
          const auto* kernel = std::get_if<cuda::KernelCall>(&call);
          if (kernel != nullptr && seen_.insert(kernel->source).second) {
            EXPECT_FALSE(cuda::compile_kernel(kernel->source, gpu.architecture).empty());
          }
        }
      }
    }
    return cpu_devices().cpu().compile(program, numerics);
  }

 private:
  std::set<std::string> seen_;
};
#endif

/// Throws InputError if this machine lacks what the back end needs.
Backend& backend_named(const std::string& name) {
  if (name == "cuda") {
    static Backend* const kGpu = make_cuda_backend().release();  // the driver may be gone before statics are destroyed
    return *kGpu;
  }
#ifdef HALFWISE_HAS_CUDA
  if (name == "nvrtc") {
    static CompilingBackend compiling;
    return compiling;
  }
#endif
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (name == hwy::TargetName(target)) hwy::SetSupportedTargetsForTest(target);
  }
  return cpu_devices().cpu();
}

}  // namespace

const Devices& cpu_devices() {
  static const Devices kDevices("cpu");
  return kDevices;
}

Tensor evaluate(Backend& backend, const std::vector<Tensor>& inputs, const Function& function, Numerics numerics) {
  const std::unique_ptr<Builder> builder = cpu_devices().builder(inputs, backend);
  const Trace trace = builder->finish({function(builder->inputs())});
  return backend.compile(trace.program, numerics)->run(inputs)[0];
}

Tensor floats(const std::vector<float>& values) { return Tensor::of_floats(values, {std::ssize(values)}); }

Tensor ints(const Dims& values) { return Tensor::of_ints(values, {std::ssize(values)}); }

Tensor random_tensor(const Dims& shape, unsigned seed, float low, float high) {
  std::mt19937 random(seed);
  Tensor tensor(DType::kF32, shape);
  for (float& value : tensor.elements<float>()) value = std::uniform_real_distribution(low, high)(random);
  return tensor;
}

testing::AssertionResult matches(const Tensor& actual, const std::vector<double>& expected, double relative,
                                 double absolute) {
  const std::vector<double> values = actual.to_doubles();
  if (values.size() != expected.size())
    return testing::AssertionFailure() << values.size() << " values, not " << expected.size();
  for (size_t at = 0; at < values.size(); ++at) {
    const double got = values[at];
    const double wanted = expected[at];
    bool good = std::isnan(wanted) ? std::isnan(got) : got == wanted && std::signbit(got) == std::signbit(wanted);
    if (std::isfinite(wanted) && relative + absolute > 0)
      good = std::abs(got - wanted) <= relative * std::abs(wanted) + absolute;
    if (!good) return testing::AssertionFailure() << fmt::format("element {} is {}, not {}", at, got, wanted);
  }
  return testing::AssertionSuccess();
}

std::vector<std::string> BackendTest::names() {
  std::vector<std::string> result = {"cuda"};
#ifdef HALFWISE_HAS_CUDA
  result.emplace_back("nvrtc");
#endif
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) result.emplace_back(hwy::TargetName(target));
  return result;
}

void BackendTest::SetUp() {
  try {
    backend_ = &backend_named(GetParam());
  } catch (const InputError& missing) {
    GTEST_SKIP() << missing.what();
  }
}

void BackendTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

INSTANTIATE_TEST_SUITE_P(On, BackendTest, testing::ValuesIn(BackendTest::names()),
                         [](const auto& test) { return test.param; });

}  // namespace halfwise
