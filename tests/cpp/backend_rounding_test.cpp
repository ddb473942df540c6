#include <algorithm>
#include <bit>
#include <cmath>

#include "support.h"
#include "tensor/rounding.h"

namespace halfwise {
namespace {

/// A format as its definition gives it, with none of the bit tricks under test.
struct Definition {
  int exponent_bits;
  int fraction_bits;

  [[nodiscard]] uint32_t infinity() const { return ((1U << exponent_bits) - 1) << fraction_bits; }

  /// The magnitude of a pattern, reading that of infinity as the next power of two.
  [[nodiscard]] double magnitude(uint32_t bits) const {
    const int exponent = static_cast<int>(bits >> fraction_bits);
    const uint32_t digits = (bits & ((1U << fraction_bits) - 1)) + (exponent > 0 ? 1U << fraction_bits : 0);
    return std::ldexp(digits, std::max(exponent, 1) - ((1 << (exponent_bits - 1)) - 1) - fraction_bits);
  }

  [[nodiscard]] double value(uint32_t bits) const {
    if (bits >= infinity()) return bits == infinity() ? kInf : kNan;
    return magnitude(bits);
  }
};

constexpr Definition kHalf{5, 10};
constexpr Definition kBrain{8, 7};
constexpr Definition kTensorFloat{8, 10};

struct Cases {
  std::vector<float> inputs;
  std::vector<double> expected;
};

/// Every value of the format, every midpoint between two, and the FP32 values on either side of each midpoint.
Cases cases_of(const Definition& format) {
  Cases cases;
  const auto add = [&](float input, double expected) {
    cases.inputs.insert(cases.inputs.end(), {input, -input});
    cases.expected.insert(cases.expected.end(), {expected, -expected});
  };
  for (uint32_t bits = 0; bits < format.infinity(); ++bits) {
    const auto middle = static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
    add(static_cast<float>(format.value(bits)), format.value(bits));
    add(std::nextafter(middle, 0.0F), format.value(bits));
    add(middle, format.value(bits + bits % 2));
    add(std::nextafter(middle, kInf), format.value(bits + 1));
  }
  add(kInf, kInf);
  add(std::numeric_limits<float>::max(), kInf);
  add(std::numeric_limits<float>::denorm_min(), 0);
  for (const uint32_t nan : {0x7fc00000U, 0x7f800001U, 0x7fffffffU}) add(std::bit_cast<float>(nan), kNan);
  return cases;
}

Tensor every_pattern(DType half) {
  return {half, {1 << 16}, ints(sequence(0, 1 << 16)).converted(DType::kU16).storage()};
}

std::vector<double> every_value(const Definition& format) {
  std::vector<double> values;
  for (const double sign : {1, -1}) {
    for (uint32_t bits = 0; bits < 1U << 15; ++bits) values.push_back(sign * format.value(bits));
  }
  return values;
}

const std::vector<std::pair<DType, Definition>> kHalves = {{DType::kF16, kHalf}, {DType::kBF16, kBrain}};

TEST(Rounding, TensorsConvertToNearestEvenAndBack) {
  for (const auto& [dtype, format] : kHalves) {
    const Cases cases = cases_of(format);
    EXPECT_TRUE(matches(floats(cases.inputs).converted(dtype), cases.expected)) << name_of(dtype);
    EXPECT_TRUE(matches(every_pattern(dtype), every_value(format))) << name_of(dtype);
  }
}

TEST_P(BackendTest, RoundsEveryValueAndMidpointToNearestEven) {
  for (const auto& half : kHalves) {
    const Cases cases = cases_of(half.second);
    const auto stored = [&](const Values& x) { return cast(x[0], half.first); };
    const auto in_registers = [&](const Values& x) { return cast(stored(x), DType::kF32); };
    EXPECT_TRUE(matches(run({floats(cases.inputs)}, stored), cases.expected)) << name_of(half.first);
    EXPECT_TRUE(matches(run({floats(cases.inputs)}, in_registers), cases.expected)) << name_of(half.first);
  }
}

TEST_P(BackendTest, WidensAll65536Patterns) {
  for (const auto& [dtype, format] : kHalves) {
    EXPECT_TRUE(matches(run({every_pattern(dtype)}, [](const Values& x) { return cast(x[0], DType::kF32); }),
                        every_value(format)));
  }
}

TEST_P(BackendTest, RoundsToTf32) {
  const Cases cases = cases_of(kTensorFloat);
  EXPECT_TRUE(matches(run({floats(cases.inputs)}, [](const Values& x) { return apply(Scalar::kRoundTf32, x[0]); }),
                      cases.expected));
}

TEST_P(BackendTest, RoundsAChainOnlyWhereItSays) {
  const auto square_over = [](bool round_between) {
    return [=](const Values& x) {
      return cast((round_between ? cast(square(x[0]), DType::kF16) : square(x[0])) / x[0], DType::kF16);
    };
  };
  const Tensor x = floats({300, 1e-4F}).converted(DType::kF16);
  EXPECT_TRUE(matches(run({x}, square_over(false)), x.to_doubles()));
  EXPECT_TRUE(matches(run({x}, square_over(true)), {kInf, 0}));
}

}  // namespace
}  // namespace halfwise
