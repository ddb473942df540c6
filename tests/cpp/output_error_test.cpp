#include "judge/output_error.h"

#include <cmath>

#include "support.h"

namespace halfwise {
namespace {

OutputError judged(const std::vector<float>& values, const std::vector<float>& reference, const Tolerance& tolerance) {
  OutputError error{"y", tolerance};
  error.add("sample", floats(values), floats(reference));
  return error;
}

TEST(OutputError, TheLimitIsTheLargerOfTheTwoAndNotTheirSum) {
  EXPECT_TRUE(judged({0.5F, 108}, {0, 100}, {0.5, 0.08}).passed());
  EXPECT_FALSE(judged({108.25F}, {100}, {0.5, 0.08}).passed());
}

TEST(OutputError, EqualInfinitiesPassAndNanNeverDoes) {
  EXPECT_TRUE(judged({kInf, -kInf}, {kInf, -kInf}, {}).passed());
  const OutputError error = judged({kNan, kNan, kInf, 1}, {kNan, 0, -kInf, kInf}, {1e9, 1});
  EXPECT_EQ(error.failures, 4);
  EXPECT_EQ(error.nans, 1);
  EXPECT_EQ(error.reference_nans, 1);
  EXPECT_FALSE(error.passing_atol());
}

TEST(OutputError, UnequalShapesFail) { EXPECT_FALSE(judged({1}, {1, 1}, {1, 1}).passed()); }

TEST(OutputError, FindsTheWorstElementOverSamples) {
  OutputError error{"y", {1, 0}};
  const Tensor zeros = Tensor::of_floats({0, 0, 0, 0}, {2, 2});
  error.add("a", Tensor::of_floats({0, 2, 0, 0}, {2, 2}), zeros);
  error.add("b", Tensor::of_floats({0, 0, -14, 0}, {2, 2}), zeros);
  EXPECT_EQ(error.worst->sample, "b");
  EXPECT_EQ(error.worst->index, (Dims{1, 0}));
  EXPECT_DOUBLE_EQ(error.mean(), 2);
  EXPECT_DOUBLE_EQ(error.rms(), 5);
  EXPECT_EQ(error.histogram, (std::array<int64_t, 8>{6, 0, 0, 0, 1, 1, 0, 0}));
}

TEST(OutputError, ThePassingToleranceIsTightAndPasses) {
  const Tensor errors = random_tensor({200}, 1, -9, 9);
  for (const float exponent : errors.elements<float>()) {
    const float error = std::pow(10.0F, exponent);
    const double atol = judged({error}, {0}, {}).passing_atol().value();
    EXPECT_TRUE(judged({error}, {0}, {atol, 0}).passed());
    EXPECT_FALSE(judged({error}, {0}, {atol * 0.9, 0}).passed());
  }
}

}  // namespace
}  // namespace halfwise
