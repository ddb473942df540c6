#include <algorithm>
#include <cmath>
#include <map>

#include "support.h"

namespace halfwise {
namespace {

using enum Scalar;
using Limits = std::numeric_limits<float>;

std::vector<float> edge_values() {
  std::vector<float> values = {kNan};
  for (const float magnitude : {0.0F,          Limits::denorm_min(),
                                1e-40F,        Limits::min(),
                                6e-8F,         1e-4F,
                                0.3F,          0.5F,
                                1.0F,          1.5F,
                                2.5F,          3.0F,
                                9.0F,          11.1F,
                                88.5F,         89.0F,
                                100.0F,        200.0F,
                                65504.0F,      1e20F,
                                Limits::max(), kInf}) {
    values.insert(values.end(), {magnitude, -magnitude});
  }
  return values;
}

/// A few units in the last place, which for a subnormal is the smallest subnormal. Zeros must have the right sign.
void expect_accurate(const Tensor& actual, const std::vector<double>& exact, Scalar op) {
  const Tensor expected = Tensor::of_doubles(exact, actual.shape()).converted(actual.dtype());
  EXPECT_TRUE(
      matches(actual, expected.to_doubles(), actual.dtype() == DType::kF64 ? 1e-14 : 6e-7, 2 * Limits::denorm_min()))
      << "function " << static_cast<int>(op);
  const std::vector<double> values = actual.to_doubles();
  for (size_t at = 0; at < exact.size(); ++at) {
    EXPECT_TRUE(exact[at] != 0 || (values[at] == 0 && std::signbit(values[at]) == std::signbit(exact[at])))
        << "function " << static_cast<int>(op) << ", element " << at;
  }
}

const std::map<Scalar, double (*)(double)> kUnary = {{kNeg, [](double x) { return -x; }},
                                                     {kAbs, std::fabs},
                                                     {kFloor, std::floor},
                                                     {kCeil, std::ceil},
                                                     {kRound, std::nearbyint},
                                                     {kSqrt, std::sqrt},
                                                     {kExp, std::exp},
                                                     {kExpm1, std::expm1},
                                                     {kLog, std::log},
                                                     {kLog1p, std::log1p},
                                                     {kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
                                                     {kTanh, std::tanh},
                                                     {kErf, std::erf},
                                                     {kSin, std::sin},
                                                     {kCos, std::cos},
                                                     {kTan, std::tan},
                                                     {kAsin, std::asin},
                                                     {kAcos, std::acos},
                                                     {kAtan, std::atan},
                                                     {kSinh, std::sinh},
                                                     {kCosh, std::cosh},
                                                     {kAsinh, std::asinh},
                                                     {kAcosh, std::acosh},
                                                     {kAtanh, std::atanh}};

const std::map<Scalar, double (*)(double, double)> kBinary = {
    {kAdd, [](double a, double b) { return a + b; }},
    {kSub, [](double a, double b) { return a - b; }},
    {kMul, [](double a, double b) { return a * b; }},
    {kDiv, [](double a, double b) { return a / b; }},
    {kPow, std::pow},
    {kFmod, std::fmod},
    {kMax, [](double a, double b) { return std::isunordered(a, b) ? kNan : std::max(b, a); }},
    {kMin, [](double a, double b) { return std::isunordered(a, b) ? kNan : std::min(b, a); }},
    {kMulOrZero, [](double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }},
    {kEqual, [](double a, double b) { return a == b ? 1.0 : 0.0; }},
    {kLess, [](double a, double b) { return a < b ? 1.0 : 0.0; }},
    {kLessEqual, [](double a, double b) { return a <= b ? 1.0 : 0.0; }}};

TEST_P(BackendTest, UnaryFunctionsMatchTheCLibrary) {
  ASSERT_EQ(kUnary.size(), static_cast<size_t>(kAdd) - static_cast<size_t>(kNeg));
  std::vector<float> inputs = edge_values();
  for (int step = -3000; step <= 3000; ++step) inputs.push_back(static_cast<float>(step) / 499);
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    for (const auto& entry : kUnary) {
      std::vector<double> exact(inputs.begin(), inputs.end());
      std::ranges::transform(exact, exact.begin(), entry.second);
      expect_accurate(run({floats(inputs).converted(dtype)}, [&](const Values& x) { return apply(entry.first, x[0]); }),
                      exact, entry.first);
    }
  }
}

TEST_P(BackendTest, BinaryFunctionsMatchTheCLibrary) {
  const Tensor edges = floats(edge_values());
  for (const auto& entry : kBinary) {
    std::vector<double> exact;
    for (const float a : edge_values()) {
      for (const float b : edge_values()) exact.push_back(entry.second(a, b));
    }
    expect_accurate(run({edges, edges}, [&](const Values& x) { return apply(entry.first, unsqueeze(x[0], 1), x[1]); }),
                    exact, entry.first);
  }
}

TEST_P(BackendTest, ReluAndClipKeepNan) {
  const Tensor x = floats({kNan, -kInf, kInf, 1e-40F, -1e-40F});
  EXPECT_TRUE(matches(run({x}, [](const Values& v) { return maximum(v[0], 0.0); }), {kNan, 0, kInf, 1e-40F, 0}));
  EXPECT_TRUE(
      matches(run({x}, [](const Values& v) { return clamp(v[0], -1.0, 6.0); }), {kNan, -1, 6, 1e-40F, -1e-40F}));
}

TEST_P(BackendTest, SelectIgnoresTheValueNotChosen) {
  const std::vector inputs = {ints({1, 0, 1, 0}).converted(DType::kBool), floats({-0.0F, kNan, kNan, kInf}),
                              floats({kNan, 1e-40F, 1, -kInf})};
  EXPECT_TRUE(
      matches(run(inputs, [](const Values& x) { return select(x[0], x[1], x[2]); }), {-0.0, 1e-40F, kNan, -kInf}));
}

TEST_P(BackendTest, IntegerArithmeticIsTotal) {
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  const std::vector inputs = {ints({7, -7, 7, kLeast, -1, 2}), ints({2, 2, 0, -1, -3, 62})};
  const auto result = [&](Scalar op) {
    return run(inputs, [&](const Values& x) { return apply(op, x[0], x[1]); }).to_ints();
  };
  EXPECT_EQ(result(kDiv), (Dims{3, -3, 0, kLeast, 0, 0}));
  EXPECT_EQ(result(kFmod), (Dims{1, -1, 0, 0, -1, 2}));
  EXPECT_EQ(result(kPow), (Dims{49, 49, 1, 0, -1, int64_t{1} << 62}));
  EXPECT_EQ(result(kSub), (Dims{5, -9, 7, kLeast + 1, 2, -60}));
  EXPECT_EQ(result(kShiftLeft), (Dims{28, -28, 7, 0, 0, kLeast}));
  EXPECT_EQ(result(kShiftRight), (Dims{1, -2, 7, -1, -1, 0}));
  EXPECT_EQ(result(kBitXor), (Dims{5, -5, 7, ~kLeast, 2, 60}));
  EXPECT_EQ(result(kLess), (Dims{0, 1, 0, 1, 0, 1}));
}

TEST_P(BackendTest, CastsToIntegersAndBooleans) {
  const Tensor x = floats({kNan, kInf, -kInf, -2.9F, 300, 1e-40F, -0.0F});
  const auto as = [&](DType dtype) {
    return run({x}, [&](const Values& v) { return cast(cast(v[0], dtype), DType::kI64); }).to_ints();
  };
  using Long = std::numeric_limits<int64_t>;
  EXPECT_EQ(as(DType::kI64), (Dims{0, Long::max(), Long::min(), -2, 300, 0, 0}));
  EXPECT_EQ(as(DType::kU8), (Dims{0, 255, 0, 254, 44, 0, 0}));
  EXPECT_EQ(as(DType::kBool), (Dims{1, 1, 1, 1, 1, 1, 0}));
  EXPECT_TRUE(
      matches(run({ints({2049, 70000})}, [](const Values& v) { return cast(v[0], DType::kF16); }), {2048, kInf}));
}

}  // namespace
}  // namespace halfwise
