#include <cmath>
#include <numeric>

#include "program/matmul_conv.h"
#include "support.h"
#include "tensor/rounding.h"

namespace halfwise {
namespace {

const std::vector kFloatTypes = {DType::kF32, DType::kF16, DType::kBF16};

/// Half a step of the type: what one rounding of an exact sum may cost.
double one_rounding(DType dtype) {
  return dtype == DType::kF32 ? 1e-6 : std::ldexp(1.001, -format_of(dtype).fraction_bits - 1);
}

/// Random values, of which a few far apart are NaN or infinite.
Tensor with_specials(const Dims& shape, DType dtype) {
  const Tensor x = random_tensor(shape, 3);
  x.elements<float>()[0] = kNan;
  x.elements<float>()[x.size() / 2] = kInf;
  x.elements<float>()[x.size() - 1] = -kInf;
  return x.converted(dtype);
}

std::vector<double> naive_matmul(const Tensor& a, const Tensor& b) {
  const std::vector<double> left = a.to_doubles();
  const std::vector<double> right = b.to_doubles();
  const int64_t depth = a.shape()[2];
  const int64_t columns = b.shape()[2];
  std::vector<double> result(a.size() / depth * columns, 0);
  for (int64_t at = 0; at < std::ssize(result); ++at) {
    const int64_t row = at / columns;
    const int64_t matrix = row / a.shape()[1] % b.shape()[0];
    for (int64_t k = 0; k < depth; ++k)
      result[at] += left[row * depth + k] * right[(matrix * depth + k) * columns + at % columns];
  }
  return result;
}

TEST_P(BackendTest, MatMulSumsInFp32AndRoundsOnce) {
  const std::vector<std::pair<Dims, Dims>> problems = {{{1, 5, 7}, {1, 7, 3}},
                                                       {{3, 17, 64}, {3, 64, 24}},
                                                       {{2, 32, 3072}, {1, 3072, 16}},
                                                       {{4, 1, 9}, {4, 9, 1}},
                                                       {{2, 6, 1}, {2, 1, 5}}};
  for (const DType dtype : kFloatTypes) {
    for (const auto& [left, right] : problems) {
      const Tensor a = with_specials(left, dtype);
      const Tensor b = random_tensor(right, 2).converted(dtype);
      const std::vector<double> expected = naive_matmul(a, b);
      const auto constant = [&](const Values& x) { return cast(matmul(x[0], x[0].builder().constant(b)), dtype); };
      const auto transposed = [](const Values& x) { return matmul(matrix_transpose(x[0]), matrix_transpose(x[1])); };
      EXPECT_TRUE(matches(run({a}, constant), expected, one_rounding(dtype), 3e-4))
          << name_of(dtype) << to_string(left);
      EXPECT_TRUE(matches(run({a.transposed({0, 2, 1}), b.transposed({0, 2, 1})}, transposed), expected, 1e-6, 3e-4))
          << name_of(dtype) << to_string(left);
    }
  }
}

TEST_P(BackendTest, MatMulTakesOperandsAtOddOffsets) {
  for (const DType dtype : kFloatTypes) {
    const Tensor padded = random_tensor({1, 16, 33}, 1).converted(dtype);
    const Tensor b = random_tensor({1, 32, 16}, 2).converted(dtype);
    const auto cut = [](const Values& x) { return slice(x[0], 2, 1, 32); };
    EXPECT_TRUE(matches(run({padded, b}, [&](const Values& x) { return matmul(cut(x), x[1]); }),
                        naive_matmul(run({padded}, cut), b), 1e-6, 1e-5));
  }
}

/// A product in which each of 64 x 64 results is 64 terms of `a` times `b`: as matrices, and as a convolution.
void expect_uniform_products(const std::function<Tensor(const std::vector<Tensor>&, const Function&)>& run, DType dtype,
                             float a, float b, double expected) {
  const auto all = [&](float value, const Dims& shape) {
    return Tensor::of_floats(std::vector(64 * 64, value), shape).converted(dtype);
  };
  const std::vector<double> results(size_t{64} * 64, expected);
  EXPECT_TRUE(matches(
      run({all(a, {64, 64}), all(b, {64, 64})}, [&](const Values& x) { return cast(matmul(x[0], x[1]), dtype); }),
      results));
  const auto pointwise = [&](const Values& x) {
    return cast(conv(x[0], x[1], {}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}}), dtype);
  };
  EXPECT_TRUE(matches(run({all(a, {1, 64, 8, 8}), all(b, {64, 64, 1, 1})}, pointwise), results));
}

