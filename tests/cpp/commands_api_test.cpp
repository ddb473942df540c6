#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "graph/onnx_file.h"
#include "halfwise/halfwise.h"
#include "small_network.h"

namespace halfwise {
namespace {

/// A network whose squares overflow FP16, and one sample, all in memory.
class CommandsApiTest : public testing::Test {
 protected:
  CommandsApiTest() {
    options_.model.bytes = model_;
    options_.inputs.arrays = {{view_of("x", sample_)}};
    options_.criteria.atol[""] = 5;
    options_.device = "cpu";
  }

  const std::string model_ =
      serialize_model(small_network({{"Mul", {"h", "h"}, {"square"}}, {"Sqrt", {"square"}, {"t"}}}));
  const Tensor sample_ = normal_tensor({256, 256}, 200, 0);
  Options options_;
};

TEST_F(CommandsApiTest, ExplainsFixesAndComparesInMemory) {
  EXPECT_FALSE(compare(options_).passed);
  EXPECT_THAT(explain(options_).json, testing::HasSubstr("\"tensor\": \"square\""));
  const Result fixed = fix(options_);
  ASSERT_TRUE(fixed.passed) << fixed.text;
  options_.other.bytes = fixed.model;
  EXPECT_THAT(compare(options_).text, testing::StartsWith("PASSED"));
}

TEST_F(CommandsApiTest, BadOptionsThrowThePublicError) {
  options_.criteria.atol[""] = -1;
  EXPECT_THAT([&] { compare(options_); }, testing::ThrowsMessage<Error>(testing::HasSubstr("--atol")));
}

TEST_F(CommandsApiTest, ATokenEndsTheJobAtItsNextStep) {
  int steps = 0;
  options_.progress = [&](const std::string&) {
    if (++steps == 2) options_.cancellation.cancel();
  };
  EXPECT_THROW(explain(options_), Error);
  EXPECT_EQ(steps, 2);
}

}  // namespace
}  // namespace halfwise
