#pragma once

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "backend/cuda/tactic.h"
#include "program/arithmetic.h"
#include "program/movement.h"
#include "runtime/devices.h"

namespace halfwise {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

using Values = std::vector<Value>;
using Function = std::function<Value(const Values&)>;

constexpr cuda::GpuTraits kHopper{90, 132, 227 << 10};

const Devices& cpu_devices();

/// Builds `function` of `inputs`, and runs it.
Tensor evaluate(Backend& backend, const std::vector<Tensor>& inputs, const Function& function, Numerics numerics = {});

Tensor floats(const std::vector<float>& values);
Tensor ints(const Dims& values);
/// Uniform in [low, high), and the same on every run.
Tensor random_tensor(const Dims& shape, unsigned seed, float low = -1, float high = 1);

/// Within `relative` times the expected value plus `absolute`. NaN must be NaN, and an infinity the same infinity.
/// With no tolerance at all, the signs of zeros must agree too.
testing::AssertionResult matches(const Tensor& actual, const std::vector<double>& expected, double relative = 0,
                                 double absolute = 0);

/// Through NVRTC, which needs no GPU.
void assert_compiles(const cuda::Tactic& tactic, const cuda::GpuTraits& gpu);

/// The base of the one suite that every back end must pass. As On/, it runs on the GPU, and on the CPU once for each
/// instruction set that the CPU has. As OnlyCompiles/, it compiles each test's CUDA kernels and computes nothing, so
/// what a test expects of values is neither met nor reported.
class BackendTest : public testing::TestWithParam<std::string> {
 public:
  static std::vector<std::string> names();

 protected:
  void SetUp() override;
  void TearDown() override;

  Tensor run(const std::vector<Tensor>& inputs, const Function& function, Numerics numerics = {});

 private:
  Backend* backend_ = nullptr;
  testing::TestPartResultArray held_back_;
  std::optional<testing::ScopedFakeTestPartResultReporter> holding_back_;
};

}  // namespace halfwise