TEST_P(BackendTest, ProductsKeepSubnormalsAndOverflowToInfinity) {
  const auto plain = [this](const std::vector<Tensor>& inputs, const Function& function) {
    return run(inputs, function);
  };
  expect_uniform_products(plain, DType::kF16, 0x1p-24F, 1, 0x1p-18);
  expect_uniform_products(plain, DType::kF16, 0x1p-15F, 0x1p-15F, 0x1p-24);
  expect_uniform_products(plain, DType::kF16, 32, -32, -kInf);
  expect_uniform_products(plain, DType::kF16, kInf, 0, kNan);
  expect_uniform_products(plain, DType::kF32, 0x1p-140F, 1, 0x1p-134);
  expect_uniform_products(plain, DType::kBF16, 0x1p-133F, 1, 0x1p-127);
}

TEST_P(BackendTest, Tf32IsOffUnlessAskedFor) {
  constexpr float kJustOverOne = 1 + 0x1p-12F;
  for (const bool tf32 : {false, true}) {
    const auto with = [&](const std::vector<Tensor>& inputs, const Function& function) {
      return run(inputs, function, {.tf32 = tf32});
    };
    expect_uniform_products(with, DType::kF32, kJustOverOne, 1, tf32 ? 64 : 64 * kJustOverOne);
  }
}

struct ConvProblem {
  Dims image;
  Dims weights;
  ConvGeometry geometry;
};

/// Calls `visit(output, input, weight)` with the flat positions of each term of a convolution.
void for_each_term(const ConvProblem& problem, const Dims& output,
                   const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  const auto& [image, weights, geometry] = problem;
  const int64_t taps = element_count(weights) / weights[0];
  for (int64_t out = 0; out < element_count(output); ++out) {
    const Dims place = unravel(out, output);
    for (int64_t weight = place[1] * taps; weight < (place[1] + 1) * taps; ++weight) {
      const Dims tap = unravel(weight, weights);
      int64_t in = place[0] * image[1] + place[1] / (weights[0] / geometry.groups) * weights[1] + tap[1];
      for (size_t axis = 2; axis < image.size() && in >= 0; ++axis) {
        const int64_t at = place[axis] * geometry.strides[axis - 2] + tap[axis] * geometry.dilations[axis - 2] -
                           geometry.pads_begin[axis - 2];
        in = at < 0 || at >= image[axis] ? -1 : in * image[axis] + at;
      }
      if (in >= 0) visit(out, in, weight);
    }
  }
}

const std::vector<ConvProblem> kConvProblems = {
    {{2, 16, 9, 8}, {24, 16, 3, 3}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}},
    {{1, 3, 13, 11}, {5, 3, 3, 2}, {{2, 3}, {2, 1}, {0, 1}, {2, 0}}},
    {{1, 24, 10, 10}, {24, 1, 5, 5}, {{2, 2}, {1, 1}, {2, 2}, {2, 2}, 24}},
    {{2, 6, 30}, {9, 2, 4}, {{2}, {1}, {1}, {3}, 3}},
    {{1, 4, 5, 6, 7}, {8, 4, 2, 3, 1}, {{1, 2, 1}, {1, 1, 1}, {1, 1, 0}, {0, 1, 0}}},
    {{1, 6, 9, 10}, {4, 6, 1, 1}, {{2, 2}, {1, 1}, {0, 0}, {0, 0}}},
    {{2, 4, 17, 2}, {12, 1, 3, 2}, {{4, 5}, {6, 1}, {7, 3}, {1, 0}, 4}},
    {{1, 5, 7, 9}, {5, 5, 2, 3}, {{1, 1}, {1, 2}, {3, 0}, {2, 5}}},
    {{1, 8, 6, 50}, {8, 8, 3, 39}, {{1, 1}, {1, 1}, {1, 19}, {1, 19}}}};

TEST_P(BackendTest, ConvAddsItsBiasAndRoundsOnce) {
  for (const DType dtype : kFloatTypes) {
    for (const ConvProblem& problem : kConvProblems) {
      const Tensor x = with_specials(problem.image, dtype);
      const Tensor w = random_tensor(problem.weights, 4).converted(dtype);
      const Tensor bias = random_tensor({problem.weights[0]}, 5, -4, 4).converted(dtype);
      const Tensor y = run({x, bias}, [&](const Values& v) {
        return cast(conv(v[0], v[0].builder().constant(w), v[1], problem.geometry), dtype);
      });
      const std::vector<double> inputs = x.to_doubles();
      const std::vector<double> weights = w.to_doubles();
      const std::vector<double> biases = bias.to_doubles();
      std::vector<double> expected(y.size());
      for (int64_t at = 0; at < y.size(); ++at) expected[at] = biases[unravel(at, y.shape())[1]];
      for_each_term(problem, y.shape(),
                    [&](int64_t out, int64_t in, int64_t weight) { expected[out] += inputs[in] * weights[weight]; });
      EXPECT_TRUE(matches(y, expected, one_rounding(dtype), 1e-4)) << name_of(dtype) << to_string(problem.weights);
    }
  }
}

