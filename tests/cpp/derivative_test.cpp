#include "program/derivative.h"

#include <set>

#include "program/matmul_conv.h"
#include "support.h"

namespace halfwise {
namespace {

using enum Scalar;

struct Case {
  std::string name;
  std::vector<Dims> shapes;
  Function function;
  float low = -1;
  float high = 1;
};

std::vector<Case> all_cases() {
  const ConvGeometry geometry{{2, 1}, {1, 2}, {1, 0}, {0, 1}, 2};
  std::vector<Case> cases = {
      {"select", {{4, 3}, {3}}, [](const Values& x) { return select(x[0] < 0.0, x[0], x[1]); }},
      {"cast", {{5}}, [](const Values& x) { return cast(square(cast(x[0], DType::kF64)), DType::kF32); }},
      {"views",
       {{2, 3, 4}},
       [](const Values& x) {
         return reshape(transpose(x[0], {2, 0, 1}), {4, 6});
       }},
      {"slices", {{5, 7}}, [](const Values& x) { return slice(slice(x[0], 0, 1, 3), 1, 6, 3, -2); }},
      {"window", {{2, 9, 2}}, [](const Values& x) { return window(x[0], 1, 3, 2, 2); }},
      {"concat",
       {{2, 3}, {2, 2}},
       [](const Values& x) {
         return concat({x[0], x[1], x[0]}, 1);
       }},
      {"gather",
       {{2, 4, 3}},
       [](const Values& x) {
         return gather(x[0], 1, int_vector(x[0].builder(), {3, -1, 0}));
       }},
      {"sort", {{6}}, [](const Values& x) { return gather(x[0], 0, sort_positions(x[0], 0, true)); }},
      {"matmul", {{2, 3, 4}, {2, 4, 2}}, [](const Values& x) { return matmul(x[0], x[1]); }},
      {"one_matrix", {{2, 3, 4}, {4, 2}}, [](const Values& x) { return matmul(x[0], x[1]); }},
      {"conv", {{2, 4, 5, 5}, {6, 2, 2, 2}, {6}}, [=](const Values& x) { return conv(x[0], x[1], x[2], geometry); }},
      {"conv_transpose", {{2, 6, 3, 4}, {6, 2, 2, 2}}, [=](const Values& x) {
         return conv_transpose(x[0], x[1], geometry, {5, 5});
       }}};
  for (int code = static_cast<int>(kNeg); code <= static_cast<int>(kMulOrZero); ++code) {
    const auto op = static_cast<Scalar>(code);
    const float shift = op == kAcosh ? 1 : 0;
    const auto function = [op](const Values& x) { return arity(op) == 1 ? apply(op, x[0]) : apply(op, x[0], x[1]); };
    cases.push_back({fmt::format("scalar_{}", code), std::vector<Dims>(arity(op), {5}), function,
                     op == kAbs ? -1 : 0.2F + shift, 0.8F + shift});
  }
  for (const Scalar op : {kAdd, kMul, kMax, kMin, kSelect}) {
    const int code = static_cast<int>(op);
    const Dims places = op == kSelect ? Dims{2, 0} : Dims{2, 2};
    const auto scattered = [=](const Values& x) {
      return scatter(x[0], 1, int_vector(x[0].builder(), places), x[1], op);
    };
    cases.push_back({fmt::format("scatter_{}", code), {{2, 3}, {2, 2}}, scattered});
    if (op != kSelect)
      cases.push_back({fmt::format("reduce_{}", code), {{2, 3, 2}}, [op](const Values& x) {
                         return reduce(op, x[0], {0, 2});
                       }});
    if (!is_exact(op))
      cases.push_back({fmt::format("scan_{}", code), {{2, 4}}, [op](const Values& x) { return scan(op, x[0], 1); }});
  }
  return cases;
}

std::vector<Tensor> inputs_of(const Case& example) {
  std::vector<Tensor> inputs;
  for (const Dims& shape : example.shapes)
    inputs.push_back(random_tensor(shape, inputs.size() + 20, example.low, example.high));
  return inputs;
}

Value weights_for(Value output) { return output.builder().constant(random_tensor(output.shape(), 7)); }

class DerivativeTest : public testing::TestWithParam<Case> {};

TEST_P(DerivativeTest, MatchesFiniteDifferences) {
  constexpr float kStep = 1e-3F;
  const Function& function = GetParam().function;
  Backend& cpu = cpu_devices().cpu();
  const std::vector<Tensor> inputs = inputs_of(GetParam());
  const auto weighted_sum = [&] {
    return evaluate(cpu, inputs,
                    [&](const Values& x) {
                      const Value y = function(x);
                      return reduce_all(kAdd, cast(y, DType::kF64) * weights_for(y));
                    })
        .to_doubles()[0];
  };
  for (size_t index = 0; index < inputs.size(); ++index) {
    std::vector<double> expected;
    for (float& element : inputs[index].elements<float>()) {
      const float original = element;
      element = original + kStep;
      const double above = weighted_sum();
      element = original - kStep;
      expected.push_back((above - weighted_sum()) / (2 * kStep));
      element = original;
    }
    const Tensor adjoint = evaluate(cpu, inputs, [&](const Values& x) {
      const Value y = function(x);
      Value found = filled(y.builder(), 0, DType::kF32, x[index].shape());
      pull_back(y.builder(), y.builder().size(), {{y, {weights_for(y)}}}, [&](Value value, const Values& adjoints) {
        if (value.id() == x[index].id()) found = adjoints[0];
      });
      return found;
    });
    EXPECT_TRUE(matches(adjoint, expected, 2e-3, 1e-3)) << "input " << index;
  }
}

INSTANTIATE_TEST_SUITE_P(Of, DerivativeTest, testing::ValuesIn(all_cases()),
                         [](const auto& test) { return test.param.name; });

TEST(Derivative, CasesCoverEveryPrimitive) {
  std::set<size_t> covered;
  for (const Case& example : all_cases()) {
    const auto builder = cpu_devices().builder(inputs_of(example), cpu_devices().cpu());
    example.function(builder->inputs());
    for (ValueId id = 0; id < builder->size(); ++id) covered.insert((*builder)[id].primitive.index());
  }
  // A host function has the next test. CodedWeights have no operands, and only an engine's programs have them.
  EXPECT_EQ(covered.size(), std::variant_size_v<Primitive> - 2);
}

TEST(Derivative, OfAHostFunctionHasTheRightSize) {
  const auto triple = [](std::span<const Tensor> args) {
    std::vector<double> values = args[0].to_doubles();
    for (double& value : values) value *= 3;
    return Tensor::of_doubles(values, args[0].shape());
  };
  const Tensor adjoint = evaluate(cpu_devices().cpu(), {random_tensor({50}, 1)}, [&](const Values& x) {
    const Value y = on_host(triple, x, DType::kF32, {50});
    Value found;
    pull_back(y.builder(), y.builder().size(), {{y, {filled(y.builder(), 2, DType::kF32, {50})}}},
              [&](Value value, const Values& adjoints) {
                if (value.id() == x[0].id()) found = adjoints[0];
              });
    return abs(found);
  });
  EXPECT_TRUE(matches(adjoint, std::vector(50, 6.0), 1e-3));
}

}  // namespace
}  // namespace halfwise