TEST_P(BackendTest, ProductsOfManyBlocksReachTheirEpilogues) {
  const std::vector<std::pair<Dims, Dims>> problems = {
      {{1, 301, 530}, {1, 530, 150}}, {{3, 70, 20}, {3, 20, 131}}, {{1, 700, 9}, {1, 9, 200}}};
  for (const auto& [left, right] : problems) {
    const Tensor a = random_tensor(left, 1);
    const Tensor b = random_tensor(right, 2).converted(DType::kF16);
    const Tensor by_row = random_tensor({left[1], 1}, 3);
    std::vector<double> expected = naive_matmul(a, b);
    for (size_t at = 0; at < expected.size(); ++at)
      expected[at] = std::max<double>(expected[at], by_row.elements<float>()[at / right[2] % left[1]]);
    const Tensor wide = b.converted(DType::kF32);
    for (const bool constant : {true, false}) {
      const auto product = [&](const Values& x) {
        return maximum(matmul(x[0], constant ? x[0].builder().constant(wide) : x[1]), x[2]);
      };
      EXPECT_TRUE(matches(run({a, wide, by_row}, product), expected, 1e-6, 1e-4)) << to_string(left);
    }
  }
}

/// Whole numbers make each block's sum exact, so that only the roundings of the total are compared.
TEST(CpuProducts, SumInFp16AsTheSpelledOutFormDoes) {
  const auto whole = [](const Dims& shape, int seed) {
    return random_tensor(shape, seed, -30, 30).converted(DType::kI32).converted(DType::kF16);
  };
  for (const ConvProblem& problem : kConvProblems) {
    const auto with = [&](bool spelled_out) {
      return evaluate(cpu_devices().cpu(), {whole(problem.image, 1), whole(problem.weights, 2)}, [&](const Values& x) {
        const Dims shape = conv(x[0], x[1], {}, problem.geometry).shape();
        const StyleScope style(x[0].builder(), {.sum_block = kTensorCoreBlock});
        if (!spelled_out) return conv(x[0], x[1], {}, problem.geometry);
        x[0].builder().allow_flexible_matmuls(false);
        return cast(conv_by_patches(x[0], x[1], problem.geometry, shape), DType::kF32);
      });
    };
    EXPECT_TRUE(matches(with(false), with(true).to_doubles())) << to_string(problem.weights);
  }
}

TEST_P(BackendTest, OneConstantServesAConvAndItsTranspose) {
  const Tensor w = Tensor::of_floats({1, 2, 3, 4}, {2, 2, 1, 1});
  const ConvGeometry geometry{{1, 1}, {1, 1}, {0, 0}, {0, 0}};
  const Tensor x = run({Tensor::of_floats({1, 10}, {1, 2, 1, 1})}, [&](const Values& v) {
    const Value weights = v[0].builder().constant(w);
    return conv_transpose(conv(v[0], weights, {}, geometry), weights, geometry, {1, 1});
  });
  EXPECT_TRUE(matches(x, {150, 214}));
}

TEST_P(BackendTest, ConvTransposeIsTheAdjointOfConv) {
  for (const DType dtype : kFloatTypes) {
    for (const ConvProblem& problem : kConvProblems) {
      const Tensor w = random_tensor(problem.weights, 4).converted(dtype);
      const auto forward = [&](const Values& v) { return conv(v[0], v[1], {}, problem.geometry); };
      const Dims small = evaluate(cpu_devices().cpu(), {random_tensor(problem.image, 1), w}, forward).shape();
      const Tensor y = with_specials(small, dtype);
      const Dims sizes(problem.image.begin() + 2, problem.image.end());
      const Tensor x = run(
          {y, w}, [&](const Values& v) { return cast(conv_transpose(v[0], v[1], problem.geometry, sizes), dtype); });
      const std::vector<double> outputs = y.to_doubles();
      const std::vector<double> weights = w.to_doubles();
      std::vector<double> expected(element_count(problem.image), 0);
      for_each_term(problem, small,
                    [&](int64_t out, int64_t in, int64_t weight) { expected[in] += outputs[out] * weights[weight]; });
      EXPECT_TRUE(matches(x, expected, one_rounding(dtype), 1e-4)) << name_of(dtype) << to_string(problem.weights);
    }
  }
}

}  // namespace
}  // namespace halfwise
